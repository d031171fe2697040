// Checks a set of named tensors against the set that is expected.
#pragma once

#include <map>
#include <pullback/tensor.hpp>
#include <string>
#include <string_view>

namespace pullback::detail {

using NamedTensors = std::map<std::string, Tensor>;

/// Throws an error that lists every entry that is missing, extra, or of another shape or dtype.
void check_same_entries(const NamedTensors& expected, const NamedTensors& given, std::string_view caller);

/// Those whose names start with `prefix`, without it.
NamedTensors under(const NamedTensors& entries, const std::string& prefix);
void add_under(NamedTensors& entries, const std::string& prefix, const NamedTensors& added);

}  // namespace pullback::detail
