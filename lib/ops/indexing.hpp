// What the ops that take tensors of indices share.
#pragma once

#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback::detail {

/// A table seen as [outer, extent, inner], and the indices that pick along its middle axis.
struct Lookup {
  Lookup(const Node& table, const Node& picks, std::size_t axis)
      : outer(extent_product(table, 0, axis)),
        extent(table.extent(axis)),
        inner(extent_product(table, axis + 1, table.rank())),
        count(picks.size),
        indices(picks) {}

  /// Where in the table the `pick`-th of all outer × count runs starts.
  std::int64_t start_of(std::int64_t pick) const {
    const std::int64_t block = outer == 1 ? 0 : pick / count;
    const std::int64_t index = indices.elements<std::int64_t>()[pick - block * count];
    return (block * extent + (index < 0 ? index + extent : index)) * inner;
  }

  std::int64_t outer, extent, inner, count;
  RowMajor indices;
};

enum class IndexRole : std::uint64_t { label, from_start, from_either_end };

/// Throws unless `indices` is i64, and each lies within an axis of `extent`. `caller` must be a literal.
void check_indices(const Tensor& indices, std::int64_t extent, IndexRole role, const char* caller);

/// `take` for indices that have been checked.
Tensor take_unchecked(const Tensor& x, const Tensor& indices, std::size_t axis);

/// `one_hot` for labels that have been checked.
Tensor one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype);

}  // namespace pullback::detail
