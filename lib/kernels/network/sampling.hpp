// Linear interpolation of planes or volumes at given places, and its two adjoints.
#pragma once

#include <array>
#include <cstdint>

#include "base/interval.hpp"

namespace pullback::kernels {

/// An input [batch, channels, extents...] and a result [batch, channels, samples]. Outside the input lie zeros.
template <class T>
struct Sampling {
  /// It must be below 2^31.
  std::int64_t plane_size() const { return extents[0] * extents[1] * (axes == 3 ? extents[2] : 1); }

  std::int64_t batch, channels, samples;
  int axes;  ///< 2 or 3.
  std::array<std::int64_t, 3> extents;
  std::array<const T*, 3> places;  ///< Along each axis, in elements: [batch, samples].
};

/// One thread's part of any of the three functions below. What that does not read is null.
template <class T>
struct SamplingWork {
  const T* x = nullptr;
  const T* g = nullptr;
  bool selects = false;
  T* result = nullptr;
  std::int64_t image = 0;
  Interval planes{}, samples{};
};

template <class T>
void sample_linearly(const Sampling<T>& sampling, const T* x, T* y);

// In these two, a −0 in `g` is a selected zero if it `selects`, and so is a result that no other term reaches.

/// The gradient of the input.
template <class T>
void spread_samples(const Sampling<T>& sampling, const T* g, bool selects, T* of_x);

/// The gradient of the places, as [axes, batch, samples].
template <class T>
void slopes_of_samples(const Sampling<T>& sampling, const T* x, const T* g, bool selects, T* of_places);

}  // namespace pullback::kernels
