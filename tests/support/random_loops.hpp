// Seeded programs of nested loops and branches, each of which can be run as those ops or unrolled in plain C++.
#pragma once

#include "support/expectations.hpp"

namespace pullback::test {

enum class Control { as_ops, unrolled };

/// A vector [3], a matrix [3, 3] and rows [4, 3], in f64.
Tensors random_loop_inputs(std::uint64_t seed);

/// A vector [3].
Tensor random_loops(std::uint64_t seed, const Tensors& inputs, Control control);

}  // namespace pullback::test
