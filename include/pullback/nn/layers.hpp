/// @file
/// Dense layers, embeddings, normalisation and dropout.
#pragma once

#include <optional>
#include <pullback/nn/module.hpp>
#include <pullback/ops/pointwise.hpp>

namespace pullback::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;
  DType dtype = f32;
};

/// x Wᵀ + b, from [..., inputs] to [..., outputs]. Both start uniform within ±1/√inputs.
class Linear : public Layer {
 public:
  Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  const Parameter weight;  ///< [outputs, inputs]
  const Parameter bias;    ///< [outputs], or a placeholder if there is none.
};

/// Layers and functions, applied in turn. A layer's parameters are named by its position: "0.weight".
class Sequential : public Layer {
 public:
  Sequential() = default;
  template <std::convertible_to<Activation>... Stages>
  explicit Sequential(Stages... stages) {
    (append(std::move(stages)), ...);
  }

  template <std::convertible_to<Activation> Stage>
  void append(Stage stage) {
    static_assert(
        !requires { requires std::derived_from<typename Stage::Inner, Module>; },
        "a compiled module would hide its parameters. Compile the whole model instead");
    if constexpr (std::derived_from<Stage, Module>) {
      stages_.emplace_back(add_module(std::to_string(stages_.size()), std::move(stage)));
    } else {
      stages_.emplace_back(std::move(stage));
    }
  }

  Tensor forward(const Tensor& x) const override;

 private:
  std::vector<Activation> stages_;
};

/// Options of `Mlp`.
struct MlpOptions {
  Activation activation = relu;    ///< After each layer but the last.
  Activation output_activation{};  ///< After the last, if given.
  DType dtype = f32;
};

/// A `Linear` layer for each width: `Mlp(13, {4, 8, 1}, rng)` maps [B, 13] to [B, 1].
class Mlp : public Sequential {
 public:
  Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options = {});
};

/// Joins all axes but the first.
Tensor flatten(const Tensor& x);

/// From i64 [...] to [..., width]. The weight starts normal, with deviation 1.
class Embedding : public Layer {
 public:
  Embedding(Index count, Index width, Rng& rng, DType dtype = f32);
  Tensor forward(const Tensor& indices) const override;

  const Parameter weight;  ///< [count, width]
};

/// Options of `LayerNorm` and `RmsNorm`.
struct NormOptions {
  std::optional<double> eps{};  ///< The default is that of `layer_norm` or `rms_norm`.
  bool affine = true;           ///< Whether it has a weight, and for `LayerNorm` a bias.
  DType dtype = f32;
};

/// `layer_norm` over the last axes, which are `shape`.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& options = {});
  explicit LayerNorm(Index width, const NormOptions& options = {}) : LayerNorm(Shape{width}, options) {}
  explicit LayerNorm(std::initializer_list<Index> shape, const NormOptions& options = {})
      : LayerNorm(Shape(shape), options) {}
  Tensor forward(const Tensor& x) const override;

  const Parameter weight, bias;

 private:
  Shape shape_;
  double eps_;
};

/// `rms_norm` over the last axis.
class RmsNorm : public Layer {
 public:
  explicit RmsNorm(Index width, const NormOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  const Parameter weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

/// Options of `BatchNorm`.
struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;  ///< The share of each batch in the running statistics.
  bool affine = true;
  DType dtype = f32;
};

/// `batch_norm` of [batch, channels, ...]: with the batch's statistics in training, and the running ones otherwise.
/// A batch whose statistics are not finite leaves the running ones as they were.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(Index channels, const BatchNormOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  const Parameter weight, bias;
  const Buffer running_mean, running_var, num_batches_tracked;

 private:
  BatchNormOptions options_;
};

/// `dropout` in training, and nothing otherwise.
class Dropout : public Layer {
 public:
  Dropout(double p, Rng& rng);
  Tensor forward(const Tensor& x) const override;

  bool is_active() const { return p_ > 0 && training(); }

 private:
  double p_;
  Generator generator_;
};

}  // namespace pullback::nn
