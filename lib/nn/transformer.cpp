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
  const Tensor mixed =
      dropout_.is_active() ? matmul(dropout_(attention_weights(q, k, options)), v) : attention(q, k, v, options);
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
      dropout_(add_module("dropout", Dropout(options.dropout, rng))) {}

Tensor TransformerBlock::operator()(const Tensor& x, const Tensor& mask) const {
  const auto attend = [&](const Tensor& h) { return dropout_(self_attn(h, h, h, {options_.causal, mask})); };
  const auto feed = [&](const Tensor& h) { return dropout_(linear2(dropout_(options_.activation(linear1(h))))); };
  const Tensor h = options_.norm_first ? x + attend(norm1(x)) : norm1(x + attend(x));
  return options_.norm_first ? h + feed(norm2(h)) : norm2(h + feed(h));
}

}  // namespace pullback::nn
