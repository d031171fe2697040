// GPT-2 (Radford and others, 2019), with the names that Hugging Face gives its weights.
#pragma once

#include <pullback/pullback.hpp>
#include <string>
#include <vector>

#include "key_value_cache.hpp"

namespace nn = pb::nn;

/// x W + b. Unlike `nn::Linear`, GPT-2 keeps W as [inputs, outputs].
class Projection : public nn::Layer {
 public:
  Projection(pb::Index inputs, pb::Index outputs, pb::DType dtype)
      : weight_(add_parameter("weight", pb::zeros({inputs, outputs}, dtype))),
        bias_(add_parameter("bias", pb::zeros({outputs}, pb::f32))) {}

  /// Adds a low-rank change to W that starts at 0 (Hu and others, 2021).
  void add_lora(int rank, pb::Rng& rng) {
    down_ = add_parameter("lora_a", pb::randn({weight_.shape()[0], rank}, rng) / rank);
    up_ = add_parameter("lora_b", pb::zeros({rank, weight_.shape()[1]}));
  }

  pb::Tensor forward(const pb::Tensor& x) const override {
    const pb::Tensor y = pb::matmul(x, weight_) + bias_;
    return down_.defined() ? y + pb::matmul(pb::matmul(x, down_), up_) : y;
  }

 private:
  pb::Parameter weight_, bias_, down_, up_;
};

class Gpt2Block : public nn::Module {
 public:
  static constexpr std::int64_t head_width = 64;

  Gpt2Block(std::int64_t width, pb::DType dtype)
      : query_key_value(add_module("attn.c_attn", Projection(width, 3 * width, dtype))),
        mix_(add_module("attn.c_proj", Projection(width, width, dtype))),
        widen_(add_module("mlp.c_fc", Projection(width, 4 * width, dtype))),
        narrow_(add_module("mlp.c_proj", Projection(4 * width, width, dtype))),
        norm1_(add_module("ln_1", nn::LayerNorm(width))),
        norm2_(add_module("ln_2", nn::LayerNorm(width))) {}

  /// `x` is [batch, time, width]. With a cache, it follows `past` earlier tokens, and is added to it.
  pb::Tensor operator()(const pb::Tensor& x, KeyValueCache* cache, std::int64_t past) const {
    const pb::Shape shape = x.shape();
    const pb::Tensor all = pb::reshape(query_key_value(norm1_(x)), {shape[0], shape[1], -1, head_width});
    std::vector<pb::Tensor> parts = pb::split(all, 3, 2);
    for (pb::Tensor& part : parts) part = pb::permute(part, {0, 2, 1, 3});
    if (cache != nullptr) cache->extend(parts[1], parts[2], past);
    const pb::Tensor seen = pb::attention(parts[0], parts[1], parts[2], {.causal_from_end = true});
    const pb::Tensor h = x + mix_(pb::reshape(pb::permute(seen, {0, 2, 1, 3}), shape));
    return h + narrow_(pb::gelu_tanh(widen_(norm2_(h))));
  }

  Projection query_key_value;

 private:
  Projection mix_, widen_, narrow_;
  nn::LayerNorm norm1_, norm2_;
};

class Gpt2 : public nn::Module {
 public:
  /// The file gives the sizes too. The large weights are held as `dtype`.
  explicit Gpt2(const pb::io::TensorFile& file, pb::DType dtype = pb::f32)
      : prefix_(file.entries().contains("transformer.wte.weight") ? "transformer." : ""),
        tokens_(add_parameter("wte.weight", pb::zeros(shape_in(file, "wte.weight"), dtype))),
        positions_(add_parameter("wpe.weight", pb::zeros(shape_in(file, "wpe.weight"), dtype))),
        norm_(add_module("ln_f", nn::LayerNorm(width()))) {
    for (std::string name = "h.0"; file.entries().contains(prefix_ + name + ".ln_1.weight");
         name = "h." + std::to_string(blocks_.size()))
      blocks_.push_back(add_module(name, Gpt2Block(width(), dtype)));
    // Such files also hold each block's causal mask, which is not needed.
    const nn::LoadReport report = load_state(file, {.prefix = prefix_, .partial = true});
    if (!report.missing.empty()) throw pb::Error("the file lacks " + report.missing[0]);
  }

  /// Freezes what there is, and gives each block's attention a small change to learn.
  void add_lora(int rank, pb::Rng& rng) {
    freeze();
    for (Gpt2Block& block : blocks_) block.query_key_value.add_lora(rank, rng);
  }

  /// From tokens [batch, time] to the scores of the next, [batch, time, vocabulary].
  pb::Tensor operator()(const pb::Tensor& tokens) const { return scores(states(tokens, nullptr, 0)); }

  /// The loss of predicting each token but the first from those before it.
  pb::Tensor loss(const pb::Tensor& tokens) const {
    const pb::Tensor logits = (*this)(pb::slice(tokens, 1, 0, -1));
    const pb::Tensor next = pb::slice(tokens, 1, 1, tokens.shape()[1]);
    return pb::cross_entropy(pb::reshape(logits, {next.size(), -1}), pb::reshape(next, {-1}));
  }

  /// `count` tokens that follow the `prompt`, a vector. `choose` picks one from scores [1, vocabulary], as [1, 1].
  pb::Tensor generate(const pb::Tensor& prompt, std::int64_t count,
                      const std::function<pb::Tensor(const pb::Tensor&)>& choose) const {
    const pb::NoGrad guard;
    const pb::Shape capacity{1, width() / Gpt2Block::head_width, prompt.size() + count, Gpt2Block::head_width};
    std::vector<KeyValueCache> caches;
    while (caches.size() < blocks_.size()) caches.emplace_back(capacity);
    std::vector<pb::Tensor> chosen;
    pb::Tensor fresh = pb::reshape(prompt, {1, -1});
    for (std::int64_t past = 0; std::ssize(chosen) < count;) {
      const pb::Tensor last = pb::narrow(states(fresh, caches.data(), past), 1, -1, 1);
      past += fresh.size();
      fresh = chosen.emplace_back(choose(scores(pb::reshape(last, {1, -1}))));
    }
    return pb::reshape(pb::concat(chosen, 1), {-1});
  }

 private:
  pb::Shape shape_in(const pb::io::TensorFile& file, const std::string& name) const {
    if (!file.entries().contains(prefix_ + name)) throw pb::Error("the file is not of a GPT-2: it lacks " + name);
    return file.entries().at(prefix_ + name).shape;
  }
  std::int64_t width() const { return tokens_.shape()[1]; }

  pb::Tensor states(const pb::Tensor& tokens, KeyValueCache* caches, std::int64_t past) const {
    pb::Tensor x = pb::embedding(tokens, tokens_) + pb::narrow(positions_, 0, past, tokens.shape()[1]);
    for (std::size_t i = 0; i < blocks_.size(); ++i) x = blocks_[i](x, caches != nullptr ? caches + i : nullptr, past);
    return x;
  }
  pb::Tensor scores(const pb::Tensor& x) const { return pb::matmul(norm_(x), pb::transpose(tokens_)); }

  std::string prefix_;
  pb::Parameter tokens_, positions_;
  nn::LayerNorm norm_;
  std::vector<Gpt2Block> blocks_;
};
