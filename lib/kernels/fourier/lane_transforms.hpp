// Fourier transforms that fit in the cache, with one in each lane of a vector.
#pragma once

#include <cstdint>

#include "base/interval.hpp"

namespace pullback::kernels {

/// The number of points may have no prime factor above this.
inline constexpr std::int64_t largest_radix = 61;

/// So many lines fill whole vectors of any target.
template <class T>
inline constexpr std::int64_t lines_in_band = 64 / sizeof(T);

/// Complex signals, whose elements lie `step` apart and whose starts lie `gap` apart. `im` may be null.
template <class T>
struct Lines {
  Lines moved(std::int64_t offset) const { return {re + offset, im != nullptr ? im + offset : im, length, step, gap}; }

  T* re;
  T* im;
  std::int64_t length, step, gap;
};

/// As `FourierTransform`, for `count` lines.
template <class T>
struct LaneTransforms {
  /// If one side is real and the other holds at most half the spectrum, a transform of half the length will do.
  bool is_halved() const {
    const std::int64_t bins = points / 2 + 1;
    return points % 2 == 0 && ((from.im == nullptr && to.length <= bins) || (to.im == nullptr && from.length <= bins));
  }

  std::int64_t count, points;
  Lines<const T> from;
  Lines<T> to;
  T sign, scale;
  const T* roots = nullptr;     ///< A `FourierTable::roots` for `points`.
  const T* twiddles = nullptr;  ///< If given, a `FourierTable::twiddles` by which the results are multiplied.
};

template <class T>
void transform_bands(const LaneTransforms<T>& job, Interval bands);

}  // namespace pullback::kernels
