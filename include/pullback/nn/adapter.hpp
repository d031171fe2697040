/// @file
/// @ingroup topic_layers
/// Fine-tuning by low-rank adaptation (Hu and others, 2021).
#pragma once

#include <pullback/nn/layers.hpp>

namespace pullback::nn {

/// Options of `LowRankAdapter`.
struct AdapterOptions {
  std::optional<double> alpha{};  ///< The change is scaled by alpha / rank. The default is the rank.
  double dropout = 0;             ///< The chance that an input to the change is dropped, in training.
};

/// A `Linear` layer that is frozen, and a change B A to its weight that is learned: x Wᵀ + b + scale · x Aᵀ Bᵀ.
/// The weight and bias keep their names, so the layer's saved state still loads, with `.partial`.
class LowRankAdapter : public Layer {
 public:
  /// Shares the layer's parameters, and freezes them. The change starts at 0. Throws unless `rank` is positive.
  LowRankAdapter(const Linear& layer, Index rank, Rng& rng, const AdapterOptions& options = {});
  /// The frozen layer's result plus the learned change, from [..., inputs] to [..., outputs].
  Tensor forward(const Tensor& x) const override;
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] LowRankAdapter clone() const { return nn::clone(*this); }

  /// A new plain layer, in the weight's dtype, that gives what this one does after `eval()`. It is not frozen.
  [[nodiscard]] Linear merged() const;

  Parameter weight;  ///< The frozen weight W, [outputs, inputs].
  Parameter bias;    ///< The frozen bias b, [outputs], or undefined if there is none.
  Parameter lora_a;  ///< The learned factor A, [rank, inputs]. It is f32 if the weight has 16 bits.
  Parameter lora_b;  ///< The learned factor B, [outputs, rank]. It is f32 if the weight has 16 bits.

 private:
  double scale_;
  Dropout dropout_;
};

/// The entries of a module's state that its adapters have learned, which are those named "lora_a" and "lora_b".
/// Load them with `.partial`. Throws if there are none.
State adapter_state(const Module& module);

}  // namespace pullback::nn
