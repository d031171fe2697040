// Operators that pick or place elements by index.
#include "onnx/runtime/operators.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/unit_axes.hpp"

namespace pullback::detail::importing {

namespace {

/// Indices that may count from the end of an axis, checked and counted from its start.
Tensor from_start(const Tensor& indices, std::int64_t extent) {
  check_indices(indices, extent, IndexRole::from_either_end, "indices");
  return where(indices < 0, indices + extent, indices);
}

/// The positions along `axis`, shaped to broadcast against a tensor of `rank` axes.
Tensor positions_along(std::int64_t extent, std::int64_t axis, std::int64_t rank) {
  return reshape(arange(extent), column_of(extent, static_cast<std::size_t>(rank - axis)));
}

Kernel bind_gather(NodeSettings& a) {
  return [axis = a.integer("axis", 0)](const NodeInputs& x) { return take(x[0], x[1], axis); };
}

Kernel bind_gather_elements(NodeSettings& a) {
  return [axis = a.integer("axis", 0)](const NodeInputs& x) {
    return gather(x[0], axis, from_start(x[1], x[0].shape()[axis]));
  };
}

/// The data with the axes that the tuples in `indices` address joined into one, and each tuple as an index of that.
std::pair<Tensor, Tensor> as_rows(const Tensor& data, const Tensor& indices, std::int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= indices.rank() || indices.shape()[-1] < 1 ||
      indices.shape()[-1] > data.rank() - batch_axes ||
      extents_of(data, 0, batch_axes) != extents_of(indices, 0, batch_axes))
    reject("the indices ", indices.shape(), " do not fit ", data.shape(), " with ", batch_axes, " batch axes");
  const std::int64_t addressed = batch_axes + indices.shape()[-1];
  Tensor rows = zeros({}, i64);
  for (std::int64_t axis = 0; axis < addressed; ++axis) {
    const std::int64_t extent = data.shape()[axis];
    rows = rows * extent + (axis < batch_axes ? positions_along(extent, axis, indices.rank() - 1)
                                              : from_start(select(indices, -1, axis - batch_axes), extent));
  }
  return {flatten(data, 0, addressed - 1), rows};
}

Kernel bind_gather_nd(NodeSettings& a) {
  return [batch_axes = a.integer("batch_dims", 0)](const NodeInputs& x) {
    const auto [table, rows] = as_rows(x[0], x[1], batch_axes);
    return take(table, rows, 0);
  };
}

/// None where the updates replace what was there.
std::optional<Combine> scatter_reduction(NodeSettings& a) {
  constexpr std::array<std::optional<Combine>, 5> ways{std::nullopt, Combine::sum, Combine::prod, Combine::max,
                                                       Combine::min};
  return ways[a.position_among("reduction", {"none", "add", "mul", "max", "min"})];
}

Tensor updated(const Tensor& x, std::int64_t axis, const Tensor& indices, const Tensor& updates,
               std::optional<Combine> combine) {
  return combine ? scatter_reduce(x, axis, indices, updates, *combine) : scatter(x, axis, indices, updates);
}

Kernel bind_scatter_elements(NodeSettings& a) {
  return [axis = a.integer("axis", 0), combine = scatter_reduction(a)](const NodeInputs& x) {
    return updated(x[0], axis, from_start(x[1], x[0].shape()[axis]), x[2], combine);
  };
}

Kernel bind_scatter_nd(NodeSettings& a) {
  return [combine = scatter_reduction(a)](const NodeInputs& x) {
    const auto [table, rows] = as_rows(x[0], x[1], 0);
    Shape wanted = rows.shape();
    for (const std::int64_t extent : extents_of(table, 1)) wanted.push_back(extent);
    if (x[2].shape() != wanted) reject("the updates must be ", wanted, ", but are ", x[2].shape());
    const Tensor updates = as_matrix(x[2], rows.rank());
    const Tensor places = broadcast_to(reshape(rows, {rows.size(), 1}), updates.shape());
    return reshape(updated(as_matrix(table, 1), 0, places, updates, combine), x[0].shape());
  };
}

Kernel bind_one_hot(NodeSettings& a) {
  return [axis = a.integer("axis", -1)](const NodeInputs& x) {
    if (x[2].shape() != Shape{2}) reject("it needs two values, but got ", x[2].shape());
    const std::int64_t depth = count_in(x[1], "the depth");
    if (depth < 1) reject("the depth must be positive, but is ", depth);
    const Tensor labels = unsqueeze(cast_to(x[0], ElementType::int64), axis);
    const Tensor classes = positions_along(depth, axis < 0 ? axis + labels.rank() : axis, labels.rank());
    return Value{where(where(labels < 0, labels + depth, labels) == classes, x[2][1], x[2][0]), x.type(2)};
  };
}

Kernel bind_top_k(NodeSettings& a) {
  a.flag("sorted");  // Where any order will do, so will the sorted one.
  return [axis = a.integer("axis", -1), largest = a.flag("largest", true)](const NodeInputs& x) {
    const auto [values, indices] = topk(x[0], x.integer(1), axis, largest);
    return std::vector<Value>{{values}, as_int64(indices)};
  };
}

Results non_zero(const NodeInputs& x) { return as_int64(stack(nonzero(x[0]))); }

Kernel bind_compress(NodeSettings& a) {
  return [axis = a.take<std::int64_t>("axis")](const NodeInputs& x) {
    if (x[1].rank() != 1) reject("the condition must be a vector, but is ", x[1].shape());
    return take(axis ? x[0] : reshape(x[0], {x[0].size()}), nonzero(x[1])[0], axis.value_or(0));
  };
}

Kernel bind_reverse_sequence(NodeSettings& a) {
  const std::int64_t batch = a.integer("batch_axis", 1), time = a.integer("time_axis", 0);
  if (std::minmax(batch, time) != std::minmax<std::int64_t>(0, 1)) reject("batch_axis and time_axis must be 0 and 1");
  return [batch, time](const NodeInputs& x) {
    const Shape shape = x[0].shape();
    check_indices(x[1], shape[time] + 1, IndexRole::length, "lengths");
    const Tensor lengths = reshape(x[1], column_of(shape[batch], shape.size() - static_cast<std::size_t>(batch)));
    const Tensor times = positions_along(shape[time], time, x[0].rank());
    return gather(x[0], time, broadcast_to(where(times < lengths, lengths - 1 - times, times), shape));
  };
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", 2, 2, bind_gather},
      {"GatherElements", 2, 2, bind_gather_elements},
      {"GatherND", 2, 2, bind_gather_nd},
      {"Scatter", 3, 3, bind_scatter_elements},
      {"ScatterElements", 3, 3, bind_scatter_elements},
      {"ScatterND", 3, 3, bind_scatter_nd},
      {.name = "OneHot", .least_inputs = 3, .most_inputs = 3, .bind = bind_one_hot, .constant_inputs = 0b111},
      {"TopK", 2, 2, bind_top_k, 2},
      {"NonZero", 1, 1, plain<non_zero>},
      {"Compress", 2, 2, bind_compress},
      {"ReverseSequence", 2, 2, bind_reverse_sequence},
  };
}

}  // namespace pullback::detail::importing
