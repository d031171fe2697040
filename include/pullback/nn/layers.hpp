/// @file
/// @ingroup topic_layers
/// Dense layers, embeddings, normalisation and dropout.
#pragma once

#include <optional>
#include <pullback/nn/activation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

namespace pullback::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;               ///< Whether the layer adds a learned bias.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// A dense layer: x Wᵀ + b, from [..., inputs] to [..., outputs]. W and b start uniform within ±1/√inputs.
class Linear : public Layer {
 public:
  /// Draws the starting weights from `rng`. Throws unless both sizes are positive.
  Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options = {});
  /// Maps `x` [..., inputs] to [..., outputs]. Throws if its last axis has another extent.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Linear clone() const { return nn::clone(*this); }

  Parameter weight;  ///< W, [outputs, inputs].
  Parameter bias;    ///< b, [outputs], or undefined if there is none.
};

/// Layers and functions, applied in turn. A layer's parameters are named by its position: "0.weight".
class Sequential : public Layer {
 public:
  /// A model with no stages yet, which returns its input.
  Sequential() = default;

  /// From layers and functions in order: `Sequential(Linear(13, 4, rng), relu)`. Throws if a stage is empty.
  template <std::convertible_to<Activation>... Stages>
  explicit Sequential(Stages... stages) {
    (append(std::move(stages)), ...);
  }
  /// From a vector of layers and functions, in order. Throws if a stage is empty.
  explicit Sequential(const std::vector<Activation>& stages);

  /// Adds a layer or function at the end. Throws if it is empty.
  void append(const Activation& stage);

  /// The number of stages, counting plain functions.
  std::size_t size() const { return stages_.size(); }

  /// The stage at a position, where a negative one counts from the end. `model[0].as<Linear>()` gives a layer. Throws
  /// if there is no such stage.
  const Activation& operator[](Index position) const { return stages_[checked(position)]; }
  /// The stage at a position, to assign to: `model[-1] = Linear(512, 10, rng)`. Throws if there is no such stage.
  Activation& operator[](Index position) { return stages_[checked(position)]; }

  /// Passes `x` through each stage in turn.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this model, as `nn::clone` makes it.
  [[nodiscard]] Sequential clone() const { return nn::clone(*this); }

 private:
  std::size_t checked(Index position) const;

  std::vector<Activation> stages_;
};

/// Options of `Mlp`.
struct MlpOptions {
  Activation activation = relu;    ///< Applied after each layer but the last.
  Activation output_activation{};  ///< Applied after the last layer, if given.
  DType dtype = default_dtype();   ///< The dtype of the parameters.
};

/// A `Linear` layer for each width: `Mlp(13, {4, 8, 1}, rng)` maps [B, 13] to [B, 1].
class Mlp : public Sequential {
 public:
  /// Makes a layer for each of `widths`, with the activations as stages between them. Throws if there are no widths, or
  /// a size is not positive.
  Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options = {});
  /// A copy that shares nothing with this model, as `nn::clone` makes it.
  [[nodiscard]] Mlp clone() const { return nn::clone(*this); }
};

/// Joins all axes but the first.
Tensor flatten(const Tensor& x);

/// x where it is positive, else a learned slope times x: one slope, or one for each channel of [batch, channels, ...].
class PRelu : public Layer {
 public:
  /// Starts with `channels` slopes that all equal `slope`. Throws unless `channels` is positive.
  explicit PRelu(Index channels = 1, double slope = 0.25, DType dtype = default_dtype());
  /// Scales the negative elements of `x`. With several slopes, it throws unless `x` is [batch, channels, ...].
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] PRelu clone() const { return nn::clone(*this); }

  Parameter weight;  ///< The slopes, [channels].
};

/// Options of `Embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< This row starts as zeros, and gets no gradient.
  DType dtype = default_dtype();              ///< The dtype of the weight.
};

/// A table of learned vectors, from i64 indices [...] to [..., width]. The weight starts normal, with deviation 1.
class Embedding : public Layer {
 public:
  /// A table of `count` rows of `width`. Throws unless both are positive, and any `padding_idx` names a row.
  Embedding(Index count, Index width, Rng& rng, const EmbeddingOptions& options = {});
  /// A table of `count` rows of `width`, in `dtype`, with no padding row.
  Embedding(Index count, Index width, Rng& rng, DType dtype) : Embedding(count, width, rng, {.dtype = dtype}) {}
  /// The row for each of the i64 `indices` [...], as [..., width]. Throws if one is out of range.
  Tensor forward(const Tensor& indices) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Embedding clone() const { return nn::clone(*this); }

  Parameter weight;  ///< The table, [count, width].

 protected:
  std::optional<std::int64_t> padding_idx_;  ///< The padding row, counted from 0, if there is one.
};

/// Options of `EmbeddingBag`.
struct EmbeddingBagOptions {
  Combine mode = Combine::mean;               ///< How the rows of a bag are combined.
  std::optional<std::int64_t> padding_idx{};  ///< This row starts as zeros, and is left out of any bag.
  DType dtype = default_dtype();              ///< The dtype of the weight.
};

/// Combines the rows that each bag of indices names, into [bags, width]. An empty bag gives zeros.
class EmbeddingBag : public Embedding {
 public:
  /// A table of `count` rows of `width`. Throws unless both are positive, and any `padding_idx` names a row.
  EmbeddingBag(Index count, Index width, Rng& rng, const EmbeddingBagOptions& options = {})
      : Embedding(count, width, rng, {options.padding_idx, options.dtype}), mode_(options.mode) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] EmbeddingBag clone() const { return nn::clone(*this); }

  /// Takes each row of the i64 `indices` [bags, length] as a bag, and gives [bags, width].
  Tensor forward(const Tensor& indices) const override { return (*this)(indices, {}); }
  using Layer::operator();
  /// Takes a vector of `indices`, in which the i64 `offsets` say where each bag starts, and gives [bags, width]. A sum
  /// may have `weights`, one for each index. Throws unless the offsets start at 0, never fall, and stay within the
  /// indices.
  Tensor operator()(const Tensor& indices, const Tensor& offsets, const Tensor& weights = {}) const;

 private:
  Combine mode_;
};

/// Options of `LayerNorm`, `RmsNorm` and `GroupNorm`.
struct NormOptions {
  std::optional<double> eps{};    ///< Added under the root. The default is 1e-5, or for `RmsNorm` the dtype's epsilon.
  bool affine = true;             ///< Whether it has a weight, and but for `RmsNorm` a bias.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// `layer_norm` over the last axes, which are `shape`.
class LayerNorm : public Layer {
 public:
  /// Normalises over the last axes, whose extents are `shape`. Throws if that has no elements.
  explicit LayerNorm(const Shape& shape, const NormOptions& options = {});
  /// Normalises over the last axis, whose extent is `width`.
  explicit LayerNorm(Index width, const NormOptions& options = {}) : LayerNorm(Shape{width}, options) {}
  /// Normalises over the last axes, whose extents are in braces: `LayerNorm({8, 8})`.
  explicit LayerNorm(std::initializer_list<Index> shape, const NormOptions& options = {})
      : LayerNorm(Shape(shape), options) {}
  /// Normalises `x`, whose last axes must have the layer's shape.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] LayerNorm clone() const { return nn::clone(*this); }

  Parameter weight,  ///< The scale, with the layer's shape. It starts as ones, and is undefined without `affine`.
      bias;          ///< The shift, with the layer's shape. It starts as zeros, and is undefined without `affine`.

 private:
  Shape shape_;
  double eps_;
};

/// `rms_norm` over the last axis.
class RmsNorm : public Layer {
 public:
  /// Normalises over a last axis of extent `width`. Throws unless that is positive.
  explicit RmsNorm(Index width, const NormOptions& options = {});
  /// Divides `x` [..., width] by its root mean square along the last axis, and multiplies by the weight.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] RmsNorm clone() const { return nn::clone(*this); }

  Parameter weight;  ///< The scale, [width]. It starts as ones, and is undefined without `affine`.

 private:
  Shape shape_;
  std::optional<double> eps_;
};

/// `group_norm` of [batch, channels, ...].
class GroupNorm : public Layer {
 public:
  /// Splits `channels` into `groups` equal runs. Throws unless both are positive and `groups` divides `channels`.
  GroupNorm(Index groups, Index channels, const NormOptions& options = {});
  /// Normalises each group of each sample. Throws unless `x` is [batch, channels, ...].
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] GroupNorm clone() const { return nn::clone(*this); }

  Parameter weight,  ///< The scale, [channels]. It starts as ones, and is undefined without `affine`.
      bias;          ///< The shift, [channels]. It starts as zeros, and is undefined without `affine`.

 private:
  std::int64_t groups_, channels_;
  double eps_;
};

/// Options of `InstanceNorm`.
struct InstanceNormOptions {
  double eps = 1e-5;              ///< Added to the variance.
  bool affine = false;            ///< Whether it has a weight and a bias for each channel.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// Normalises each channel of each sample. It keeps no running statistics.
class InstanceNorm : public GroupNorm {
 public:
  /// A layer for inputs [batch, channels, ...]. Throws unless `channels` is positive.
  explicit InstanceNorm(Index channels, const InstanceNormOptions& options = {})
      : GroupNorm(channels, channels, {options.eps, options.affine, options.dtype}) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] InstanceNorm clone() const { return nn::clone(*this); }
};

/// Options of `BatchNorm`.
struct BatchNormOptions {
  double eps = 1e-5;              ///< Added to the variance.
  double momentum = 0.1;          ///< The share of each batch in the running statistics.
  bool affine = true;             ///< Whether it has a weight and a bias for each channel.
  DType dtype = default_dtype();  ///< The dtype of the parameters and buffers. For 16 bits, the buffers are f32.
};

/// `batch_norm` of [batch, channels, ...]: with the batch's statistics in training, and the running ones otherwise.
/// A batch whose statistics are not finite leaves the running ones as they were.
class BatchNorm : public Layer {
 public:
  /// A layer for inputs [batch, channels, ...]. Throws unless `channels` is positive and the momentum is in [0, 1].
  explicit BatchNorm(Index channels, const BatchNormOptions& options = {});
  /// Normalises each channel of `x` [batch, channels, ...]. In training it also updates the running statistics, and
  /// throws if it is called with a graph for each sample.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] BatchNorm clone() const { return nn::clone(*this); }

  Parameter weight,         ///< The scale, [channels]. It starts as ones, and is undefined without `affine`.
      bias;                 ///< The shift, [channels]. It starts as zeros, and is undefined without `affine`.
  Buffer running_mean,      ///< The running mean of each channel. It starts as zeros.
      running_var,          ///< The running unbiased variance of each channel. It starts as ones.
      num_batches_tracked;  ///< How many batches have gone into the running statistics, as an i64 scalar.

 private:
  BatchNormOptions options_;
};

/// `dropout` in training, and nothing otherwise.
class Dropout : public Layer {
 public:
  /// Drops with the chance `p`, by a generator of its own that is seeded from `rng`. Throws unless `p` is in [0, 1].
  Dropout(double p, Rng& rng);
  /// In training, sets each element to 0 with the chance p and divides the rest by 1 − p. Otherwise it returns `x`.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Dropout clone() const { return nn::clone(*this); }

  /// Whether a call would drop anything: the layer is in training mode, and p is above 0.
  bool is_active() const { return p_ > 0 && training(); }

  /// The chance that an element is dropped.
  double p() const { return p_; }
  /// The generator from which the masks are drawn.
  const Generator& generator() const { return generator_; }

 private:
  double p_;
  Generator generator_;
};

/// Drops whole channels of [batch, channels, ...].
class Dropout2d : public Dropout {
 public:
  using Dropout::Dropout;
  /// In training, sets each channel of each sample to 0 with the chance p and divides the rest by 1 − p. Otherwise it
  /// returns `x`. Throws if `x` has fewer than three axes.
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Dropout2d clone() const { return nn::clone(*this); }
};

}  // namespace pullback::nn
