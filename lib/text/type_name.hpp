// A C++ type's name, as it is written in code.
#pragma once

#include <boost/core/demangle.hpp>
#include <string>
#include <typeinfo>

namespace pullback::detail {

inline std::string type_name(const std::type_info& type) { return boost::core::demangle(type.name()); }

}  // namespace pullback::detail
