/// @file
/// Transforms, which take a function of tensors and give another. They nest in any order.
///
/// A result is differentiable if anything tracked went into it. Arguments that are not tensors are passed through.
#pragma once

#include <functional>
#include <optional>
#include <pullback/tensor.hpp>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace pullback {

/// For `vmap`: the axis of an argument that all samples share.
inline constexpr std::nullopt_t unbatched = std::nullopt;

/// The axes that `vmap` maps over: one for all tensors, or a brace list with one for each argument.
struct BatchAxes {
  template <Integer T = int>
  BatchAxes(T axis = 0) : all(static_cast<std::int64_t>(axis)) {}
  BatchAxes(std::initializer_list<std::optional<Index>> axes) : each(axes) {}

  std::int64_t all = 0;
  std::vector<std::optional<Index>> each;
};

}  // namespace pullback

namespace pullback::detail {

using UnaryFunction = std::function<Tensor(const Tensor&)>;
using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

template <class T>
concept TensorLike = std::convertible_to<const T&, Tensor>;

std::pair<Tensor, Tensor> value_and_grad_at(const UnaryFunction& function, const Tensor& x);
Tensor jacobian_at(const UnaryFunction& function, const Tensor& x);
std::pair<Tensor, Tensor> jvp_at(const UnaryFunction& function, const Tensor& x, const Tensor& v);
std::vector<Tensor> vmap_at(const TensorFunction& function, const BatchAxes& axes,
                            const std::vector<Tensor>& arguments);
const Tensor& chosen_argument(const std::vector<Tensor>& arguments, std::size_t position, std::string_view caller);

/// A placeholder stands for an argument that is not a tensor.
template <class... Arguments>
std::vector<Tensor> tensors_among(const Arguments&... arguments) {
  const auto tensor_or_none = []<class T>(const T& argument) -> Tensor {
    if constexpr (TensorLike<T>) return argument;
    return {};
  };
  return {tensor_or_none(arguments)...};
}

/// Calls `function` with `tensors` in place of those among `arguments`.
template <class Function, class... Arguments>
auto call_with(const Function& function, const std::vector<Tensor>& tensors, const Arguments&... arguments) {
  const auto chosen = [&]<class T>(const T& argument, std::size_t position) -> const auto& {
    if constexpr (TensorLike<T>) {
      return tensors[position];
    } else {
      return argument;
    }
  };
  return [&]<std::size_t... i>(std::index_sequence<i...>) { return function(chosen(arguments, i)...); }
  (std::index_sequence_for<Arguments...>{});
}

/// A transform's result, which `jit` knows to hold nothing that changes but the original function.
template <class Function, class Call>
struct Transformed : Call {
  using Original = Function;
};

template <class Function, class Call>
Transformed<Function, Call> transformed(Call call) {
  return {std::move(call)};
}

/// A function that gives `derive` the choice of one of its arguments, and holds the others fixed.
template <class Function, class Derive>
auto by_argument(Function function, std::size_t position, std::string_view caller, Derive derive) {
  return transformed<Function>([=, function = std::move(function)](const auto&... arguments) {
    std::vector<Tensor> tensors = tensors_among(arguments...);
    const Tensor x = chosen_argument(tensors, position, caller);
    const auto of_one = [&](const Tensor& point) -> Tensor {
      tensors[position] = point;
      return call_with(function, tensors, arguments...);
    };
    return derive(of_one, x);
  });
}

/// Calls `visit` on a tensor, or on each one in a vector, pair, tuple or array of them.
template <class Result, class Visit>
void for_each_tensor(Result& result, const Visit& visit) {
  if constexpr (std::same_as<Result, Tensor>) {
    visit(result);
  } else if constexpr (requires { result.begin(); }) {
    for (auto& part : result) for_each_tensor(part, visit);
  } else {
    std::apply([&](auto&... parts) { (for_each_tensor(parts, visit), ...); }, result);
  }
}

}  // namespace pullback::detail

namespace pullback {

/// A function with the same arguments, which gives the value of `function` and its gradient by one of them, counting
/// from 0. The value must have one element. The gradient by an argument that is not used is zeros.
template <class Function>
auto value_and_grad(Function function, std::size_t argument = 0) {
  return detail::by_argument(std::move(function), argument, "grad", detail::value_and_grad_at);
}

/// Likewise, for the gradient alone.
template <class Function>
requires(!detail::TensorLike<Function>) auto grad(Function function, std::size_t argument = 0) {
  return detail::transformed<Function>([both = value_and_grad(std::move(function), argument)](
                                           const auto&... arguments) { return both(arguments...).second; });
}

/// Likewise, for the Jacobian: the axes of the result, and then those of the argument.
template <class Function>
requires(!detail::TensorLike<Function>) auto jacobian(Function function, std::size_t argument = 0) {
  return detail::by_argument(std::move(function), argument, "jacobian", detail::jacobian_at);
}

/// Likewise, for the second derivatives of a one-element result, with the axes of the argument twice.
template <class Function>
requires(!detail::TensorLike<Function>) auto hessian(Function function, std::size_t argument = 0) {
  return jacobian(grad(std::move(function), argument), argument);
}

/// The value of a function of one tensor at `x`, and how it moves as `x` moves along `v`, by forward mode.
template <class Function>
requires(!detail::TensorLike<Function>) std::pair<Tensor, Tensor> jvp(const Function& function, const Tensor& x,
                                                                      const Tensor& v) {
  return detail::jvp_at([&](const Tensor& point) -> Tensor { return function(point); }, x, v);
}

/// A function that gives what `function` would for each sample along `axes`, stacked along a new first axis.
///
/// `function` returns a tensor, or a vector, pair, tuple or array of them. It is called once, on tensors that have no
/// elements. So it throws if it reads one of those, draws random numbers or assigns to a buffer.
template <class Function>
auto vmap(Function function, BatchAxes axes = {}) {
  return detail::transformed<Function>(
      [function = std::move(function), axes = std::move(axes)](const auto&... arguments) {
        const std::vector<Tensor> given = detail::tensors_among(arguments...);
        using Returned = decltype(detail::call_with(function, given, arguments...));
        std::conditional_t<detail::TensorLike<Returned>, Tensor, Returned> result;
        const auto flattened = [&](const std::vector<Tensor>& samples) {
          result = detail::call_with(function, samples, arguments...);
          std::vector<Tensor> parts;
          detail::for_each_tensor(result, [&](const Tensor& part) { parts.push_back(part); });
          return parts;
        };
        const std::vector<Tensor> batches = detail::vmap_at(flattened, axes, given);
        auto next = batches.begin();
        detail::for_each_tensor(result, [&](Tensor& part) { part = *next++; });
        return result;
      });
}

}  // namespace pullback
