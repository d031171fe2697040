// Copies a small block of a strided matrix into rows. It transposes in registers, and widens halves.
#if defined(PULLBACK_PACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_PACK_INL
#undef PULLBACK_PACK_INL
#else
#define PULLBACK_PACK_INL
#endif

#include <algorithm>

#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/halves-inl.hpp"
#include "kernels/simd/vectors-inl.hpp"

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

template <class T, class Stored>
HWY_INLINE void pack(kernels::Matrix<Stored> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t stride);

#if HWY_TARGET != HWY_SCALAR
/// `pack` for a vector's worth of columns, whose elements are adjacent.
template <class T, class Stored>
HWY_INLINE void pack_columns(kernels::Matrix<Stored> from, std::int64_t rows, T* to, std::int64_t stride) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  if constexpr (std::is_same_v<Stored, T>) {
    constexpr std::int64_t side = 16 / sizeof(T);
    for (std::int64_t top = 0; top < rows; top += side) {
      const std::int64_t row = std::min(top, rows - side);
      transpose_strip(from.data + row, from.column_stride, to + row * stride, stride);
    }
  } else {
    constexpr std::int64_t at_once = 128;
    alignas(64) std::array<T, lanes * at_once> wide;
    for (std::int64_t top = 0; top < rows; top += at_once) {
      const std::int64_t count = std::min(at_once, rows - top);
      for (std::int64_t i = 0; i < lanes; ++i) {
        const Stored* const line = from.from(top, i).data;
        for (std::int64_t k = 0; k < count; k += lanes)
          hn::Store(k + lanes <= count ? load_widened(D{}, line + k) : load_widened(D{}, line + k, count - k), D{},
                    wide.data() + i * at_once + k);
      }
      pack(kernels::Matrix<T>{wide.data(), 1, at_once}, count, lanes, to + top * stride, stride);
    }
  }
}
#endif

/// Copies `from[rows, columns]` to rows that lie `stride` apart.
template <class T, class Stored>
HWY_INLINE void pack(kernels::Matrix<Stored> from, std::int64_t rows, std::int64_t columns, T* to,
                     std::int64_t stride) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  if (from.column_stride == 1) {
    const std::int64_t whole = columns / lanes * lanes;
    for (std::int64_t row = 0; row < rows; ++row, from.data += from.row_stride, to += stride) {
      for (std::int64_t i = 0; i < whole; i += lanes) hn::StoreU(load_widened(D{}, from.data + i), D{}, to + i);
      if (whole < columns)
        FirstLanes<D>(columns - whole).store(load_widened(D{}, from.data + whole, columns - whole), to + whole);
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  constexpr std::int64_t side = 16 / sizeof(T);
  if (from.row_stride == 1 && rows >= side && columns >= lanes) {
    // The last strip each way overlaps the one before it.
    for (std::int64_t left = 0; left < columns; left += lanes) {
      const std::int64_t column = std::min(left, columns - lanes);
      pack_columns(from.from(0, column), rows, to + column, stride);
    }
    return;
  }
#endif
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) to[row * stride + column] = *from.from(row, column).data;
  }
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
