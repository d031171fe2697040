/// @file
/// Fine-tuning by low-rank adaptation (Hu and others, 2021).
#pragma once

#include <pullback/nn/layers.hpp>

namespace pullback::nn {

/// Options of `LowRankAdapter`.
struct AdapterOptions {
  std::optional<double> alpha{};  ///< The change is scaled by alpha / rank. The default is the rank.
  double dropout = 0;             ///< Of the inputs to the change, in training.
};

/// A `Linear` layer that is frozen, and a change B A to its weight that is learned: x Wᵀ + b + scale · x Aᵀ Bᵀ.
/// The weight and bias keep their names, so the layer's saved state still loads, with `.partial`.
class LowRankAdapter : public Layer {
 public:
  /// Shares the layer's parameters, and freezes them. The change starts at 0. Throws unless `rank` is positive.
  LowRankAdapter(const Linear& layer, Index rank, Rng& rng, const AdapterOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  /// See `nn::clone`.
  [[nodiscard]] LowRankAdapter clone() const { return nn::clone(*this); }

  /// A new plain layer, in the weight's dtype, that gives what this one does after `eval()`. It is not frozen.
  [[nodiscard]] Linear merged() const;

  Parameter weight;  ///< W, [outputs, inputs]
  Parameter bias;    ///< b, [outputs], or undefined if there is none.
  Parameter lora_a;  ///< A, [rank, inputs]. It is f32 if the weight has 16 bits.
  Parameter lora_b;  ///< B, [outputs, rank], likewise.

 private:
  double scale_;
  Dropout dropout_;
};

/// The entries of a module's state that its adapters have learned, which are those named "lora_a" and "lora_b".
/// Load them with `.partial`. Throws if there are none.
State adapter_state(const Module& module);

}  // namespace pullback::nn
