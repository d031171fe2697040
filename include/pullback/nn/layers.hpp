/// @file
/// Dense layers, embeddings, normalisation and dropout.
#pragma once

#include <optional>
#include <pullback/nn/activation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

namespace pullback::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;
  DType dtype = default_dtype();
};

/// x Wᵀ + b, from [..., inputs] to [..., outputs]. Both start uniform within ±1/√inputs.
class Linear : public Layer {
 public:
  Linear(Index inputs, Index outputs, Rng& rng, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Linear clone() const { return nn::clone(*this); }

  Parameter weight;  ///< [outputs, inputs]
  Parameter bias;    ///< [outputs], or undefined if there is none.
};

/// Layers and functions, applied in turn. A layer's parameters are named by its position: "0.weight".
class Sequential : public Layer {
 public:
  Sequential() = default;

  template <std::convertible_to<Activation>... Stages>
  explicit Sequential(Stages... stages) {
    (append(std::move(stages)), ...);
  }
  explicit Sequential(const std::vector<Activation>& stages);

  void append(const Activation& stage);

  std::size_t size() const { return stages_.size(); }

  /// A stage, which may be assigned to: `model[-1] = Linear(512, 10, rng)`. `model[0].as<Linear>()` gives a layer.
  const Activation& operator[](Index position) const { return stages_[checked(position)]; }
  Activation& operator[](Index position) { return stages_[checked(position)]; }

  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Sequential clone() const { return nn::clone(*this); }

 private:
  std::size_t checked(Index position) const;

  std::vector<Activation> stages_;
};

/// Options of `Mlp`.
struct MlpOptions {
  Activation activation = relu;    ///< After each layer but the last.
  Activation output_activation{};  ///< After the last, if given.
  DType dtype = default_dtype();
};

/// A `Linear` layer for each width: `Mlp(13, {4, 8, 1}, rng)` maps [B, 13] to [B, 1].
class Mlp : public Sequential {
 public:
  Mlp(Index inputs, const std::vector<std::int64_t>& widths, Rng& rng, const MlpOptions& options = {});
  [[nodiscard]] Mlp clone() const { return nn::clone(*this); }
};

/// Joins all axes but the first.
Tensor flatten(const Tensor& x);

/// x where it is positive, else a learned slope times x: one slope, or one for each channel of [batch, channels, ...].
class PRelu : public Layer {
 public:
  explicit PRelu(Index channels = 1, double slope = 0.25, DType dtype = default_dtype());
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] PRelu clone() const { return nn::clone(*this); }

  Parameter weight;
};

/// Options of `Embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< This row starts as zeros, and gets no gradient.
  DType dtype = default_dtype();
};

/// From i64 [...] to [..., width]. The weight starts normal, with deviation 1.
class Embedding : public Layer {
 public:
  Embedding(Index count, Index width, Rng& rng, const EmbeddingOptions& options = {});
  Embedding(Index count, Index width, Rng& rng, DType dtype) : Embedding(count, width, rng, {.dtype = dtype}) {}
  Tensor forward(const Tensor& indices) const override;
  [[nodiscard]] Embedding clone() const { return nn::clone(*this); }

  Parameter weight;  ///< [count, width]

 protected:
  std::optional<std::int64_t> padding_idx_;
};

/// Options of `EmbeddingBag`.
struct EmbeddingBagOptions {
  Combine mode = Combine::mean;
  std::optional<std::int64_t> padding_idx{};  ///< As for `Embedding`, and it is left out of its bag.
  DType dtype = default_dtype();
};

/// Combines the rows that each bag of indices names, into [bags, width]. An empty bag gives zeros.
class EmbeddingBag : public Embedding {
 public:
  EmbeddingBag(Index count, Index width, Rng& rng, const EmbeddingBagOptions& options = {})
      : Embedding(count, width, rng, {options.padding_idx, options.dtype}), mode_(options.mode) {}
  [[nodiscard]] EmbeddingBag clone() const { return nn::clone(*this); }

  /// Each row of the indices is a bag.
  Tensor forward(const Tensor& indices) const override { return (*this)(indices, {}); }
  using Layer::operator();
  /// Or they are a vector, and `offsets` says where each bag starts. A sum may have `weights`, one for each index.
  Tensor operator()(const Tensor& indices, const Tensor& offsets, const Tensor& weights = {}) const;

 private:
  Combine mode_;
};

/// Options of `LayerNorm`, `RmsNorm` and `GroupNorm`.
struct NormOptions {
  std::optional<double> eps{};  ///< The default is that of `layer_norm` or `rms_norm`.
  bool affine = true;           ///< Whether it has a weight, and but for `RmsNorm` a bias.
  DType dtype = default_dtype();
};

/// `layer_norm` over the last axes, which are `shape`.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& options = {});
  explicit LayerNorm(Index width, const NormOptions& options = {}) : LayerNorm(Shape{width}, options) {}
  explicit LayerNorm(std::initializer_list<Index> shape, const NormOptions& options = {})
      : LayerNorm(Shape(shape), options) {}
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] LayerNorm clone() const { return nn::clone(*this); }

  Parameter weight, bias;

 private:
  Shape shape_;
  double eps_;
};

/// `rms_norm` over the last axis.
class RmsNorm : public Layer {
 public:
  explicit RmsNorm(Index width, const NormOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] RmsNorm clone() const { return nn::clone(*this); }

  Parameter weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

/// `group_norm` of [batch, channels, ...].
class GroupNorm : public Layer {
 public:
  GroupNorm(Index groups, Index channels, const NormOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] GroupNorm clone() const { return nn::clone(*this); }

  Parameter weight, bias;

 private:
  std::int64_t groups_, channels_;
  double eps_;
};

/// Options of `InstanceNorm`.
struct InstanceNormOptions {
  double eps = 1e-5;
  bool affine = false;
  DType dtype = default_dtype();
};

/// Normalises each channel of each sample. It keeps no running statistics.
class InstanceNorm : public GroupNorm {
 public:
  explicit InstanceNorm(Index channels, const InstanceNormOptions& options = {})
      : GroupNorm(channels, channels, {options.eps, options.affine, options.dtype}) {}
  [[nodiscard]] InstanceNorm clone() const { return nn::clone(*this); }
};

/// Options of `BatchNorm`.
struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;  ///< The share of each batch in the running statistics.
  bool affine = true;
  DType dtype = default_dtype();
};

/// `batch_norm` of [batch, channels, ...]: with the batch's statistics in training, and the running ones otherwise.
/// A batch whose statistics are not finite leaves the running ones as they were.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(Index channels, const BatchNormOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] BatchNorm clone() const { return nn::clone(*this); }

  Parameter weight, bias;
  Buffer running_mean, running_var, num_batches_tracked;

 private:
  BatchNormOptions options_;
};

/// `dropout` in training, and nothing otherwise.
class Dropout : public Layer {
 public:
  Dropout(double p, Rng& rng);
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Dropout clone() const { return nn::clone(*this); }

  bool is_active() const { return p_ > 0 && training(); }

  double p() const { return p_; }
  const Generator& generator() const { return generator_; }

 private:
  double p_;
  Generator generator_;
};

/// Drops whole channels of [batch, channels, ...].
class Dropout2d : public Dropout {
 public:
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) const override;
  [[nodiscard]] Dropout2d clone() const { return nn::clone(*this); }
};

}  // namespace pullback::nn
