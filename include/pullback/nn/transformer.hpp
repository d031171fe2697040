/// @file
/// @ingroup topic_layers
/// Multi-head attention and the transformer blocks.
#pragma once

#include <pullback/nn/layers.hpp>
#include <pullback/ops/network.hpp>

namespace pullback::nn {

/// Options of `MultiheadAttention`.
struct MultiheadOptions {
  double dropout = 0;                       ///< The chance of dropping an attention weight, in training.
  bool bias = true;                         ///< Whether the projections have learned biases.
  bool batch_first = false;                 ///< Sequences are [batch, time, width], not [time, batch, width].
  DType dtype = default_dtype();            ///< The dtype of the parameters.
  std::optional<std::int64_t> key_heads{};  ///< Fewer heads for keys and values, each shared by some of the queries'.
};

/// Attention with several heads, and learned projections of its inputs and output.
///
/// A boolean mask is given as `.visible`, `.hidden` or `.key_padding`, which say what it means. `.mask` is for floats
/// that are added to the scores [batch, heads, queries, keys].
class MultiheadAttention : public Layer {
 public:
  /// Splits vectors of `width` among `heads`. Throws unless `heads` divides `width`, and any `key_heads` divides
  /// `heads`.
  MultiheadAttention(Index width, Index heads, Rng& rng, const MultiheadOptions& options = {});

  /// Self-attention with no mask: `x` is the query, the key and the value.
  Tensor forward(const Tensor& x) const override { return (*this)(x, x, x); }
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] MultiheadAttention clone() const { return nn::clone(*this); }
  using Layer::operator();
  /// Lets `query` attend to `key` and `value`, and gives a result of its shape. Each is [time, batch, width], or
  /// [batch, time, width] with `batch_first`, or [time, width] for one sequence. Throws if `options.mask` is boolean.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionOptions& options = {}) const;

  /// The input projections: rows for the queries, then the keys, then the values. It is [3 · width, width], or has
  /// fewer rows with `key_heads`.
  Parameter in_proj_weight;
  Parameter in_proj_bias;  ///< One for each row of `in_proj_weight`, or undefined if there is no bias.
  Linear out_proj;         ///< The projection of the joined heads, from `width` to `width`.

 private:
  std::int64_t heads_, key_heads_;
  bool batch_first_;
  Dropout dropout_;
};

/// Options of `TransformerBlock` and `DecoderBlock`.
struct TransformerOptions {
  std::int64_t feed_forward = 2048;  ///< The width of the feed-forward network's hidden layer.
  double dropout = 0.1;           ///< The chance of dropping, in the attention and feed-forward parts and after each.
  Activation activation = relu;   ///< Applied between the two layers of the feed-forward network.
  double eps = 1e-5;              ///< Added to the variance in each `LayerNorm`.
  bool batch_first = false;       ///< Sequences are [batch, time, width], not [time, batch, width].
  bool norm_first = false;        ///< Normalise before attention and the feed-forward network, not after.
  bool causal = false;            ///< In self-attention, each position sees only itself and earlier ones.
  DType dtype = default_dtype();  ///< The dtype of the parameters.
};

/// Self-attention, then a feed-forward network, each with a skip connection: PyTorch's `TransformerEncoderLayer`.
class TransformerBlock : public Layer {
 public:
  /// A block for vectors of `width`, with `heads` of attention. Throws unless `heads` divides `width`.
  TransformerBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options = {});

  /// Maps `x` [time, batch, width], or [batch, time, width] with `batch_first`, to a result of its shape.
  Tensor forward(const Tensor& x) const override { return (*this)(x, AttentionOptions{}); }
  /// A copy that shares nothing with this block, as `nn::clone` makes it.
  [[nodiscard]] TransformerBlock clone() const { return nn::clone(*this); }
  using Layer::operator();
  /// Applies the block with the masks in `options`, as `MultiheadAttention` takes them.
  Tensor operator()(const Tensor& x, AttentionOptions options) const;
  /// Applies the block with a float mask that is added to the attention's scores.
  template <std::convertible_to<Tensor> Mask = Tensor>
  Tensor operator()(const Tensor& x, const Mask& mask) const {
    return (*this)(x, AttentionOptions{.mask = mask});
  }

  MultiheadAttention self_attn;  ///< The self-attention.
  Linear linear1,                ///< The first feed-forward layer, from `width` to `feed_forward`.
      linear2;                   ///< The second feed-forward layer, back to `width`.
  LayerNorm norm1,               ///< The normalisation that goes with the self-attention.
      norm2;                     ///< The normalisation that goes with the feed-forward network.

 private:
  TransformerOptions options_;
  Activation activation_;
  Dropout dropout_;
};

/// Self-attention, attention to an encoder's `memory`, and then a feed-forward network, each with a skip connection:
/// PyTorch's `TransformerDecoderLayer`.
class DecoderBlock : public Module {
 public:
  /// A block for vectors of `width`, with `heads` in each attention. Throws unless `heads` divides `width`.
  DecoderBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options = {});
  /// A copy that shares nothing with this block, as `nn::clone` makes it.
  [[nodiscard]] DecoderBlock clone() const { return nn::clone(*this); }

  /// Maps `x` to a result of its shape, attending to `memory`. Both are [time, batch, width], or [batch, time, width]
  /// with `batch_first`, and their times may differ. `of_self` and `of_memory` hold the masks of the two attentions.
  /// The block's `causal` is for the first.
  Tensor operator()(const Tensor& x, const Tensor& memory, AttentionOptions of_self = {},
                    const AttentionOptions& of_memory = {}) const;

  MultiheadAttention self_attn,  ///< The self-attention.
      multihead_attn;            ///< The attention to the memory.
  Linear linear1,                ///< The first feed-forward layer, from `width` to `feed_forward`.
      linear2;                   ///< The second feed-forward layer, back to `width`.
  LayerNorm norm1,               ///< The normalisation that goes with the self-attention.
      norm2,                     ///< The normalisation that goes with the attention to the memory.
      norm3;                     ///< The normalisation that goes with the feed-forward network.

 private:
  TransformerOptions options_;
  Activation activation_;
  Dropout dropout_;
};

}  // namespace pullback::nn
