// Compares a jitted function with the function itself.
#pragma once

#include "support/expectations.hpp"

namespace pullback::test {

/// Calls a jitted `function` and the function itself on each of `calls` sets of inputs, with and without machine code.
/// All must share one trace. Returns what the one with machine code prints.
std::string expect_replays(const std::function<Tensors(const Tensors&)>& function,
                           const std::function<Tensors(int call)>& inputs, int calls = 3);

/// Whether `jit` can make machine code here.
bool has_machine_code();

}  // namespace pullback::test
