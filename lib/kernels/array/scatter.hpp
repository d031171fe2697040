// Reads and adds at indices. Each sum has the order of its indices, on any number of threads.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/array/reduce.hpp"

namespace pullback::kernels {

/// Indices into the middle axis of a table. A negative one counts from the end.
struct Picks {
  const std::int64_t* indices;  ///< [count] or, for `each_element`, [outer, count, inner].
  std::int64_t count;
  bool each_element;
};

/// Writes [outer, count, inner] elements of `width` bytes.
void pick(const void* table, Folding shape, std::int64_t width, const Picks& picks, void* results);

template <class T>
struct Addends {
  const T* values;  ///< [outer, count, inner]
  Picks picks;
};

/// Writes `base` with all of `addends` added in. Without one, each element starts as `start`.
template <class T>
void scatter(const T* base, T start, Folding shape, std::span<const Addends<T>> addends, T* results);

}  // namespace pullback::kernels
