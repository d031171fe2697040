// The ops of one sample, none of which has run yet.
#pragma once

#include <functional>

#include "batching/op_classes.hpp"

namespace pullback::detail {

/// Its nodes are symbolic, and nothing else refers to them. Any other node that they read has its elements.
struct DeferredGraph {
  using Id = std::uint32_t;
  static constexpr Id none = UINT32_MAX;

  Inputs inputs_of(std::size_t op) const {
    return std::span(operands).subspan(starts[op], starts[op + 1] - starts[op]);
  }
  /// For each input, the op that makes it, or `none` if it comes from outside.
  std::span<const Id> producers_of(std::size_t op) const {
    return std::span(producers).subspan(starts[op], starts[op + 1] - starts[op]);
  }

  /// Runs each op as it was written. `result` is then an ordinary tensor, and the graph is empty.
  void run_unbatched();

  Tensor result;
  PoolVector<Tensor> ops;  ///< In order. It is empty if they have run.
  PoolVector<Node*> operands;
  PoolVector<Id> producers;
  PoolVector<std::uint32_t> starts{0};
  PoolVector<Tensor> outside;  ///< Keeps the other operands alive.

  // These are found while the nodes are still in the cache. A schedule then reads few of them.
  OpClasses classes;
  PoolVector<Id> class_of_op;  ///< `none` for an op that the result does not need.
};

/// Calls `function` and puts its ops off. But they run, and so do all that follow, as soon as it reads a value or does
/// anything that a batch could not do. They also run if it keeps a tensor, or if they are too large or too light to
/// gain.
DeferredGraph deferred_graph_of(const std::function<Tensor()>& function);

}  // namespace pullback::detail
