/// @file
/// @ingroup topic_layers
/// Convolution and pooling as layers.
#pragma once

#include <pullback/nn/module.hpp>
#include <pullback/ops/convolution.hpp>

namespace pullback::nn {

/// Options of the convolution layers. Use it as `nn::ConvOptions` or `nn::Conv3dOptions`.
template <class Size>
struct ConvOptionsOf {
  Size stride = 1;                ///< The distance from one window to the next.
  Size padding = 0;               ///< Zeros on each side.
  Size dilation = 1;              ///< The distance between the input elements that a window reads.
  std::int64_t groups = 1;        ///< The inputs and outputs are split into so many groups, each convolved alone.
  Size output_padding = 0;        ///< Only for a transposed convolution: extra length at the end.
  bool same_padding = false;      ///< In place of `padding`: as much as keeps the size. It needs a stride of 1.
  bool bias = true;               ///< Whether the layer adds a learned bias.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// Options of a convolution layer on one axis or two.
using ConvOptions = ConvOptionsOf<Size2d>;
/// Options of a convolution layer on volumes.
using Conv3dOptions = ConvOptionsOf<Size3d>;

/// A convolution with its weight and bias, which start uniform within ±1/√fan-in. Use it as `Conv1d`, `Conv2d`,
/// `Conv3d`, `ConvTranspose1d`, `ConvTranspose2d` or `ConvTranspose3d`.
template <std::size_t axes, bool transposed>
class Convolution : public Layer {
 public:
  /// The type of the kernel's size and of the options: `Size3d` for volumes, and otherwise `Size2d`.
  using Size = std::conditional_t<axes == 3, Size3d, Size2d>;

  /// A layer from `inputs` channels to `outputs` channels. Throws unless the sizes are positive, and `groups` divides
  /// both counts.
  Convolution(Index inputs, Index outputs, Size kernel, Rng& rng, const ConvOptionsOf<Size>& options = {});
  /// Convolves `x` [batch, inputs, ...] into [batch, outputs, ...]. The batch axis may be left out.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Convolution clone() const { return nn::clone(*this); }

  Parameter weight,  ///< [outputs, inputs / groups, kernel...], or if transposed [inputs, outputs / groups, kernel...].
      bias;          ///< [outputs], or undefined if there is none.

 private:
  pullback::ConvOptionsOf<Size> options_;
};

/// A convolution of signals [batch, channels, length], with its weight and bias.
using Conv1d = Convolution<1, false>;
/// A convolution of images [batch, channels, height, width], with its weight and bias.
using Conv2d = Convolution<2, false>;
/// A convolution of volumes [batch, channels, depth, height, width], with its weight and bias.
using Conv3d = Convolution<3, false>;
/// A transposed convolution of signals, with its weight and bias.
using ConvTranspose1d = Convolution<1, true>;
/// A transposed convolution of images, with its weight and bias.
using ConvTranspose2d = Convolution<2, true>;
/// A transposed convolution of volumes, with its weight and bias.
using ConvTranspose3d = Convolution<3, true>;

/// A pooling op with its settings. Use it as `MaxPool1d`, `MaxPool2d`, `MaxPool3d`, `AvgPool1d`, `AvgPool2d` or
/// `AvgPool3d`.
template <auto pool, class Size = Size2d>
class Pooling : public Layer {
 public:
  /// A layer that pools over windows of the size `kernel`. The settings are checked when it is called.
  explicit Pooling(Size kernel, const PoolOptionsOf<Size>& options = {}) : kernel_(kernel), options_(options) {}
  /// Pools each channel of `x` [batch, channels, ...]. The batch axis may be left out.
  Tensor forward(const Tensor& x) const override { return pool(x, kernel_, options_); }
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Pooling clone() const { return nn::clone(*this); }

 private:
  Size kernel_;
  PoolOptionsOf<Size> options_;
};

/// `max_pool1d` as a layer.
using MaxPool1d = Pooling<max_pool1d>;
/// `max_pool2d` as a layer.
using MaxPool2d = Pooling<max_pool2d>;
/// `max_pool3d` as a layer.
using MaxPool3d = Pooling<max_pool3d, Size3d>;
/// `avg_pool1d` as a layer.
using AvgPool1d = Pooling<avg_pool1d>;
/// `avg_pool2d` as a layer.
using AvgPool2d = Pooling<avg_pool2d>;
/// `avg_pool3d` as a layer.
using AvgPool3d = Pooling<avg_pool3d, Size3d>;

}  // namespace pullback::nn
