// Copies a block of a strided matrix into panels, which the register tiles then read in order.
#if defined(PULLBACK_MATMUL_PACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_MATMUL_PACK_INL
#undef PULLBACK_MATMUL_PACK_INL
#else
#define PULLBACK_MATMUL_PACK_INL
#endif

#include <algorithm>

#include "kernels/matmul.hpp"
#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// A vector whose 16-byte blocks come from places `stride` elements apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, std::int64_t stride) {
  constexpr std::int64_t blocks = lanes_of<D> * static_cast<std::int64_t>(sizeof(*from)) / 16;
  if constexpr (blocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + blocks / 2 * stride, stride), load_blocks(half, from, stride));
  }
}

/// Transposes 16 bytes of each of a vector's worth of lines. The loads cross blocks, so no shuffle has to.
template <class T>
HWY_INLINE void transpose_strip(const T* from, std::int64_t from_stride, T* to, std::int64_t to_stride) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t side = 16 / sizeof(T);
  const auto first = load_blocks(d, from, side * from_stride);
  const auto second = load_blocks(d, from + from_stride, side * from_stride);
  if constexpr (side == 2) {
    hn::StoreU(hn::InterleaveLower(d, first, second), d, to);
    hn::StoreU(hn::InterleaveUpper(d, first, second), d, to + to_stride);
  } else {
    const auto third = load_blocks(d, from + 2 * from_stride, side * from_stride);
    const auto fourth = load_blocks(d, from + 3 * from_stride, side * from_stride);
    const auto even_low = hn::InterleaveLower(d, first, third), odd_low = hn::InterleaveLower(d, second, fourth);
    const auto even_high = hn::InterleaveUpper(d, first, third), odd_high = hn::InterleaveUpper(d, second, fourth);
    hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
    hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * to_stride);
  }
}
#endif

/// Copies `from[rows, columns]` to rows that lie `stride` apart.
template <class T>
void pack(kernels::Matrix<T> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t stride) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const std::int64_t whole = columns / lanes * lanes;
  if (from.column_stride == 1) {
    for (std::int64_t row = 0; row < rows; ++row) {
      const T* line = from.data + row * from.row_stride;
      for (std::int64_t i = 0; i < whole; i += lanes) hn::StoreU(hn::LoadU(D{}, line + i), D{}, to + row * stride + i);
      if (whole == columns) continue;
      const FirstLanes<D> rest(columns - whole);
      rest.store(rest.load(line + whole), to + row * stride + whole);
    }
    return;
  }
  std::int64_t done_rows = 0;
#if HWY_TARGET != HWY_SCALAR
  if (from.row_stride == 1) {
    constexpr std::int64_t side = 16 / sizeof(T);
    done_rows = rows / side * side;
    for (std::int64_t column = 0; column < whole; column += lanes) {
      for (std::int64_t row = 0; row < done_rows; row += side) {
        transpose_strip(from.from(row, column).data, from.column_stride, to + row * stride + column, stride);
      }
    }
  }
#endif
  for (std::int64_t row = whole == columns ? done_rows : 0; row < rows; ++row) {
    for (std::int64_t column = row < done_rows ? whole : 0; column < columns; ++column) {
      to[row * stride + column] = *from.from(row, column).data;
    }
  }
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
