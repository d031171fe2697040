// Vaswani and others, 2017.
#include "core/option_checks.hpp"
#include "ops/network/attention.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

std::int64_t projected_width(Index width, Index heads, std::int64_t key_heads) {
  check_positive("MultiheadAttention", "width", width);
  if (heads < 1 || width % heads != 0) fail("MultiheadAttention", heads, " heads do not divide a width of ", width);
  if (key_heads < 1 || heads % key_heads != 0)
    fail("MultiheadAttention", key_heads, " key heads do not divide ", heads, " heads");
  return width + 2 * key_heads * (width / heads);
}

MultiheadAttention attention_for(Index width, Index heads, Rng& rng, const TransformerOptions& options) {
  return {width, heads, rng, {options.dropout, true, options.batch_first, options.dtype}};
}

LayerNorm norm_for(Index width, const TransformerOptions& options) {
  return LayerNorm(width, {.eps = options.eps, .dtype = options.dtype});
}

/// What each part of a block has around it: dropout, a skip connection and a norm.
struct Sublayers {
  Tensor dropped(const Tensor& x) const { return dropout.is_active() ? dropout(x) : x; }

  template <class Part>
  Tensor around(const Tensor& x, const LayerNorm& norm, const Part& part) const {
    return norm_first ? x + dropped(part(norm(x))) : norm(x + dropped(part(x)));
  }

  Tensor fed_forward(const Tensor& x, const LayerNorm& norm, const Linear& first, const Activation& activation,
                     const Linear& second) const {
    return around(x, norm, [&](const Tensor& h) { return second(dropped(activation(first(h)))); });
  }

  const Dropout& dropout;
  bool norm_first;
};

void check_mask(const Tensor& mask, std::int64_t batch, std::int64_t heads) {
  if (!mask.defined()) return;
  if (mask.dtype() == boolean) {
    fail("MultiheadAttention", "the boolean mask ", node_of(mask),
         " could mean either sense. Pass it as .hidden if it is true where a key is "
         "hidden, as in PyTorch's layers, as .visible for the opposite, or as .key_padding if it is [batch, keys]");
  }
  if (mask.rank() == 3 && mask.shape()[0] == batch && batch == heads && heads > 1) {
    fail("MultiheadAttention", "the first axis of the mask ", node_of(mask),
         " could be the batch or the heads. Reshape it to [batch, 1, queries, keys] or [1, heads, queries, keys]");
  }
}

}  // namespace

MultiheadAttention::MultiheadAttention(Index width, Index heads, Rng& rng, const MultiheadOptions& options)
    : in_proj_weight(add_parameter(
          "in_proj_weight", xavier_uniform({projected_width(width, heads, options.key_heads.value_or(heads)), width},
                                           rng, options.dtype))),
      in_proj_bias(options.bias ? add_parameter("in_proj_bias", zeros({in_proj_weight.shape()[0]}, options.dtype))
                                : Parameter()),
      out_proj(add_module("out_proj", Linear(width, width, rng, {options.bias, options.dtype}))),
      heads_(heads),
      key_heads_(options.key_heads.value_or(heads)),
      batch_first_(options.batch_first),
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  if (options.bias) out_proj.bias.assign(zeros({width}, options.dtype));
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionOptions& options) const {
  const std::int64_t width = in_proj_weight.shape()[1];
  const auto is_one_sequence = [](const Tensor& x) { return node_of(x, "MultiheadAttention").rank() == 2; };
  if (is_one_sequence(query) && is_one_sequence(key) && is_one_sequence(value)) {
    const int axis = batch_first_ ? 0 : 1;
    AttentionOptions of_batch = options;
    if (options.key_padding.defined() && options.key_padding.rank() == 1)
      of_batch.key_padding = unsqueeze(options.key_padding, 0);
    return squeeze((*this)(unsqueeze(query, axis), unsqueeze(key, axis), unsqueeze(value, axis), of_batch), axis);
  }
  // The weight is sliced rather than the product, whose gradient would be far larger to put back together.
  const auto heads_of = [&](const Tensor& x, std::int64_t part) {
    const Node& node = node_of(x, "MultiheadAttention");
    if (node.rank() != 3 || node.extent(2) != width)
      fail("MultiheadAttention", "needs [", batch_first_ ? "batch, time, " : "time, batch, ", width, "], but got ",
           node);
    const std::int64_t heads = part == 0 ? heads_ : key_heads_, rows = heads * (width / heads_);
    const std::int64_t first = part == 0 ? 0 : width + (part - 1) * rows;
    Tensor projected = matmul(x, transpose(narrow(in_proj_weight, 0, first, rows)));
    if (in_proj_bias.defined()) projected += narrow(in_proj_bias, 0, first, rows);
    const Tensor by_head = reshape(projected, {node.extent(0), node.extent(1), heads, width / heads_});
    return batch_first_ ? permute(by_head, {0, 2, 1, 3}) : permute(by_head, {1, 2, 0, 3});
  };
  const Tensor q = heads_of(query, 0), k = heads_of(key, 1), v = heads_of(value, 2);
  check_mask(options.mask, q.shape()[0], heads_);
  std::optional<Rng> rng;
  if (dropout_.is_active()) rng = dropout_.generator().next();
  AttentionOptions own = options;
  own.grouped = key_heads_ != heads_;
  const Tensor mixed = attention_with_dropout(q, k, v, own, rng ? dropout_.p() : 0, rng ? &*rng : nullptr);
  return out_proj(reshape(batch_first_ ? permute(mixed, {0, 2, 1, 3}) : permute(mixed, {2, 0, 1, 3}), query.shape()));
}

TransformerBlock::TransformerBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options)
    : self_attn(add_module("self_attn", attention_for(width, heads, rng, options))),
      linear1(add_module("linear1", Linear(width, options.feed_forward, rng, {.dtype = options.dtype}))),
      linear2(add_module("linear2", Linear(options.feed_forward, width, rng, {.dtype = options.dtype}))),
      norm1(add_module("norm1", norm_for(width, options))),
      norm2(add_module("norm2", norm_for(width, options))),
      options_(options),
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  activation_ = add_module("activation", std::exchange(options_.activation, {}));
}

Tensor TransformerBlock::operator()(const Tensor& x, AttentionOptions options) const {
  options.causal = options.causal || options_.causal;
  const Sublayers parts{dropout_, options_.norm_first};
  const Tensor attended = parts.around(x, norm1, [&](const Tensor& h) { return self_attn(h, h, h, options); });
  return parts.fed_forward(attended, norm2, linear1, activation_, linear2);
}

DecoderBlock::DecoderBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options)
    : self_attn(add_module("self_attn", attention_for(width, heads, rng, options))),
      multihead_attn(add_module("multihead_attn", attention_for(width, heads, rng, options))),
      linear1(add_module("linear1", Linear(width, options.feed_forward, rng, {.dtype = options.dtype}))),
      linear2(add_module("linear2", Linear(options.feed_forward, width, rng, {.dtype = options.dtype}))),
      norm1(add_module("norm1", norm_for(width, options))),
      norm2(add_module("norm2", norm_for(width, options))),
      norm3(add_module("norm3", norm_for(width, options))),
      options_(options),
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  activation_ = add_module("activation", std::exchange(options_.activation, {}));
}

Tensor DecoderBlock::operator()(const Tensor& x, const Tensor& memory, AttentionOptions of_self,
                                const AttentionOptions& of_memory) const {
  of_self.causal = of_self.causal || options_.causal;
  const Sublayers parts{dropout_, options_.norm_first};
  const Tensor attended = parts.around(x, norm1, [&](const Tensor& h) { return self_attn(h, h, h, of_self); });
  const Tensor informed =
      parts.around(attended, norm2, [&](const Tensor& h) { return multihead_attn(h, memory, memory, of_memory); });
  return parts.fed_forward(informed, norm3, linear1, activation_, linear2);
}

}  // namespace pullback::nn
