// Seeded random programs of smooth ops, with shared values, views and broadcasting.
#pragma once

#include "support/expectations.hpp"

namespace pullback::test {

/// Two [side, side] matrices, a row and a column, named A, B, r and c.
Parameters random_graph_inputs(std::uint64_t seed, DType dtype, std::int64_t side = 3);

/// Applies `count` ops, each to values from before it, and returns a loss that depends on every input.
/// `visit` is shown each value as it is made.
Tensor random_graph(std::uint64_t seed, const Tensors& inputs, int count,
                    const std::function<void(const Tensor&)>& visit = {});

}  // namespace pullback::test
