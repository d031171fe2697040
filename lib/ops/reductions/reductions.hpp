// What the ops that work along axes share.
#pragma once

#include <pullback/ops/reductions.hpp>

#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/array/reduce.hpp"

namespace pullback::detail {

/// The attributes of a reduction.
struct Reduction {
  AxisSet axes;
  AxisSet kept;              ///< Those of `axes` that stay in the result, with extent 1.
  std::int64_t divisor = 0;  ///< For a mean.
};

inline Reduction reduction_of(const Tensor& x, std::string_view caller) {
  return {all_axes(node_of(x, caller).rank()), 0};
}

inline Reduction reduction_of(const Tensor& x, const Axes& axes, bool keepdims, std::string_view caller) {
  const AxisSet set = checked_axes(node_of(x, caller), axes, caller);
  return {set, keepdims ? set : 0};
}

/// How many elements of `x` go into each result.
std::int64_t reduced_count(const Node& x, AxisSet axes);

/// Calls `visit(result_index, row, length)` with the adjacent elements that go into each result, on threads.
template <class T, class Visit>
void for_each_row(const Node& result, const Node& x, Visit visit) {
  const AxisSet axes = result.attributes.as<Reduction>().axes;
  const RowMajor rows(x, with_axes_last(x, axes));
  const std::int64_t length = reduced_count(x, axes);
  kernels::parallel_for(result.size, static_cast<double>(x.size), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) visit(row, rows.elements<T>() + row * length, length);
  });
}

/// The kernel of a reduction.
void fold_into(kernels::Fold kind, const Node& result, const Node& x);

void reduction_shape(Node& result, Inputs inputs);
Tensor batch_reduction(const BatchedOp& b);

/// The axes of a reduction, as ONNX and StableHLO list them.
std::vector<std::int64_t> reduced_axes(const Node& node);

/// For the reduction that `w` is writing: an ONNX op of `type` on `x` along its axes.
OnnxWriter::Name export_reduction(OnnxWriter& w, std::string_view type, OnnxWriter::Name x);

/// The result of such an op, with NaN wherever one went into it, since a runtime's maximum may drop those.
OnnxWriter::Name with_nans_kept(OnnxWriter& w, const OnnxWriter::Name& reduced);

/// The axes in words. For a matrix, "rows" leaves a vector and "columns" a column. All axes need no word. Otherwise
/// their numbers are listed: "axes[0]kept[2]".
std::string reduction_settings(const Node& node);
std::string axis_list(std::string_view word, AxisSet axes);

/// The result of the reduction `node`, or its gradient, in a shape that broadcasts against its input.
Tensor aligned(const Tensor& reduced, const Node& node);

Tensor sum_over(const Tensor& x, const Reduction& reduction);

/// `x` less its mean along `axes`.
Tensor centred(const Tensor& x, AxisSet axes);

/// The sum of all elements of a float tensor, over `divisor`.
Tensor sum_divided(const Tensor& x, std::int64_t divisor);

}  // namespace pullback::detail
