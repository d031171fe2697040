#include "ops/support/batching.hpp"

#include <numeric>

#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {

namespace {

Shape first_axis_times(Shape shape, std::int64_t factor) {
  shape.set(0, shape[0] * factor);
  return shape;
}

Tensors inputs_of_sample(const BatchedOp& b, std::int64_t sample) {
  Tensors inputs(b.x.begin(), b.x.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (b.is_batched(i)) inputs[i] = reshape(slice(b.x[i], 0, sample, sample + 1), b.node.inputs()[i]->shape);
  }
  return inputs;
}

}  // namespace

Shape with_first_axis(std::int64_t extent, const Shape& shape, std::string_view caller) {
  if (shape.size() == max_rank) fail(caller, "a batch of ", shape, " would have more than ", max_rank, " axes");
  Shape longer{extent};
  for (const std::int64_t each : shape) longer.push_back(each);
  return longer;
}

Shape without_first_axis(const Shape& shape) {
  Shape shorter;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) shorter.push_back(shape.begin()[axis]);
  return shorter;
}

Tensor BatchedOp::full(std::size_t i) const { return stretched(x[i], with_batch(node.inputs()[i]->shape)); }

Tensor BatchedOp::aligned(std::size_t i) const {
  const Shape& own = node.inputs()[i]->shape;
  if (!is_batched(i) || own.size() == node.rank()) return x[i];
  Shape shape{size};
  while (shape.size() + own.size() <= node.rank()) shape.push_back(1);
  for (const std::int64_t extent : own) shape.push_back(extent);
  return reshape(x[i], shape);
}

Tensor BatchedOp::merged(std::size_t i) const {
  return reshape(full(i), first_axis_times(node.inputs()[i]->shape, size));
}

Tensor BatchedOp::apply(std::span<const Tensor> inputs, const Attributes& attributes, const Shape& result_shape) const {
  Tensor result = run(*node.op, nodes_of(inputs), attributes, &result_shape);
  if (is_custom(node)) node_of(result).label = retain(node.label);
  return result;
}

PoolVector<Tensor> BatchedOp::all_full() const {
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < x.size(); ++i) inputs.push_back(i > 0 && node_of(x[i]).literal ? x[i] : full(i));
  return inputs;
}

PoolVector<Tensor> BatchedOp::all_merged() const {
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < x.size(); ++i) inputs.push_back(merged(i));
  return inputs;
}

Tensor BatchedOp::apply_merged(std::span<const Tensor> inputs) const {
  return reshape(apply(inputs, node.attributes, first_axis_times(node.shape, size)), shape());
}

Tensor apply_batched(const BatchedOp& b) {
  const Op& op = *b.node.op;
  if (op.batch != nullptr) return op.batch(b);
  return is_pointwise(op) ? batch_pointwise(b) : batch_one_by_one(b);
}

Tensors apply_batched_results(const BatchedOp& b) {
  const SeveralResults& several = *b.node.op->several;
  return several.batch != nullptr ? several.batch(b) : batch_results_one_by_one(b);
}

Tensor batch_merged(const BatchedOp& b) { return b.apply_merged(b.all_merged()); }

Tensor batch_merged_behind_parts(const BatchedOp& b) {
  std::vector<std::int64_t> extents(b.node.shape.begin(), b.node.shape.end());
  Shape merged = b.node.shape;
  merged.set(1, b.size * extents[1]);
  extents.insert(extents.begin() + 1, b.size);
  return moved_axis(reshape(b.apply(b.all_merged(), b.node.attributes, merged), extents), 1, 0);
}

Tensor batch_pointwise(const BatchedOp& b) {
  std::array<Tensor, kernels::most_operands> inputs;
  for (std::size_t i = 0; i < b.x.size(); ++i) inputs[i] = b.aligned(i);
  return b.apply(std::span(inputs).first(b.x.size()), b.node.attributes, b.shape());
}

Tensor batch_one_by_one(const BatchedOp& b) {
  Tensors results;
  for (std::int64_t sample = 0; sample < b.size; ++sample)
    results.push_back(b.apply(inputs_of_sample(b, sample), b.node.attributes, b.node.shape));
  return stack(results);
}

Tensors batch_results_one_by_one(const BatchedOp& b) {
  std::vector<Tensors> of_each_result(result_types(b.node, b.node.inputs()).size());
  for (std::int64_t sample = 0; sample < b.size; ++sample) {
    const PoolVector<Tensor> results =
        run_several(*b.node.op, nodes_of(inputs_of_sample(b, sample)), b.node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) of_each_result[i].push_back(results[i]);
  }
  Tensors stacked;
  for (const Tensors& samples : of_each_result) stacked.push_back(stack(samples));
  return stacked;
}

Tensor moved_axis(const Tensor& x, std::size_t from, std::size_t to) {
  if (from == to) return x;
  std::vector<std::size_t> order(node_of(x).rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + static_cast<std::ptrdiff_t>(from));
  order.insert(order.begin() + static_cast<std::ptrdiff_t>(to), from);
  return permute(x, order);
}

}  // namespace pullback::detail
