/// @file
/// @ingroup topic_modules
/// A module as a function of its tensors.
#pragma once

#include <functional>
#include <optional>
#include <pullback/nn/module.hpp>

namespace pullback::detail {

void call_with_state(const nn::Module& module, const nn::State& state, const std::function<void()>& call);

template <class Call>
auto with_state(const nn::Module& module, const nn::State& state, const Call& call) {
  using Returned = std::decay_t<std::invoke_result_t<const Call&>>;
  if constexpr (std::is_void_v<Returned>) {
    call_with_state(module, state, call);
  } else {
    // A parameter must be read before it has its own value again.
    std::optional<std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, Returned>> result;
    call_with_state(module, state, [&] { result.emplace(call()); });
    return std::move(*result);
  }
}

}  // namespace pullback::detail

namespace pullback::nn {

/// The parameters of `module` that are not frozen, by name. One that is shared is listed under its first name only.
/// Unlike those of `Module::state`, the tensors are tracked, so a gradient through them reaches the parameters.
State trainable_state(const Module& module);

/// What `module(arguments...)` gives with the tensors of `state` in place of the parameters and buffers that have their
/// names.
///
/// The result is differentiable by those tensors, so a gradient can pass through an update of them. The module does not
/// change, and other threads do not see the tensors. What it assigns to a buffer that `state` names is dropped
/// afterwards. Throws if a name is not the module's, a shape differs, or a shared parameter is given two tensors.
template <std::derived_from<Module> Kind, class... Arguments>
auto functional_call(const Kind& module, const State& state, Arguments&&... arguments) {
  return detail::with_state(module, state, [&] { return module(std::forward<Arguments>(arguments)...); });
}

}  // namespace pullback::nn
