// Vaswani and others, 2017.
#include "core/settings.hpp"
#include "ops/attention.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

namespace {

Index checked_width(Index width, Index heads) {
  check_positive("MultiheadAttention", "width", width);
  if (heads < 1 || width % heads != 0) fail("MultiheadAttention", heads, " heads do not divide a width of ", width);
  return width;
}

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
    : in_proj_weight(add_parameter("in_proj_weight",
                                   xavier_uniform({3 * checked_width(width, heads), width}, rng, options.dtype))),
      in_proj_bias(options.bias ? add_parameter("in_proj_bias", zeros({3 * width}, options.dtype)) : Parameter()),
      out_proj(add_module("out_proj", Linear(width, width, rng, {options.bias, options.dtype}))),
      heads_(heads),
      batch_first_(options.batch_first),
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  if (options.bias) out_proj.bias.assign(zeros({width}, options.dtype));
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionOptions& options) const {
  const std::int64_t width = in_proj_weight.shape()[1];
  // The weight is sliced rather than the product, whose gradient would be far larger to put back together.
  const auto heads_of = [&](const Tensor& x, std::int64_t part) {
    const Node& node = node_of(x, "MultiheadAttention");
    if (node.rank() != 3 || node.extent(2) != width)
      fail("MultiheadAttention", "needs [", batch_first_ ? "batch, time, " : "time, batch, ", width, "], but got ",
           node);
    Tensor projected = matmul(x, transpose(slice(in_proj_weight, 0, part * width, (part + 1) * width)));
    if (in_proj_bias.defined()) projected += slice(in_proj_bias, 0, part * width, (part + 1) * width);
    const Tensor by_head = reshape(projected, {node.extent(0), node.extent(1), heads_, width / heads_});
    return batch_first_ ? permute(by_head, {0, 2, 1, 3}) : permute(by_head, {1, 2, 0, 3});
  };
  const Tensor q = heads_of(query, 0), k = heads_of(key, 1), v = heads_of(value, 2);
  check_mask(options.mask, q.shape()[0], heads_);
  std::optional<Rng> rng;
  if (dropout_.is_active()) rng = dropout_.generator().next();
  const Tensor mixed = attention_with_dropout(q, k, v, options, rng ? dropout_.p() : 0, rng ? &*rng : nullptr);
  return out_proj(reshape(batch_first_ ? permute(mixed, {0, 2, 1, 3}) : permute(mixed, {2, 0, 1, 3}), query.shape()));
}

TransformerBlock::TransformerBlock(Index width, Index heads, Rng& rng, const TransformerOptions& options)
    : self_attn(add_module(
          "self_attn",
          MultiheadAttention(width, heads, rng, {options.dropout, true, options.batch_first, options.dtype}))),
      linear1(add_module("linear1", Linear(width, options.feed_forward, rng, {.dtype = options.dtype}))),
      linear2(add_module("linear2", Linear(options.feed_forward, width, rng, {.dtype = options.dtype}))),
      norm1(add_module("norm1", LayerNorm(width, {.eps = options.eps, .dtype = options.dtype}))),
      norm2(add_module("norm2", LayerNorm(width, {.eps = options.eps, .dtype = options.dtype}))),
      options_(options),
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {
  activation_ = add_module("activation", std::exchange(options_.activation, {}));
}

Tensor TransformerBlock::operator()(const Tensor& x, AttentionOptions options) const {
  options.causal = options.causal || options_.causal;
  const auto drop = [&](const Tensor& h) { return dropout_.is_active() ? dropout_(h) : h; };
  const auto attend = [&](const Tensor& h) { return drop(self_attn(h, h, h, options)); };
  const auto feed = [&](const Tensor& h) { return drop(linear2(drop(activation_(linear1(h))))); };
  const Tensor h = options_.norm_first ? x + attend(norm1(x)) : norm1(x + attend(x));
  return options_.norm_first ? h + feed(norm2(h)) : norm2(h + feed(h));
}

}  // namespace pullback::nn
