// Ops with several results.
#pragma once

#include <optional>
#include <vector>

#include "core/op.hpp"

namespace pullback::detail {

/// The `shape` of such an op.
void joined_shape(Node& result, Inputs inputs);

/// Where its kernel writes each result.
template <class T, std::size_t count>
std::array<T*, count> result_arrays(const Node& result, Inputs inputs) {
  const PoolVector<Shape> shapes = result.op->several->shapes(result.attributes, inputs);
  std::array<T*, count> arrays{result.elements<T>()};
  for (std::size_t i = 1; i < count; ++i) arrays[i] = arrays[i - 1] + checked_size(shapes[i - 1], result.op->name);
  return arrays;
}

/// Applies it. With `selects`, the results may hold selected zeros though the inputs do not.
PoolVector<Tensor> run_several(const Op& op, Inputs inputs, const Attributes& attributes, bool selects = false);

/// Which result a node is, if it is one of several.
std::optional<std::size_t> result_number(const Node& node, Inputs inputs);

/// Cuts a vector that is laid out like the node of such an op, as its gradient is.
PoolVector<Tensor> cut_into_results(const Tensor& joined, const Node& node);

/// The elements of each part in turn. With a `batch`, the parts and the result have that first axis.
Tensor end_to_end(std::span<const Tensor> parts, std::optional<std::int64_t> batch = {});

}  // namespace pullback::detail
