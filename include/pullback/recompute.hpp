/// @file
/// @ingroup topic_modules
/// Trading time for memory.
#pragma once

#include <functional>

#include <pullback/nn/activation.hpp>

namespace pullback {

namespace detail {
Tensor call_without_saving(const std::function<Tensor()>& function);
}  // namespace detail

/// A function that gives what `function` does, but frees the values that its ops saved for the backward pass.
///
/// The backward pass runs those ops again, not your code, so gradients keep their bits and dropout its masks.
/// Mark several parts of a model: the peak is then one part's values, and what passes between the parts.
template <class Function>
auto recompute(Function function) {
  return [function = std::move(function)](auto&&... arguments) {
    return detail::call_without_saving([&]() -> Tensor { return std::invoke(function, arguments...); });
  };
}

/// A layer whose inner values are freed and computed again in the backward pass, as `recompute` returns it. It shares
/// the original's parameters, names and mode.
template <std::derived_from<nn::Layer> Inner>
class Recomputed : public Inner {
 public:
  /// Wraps `layer`, and shares its parameters.
  explicit Recomputed(Inner layer) : Inner(std::move(layer)) {}
  /// A copy that shares nothing with this layer, as `nn::clone` makes it.
  [[nodiscard]] Recomputed clone() const { return nn::clone(*this); }

  /// What the inner layer gives for `x`, without keeping the values that its ops saved.
  Tensor forward(const Tensor& x) const override {
    return detail::call_without_saving([&] { return Inner::forward(x); });
  }

  /// What the inner layer gives for these arguments, without keeping the values that its ops saved.
  template <class... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    return detail::call_without_saving([&] { return Inner::operator()(arguments...); });
  }
};

/// The same layer, with its parameters and their names, whose inner values are freed and computed again in the backward
/// pass.
template <std::derived_from<nn::Layer> Inner>
Recomputed<Inner> recompute(Inner layer) {
  return Recomputed<Inner>(std::move(layer));
}

/// The layer or function that `activation` holds, with its inner values freed and computed again in the backward pass.
nn::Activation recompute(const nn::Activation& activation);

}  // namespace pullback
