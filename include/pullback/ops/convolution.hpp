/// @file
/// Convolution and pooling, with PyTorch's layouts: [batch, channels, length] and [batch, channels, height, width].
/// An input may lack the batch axis, and then the result does too.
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

/// Options of the convolutions.
struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;  ///< Zeros on each side.
  Size2d dilation = 1;
  std::int64_t groups = 1;
  Size2d output_padding = 0;  ///< Only for a transposed convolution: extra length at the end.
  bool same_padding = false;  ///< In place of `padding`: as much as keeps the size. It needs a stride of 1.
};

/// Cross-correlation with `weight` [outputs, channels / groups, kernel...]. `bias` is [outputs], or undefined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

/// The adjoint of a convolution, with `weight` [channels, outputs / groups, kernel...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});

/// Options of pooling.
struct PoolOptions {
  std::optional<Size2d> stride{};  ///< The default is the kernel's size.
  Size2d padding = 0;              ///< At most half the kernel.
  Size2d dilation = 1;             ///< Only for max pooling.
  bool ceil_mode = false;          ///< Keep a last window that runs past the end.
};

/// Passes NaN on. In a tie the first element gets the gradient, as in PyTorch.
Tensor max_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});

/// Padding counts as zeros.
Tensor avg_pool1d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const PoolOptions& options = {});

/// Pools to an output of `size`. Of n windows over m elements, number i covers those from ⌊i m / n⌋ up to
/// ⌈(i + 1) m / n⌉.
Tensor adaptive_avg_pool1d(const Tensor& x, Size2d size);
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size);
Tensor adaptive_max_pool1d(const Tensor& x, Size2d size);
Tensor adaptive_max_pool2d(const Tensor& x, Size2d size);

}  // namespace pullback
