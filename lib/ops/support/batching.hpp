// What an op's batching rule is given, and the rules that many ops share.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// `shape` with one more axis in front. Throws if that makes too many.
Shape with_first_axis(std::int64_t extent, const Shape& shape, std::string_view caller);
Shape without_first_axis(const Shape& shape);

/// One op, to be applied to a batch of samples at once. Its result, and each input that differs from sample to sample,
/// has one more axis in front.
struct BatchedOp {
  const Node& node;           ///< The op as it was applied to one sample.
  std::span<const Tensor> x;  ///< At least one is batched.
  std::int64_t size;          ///< At least 1.

  bool is_batched(std::size_t i) const { return node_of(x[i]).rank() != node.inputs()[i]->rank(); }
  Shape shape() const { return with_batch(node.shape); }
  Shape with_batch(const Shape& shape) const { return with_first_axis(size, shape, "vmap"); }

  /// With the batch axis, whether or not it differs along it.
  Tensor full(std::size_t i) const;
  /// The `full` form of each input but those that stand for C++ numbers.
  PoolVector<Tensor> all_full() const;
  /// In a shape that broadcasts against the result as it did for one sample.
  Tensor aligned(std::size_t i) const;
  /// `full`, with the batch joined to its own first axis.
  Tensor merged(std::size_t i) const;
  PoolVector<Tensor> all_merged() const;

  /// The same op on other inputs, for a result of `result_shape`.
  Tensor apply(std::span<const Tensor> inputs, const Attributes& attributes, const Shape& result_shape) const;
  Tensor apply_to_all(const Attributes& attributes) const { return apply(all_full(), attributes, shape()); }
  /// On inputs of which some are `merged`.
  Tensor apply_merged(std::span<const Tensor> inputs) const;
};

/// Applies the op by its own rule. With none, it uses `batch_pointwise` if it can, and else `batch_one_by_one`.
Tensor apply_batched(const BatchedOp& b);

/// `apply_batched` for an op with several results.
Tensors apply_batched_results(const BatchedOp& b);

Tensor batch_pointwise(const BatchedOp& b);

/// Right for any op, and slow.
Tensor batch_one_by_one(const BatchedOp& b);
Tensors batch_results_one_by_one(const BatchedOp& b);

/// For an op that works on the last axes, and takes any number before them.
inline Tensor batch_leading_axes(const BatchedOp& b) { return b.apply_to_all(b.node.attributes); }

/// For an op whose inputs and result all have a batch of their own as their first axis.
Tensor batch_merged(const BatchedOp& b);
/// `batch_merged`, where the result has one more axis before its own batch.
Tensor batch_merged_behind_parts(const BatchedOp& b);

/// For an op whose attributes are a `Settings` with an `axis`.
template <class Settings>
Tensor batch_next_axis(const BatchedOp& b) {
  auto settings = b.node.attributes.as<Settings>();
  ++settings.axis;
  return b.apply_to_all(Attributes::of(settings));
}

/// A view with one axis moved, and the others in order.
Tensor moved_axis(const Tensor& x, std::size_t from, std::size_t to);

}  // namespace pullback::detail
