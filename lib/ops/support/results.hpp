// Ops with several results.
//
// Such an op is one node, its tuple, whose array holds the results one after another. Each result is a view of its own
// part, in its own dtype. Nothing else reads a tuple, so a gradient, a tangent or a batch is kept for each result.
#pragma once

#include <optional>
#include <vector>

#include "core/op.hpp"

namespace pullback::detail {

/// The `shape` of such an op.
void tuple_shape(Node& tuple, Inputs inputs);

inline PoolVector<TensorType> result_types(const Node& tuple, Inputs inputs) {
  return tuple.op->several->types(tuple.attributes, inputs);
}

/// Where its kernel writes each result.
PoolVector<std::byte*> result_arrays(const Node& tuple, Inputs inputs);

/// Where a tuple's kernel writes each result, if they all have one type.
template <class T, std::size_t count>
std::array<T*, count> result_arrays(const Node& tuple, Inputs inputs) {
  const PoolVector<std::byte*> bytes = result_arrays(tuple, inputs);
  std::array<T*, count> arrays{};
  for (std::size_t i = 0; i < count; ++i) arrays[i] = reinterpret_cast<T*>(bytes[i]);
  return arrays;
}

/// A view of each result of a tuple that was made from `inputs`.
PoolVector<Tensor> results_of(const Tensor& tuple, Inputs inputs);

/// Applies it. With `selects`, the results may hold selected zeros though the inputs do not.
PoolVector<Tensor> run_several(const Op& op, Inputs inputs, const Attributes& attributes, bool selects = false);

/// Which result a node is, if it is one of several.
std::optional<std::size_t> result_number(const Node& node);

inline bool is_tuple(const Node& node) { return node.op != nullptr && node.op->several != nullptr; }

PoolVector<Node*> nodes_of(std::span<const Tensor> tensors);

}  // namespace pullback::detail
