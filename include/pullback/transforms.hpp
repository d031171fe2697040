/// @file
/// @ingroup topic_transforms
/// Transforms, which take a function of tensors and give another. They nest in any order.
///
/// A result is differentiable if anything tracked went into it. Arguments that are not tensors are passed through.
#pragma once

#include <functional>
#include <optional>
#include <pullback/detail/structure.hpp>
#include <pullback/nn/functional.hpp>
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
  /// Maps every tensor among the arguments over `axis`.
  template <Integer T = int>
  BatchAxes(T axis = 0) : all(static_cast<std::int64_t>(axis)) {}
  /// Gives an axis for each argument, or `unbatched` for one that all samples share: `{0, unbatched}`.
  BatchAxes(std::initializer_list<std::optional<Index>> axes) : each(axes) {}

  std::int64_t all = 0;                    ///< The axis of every tensor, if `each` is empty.
  std::vector<std::optional<Index>> each;  ///< The axis of each argument, if a list was given.
};

}  // namespace pullback

namespace pullback::detail {

using UnaryFunction = std::function<Tensor(const Tensor&)>;
using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

template <class Function, class X>
concept MapsTensorToTensor = TensorLike<X> && TensorLike<std::invoke_result_t<const Function&, const Tensor&>>;

using ScalarFunction = std::function<Tensor(const std::vector<Tensor>&)>;
using TensorLists = std::pair<std::vector<Tensor>, std::vector<Tensor>>;

std::pair<Tensor, Tensor> value_and_grad_at(const UnaryFunction& function, const Tensor& x);
std::pair<Tensor, std::vector<Tensor>> value_and_grads_at(const ScalarFunction& function,
                                                          const std::vector<Tensor>& xs);
Tensor jacobian_at(const UnaryFunction& function, const Tensor& x);
std::pair<Tensor, Tensor> jvp_at(const UnaryFunction& function, const Tensor& x, const Tensor& v);
TensorLists jvp_of_lists(const TensorFunction& function, const std::vector<Tensor>& xs, const std::vector<Tensor>& vs);
std::vector<Tensor> vmap_at(const TensorFunction& function, const BatchAxes& axes,
                            const std::vector<Tensor>& arguments);
const Tensor& chosen_argument(const std::vector<Tensor>& arguments, std::size_t position, std::string_view caller);

/// An undefined tensor stands for an argument that is not a tensor.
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

/// The tensors that a derivative by `x` is taken by, in the structure that the derivative has.
template <class T>
auto variables_in(const T& x) {
  if constexpr (std::derived_from<T, nn::Module>) {
    return nn::trainable_state(x);
  } else {
    return as_tensors(x);
  }
}

/// What `use` gives for `x` with other `variables` in it.
template <class T, class Variables, class Use>
auto with_variables(const T& x, const Variables& variables, const Use& use) {
  if constexpr (std::derived_from<T, nn::Module>) {
    return with_state(x, variables, [&] { return as_tensors(use(x)); });
  } else {
    return as_tensors(use(variables));
  }
}

/// Whether a derivative by it is a structure of tensors.
template <class T>
constexpr bool is_structure() {
  if constexpr (TensorLike<T>) {
    return false;
  } else if constexpr (std::derived_from<T, nn::Module>) {
    return true;
  } else {
    return holds_tensors<WithTensors<T>>();
  }
}

template <std::size_t position, class Function, class... Arguments>
auto value_and_grad_by(const Function& function, const Arguments&... arguments) {
  const auto& x = std::get<position>(std::tie(arguments...));
  const auto variables = variables_in(x);
  const auto with_argument = [&](const auto& chosen) -> Tensor {
    const auto argument = [&]<std::size_t i>(std::integral_constant<std::size_t, i>) -> const auto& {
      if constexpr (i == position) {
        return chosen;
      } else {
        return std::get<i>(std::tie(arguments...));
      }
    };
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return function(argument(std::integral_constant<std::size_t, i>())...);
    }
    (std::index_sequence_for<Arguments...>{});
  };
  const auto of_points = [&](const std::vector<Tensor>& points) {
    return with_variables(x, rebuilt(variables, points), with_argument);
  };
  auto [value, gradients] = value_and_grads_at(of_points, Flattened(variables).tensors);
  return std::pair(std::move(value), rebuilt(variables, gradients));
}

template <std::size_t position, class... Arguments>
constexpr bool has_structure_at() {
  if constexpr (position < sizeof...(Arguments))
    return is_structure<std::tuple_element_t<position, std::tuple<Arguments...>>>();
  return false;
}

/// From a function that gives a value and a gradient, the one that gives the gradient alone.
template <class Function, class Both>
auto second_of(Both both) {
  return transformed<Function>(
      [both = std::move(both)](const auto&... arguments) { return both(arguments...).second; });
}

}  // namespace pullback::detail

namespace pullback {

/// A function with the same arguments, which gives the value of `function` and its gradient by the tensor that is
/// argument number `argument`, counting from 0. The value must have one element. The gradient by an argument that is
/// not used is zeros.
template <class Function>
auto value_and_grad(Function function, std::size_t argument) {
  return detail::by_argument(std::move(function), argument, "grad", detail::value_and_grad_at);
}

/// A function with the same arguments, which gives the value of `function` and its gradient by the first of them, or by
/// number `argument`, as in `value_and_grad<1>(f)`. The value must have one element.
///
/// That argument is a tensor, or a vector, map, tuple or plain struct of tensors, and the gradient has its structure.
/// Integers and what is not used get zeros. For a module, the gradient is an `nn::State`, as `nn::trainable_state`
/// lists it.
template <std::size_t argument = 0, class Function>
auto value_and_grad(Function function) {
  return detail::transformed<Function>(
      [function = std::move(function)]<class... Arguments>(const Arguments&... arguments) {
        if constexpr (detail::has_structure_at<argument, Arguments...>()) {
          return detail::value_and_grad_by<argument>(function, arguments...);
        } else {
          return value_and_grad(std::cref(function), argument)(arguments...);
        }
      });
}

/// A function with the same arguments, which gives the gradient of `function` by the tensor that is argument number
/// `argument`, counting from 0. The value of `function` must have one element.
template <class Function>
requires(!detail::TensorLike<Function>) auto grad(Function function, std::size_t argument) {
  return detail::second_of<Function>(value_and_grad(std::move(function), argument));
}

/// A function with the same arguments, which gives the gradient of `function` by the first of them, or by number
/// `argument`, as in `grad<1>(f)`. That is a tensor, a structure of tensors or a module, as for `value_and_grad`.
template <std::size_t argument = 0, class Function>
requires(!detail::TensorLike<Function>) auto grad(Function function) {
  return detail::second_of<Function>(value_and_grad<argument>(std::move(function)));
}

/// A function with the same arguments, which gives the Jacobian of `function` by the tensor that is argument number
/// `argument`. It has the axes of the result, and then those of the argument.
template <class Function>
requires(!detail::TensorLike<Function>) auto jacobian(Function function, std::size_t argument = 0) {
  return detail::by_argument(std::move(function), argument, "jacobian", detail::jacobian_at);
}

/// A function with the same arguments, which gives the second derivatives of the one element of `function` by the
/// tensor that is argument number `argument`. They have the axes of the argument twice.
template <class Function>
requires(!detail::TensorLike<Function>) auto hessian(Function function, std::size_t argument = 0) {
  return jacobian(grad(std::move(function), argument), argument);
}

/// The value of a function from one tensor to another at `x`, and how it moves as `x` moves along `v`, by forward mode.
template <class Function, class X>
requires detail::MapsTensorToTensor<Function, X> std::pair<Tensor, Tensor> jvp(const Function& function, const X& x,
                                                                               const Tensor& v) {
  return detail::jvp_at([&](const Tensor& point) -> Tensor { return function(point); }, x, v);
}

/// The value of `function` at `x`, and how it moves as `x` moves along `v`, where either of them is a structure of
/// tensors.
///
/// `x` is a tensor or a structure of tensors, and `v` has the same structure. If `x` is a module, `v` is an `nn::State`
/// with the entries of `nn::trainable_state`. The function may return a structure too, and both results then have that.
template <class Function, class X, class V>
requires(!detail::TensorLike<Function> && !detail::MapsTensorToTensor<Function, X>) auto jvp(const Function& function,
                                                                                             const X& x, const V& v) {
  const auto variables = detail::variables_in(x);
  const detail::Flattened at(variables);
  const detail::Flattened along(detail::as_tensors(v));
  detail::check_same_structure(at, along, "jvp", "v and x");
  std::optional<decltype(detail::with_variables(x, variables, function))> like;
  const auto of_points = [&](const std::vector<Tensor>& points) {
    return detail::Flattened(like.emplace(detail::with_variables(x, detail::rebuilt(variables, points), function)))
        .tensors;
  };
  const auto [values, tangents] = detail::jvp_of_lists(of_points, at.tensors, along.tensors);
  return std::pair(detail::rebuilt(*like, values), detail::rebuilt(*like, tangents));
}

/// A function that gives what `function` would for each sample along `axes`, stacked along a new first axis.
///
/// `function` returns a tensor, or a vector, map, tuple or plain struct of them. It is called once, on tensors that
/// have no elements, so it throws if it reads one of those or assigns to a buffer. Each sample draws the random numbers
/// that it would in a loop over the samples.
template <class Function>
auto vmap(Function function, BatchAxes axes = {}) {
  return detail::transformed<Function>(
      [function = std::move(function), axes = std::move(axes)](const auto&... arguments) {
        const std::vector<Tensor> given = detail::tensors_among(arguments...);
        using Returned = decltype(detail::call_with(function, given, arguments...));
        std::optional<detail::WithTensors<Returned>> like;
        const auto flattened = [&](const std::vector<Tensor>& samples) {
          return detail::Flattened(like.emplace(detail::as_tensors(detail::call_with(function, samples, arguments...))))
              .tensors;
        };
        const std::vector<Tensor> batches = detail::vmap_at(flattened, axes, given);
        return detail::rebuilt(std::move(*like), batches);
      });
}

}  // namespace pullback
