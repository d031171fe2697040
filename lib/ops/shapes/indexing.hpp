// What the ops that take tensors of indices share.
#pragma once

#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/array/reduce.hpp"

namespace pullback::detail {

/// An array seen as [outer, length, inner].
inline kernels::Folding around(const Node& node, std::size_t axis) {
  return {extent_product(node, 0, axis), node.extent(axis), extent_product(node, axis + 1, node.rank())};
}

enum class IndexRole : std::uint64_t { label, length, from_start, from_either_end };

/// Throws unless `indices` is i64, and each lies within an axis of `extent`. `caller` must be a literal.
void check_indices(const Tensor& indices, std::int64_t extent, IndexRole role, const char* caller);

/// Throws unless there is a length from 0 to `longest` for each of `batch` sequences. `caller` must be a literal.
void check_sequence_lengths(const Tensor& lengths, std::int64_t batch, std::int64_t longest, const char* caller);

/// The indices of `gather` or of a scatter, once checked.
struct ElementIndices {
  ElementIndices(const Node& x, Index given_axis, const Tensor& indices, const char* caller);

  std::size_t axis;
  Tensor each;
  Shape reached;                         ///< The corner of x that they pick from.
  PieceKind kind = PieceKind::elements;  ///< Indices that were broadcast from a vector pick whole rows.
};

/// Throws unless there is a value for each index.
void check_values_for(const Tensor& indices, const Tensor& values, std::string_view caller);

/// `take` for indices that have been checked.
Tensor take_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis);

/// `gather` for indices that have been checked, and that have the shape of `x` but along `axis`.
Tensor gather_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis);

/// On a device: flags in the shape of the labels and one more axis, which are set where that axis has the label.
hlo::Value is_at_label(hlo::Value labels, const hlo::Dims& dims);

/// `one_hot` for labels that have been checked.
Tensor one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype);

}  // namespace pullback::detail
