/// @file
/// @ingroup topic_solvers
/// Scalar functions with derivative rules of your own.
#pragma once

#include <pullback/real/callee.hpp>

namespace pullback::real {
namespace inner {

/// The rule's slope by each argument. It may take the result after them.
template <class SlopeRule, class T, std::size_t count>
std::array<T, count> slopes_by(const SlopeRule& rule, const std::array<T, count>& x, const T& y) {
  const auto given = std::apply(
      [&](const auto&... arguments) {
        if constexpr (std::invocable<const SlopeRule&, decltype(arguments)...>) {
          return rule(arguments...);
        } else {
          return rule(arguments..., y);
        }
      },
      x);
  if constexpr (Numbers<std::remove_const_t<decltype(given)>>) {
    static_assert(count == 1,
                  "for a function of several arguments, the rule gives a std::tuple or std::array of slopes");
    return {T(given)};
  } else {
    static_assert(std::tuple_size_v<decltype(given)> == count, "the rule must give one slope for each argument");
    return std::apply([](const auto&... slopes) { return std::array<T, count>{T(slopes)...}; }, given);
  }
}

/// One that holds no state is a function like any of ours, and machine code can call it.
template <class Value, class SlopeRule, std::size_t count>
struct CustomPrimitive {
  static constexpr const char* name = "a custom function";
  static constexpr std::size_t arity = count;
  static constexpr Form form = Form::other, quick_form = Form::other;

  static double value(const Plain* x) { return std::apply(Value{}, numbers(x)); }
  static Tensor on_tensors(const Tensor* /*x*/) { return {}; }

  template <class T>
  static T rule(const Rule<T>& r) {
    if constexpr (std::same_as<T, Plain>) {
      return chain(r.g, Plain(slopes_by(SlopeRule{}, numbers(r.operands), r.y().number)[r.wanted]));
    } else {
      std::array<T, count> x;
      std::copy_n(r.operands, count, x.begin());
      return chain(r.g, slopes_by(SlopeRule{}, x, r.y())[r.wanted]);
    }
  }

  static std::array<double, count> numbers(const Plain* x) {
    std::array<double, count> all{};
    for (std::size_t i = 0; i < count; ++i) all[i] = x[i].number;
    return all;
  }
};

template <class SlopeRule, std::size_t count>
class CustomCallee final : public Callee {
 public:
  CustomCallee(const SlopeRule& rule, const std::array<double, count>& x, double y)
      : rule_(rule), slopes_(slopes_by(rule, x, y)) {
    values = {y};
  }

  void pull(std::span<const double> of_y, std::span<double> of_x) const override {
    for (std::size_t i = 0; i < count; ++i) of_x[i] = apply<Chain>(of_y[0], slopes_[i]);
  }

  void push(std::span<const double> of_x, std::span<double> of_y) const override {
    for (std::size_t i = 0; i < count; ++i) of_y[0] += apply<Chain>(of_x[i], slopes_[i]);
  }

  std::vector<Traced> traced_pull(std::span<const Traced> x, std::span<const Traced> y,
                                  std::span<const Traced> of_y) const override {
    std::array<Traced, count> point;
    std::copy_n(x.begin(), count, point.begin());
    std::vector<Traced> of_x;
    for (const Traced& slope : slopes_by(rule_, point, y[0])) of_x.push_back(chain(of_y[0], slope));
    return of_x;
  }

 private:
  SlopeRule rule_;
  std::array<double, count> slopes_;
};

}  // namespace inner

/// What `custom` returns. It takes scalars and C++ numbers, and gives a `double` if it is given only numbers.
template <class Value, class SlopeRule>
class Custom {
 public:
  /// @private
  constexpr Custom(Value value, SlopeRule rule) : value_(std::move(value)), rule_(std::move(rule)) {}

  /// The function's value at these arguments, with the derivatives that the rule gives.
  template <inner::Numbers... Arguments>
  inner::CommonOrDouble<Arguments...> operator()(const Arguments&... x) const {
    using T = inner::CommonOrDouble<Arguments...>;
    constexpr std::size_t count = sizeof...(Arguments);
    constexpr bool is_stateless = std::is_empty_v<Value> && std::default_initializable<Value> &&
                                  std::is_empty_v<SlopeRule> && std::default_initializable<SlopeRule>;
    if constexpr (std::same_as<T, double>) {
      return value_(static_cast<double>(x)...);
    } else if constexpr (is_stateless && count <= 3) {
      return inner::apply<inner::CustomPrimitive<Value, SlopeRule, count>>(T(x)...);
    } else {
      const std::array<T, count> point{T(x)...};
      const std::array<double, count> numbers{inner::number_of(x)...};
      const auto callee =
          std::make_shared<const inner::CustomCallee<SlopeRule, count>>(rule_, numbers, std::apply(value_, numbers));
      return inner::results_of(callee, std::span<const T>(point))[0];
    }
  }

 private:
  Value value_;
  SlopeRule rule_;
};

/// A function whose value comes from `value`, in doubles, and whose slopes come from `rule`.
///
/// `rule` is a template that takes the arguments, and perhaps the result after them. It gives the slope, or a
/// `std::tuple` or `std::array` with one for each argument. It is differentiated for higher orders. Neither may capture
/// a scalar that is being differentiated. Under `real::jit`, the tape answers unless both are lambdas that capture
/// nothing and there are at most three arguments.
template <class Value, class SlopeRule>
constexpr Custom<Value, SlopeRule> custom(Value value, SlopeRule rule) {
  return {std::move(value), std::move(rule)};
}

namespace inner {

/// 0, with a slope by its argument that is NaN. It is added to a value that has no derivative.
inline constexpr auto undefined_slope = custom(
    [](double /*x*/) { return 0.0; }, [](const auto& x) { return x * std::numeric_limits<double>::quiet_NaN(); });

/// 0, with a slope of 0 and a second derivative that is NaN. It is for a formula that is right only to first order.
inline constexpr auto undefined_curvature =
    custom([](double /*x*/) { return 0.0; }, [](const auto& x) { return undefined_slope(x); });

}  // namespace inner
}  // namespace pullback::real
