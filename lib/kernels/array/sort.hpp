// The order of a row's elements, by radix sort.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// Whether a row of this length is sorted sooner so than by comparisons.
constexpr bool suits_radix_sort(std::int64_t length) { return length >= 28 && length <= UINT32_MAX; }

/// Writes the positions of the first `count` elements in sorted order. Equal elements keep their order, the zeros are
/// equal, and NaN is above all. A long row is shared among threads.
template <class T>
void radix_sort(const T* row, std::int64_t length, bool descending, std::int64_t count, std::int64_t* positions);

}  // namespace pullback::kernels
