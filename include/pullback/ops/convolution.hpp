/// @file
/// Convolution and pooling, with PyTorch's layouts: [batch, channels, length], [batch, channels, height, width] and
/// [batch, channels, depth, height, width]. An input may lack the batch axis, and then the result does too.
#pragma once

#include <optional>

#include "pullback/tensor.hpp"

namespace pullback {

/// One number for every axis, or {height, width}. A setting may be up to 65,535.
struct Size2d {
  template <Integer T>
  constexpr Size2d(T both) : height(Index(both)), width(Index(both)) {}
  constexpr Size2d(Index down, Index across) : height(down), width(across) {}

  std::int64_t height;
  std::int64_t width;
};

/// One number for every axis, or {depth, height, width}. A setting may be up to 65,535.
struct Size3d {
  template <Integer T>
  constexpr Size3d(T all) : depth(Index(all)), height(Index(all)), width(Index(all)) {}
  constexpr Size3d(Index deep, Index down, Index across) : depth(deep), height(down), width(across) {}

  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;
};

/// Options of the convolutions. Use the two names below.
template <class Size>
struct ConvOptionsOf {
  Size stride = 1;
  Size padding = 0;  ///< Zeros on each side.
  Size dilation = 1;
  std::int64_t groups = 1;
  Size output_padding = 0;    ///< Only for a transposed convolution: extra length at the end.
  bool same_padding = false;  ///< In place of `padding`: as much as keeps the size. It needs a stride of 1.
};

using ConvOptions = ConvOptionsOf<Size2d>;    ///< For one axis or two.
using Conv3dOptions = ConvOptionsOf<Size3d>;  ///< For three.

/// Cross-correlation with `weight` [outputs, channels / groups, kernel...]. `bias` is [outputs], or undefined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
/// Cross-correlation of volumes with `weight` [outputs, channels / groups, depth, height, width].
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Conv3dOptions& options = {});

/// The adjoint of a convolution, with `weight` [channels, outputs / groups, kernel...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
/// The adjoint of `conv3d`, with `weight` [channels, outputs / groups, depth, height, width].
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const Conv3dOptions& options = {});

/// Options of pooling. Use the two names below.
template <class Size>
struct PoolOptionsOf {
  std::optional<Size> stride{};  ///< The default is the kernel's size.
  Size padding = 0;              ///< At most half the kernel.
  Size dilation = 1;             ///< Only for max pooling.
  bool ceil_mode = false;        ///< Keep a last window that runs past the end.
};

using PoolOptions = PoolOptionsOf<Size2d>;    ///< For one axis or two.
using Pool3dOptions = PoolOptionsOf<Size3d>;  ///< For three.

/// Passes NaN on. In a tie the first element gets the gradient, as in PyTorch.
Tensor max_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The largest element in each window of a volume. It passes NaN on, and in a tie the first gets the gradient.
Tensor max_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options = {});

/// Padding counts as zeros.
Tensor avg_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The mean of each window of a volume. Padding counts as zeros.
Tensor avg_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options = {});

/// Pools to an output of `size`. Of n windows over m elements, number i covers those from ⌊i m / n⌋ up to
/// ⌈(i + 1) m / n⌉.
Tensor adaptive_avg_pool1d(const Tensor& x, Size2d size);
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size);
Tensor adaptive_max_pool1d(const Tensor& x, Size2d size);
Tensor adaptive_max_pool2d(const Tensor& x, Size2d size);
/// The means of windows that cover a volume, chosen as by `adaptive_avg_pool2d` to give an output of `size`.
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d size);
/// The maxima of windows that cover a volume, chosen as by `adaptive_max_pool2d` to give an output of `size`.
Tensor adaptive_max_pool3d(const Tensor& x, Size3d size);

}  // namespace pullback
