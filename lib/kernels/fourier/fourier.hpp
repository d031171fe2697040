// The discrete Fourier transform, for any number of points.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// The two parts of a row-major array [outer, length, inner]. A null `im` is read as zeros, and is not written.
template <class T>
struct Signals {
  T* re;
  T* im;
  std::int64_t length;
};

/// to[k] = scale · Σⱼ from[j] · exp(sign · 2πi jk / points), along the middle axis. Neither length is above `points`.
/// A signal that holds an infinity or a NaN gives nothing but NaN.
template <class T>
struct FourierTransform {
  std::int64_t outer, inner, points;
  Signals<const T> from;
  Signals<T> to;
  T sign, scale;
};

template <class T>
void transform_signals(const FourierTransform<T>& transform);

}  // namespace pullback::kernels
