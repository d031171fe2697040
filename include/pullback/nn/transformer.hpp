/// @file
/// Multi-head attention and the transformer blocks.
#pragma once

#include <pullback/nn/layers.hpp>
#include <pullback/ops/network.hpp>

namespace pullback::nn {

/// Options of `MultiheadAttention`.
struct MultiheadOptions {
  double dropout = 0;  ///< Of the attention weights.
  bool bias = true;
  bool batch_first = false;  ///< Sequences are [batch, time, width], not [time, batch, width].
  DType dtype = default_dtype();
  std::optional<std::int64_t> key_heads{};  ///< Fewer heads for keys and values, each shared by some of the queries'.
};

/// A boolean mask is given as `.visible`, `.hidden` or `.key_padding`, which say what it means. `.mask` is for floats
/// that are added to the scores [batch, heads, queries, keys].
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(Index width, Index heads, Rng& rng, const MultiheadOptions& options = {});

  /// A sequence that attends to itself.
  Tensor forward(const Tensor& x) const override { return (*this)(x, x, x); }
  [[nodiscard]] MultiheadAttention clone() const { return nn::clone(*this); }
  using Layer::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionOptions& options = {}) const;

  Parameter in_proj_weight;  ///< Rows for the queries, then the keys, then the values.
  Parameter in_proj_bias;
  Linear out_proj;

 private:
  std::int64_t heads_, key_heads_;
  bool batch_first_;
  Dropout dropout_;
};

/// Options of `TransformerBlock` and `DecoderBlock`.
struct TransformerOptions {
  std::int64_t feed_forward = 2048;
  double dropout = 0.1;
  Activation activation = relu;
  double eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< Normalise before attention and the feed-forward network, not after.
  bool causal = false;
  DType dtype = default_dtype();
};

/// Self-attention, then a feed-forward network, each with a skip connection: PyTorch's `TransformerEncoderLayer`.
class TransformerBlock : public Layer {
 public:
  TransformerBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options = {});

  Tensor forward(const Tensor& x) const override { return (*this)(x, AttentionOptions{}); }
  [[nodiscard]] TransformerBlock clone() const { return nn::clone(*this); }
  using Layer::operator();
  /// With masks as for `MultiheadAttention`.
  Tensor operator()(const Tensor& x, AttentionOptions options) const;
  /// With a float mask that is added to the scores.
  template <std::convertible_to<Tensor> Mask = Tensor>
  Tensor operator()(const Tensor& x, const Mask& mask) const {
    return (*this)(x, AttentionOptions{.mask = mask});
  }

  MultiheadAttention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;

 private:
  TransformerOptions options_;
  Activation activation_;
  Dropout dropout_;
};

/// The same with attention to an encoder's `memory` in between: PyTorch's `TransformerDecoderLayer`.
class DecoderBlock : public Module {
 public:
  DecoderBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options = {});
  [[nodiscard]] DecoderBlock clone() const { return nn::clone(*this); }

  /// With the masks of each attention. The block's `causal` is for the first.
  Tensor operator()(const Tensor& x, const Tensor& memory, AttentionOptions of_self = {},
                    const AttentionOptions& of_memory = {}) const;

  MultiheadAttention self_attn, multihead_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2, norm3;

 private:
  TransformerOptions options_;
  Activation activation_;
  Dropout dropout_;
};

}  // namespace pullback::nn
