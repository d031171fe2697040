// Reads printed equations as a mathematician would, and works them out. It knows nothing of how they were made.
#pragma once

#include <map>

#include "support/expectations.hpp"

namespace pullback::test {

using Bindings = std::map<std::string, Tensor>;

/// Returns `known`, with the left side of each line bound to the value of its right.
Bindings work_out(const std::string& equations, Bindings known);

}  // namespace pullback::test
