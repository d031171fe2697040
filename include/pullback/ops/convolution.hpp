/// @file
/// @ingroup topic_convolution
/// Convolution and pooling, with PyTorch's layouts: [batch, channels, length], [batch, channels, height, width] and
/// [batch, channels, depth, height, width]. An input may lack the batch axis, and then the result does too.
#pragma once

#include <optional>

#include "pullback/tensor.hpp"

namespace pullback {

/// One number for every axis, or {height, width}. A setting may be up to 65,535.
struct Size2d {
  /// The same number for the height and the width.
  template <Integer T>
  constexpr Size2d(T both) : height(Index(both)), width(Index(both)) {}
  /// A height and a width.
  constexpr Size2d(Index down, Index across) : height(down), width(across) {}

  std::int64_t height;  ///< The setting down an image.
  std::int64_t width;   ///< The setting across an image.
};

/// One number for every axis, or {depth, height, width}. A setting may be up to 65,535.
struct Size3d {
  /// The same number for the depth, the height and the width.
  template <Integer T>
  constexpr Size3d(T all) : depth(Index(all)), height(Index(all)), width(Index(all)) {}
  /// A depth, a height and a width.
  constexpr Size3d(Index deep, Index down, Index across) : depth(deep), height(down), width(across) {}

  std::int64_t depth;   ///< The setting along the first axis of a volume.
  std::int64_t height;  ///< The setting along its second axis.
  std::int64_t width;   ///< The setting along its last axis.
};

/// Options of the convolutions. Use it as `ConvOptions` or `Conv3dOptions`.
template <class Size>
struct ConvOptionsOf {
  Size stride = 1;            ///< The distance from one window to the next.
  Size padding = 0;           ///< Zeros on each side.
  Size dilation = 1;          ///< The distance between the input elements that a window reads.
  std::int64_t groups = 1;    ///< The channels and outputs are split into so many groups, each convolved alone.
  Size output_padding = 0;    ///< Only for a transposed convolution: extra length at the end.
  bool same_padding = false;  ///< In place of `padding`: as much as keeps the size. It needs a stride of 1.
};

/// Options of a convolution on one axis or two.
using ConvOptions = ConvOptionsOf<Size2d>;
/// Options of a convolution of volumes.
using Conv3dOptions = ConvOptionsOf<Size3d>;

/// Cross-correlation of signals `x` [batch, channels, length] with `weight` [outputs, channels / groups, length].
/// `bias` is [outputs], or undefined. The result is [batch, outputs, positions], with no batch axis if `x` has none.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
/// Cross-correlation of images `x` [batch, channels, height, width] with `weight`
/// [outputs, channels / groups, height, width]. `bias` is [outputs], or undefined. The result is
/// [batch, outputs, rows, columns], with no batch axis if `x` has none.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
/// Cross-correlation of volumes `x` [batch, channels, depth, height, width] with `weight`
/// [outputs, channels / groups, depth, height, width]. `bias` is [outputs], or undefined. The result has `outputs`
/// channels, and no batch axis if `x` has none.
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Conv3dOptions& options = {});

/// The adjoint of `conv1d`, with `weight` [channels, outputs / groups, length].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
/// The adjoint of `conv2d`, with `weight` [channels, outputs / groups, height, width].
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
/// The adjoint of `conv3d`, with `weight` [channels, outputs / groups, depth, height, width].
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const Conv3dOptions& options = {});

/// Options of pooling. Use it as `PoolOptions` or `Pool3dOptions`.
template <class Size>
struct PoolOptionsOf {
  std::optional<Size> stride{};  ///< The distance from one window to the next. The default is the kernel's size.
  Size padding = 0;              ///< Added on each side. It may be at most half the kernel.
  Size dilation = 1;             ///< The distance between the elements of a window. Only for max pooling.
  bool ceil_mode = false;        ///< Keep a last window that runs past the end.
};

/// Options of pooling on one axis or two.
using PoolOptions = PoolOptionsOf<Size2d>;
/// Options of pooling volumes.
using Pool3dOptions = PoolOptionsOf<Size3d>;

/// The largest element in each window of a signal. It passes NaN on, and in a tie the first gets the gradient.
Tensor max_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The largest element in each window of an image. It passes NaN on, and in a tie the first gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The largest element in each window of a volume. It passes NaN on, and in a tie the first gets the gradient.
Tensor max_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options = {});

/// The mean of each window of a signal. Padding counts as zeros.
Tensor avg_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The mean of each window of an image. Padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
/// The mean of each window of a volume. Padding counts as zeros.
Tensor avg_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options = {});

/// The means of `size` windows that cover a signal. Of n windows over m elements, number i covers those from ⌊i m / n⌋
/// up to ⌈(i + 1) m / n⌉.
Tensor adaptive_avg_pool1d(const Tensor& x, Size2d size);
/// The means of windows that cover an image, for an output of `size`. Of n windows over m elements, number i covers
/// those from ⌊i m / n⌋ up to ⌈(i + 1) m / n⌉.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size);
/// The maxima of `size` windows that cover a signal, chosen as by `adaptive_avg_pool1d`.
Tensor adaptive_max_pool1d(const Tensor& x, Size2d size);
/// The maxima of windows that cover an image, chosen as by `adaptive_avg_pool2d` to give an output of `size`.
Tensor adaptive_max_pool2d(const Tensor& x, Size2d size);
/// The means of windows that cover a volume, chosen as by `adaptive_avg_pool2d` to give an output of `size`.
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d size);
/// The maxima of windows that cover a volume, chosen as by `adaptive_max_pool2d` to give an output of `size`.
Tensor adaptive_max_pool3d(const Tensor& x, Size3d size);

}  // namespace pullback
