// Windows that slide over images: unfolding for convolution, and pooling.
#pragma once

#include <cstdint>

namespace pullback::kernels {

/// How a window slides along one axis.
struct Slide {
  std::int64_t input, output, kernel, stride, padding, dilation;

  std::int64_t padded() const { return input + 2 * padding; }
};

struct Windows {
  Slide down, across;

  std::int64_t input_size() const { return down.input * across.input; }
  std::int64_t output_size() const { return down.output * across.output; }
  std::int64_t kernel_size() const { return down.kernel * across.kernel; }
};

/// How far apart the rows of an unfolded image lie. The gap is room for whole vectors.
template <class T>
constexpr std::int64_t unfolded_stride(const Windows& windows) {
  constexpr auto line = static_cast<std::int64_t>(64 / sizeof(T));
  return ((windows.output_size() + 2 * line - 1) / line | 1) * line;
}

/// Writes one row for each channel and kernel position, with what each window has there.
template <class T>
void unfold(const Windows& windows, std::int64_t channels, const T* image, T* rows);

/// The adjoint: each element of the image becomes the sum of the places that it would unfold to.
template <class T>
void fold_back(const Windows& windows, std::int64_t channels, const T* rows, T* image);

enum class Pooling {
  pick,   ///< Each window gives its element of `values` from where `guide` has its first maximum.
  place,  ///< The adjoint of `pick`.
  mean,
  spread_mean,  ///< The adjoint of `mean`.
};

template <class T>
void pool(Pooling kind, const Windows& windows, std::int64_t planes, const T* values, const T* guide, T* results);

}  // namespace pullback::kernels
