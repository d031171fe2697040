/// @file
/// Convolution and pooling as layers.
#pragma once

#include <pullback/nn/module.hpp>
#include <pullback/ops/convolution.hpp>

namespace pullback::nn {

/// Those of `pullback::ConvOptions`, then a layer's own. Use the two names below.
template <class Size>
struct ConvOptionsOf {
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  std::int64_t groups = 1;
  Size output_padding = 0;
  bool same_padding = false;
  bool bias = true;
  DType dtype = default_dtype();
};

/// Options of a convolution layer on one axis or two.
using ConvOptions = ConvOptionsOf<Size2d>;
/// Options of a convolution layer on volumes.
using Conv3dOptions = ConvOptionsOf<Size3d>;

/// A convolution with its weight and bias, which start uniform within ±1/√fan-in. Use the six names below.
template <std::size_t axes, bool transposed>
class Convolution : public Layer {
 public:
  using Size = std::conditional_t<axes == 3, Size3d, Size2d>;

  Convolution(Index inputs, Index outputs, Size kernel, Rng& rng, const ConvOptionsOf<Size>& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Convolution clone() const { return nn::clone(*this); }

  Parameter weight, bias;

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

/// A pooling op with its settings. Use the six names below.
template <auto pool, class Size = Size2d>
class Pooling : public Layer {
 public:
  explicit Pooling(Size kernel, const PoolOptionsOf<Size>& options = {}) : kernel_(kernel), options_(options) {}
  Tensor forward(const Tensor& x) const override { return pool(x, kernel_, options_); }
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
