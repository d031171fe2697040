// Pooling, and its adjoints.
#pragma once

#include "kernels/conv/windows.hpp"

namespace pullback::kernels {

enum class Pooling {
  pick,   ///< Each window gives its element of `values` from where `guide` has its first maximum.
  place,  ///< The adjoint of `pick`.
  mean,
  spread_mean,  ///< The adjoint of `mean`.
};

/// On one thread. It is fastest for a multiple of 16 planes.
template <class T>
void pool(Pooling kind, const Windows& windows, std::int64_t planes, const T* values, const T* guide, T* results);

}  // namespace pullback::kernels
