// Views and copies that only the library makes.
#pragma once

#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/op.hpp"

namespace pullback::detail {

/// The `view` and the export of an op whose result is its first input.
std::int64_t same_view(Node& result, const Node& input);
inline OnnxWriter::Name export_as_input(OnnxWriter& w) { return w.x(); }

/// `x` if it is row-major with no gaps, else a copy that is.
Tensor contiguous(const Tensor& x);

/// For a public op that has nothing to do. A tracked `x` gets a node of its own, so that the gradient of the result
/// counts only what was made from the result.
Tensor unchanged(const Tensor& x);

/// `reshape`, `broadcast_to` and `sum_to` for values that no user sees, so that `x` itself may be returned.
inline Tensor reshaped(const Tensor& x, const Shape& shape) {
  return node_of(x).shape == shape ? x : reshape(x, shape);
}
inline Tensor stretched(const Tensor& x, const Shape& shape) {
  return node_of(x).shape == shape ? x : broadcast_to(x, shape);
}
inline Tensor summed_to(const Tensor& x, const Shape& shape) {
  return node_of(x).shape == shape ? x : sum_to(x, shape);
}

/// 0 for any other op.
std::int64_t start_of_slice(const Node& node);

/// As in NumPy: ":, 2:5".
std::string slice_text(std::size_t axis, std::int64_t begin, std::int64_t count, std::int64_t step);

/// The value of `x`, counted as depending on `other` with a derivative of 0.
Tensor depend(const Tensor& x, const Tensor& other);

/// A node for a view of a whole tensor like `original`, which no other op equals. The caller gives it its input.
Tensor barrier_like(const Node& original);

/// `reshape` with no check, for a tensor that is not strided and a shape of the same size.
Tensor reshaped_in_order(const Tensor& x, const Shape& shape);

}  // namespace pullback::detail
