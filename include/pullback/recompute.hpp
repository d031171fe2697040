/// @file
/// Trading time for memory.
#pragma once

#include <functional>

#include "pullback/tensor.hpp"

namespace pullback {

namespace detail {
Tensor call_and_forget(const std::function<Tensor()>& function);
}  // namespace detail

/// A function that gives what `function` does, but frees the values that its ops saved for the backward pass.
///
/// The backward pass runs those ops again, not your code, so gradients keep their bits and dropout its masks.
/// Mark several parts of a model: the peak is then one part's values, and what passes between the parts.
template <class Function>
auto recompute(Function function) {
  return [function = std::move(function)](auto&&... arguments) {
    return detail::call_and_forget([&]() -> Tensor { return std::invoke(function, arguments...); });
  };
}

}  // namespace pullback
