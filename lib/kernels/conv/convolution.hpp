// Convolution and its two adjoints, on row-major arrays in PyTorch's layouts.
#pragma once

#include "base/parallel.hpp"
#include "kernels/conv/windows.hpp"

namespace pullback::kernels {

/// x is [images, groups · channels, input], w [groups · filters, channels, kernel], and y [images, groups · filters,
/// output].
struct Convolution {
  /// Winograd's method saves multiplications, but mixes the rounding of neighbouring outputs.
  enum class Rounding {
    any,
    direct,  ///< Each output is a plain sum of its own products.
  };

  std::int64_t weights() const { return groups * filters * channels * windows.kernel_size(); }
  /// A rough cost of the direct form on one thread.
  double nanoseconds() const {
    return static_cast<double>(images * windows.output_size()) *
           static_cast<double>(weights() + 16 * groups * (channels + filters)) / 40;
  }

  Windows windows;
  std::int64_t images, groups, channels, filters;
  Rounding rounding;
};

/// One way to compute all three. The bits never depend on threads.
template <class T>
struct ConvolutionMethod {
  /// `bias` and `epilogue` may be null.
  void (*forward)(const Convolution& c, const T* x, const T* w, const T* bias, T* y, const Epilogue* epilogue);
  void (*backward)(const Convolution& c, const T* y, const T* w, T* x);
  /// Writes `chunks` arrays like w, which are the sums over as many parts of the batch.
  void (*correlate)(const Convolution& c, const T* x, const T* y, std::int64_t chunks, T* w);
};

/// For any convolution.
template <class T>
const ConvolutionMethod<T>& direct_method();
/// For one channel and one filter in each group.
template <class T>
const ConvolutionMethod<T>& depthwise_method();
/// For no dilation along the rows, and windows that hold something.
template <class T>
const ConvolutionMethod<T>& unfolded_method();
/// For a kernel of 3 by 3, with no stride or dilation, and a padding of at most 2.
template <class T>
const ConvolutionMethod<T>& winograd_method();

/// These choose the method.
template <class T>
void convolve(Convolution c, const T* x, const T* w, const T* bias, T* y, const Epilogue* epilogue);
template <class T>
void convolve_back(Convolution c, const T* y, const T* w, T* x);
template <class T>
void correlate(Convolution c, const T* x, const T* y, T* w);

}  // namespace pullback::kernels
