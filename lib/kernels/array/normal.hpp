// Normal random numbers.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// Elements 2i and 2i + 1 come from block i of the key's bits.
template <class T>
void draw_normal(std::uint64_t key, std::int64_t count, T* results);

}  // namespace pullback::kernels
