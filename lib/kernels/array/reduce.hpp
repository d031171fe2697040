// Sums, maxima and the like, along any axes of an array.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/array/pointwise.hpp"

namespace pullback::kernels {

/// Each passes NaN on. Integers have only the sum.
enum class Fold {
  sum,
  max,
  min,
  squares,    ///< Their sum.
  magnitude,  ///< The largest.
  product,    ///< NaN if any partial product nears either end of the range.
};

/// A contiguous array seen as [outer, length, inner], where `length` is the axis to work along.
struct Folding {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

/// A run is folded in parts of this many vectors, so that narrow vectors round no worse than wide ones.
inline constexpr std::int64_t most_folded_vectors = 128;

/// The rows in a chunk. Wide rows take short chunks, so that a chunk stays in the first cache while its columns are
/// walked.
constexpr std::int64_t chunk_for(std::int64_t inner) {
  if (inner == 1) return block_elements;
  return inner <= 32 ? 256 : 16;
}

/// Writes [outer, inner] results. Long axes are folded in chunks, then the chunks likewise: a tree that the shape alone
/// fixes, so rounding grows with the logarithm of the length and never depends on threads.
template <class T>
void fold(Fold kind, const T* values, Folding shape, T* results);

struct FoldAxis {
  std::int64_t extent, stride;
  bool is_folded;
};

/// The usual case: row-major, with the folded axes side by side.
std::optional<Folding> plain_folding(std::span<const FoldAxis> axes);

/// `fold` for any strides. It reads the array in the order in which it lies, and the results are row-major.
template <class T>
void fold_axes(Fold kind, const T* values, std::span<const FoldAxis> axes, T* results);

/// For each of `rows` rows, the position of its first NaN, or else of its first `Fold::max` or `Fold::min`.
template <class T>
void find_extremes(Fold kind, const T* values, std::int64_t rows, std::int64_t length, std::int64_t* positions);

/// For each column, Σ weights[row] · |values[row, column]| over one or more rows.
template <class T>
void add_magnitudes(const T* values, const T* weights, std::int64_t rows, std::int64_t columns, T* sums);

/// With `and_no_plain_zero`, +0 counts against it too.
template <class T>
bool all_finite(const T* values, std::int64_t count, bool and_no_plain_zero = false);

template <class T>
bool has_minus_zero(const T* values, std::int64_t count);

/// The position of the first index that is outside [least, end), or `count`.
std::int64_t first_outside(const std::int64_t* indices, std::int64_t count, std::int64_t least, std::int64_t end);

}  // namespace pullback::kernels
