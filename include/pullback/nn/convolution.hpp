/// @file
/// Convolution and pooling as layers.
#pragma once

#include <pullback/nn/module.hpp>
#include <pullback/ops/convolution.hpp>

namespace pullback::nn {

/// Those of `pullback::ConvOptions`, then a layer's own.
struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  Size2d output_padding = 0;
  bool same_padding = false;
  bool bias = true;
  DType dtype = default_dtype();
};

/// A convolution with its weight and bias, which start uniform within ±1/√fan-in. Use the four names below.
template <std::size_t axes, bool transposed>
class Convolution : public Layer {
 public:
  Convolution(Index inputs, Index outputs, Size2d kernel, Rng& rng, const ConvOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Convolution clone() const { return nn::clone(*this); }

  Parameter weight, bias;

 private:
  pullback::ConvOptions options_;
};

using Conv1d = Convolution<1, false>;
using Conv2d = Convolution<2, false>;
using ConvTranspose1d = Convolution<1, true>;
using ConvTranspose2d = Convolution<2, true>;

/// A pooling op with its settings. Use the four names below.
template <Tensor (*pool)(const Tensor&, Size2d, const PoolOptions&)>
class Pooling : public Layer {
 public:
  explicit Pooling(Size2d kernel, const PoolOptions& options = {}) : kernel_(kernel), options_(options) {}
  Tensor forward(const Tensor& x) const override { return pool(x, kernel_, options_); }
  [[nodiscard]] Pooling clone() const { return nn::clone(*this); }

 private:
  Size2d kernel_;
  PoolOptions options_;
};

using MaxPool1d = Pooling<max_pool1d>;
using MaxPool2d = Pooling<max_pool2d>;
using AvgPool1d = Pooling<avg_pool1d>;
using AvgPool2d = Pooling<avg_pool2d>;

}  // namespace pullback::nn
