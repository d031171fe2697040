// A language model of the Llama family (Touvron and others, 2023), with the names that Hugging Face gives its weights.
#pragma once

#include <nlohmann/json.hpp>
#include <pullback/pullback.hpp>

#include "key_value_cache.hpp"

namespace nn = pb::nn;

struct LlamaSizes {
  /// From the model's config.json.
  explicit LlamaSizes(const nlohmann::json& config)
      : vocabulary(config.at("vocab_size")),
        width(config.at("hidden_size")),
        inner(config.at("intermediate_size")),
        blocks(config.at("num_hidden_layers")),
        head_width(width / config.at("num_attention_heads").get<std::int64_t>()),
        key_heads(config.at("num_key_value_heads")),
        most_tokens(config.at("max_position_embeddings")),
        eps(config.at("rms_norm_eps")),
        rotary_base(config.at("rope_theta")) {
    const bool is_plain = config.value("rope_scaling", nlohmann::json()).is_null() && config.at("hidden_act") == "silu";
    if (config.at("model_type") != "llama" || !is_plain || config.at("tie_word_embeddings") != true)
      throw pb::Error("the model must be a Llama with tied embeddings and plain rotary positions, as SmolLM2 is");
  }

  std::int64_t vocabulary, width, inner, blocks, head_width, key_heads, most_tokens;
  double eps, rotary_base;
};

class LlamaBlock : public nn::Module {
 public:
  LlamaBlock(const LlamaSizes& sizes, pb::DType dtype, pb::Rng& rng) : sizes_(sizes) {
    const auto linear = [&](const char* name, std::int64_t inputs, std::int64_t outputs) {
      return add_module(name, nn::Activation(nn::Linear(inputs, outputs, rng, {.bias = false, .dtype = dtype})));
    };
    query_ = linear("self_attn.q_proj", sizes.width, sizes.width);
    key_ = linear("self_attn.k_proj", sizes.width, sizes.key_heads * sizes.head_width);
    value_ = linear("self_attn.v_proj", sizes.width, sizes.key_heads * sizes.head_width);
    mix_ = linear("self_attn.o_proj", sizes.width, sizes.width);
    gate_ = linear("mlp.gate_proj", sizes.width, sizes.inner);
    up_ = linear("mlp.up_proj", sizes.width, sizes.inner);
    down_ = linear("mlp.down_proj", sizes.inner, sizes.width);
  }

  void add_adapters(std::int64_t rank, pb::Rng& rng) {
    for (nn::Activation* layer : {&query_, &value_, &down_})
      *layer = nn::LowRankAdapter(layer->as<nn::Linear>(), rank, rng);
  }

  /// `x` is [batch, time, width]. With a cache, it follows `past` earlier tokens, and is added to it.
  pb::Tensor operator()(const pb::Tensor& x, KeyValueCache* cache, std::int64_t past) const {
    const pb::Shape shape = x.shape();
    const pb::Tensor normal = norm1_(x);
    const auto by_heads = [&](const nn::Activation& layer) {
      return pb::transpose(pb::reshape(layer(normal), {shape[0], shape[1], -1, sizes_.head_width}), 1, 2);
    };
    const pb::RotaryOptions rotary{.positions = pb::arange(past, past + shape[1]), .base = sizes_.rotary_base};
    const pb::Tensor queries = pb::rotary_embedding(by_heads(query_), rotary);
    pb::Tensor keys = pb::rotary_embedding(by_heads(key_), rotary);
    pb::Tensor values = by_heads(value_);
    if (cache != nullptr) cache->extend(keys, values, past);
    const pb::Tensor seen = pb::attention(queries, keys, values, {.causal_from_end = true, .grouped = true});
    const pb::Tensor h = x + mix_(pb::reshape(pb::transpose(seen, 1, 2), shape));
    const pb::Tensor inner = norm2_(h);
    return h + down_(pb::silu(gate_(inner)) * up_(inner));
  }

 private:
  LlamaSizes sizes_;
  nn::RmsNorm norm1_ = add_module("input_layernorm", nn::RmsNorm(sizes_.width, {.eps = sizes_.eps}));
  nn::RmsNorm norm2_ = add_module("post_attention_layernorm", nn::RmsNorm(sizes_.width, {.eps = sizes_.eps}));
  nn::Activation query_, key_, value_, mix_, gate_, up_, down_;
};

class Llama : public nn::Module {
 public:
  /// The large weights keep the dtype that the file has.
  Llama(const LlamaSizes& sizes, const pb::io::TensorFile& file, pb::Rng& rng)
      : sizes_(sizes),
        tokens_(add_parameter("embed_tokens.weight", pb::zeros({sizes.vocabulary, sizes.width}, dtype_in(file)))),
        norm_(add_module("norm", nn::RmsNorm(sizes.width, {.eps = sizes.eps}))) {
    for (std::int64_t i = 0; i < sizes.blocks; ++i)
      blocks_.push_back(add_module("layers." + std::to_string(i), LlamaBlock(sizes, dtype_in(file), rng)));
    load_state(file, {.prefix = "model."});
  }

  /// Freezes what there is, and gives each block a small change to learn.
  void add_adapters(std::int64_t rank, pb::Rng& rng) {
    freeze();
    for (LlamaBlock& block : blocks_) block.add_adapters(rank, rng);
  }

  /// One for each block, with room for so many tokens.
  std::vector<KeyValueCache> new_caches(std::int64_t tokens) const {
    std::vector<KeyValueCache> caches;
    while (caches.size() < blocks_.size())
      caches.emplace_back(pb::Shape{1, sizes_.key_heads, tokens, sizes_.head_width});
    return caches;
  }

  /// From tokens [batch, time] to [batch, time, width].
  pb::Tensor states(const pb::Tensor& tokens, KeyValueCache* caches = nullptr, std::int64_t past = 0) const {
    if (past + tokens.shape()[1] > sizes_.most_tokens)
      throw pb::Error("the model takes up to " + std::to_string(sizes_.most_tokens) + " tokens");
    pb::Tensor x = pb::embedding(tokens, tokens_).to(pb::f32);
    for (std::size_t i = 0; i < blocks_.size(); ++i) x = blocks_[i](x, caches != nullptr ? caches + i : nullptr, past);
    return x;
  }

  /// From the result of `states` to the scores of the next token.
  pb::Tensor scores(const pb::Tensor& states) const { return pb::matmul(norm_(states), pb::transpose(tokens_)); }

 private:
  static pb::DType dtype_in(const pb::io::TensorFile& file) {
    const auto table = file.entries().find("model.embed_tokens.weight");
    if (table == file.entries().end())
      throw pb::Error("the file is not of a Llama: it lacks model.embed_tokens.weight");
    return table->second.dtype;
  }

  LlamaSizes sizes_;
  pb::Parameter tokens_;
  nn::RmsNorm norm_;
  std::vector<LlamaBlock> blocks_;
};
