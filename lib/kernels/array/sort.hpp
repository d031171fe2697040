// The order of a row's elements, by their keys.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// Whether the first `count` of a row of this length are found sooner so than by comparing its elements.
bool suits_sort_by_keys(std::int64_t length, std::int64_t count);

/// Writes the positions of the first `count` elements in sorted order. Equal elements keep their order, the zeros are
/// equal, and NaN is above all. A long row is shared among threads.
template <class T>
void sort_by_keys(const T* row, std::int64_t length, bool descending, std::int64_t count, std::int64_t* positions);

}  // namespace pullback::kernels
