#include "core/option_checks.hpp"
#include "nn/weights.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

LowRankAdapter::LowRankAdapter(const Linear& layer, Index rank, Rng& rng, const AdapterOptions& options)
    : weight(add_parameter("weight", layer.weight)),
      bias(layer.bias.defined() ? add_parameter("bias", layer.bias) : Parameter()),
      lora_a(add_parameter("lora_a", default_weights({positive("LowRankAdapter", "the rank", rank), weight.shape()[1]},
                                                     weight.shape()[1], rng, widened(weight.dtype())))),
      lora_b(add_parameter("lora_b", zeros({weight.shape()[0], rank}, widened(weight.dtype())))),
      scale_(options.alpha ? *options.alpha / static_cast<double>(rank.value) : 1),
      dropout_(add_module("lora_dropout", Dropout(options.dropout, rng))) {
  check_not_negative("LowRankAdapter", "alpha", options.alpha.value_or(0));
  train(layer.training());
  layer.freeze();
}

Tensor LowRankAdapter::forward(const Tensor& x) const {
  const Tensor frozen = affine_map(x, weight, bias, "LowRankAdapter");
  const Tensor narrow = matmul(dropout_.is_active() ? dropout_(x) : x, transpose(lora_a));
  return frozen + matmul(scale_ == 1 ? narrow : narrow * scale_, transpose(lora_b));
}

Linear LowRankAdapter::merged() const {
  const NoGrad no_grad;
  Rng unused;
  Linear layer(weight.shape()[1], weight.shape()[0], unused, {.bias = bias.defined(), .dtype = lora_a.dtype()});
  layer.weight.assign((weight + scale_ * matmul(lora_b, lora_a)).to(lora_a.dtype()));
  if (bias.defined()) layer.bias.assign(bias.value().to(lora_a.dtype()));
  layer.to(weight.dtype());
  return layer;
}

State adapter_state(const Module& module) {
  State state = module.state();
  std::erase_if(state, [](const auto& entry) {
    const std::string_view name = std::string_view(entry.first).substr(entry.first.rfind('.') + 1);
    return name != "lora_a" && name != "lora_b";
  });
  if (state.empty()) fail("adapter_state", "the module has no LowRankAdapter");
  return state;
}

}  // namespace pullback::nn
