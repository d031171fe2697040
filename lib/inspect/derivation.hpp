// A graph and its backward pass, rebuilt without values by the real ops and the real derivative rules.
#pragma once

#include <vector>

#include "program/program.hpp"

namespace pullback::detail {

struct Derivation {
  struct Gradient {
    std::size_t of;
    std::size_t value;
  };

  /// There is a backward pass only if `loss` is tracked and has one element. Of a very large graph, only the first
  /// and last `end_ops` are rebuilt, and one op stands for all between.
  Derivation(const Tensor& loss, std::size_t end_ops);

  bool is_backward(std::size_t value) const { return value > result; }

  Tensor graph;                        ///< The loss, with no call that `jit` replayed.
  Program program;                     ///< The forward pass and then the backward one, with every fused op expanded.
  std::size_t result = 0;              ///< The last value of the forward pass.
  std::size_t skipped = 0;             ///< How many ops were left out.
  std::vector<const Node*> originals;  ///< For each value, the node of the user's graph that it copies, if any.
  std::vector<bool> is_gradient;       ///< For each value, whether it is the whole gradient of a forward one.
  /// One for each parameter and variable, in the order that the forward pass meets them.
  std::vector<Gradient> gradients;
};

}  // namespace pullback::detail
