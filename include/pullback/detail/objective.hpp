/// @file
/// How `fit` calls a user's function on a batch. Not for users.
#pragma once

#include <concepts>
#include <functional>
#include <pullback/jit.hpp>
#include <span>
#include <utility>

namespace pullback::detail {

/// A user's loss function in one of its two forms.
struct Objective {
  std::function<Tensor(std::span<const Tensor>)> of_batch{};
  std::size_t tensors = 0;  ///< How many `of_batch` takes. 0 for any number.
  std::function<Tensor(std::size_t)> of_sample{};
  /// For a jitted function: its `replay_with`.
  std::function<Tensor(JitArguments&, const std::function<Tensor(const Tensor&)>&, std::span<const Tensor>)>
      replay_with{};
  std::function<void(JitArguments&)> describe_bound{};
};

template <class Function, std::size_t... i>
Objective objective_of(Function& function, std::index_sequence<i...> /*tensors*/) {
  constexpr std::size_t count = sizeof...(i);
  if constexpr (std::invocable<Function&, std::conditional_t<true, const Tensor&, decltype(i)>...>) {
    Objective objective{[&function](std::span<const Tensor> batch) { return function(batch[i]...); }, count};
    if constexpr (std::derived_from<Function, Traces>) {
      objective.replay_with = [&function](JitArguments& of_rest, const auto& rest, std::span<const Tensor> batch) {
        return function.replay_with(of_rest, rest, batch[i]...);
      };
      objective.describe_bound = [&function](JitArguments& described) { function.describe_bound(described); };
    }
    return objective;
  } else if constexpr (count < 8) {
    return objective_of(function, std::make_index_sequence<count + 1>{});
  } else if constexpr (std::invocable<Function&, std::size_t>) {
    return {.of_sample = std::ref(function)};
  } else {
    static_assert(std::invocable<Function&, std::span<const Tensor>>,
                  "a loss function takes the dataset's tensors, a span of them, or a sample's number");
    return {.of_batch = std::ref(function)};
  }
}

}  // namespace pullback::detail
