// Tables of vectors.
#include "core/layout.hpp"
#include "core/op.hpp"
#include "nn/weights.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

void check_offsets(const Node& offsets, const Attributes& attributes) {
  const RowMajor values(offsets);
  const std::span starts(values.elements<std::int64_t>(), static_cast<std::size_t>(offsets.size));
  const auto count = attributes.as<std::int64_t>();
  if (starts.empty() ? count > 0 : starts.front() != 0 || starts.back() > count || !std::ranges::is_sorted(starts))
    fail("EmbeddingBag", "the offsets must start at 0, never fall, and not pass the ", count, " indices");
}

hlo::Value are_offsets(const LoweredOp& op) {
  const hlo::Value starts = op.x[0];
  const auto count = static_cast<double>(op.node.attributes.as<std::int64_t>());
  const std::int64_t bags = starts.extent(0);
  const hlo::Value bounds = hlo::place(starts, hlo::number(op.function(), hlo::Scalar::i64, count), 0, 0, 1, bags + 1);
  return hlo::all(starts <= hlo::slice(bounds, 0, 1, bags)) & hlo::equal(hlo::slice(bounds, 0, 0, 1), 0);
}

}  // namespace

Embedding::Embedding(Index count, Index width, Rng& rng, const EmbeddingOptions& options)
    : weight(add_parameter(
          "weight",
          randn({positive("Embedding", "count", count), positive("Embedding", "width", width)}, rng, options.dtype))) {
  if (!options.padding_idx) return;
  const std::int64_t row = *options.padding_idx;
  if (row < -count || row >= count) fail("Embedding", "padding_idx ", row, " is outside its ", count, " rows");
  padding_idx_ = row < 0 ? row + count : row;
  weight.assign(slice_scatter(weight.value().detach(), zeros({1, width}, options.dtype), 0, row));
}

Tensor Embedding::forward(const Tensor& indices) const {
  const Tensor rows = embedding(indices, weight);
  return padding_idx_ ? where(unsqueeze(indices == *padding_idx_, -1), rows.detach(), rows) : rows;
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets, const Tensor& weights) const {
  const Node& node = node_of(indices, "EmbeddingBag");
  if (offsets.defined() ? node.rank() != 1 || offsets.rank() != 1 || offsets.dtype() != i64 : node.rank() != 2)
    fail("EmbeddingBag", "needs indices [bags, length], or a vector of them and one of i64 offsets, but got ", node);
  if (weights.defined() && (mode_ != Combine::sum || weights.shape() != node.shape))
    fail("EmbeddingBag", "weights are for a sum, and must have the shape of the indices ", node);
  if (offsets.defined()) check_elements<check_offsets, are_offsets>(node_of(offsets), Attributes::of(node.size));

  const std::int64_t count = offsets.defined() ? offsets.size() : node.extent(0), width = weight.shape()[1];
  const Tensor listed = pullback::flatten(indices);
  Tensor rows = embedding(listed, weight);
  if (weights.defined()) rows *= reshape(weights, {node.size, 1});
  Tensor bags = offsets.defined() ? searchsorted(offsets, arange(node.size), Side::right) - 1
                                  : repeat(arange(count), node.extent(1), 0);
  // Padding goes into one more bag, which is dropped.
  if (padding_idx_) bags = where(listed == *padding_idx_, count, bags);
  const Tensor empty = zeros({count + 1, width}, widened(rows.dtype()));
  if (mode_ != Combine::sum && mode_ != Combine::mean)
    return slice(scatter_reduce(empty, 0, broadcast_to(unsqueeze(bags, 1), rows.shape()), rows, mode_, false), 0, 0,
                 count);
  const Tensor sums = index_add(empty, 0, bags, rows);
  if (mode_ == Combine::sum) return slice(sums, 0, 0, count);
  const Tensor sizes = index_add(zeros({count + 1, 1}, i64), 0, bags, ones({node.size, 1}, i64));
  return slice(sums / maximum(sizes, 1), 0, 0, count);
}

}  // namespace pullback::nn
