/// @file
/// Multi-head attention and the transformer block.
#pragma once

#include <pullback/nn/layers.hpp>
#include <pullback/ops/network.hpp>

namespace pullback::nn {

/// Options of `MultiheadAttention`.
struct MultiheadOptions {
  double dropout = 0;  ///< Of the attention weights. While it is active, memory grows with the square of the length.
  bool bias = true;
  bool batch_first = false;  ///< Sequences are [batch, time, width], not [time, batch, width].
  DType dtype = f32;
};

/// A mask broadcasts to [batch, heads, queries, keys]. A boolean one is true where a key may be seen, as in `attention`
/// and unlike PyTorch's module.
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(Index width, Index heads, Rng& rng, const MultiheadOptions& options = {});

  /// A sequence that attends to itself.
  Tensor forward(const Tensor& x) const override { return (*this)(x, x, x); }
  using Layer::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionOptions& options = {}) const;

  const Parameter in_proj_weight;  ///< [3 · width, width]: for queries, then keys, then values.
  const Parameter in_proj_bias;
  const Linear out_proj;

 private:
  std::int64_t heads_;
  bool batch_first_;
  Dropout dropout_;
};

/// Options of `TransformerBlock`.
struct TransformerOptions {
  std::int64_t feed_forward = 2048;
  double dropout = 0.1;
  Activation activation = relu;
  double eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< Normalise before attention and the feed-forward network, not after.
  bool causal = false;
  DType dtype = f32;
};

/// Self-attention, then a feed-forward network, each with a skip connection: PyTorch's `TransformerEncoderLayer`.
class TransformerBlock : public Layer {
 public:
  TransformerBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options = {});

  Tensor forward(const Tensor& x) const override { return (*this)(x, Tensor()); }
  using Layer::operator();
  /// `mask` is as for `MultiheadAttention`.
  Tensor operator()(const Tensor& x, const Tensor& mask) const;

  const MultiheadAttention self_attn;
  const Linear linear1, linear2;
  const LayerNorm norm1, norm2;

 private:
  TransformerOptions options_;
  Dropout dropout_;
};

}  // namespace pullback::nn
