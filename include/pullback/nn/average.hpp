/// @file
/// @ingroup topic_modules
/// An average of a model's weights over training.
#pragma once

#include <pullback/creation.hpp>
#include <pullback/nn/module.hpp>

namespace pullback::detail {
/// Freezes a new copy, and widens its bf16 and f16 weights.
void prepare_average(const nn::Module& average);
void update_average(const nn::Module& average, const nn::Module& latest, const nn::Buffer& count,
                    std::optional<double> decay);
}  // namespace pullback::detail

namespace pullback::nn {

/// A frozen copy of a model, whose weights are an average of those that `update` has seen: an even one, or with a
/// `decay` one in which each update multiplies the older shares by that. Its buffers are the latest model's.
/// It holds bf16 and f16 weights as f32, since a small share of a change would otherwise be rounded away.
template <std::derived_from<Module> Model>
class Averaged : public Module {
 public:
  /// Starts from a frozen clone of `original`, in evaluation mode. The first `update` replaces its weights.
  explicit Averaged(const Model& original, std::optional<double> decay = {})
      : model(add_module("module", nn::clone(original))),
        count(add_buffer("n_averaged", zeros({}, i64))),
        decay_(decay) {
    detail::prepare_average(model);
    model.eval();
  }

  /// Blends the weights of `latest` into the average, and copies its buffers. Throws, and changes nothing, if the two
  /// have different parts or the decay is outside [0, 1].
  void update(const Model& latest) const { detail::update_average(model, latest, count, decay_); }

  Model model;   ///< The copy that holds the average. Call it as you would the original.
  Buffer count;  ///< The number of updates so far, as an i64 scalar.

 private:
  std::optional<double> decay_;
};

}  // namespace pullback::nn
