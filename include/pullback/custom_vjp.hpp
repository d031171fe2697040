/// @file
/// @ingroup topic_loops
/// A derivative rule of your own, for a function of tensors.
#pragma once

#include <memory>
#include <pullback/transforms.hpp>

namespace pullback {

/// A gradient for each input `x[i]`, from the gradient `g` of the result `y`, written in ops. `Tensor()` stands for 0.
using DerivativeRule =
    std::function<std::vector<Tensor>(const Tensor& g, const std::vector<Tensor>& x, const Tensor& y)>;

namespace detail {

/// An undefined tensor among the arguments stands for one that is no tensor.
Tensor call_with_rule(const ScalarFunction& function, const std::shared_ptr<const DerivativeRule>& rule,
                      const std::vector<Tensor>& arguments);

}  // namespace detail

/// A function that gives the tensor which `function` does, but whose derivative is `rule`, as `DerivativeRule`
/// describes it.
///
/// `x` holds the arguments that are tensors, or the one vector of tensors, and any others are passed through. The ops
/// of `function` are not differentiated, so it throws if it uses a tracked tensor that is not an argument. Higher
/// orders come from the ops of the rule, and forward mode too if it is linear in `g`. `check_gradients` judges it.
template <class Function, class Rule>
auto custom_vjp(Function function, Rule rule) {
  static_assert(std::convertible_to<Rule, DerivativeRule>,
                "the rule takes (const Tensor& g, const std::vector<Tensor>& x, const Tensor& y), and returns a "
                "std::vector<Tensor>");
  using Original = std::conditional_t<detail::captures_nothing<Rule>(), Function, Rule>;
  auto shared = std::make_shared<const DerivativeRule>(std::move(rule));
  return detail::transformed<Original>(
      [function = std::move(function), shared = std::move(shared)]<class... Arguments>(const Arguments&... arguments) {
        if constexpr ((detail::OneOf<Arguments, std::vector<Tensor>, std::vector<Parameter>> || ...)) {
          static_assert(sizeof...(Arguments) == 1,
                        "a vector of tensors must be the only argument of a function with a custom rule");
          return detail::call_with_rule(std::cref(function), shared, detail::as_tensors(arguments...));
        } else {
          const auto of_tensors = [&](const std::vector<Tensor>& tensors) -> Tensor {
            return detail::call_with(function, tensors, arguments...);
          };
          return detail::call_with_rule(of_tensors, shared, detail::tensors_among(arguments...));
        }
      });
}

}  // namespace pullback
