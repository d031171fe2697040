/// @file
/// The derivative of each elementary function, for tensors and scalars alike. Not for users.
///
/// A rule returns the gradient for operand number `r.wanted`, from the gradient `r.g` of the result `r.y()` and the
/// operands `r.x(i)`. Forward mode hands it a tangent in place of the gradient, and the scalar tape hands it 1.
#pragma once

#include <numbers>
#include <pullback/detail/partial_orders.hpp>
#include <pullback/ops/pointwise.hpp>

namespace pullback::detail {

// The ops that only rules use. Each has a scalar form of the same name. With the public `chain(g, slope)`, the first
// four are the products that keep a gradient's selected zeros.

/// g · factor, where a factor of 0 selects.
Tensor chain_constant(const Operand& g, const Operand& factor);
/// A product of two gradients.
Tensor chain_both(const Operand& a, const Operand& b);
Tensor chain_divide(const Operand& g, const Operand& divisor);
Tensor chain_negate(const Tensor& g);

// chain(g, slope) with the slope worked out in the same pass, from the op's result y or its operand.
Tensor sigmoid_chain(const Tensor& g, const Tensor& y);
Tensor tanh_chain(const Tensor& g, const Tensor& y);
Tensor relu_chain(const Tensor& g, const Tensor& y);
Tensor square_chain(const Tensor& g, const Tensor& x);
/// The slope of maximum(winner, loser) by `winner`, times g.
Tensor share_of(const Tensor& g, const Tensor& winner, const Tensor& loser);

/// a / b, but 0 where `a` is 0: the slope that is chosen at the tip of a cone. Its own derivatives are a quotient's,
/// and so are not finite there.
Tensor quotient_or_zero(const Tensor& a, const Tensor& b);
/// φ(x) / Φ(x), and x more than that.
Tensor mills_ratio(const Tensor& x);
Tensor mills_excess(const Tensor& x);
/// a − b, but 0 for equal infinities.
Tensor gap(const Tensor& a, const Tensor& b);
/// xᵖ (log x)ᵏ
Tensor power_log(const Tensor& x, const Tensor& p, double k);
void check_polygamma_order(std::int64_t order);
/// Partial derivatives of `gammainc` and `betainc`. They throw if the total order is too high.
Tensor gammainc_partial(const Tensor& a, const Tensor& x, const PartialOrders& orders);
Tensor betainc_partial(const Tensor& a, const Tensor& b, const Tensor& x, const PartialOrders& orders);
double betainc_partial(double a, double b, double x, const PartialOrders& orders);
void check_bessel_order(const char* caller, double order);
inline Tensor detached(const Tensor& x) { return x.detach(); }
/// The value of an operand that is always a C++ number.
double number_in(const Tensor& constant);

namespace slopes {

template <class Rule>
using Gradient = std::remove_cvref_t<decltype(Rule::g)>;

#define PULLBACK_RULE(name) \
  template <class Rule>     \
  [[gnu::always_inline]] inline Gradient<Rule> name([[maybe_unused]] const Rule& r)

/// g times operand `i`, which selects if it is a constant.
template <class Rule>
[[gnu::always_inline]] inline Gradient<Rule> times_operand(const Gradient<Rule>& g, const Rule& r, std::size_t i) {
  return r.is_constant(i) ? chain_constant(g, r.x(i)) : chain(g, r.x(i));
}

/// ∂(a/b)/∂b is −((g/b)·a)/b, since b² would underflow for small b. `times_a` multiplies by a.
template <class Rule, class Product>
Gradient<Rule> of_any_quotient(const Rule& r, Product times_a) {
  const Gradient<Rule> over_b = r.once([&] { return chain_divide(r.g, r.x(1)); });
  return r.wanted == 0 ? over_b : chain_negate(chain_divide(times_a(over_b), r.x(1)));
}

// What the fused products stand for.
auto times_sigmoid_slope(const auto& g, const auto& y) { return g * y * (1 - y); }
auto times_tanh_slope(const auto& g, const auto& y) { return g * (1 - square(y)); }
auto times_square_slope(const auto& g, const auto& x) { return g * 2 * x; }

/// For a function that is flat wherever it is smooth.
PULLBACK_RULE(of_steps) { return r.none(); }
PULLBACK_RULE(of_sum) { return r.g; }
PULLBACK_RULE(of_difference) { return r.wanted == 0 ? r.g : chain_negate(r.g); }
PULLBACK_RULE(of_negation) { return chain_negate(r.g); }
PULLBACK_RULE(of_product) { return times_operand(r.g, r, 1 - r.wanted); }
PULLBACK_RULE(of_quotient) {
  return of_any_quotient(r, [&](const auto& g) { return times_operand(g, r, 0); });
}

// These are a plain product's. Written with `where`, they would give sin²x a second derivative of 0 at 0.
PULLBACK_RULE(of_chain) { return r.wanted == 0 ? times_operand(r.g, r, 1) : chain_both(r.g, r.x(0)); }
PULLBACK_RULE(of_chain_constant) { return r.wanted == 0 ? chain_constant(r.g, r.x(1)) : chain_both(r.g, r.x(0)); }
PULLBACK_RULE(of_chain_both) { return chain_both(r.g, r.x(1 - r.wanted)); }
PULLBACK_RULE(of_chain_divide) {
  return of_any_quotient(r, [&](const auto& g) { return chain_both(g, r.x(0)); });
}

PULLBACK_RULE(of_square) { return square_chain(r.g, r.x()); }
PULLBACK_RULE(of_sqrt) { return chain_divide(r.g, 2 * r.y()); }
PULLBACK_RULE(of_rsqrt) { return chain(r.g, -0.5 * pow(r.y(), 3)); }
PULLBACK_RULE(of_cbrt) { return chain_divide(r.g, 3 * square(r.y())); }
PULLBACK_RULE(of_exp) { return chain(r.g, r.y()); }
PULLBACK_RULE(of_expm1) { return chain(r.g, exp(r.x())); }
PULLBACK_RULE(of_log) { return chain_divide(r.g, r.x()); }
PULLBACK_RULE(of_log1p) { return chain_divide(r.g, 1 + r.x()); }
PULLBACK_RULE(of_log2) { return chain_divide(r.g, std::numbers::ln2 * r.x()); }
PULLBACK_RULE(of_log10) { return chain_divide(r.g, std::numbers::ln10 * r.x()); }

/// x⁰ is flat in x, at 0 too.
PULLBACK_RULE(of_pow) {
  return r.wanted == 0 ? chain_constant(chain(r.g, pow(r.x(0), r.x(1) - 1)), r.x(1))
                       : chain(r.g, power_log(r.x(0), r.x(1), 1));
}
PULLBACK_RULE(of_power_log) {
  const double k = number_in(r.x(2));
  if (r.wanted == 1) return chain(r.g, power_log(r.x(0), r.x(1), k + 1));
  const auto lower = r.x(1) - 1;
  return chain(r.g, r.x(1) * power_log(r.x(0), lower, k) + k * power_log(r.x(0), lower, k - 1));
}

PULLBACK_RULE(of_sin) { return chain(r.g, cos(r.x())); }
PULLBACK_RULE(of_cos) { return chain(r.g, -sin(r.x())); }
PULLBACK_RULE(of_tan) { return chain(r.g, 1 + square(r.y())); }
/// 1 − x² is in factors that do not cancel near ±1.
PULLBACK_RULE(of_asin) { return chain_divide(r.g, sqrt((1 - r.x()) * (1 + r.x()))); }
PULLBACK_RULE(of_acos) { return chain_negate(of_asin(r)); }
PULLBACK_RULE(of_atan) { return chain_divide(r.g, 1 + square(r.x())); }
PULLBACK_RULE(of_sinh) { return chain(r.g, cosh(r.x())); }
PULLBACK_RULE(of_cosh) { return chain(r.g, sinh(r.x())); }
PULLBACK_RULE(of_tanh) { return tanh_chain(r.g, r.y()); }
PULLBACK_RULE(of_asinh) { return chain_divide(r.g, hypot(r.x(), 1)); }
PULLBACK_RULE(of_acosh) { return chain_divide(r.g, sqrt(r.x() - 1) * sqrt(r.x() + 1)); }
PULLBACK_RULE(of_atanh) { return chain_divide(r.g, (1 - r.x()) * (1 + r.x())); }
PULLBACK_RULE(of_hypot) { return chain(r.g, quotient_or_zero(r.x(r.wanted), r.y())); }

/// ∂/∂y = x / (x² + y²) and ∂/∂x = −y / (x² + y²). Scaled by the larger side, the squares cannot overflow or underflow.
PULLBACK_RULE(of_atan2) {
  const auto scale = detached(maximum(abs(r.x(0)), abs(r.x(1))));
  const auto y = quotient_or_zero(r.x(0), scale), x = quotient_or_zero(r.x(1), scale);
  return chain(r.g, quotient_or_zero(r.wanted == 0 ? x : -y, (square(x) + square(y)) * scale));
}

/// At the kink the slope is 0: the smallest subgradient, so a minimum there is a fixed point.
PULLBACK_RULE(of_abs) { return chain(r.g, sign(r.x())); }
PULLBACK_RULE(of_maximum) { return share_of(r.g, r.x(r.wanted), r.x(1 - r.wanted)); }
PULLBACK_RULE(of_minimum) { return share_of(r.g, r.x(1 - r.wanted), r.x(r.wanted)); }
PULLBACK_RULE(of_share) { return r.wanted == 0 ? share_of(r.g, r.x(1), r.x(2)) : r.none(); }
/// The slope at the kink is 0, so a unit that is exactly off stays off.
PULLBACK_RULE(of_relu) { return relu_chain(r.g, r.y()); }
PULLBACK_RULE(of_relu_chain) { return r.wanted == 0 ? relu_chain(r.g, r.x(1)) : r.none(); }
PULLBACK_RULE(of_sigmoid) { return sigmoid_chain(r.g, r.y()); }
PULLBACK_RULE(of_softplus) { return chain(r.g, sigmoid(r.x())); }

PULLBACK_RULE(of_erf) { return chain(r.g, 2 * std::numbers::inv_sqrtpi * exp(-square(r.x()))); }
PULLBACK_RULE(of_erfc) { return chain_negate(of_erf(r)); }
PULLBACK_RULE(of_erfinv) { return chain(r.g, exp(square(r.y())) / (2 * std::numbers::inv_sqrtpi)); }
PULLBACK_RULE(of_lgamma) { return chain(r.g, digamma(r.x())); }
PULLBACK_RULE(of_polygamma) { return chain(r.g, polygamma(static_cast<int>(number_in(r.x(0))) + 1, r.x(1))); }
PULLBACK_RULE(of_log_ndtr) { return chain(r.g, mills_ratio(r.x())); }
PULLBACK_RULE(of_mills_ratio) { return chain(r.g, -r.y() * mills_excess(r.x())); }
PULLBACK_RULE(of_mills_excess) { return chain(r.g, 1 - r.y() * mills_ratio(r.x())); }
PULLBACK_RULE(of_logaddexp) { return chain(r.g, sigmoid(gap(r.x(r.wanted), r.x(1 - r.wanted)))); }
PULLBACK_RULE(of_xlogy) { return chain(r.g, r.wanted == 0 ? log(r.x(1)) : quotient_or_zero(r.x(0), r.x(1))); }
PULLBACK_RULE(of_logit) { return chain_divide(r.g, r.x() * (1 - r.x())); }

/// For a function that is the partial derivative `orders` of `gammainc`, and whose first operands are a and x.
template <class Rule>
Gradient<Rule> next_gammainc_partial(const Rule& r, PartialOrders orders) {
  ++(r.wanted == 0 ? orders.a : orders.x);
  return chain(r.g, gammainc_partial(r.x(0), r.x(1), orders));
}
PULLBACK_RULE(of_gammainc) { return next_gammainc_partial(r, {}); }
PULLBACK_RULE(of_gammaincc) { return chain_negate(of_gammainc(r)); }
PULLBACK_RULE(of_gammainc_partial) { return next_gammainc_partial(r, PartialOrders::from_digits(number_in(r.x(2)))); }

/// For a function that is the partial derivative `orders` of `betainc`, and whose first operands are a, b and x.
template <class Rule>
Gradient<Rule> next_betainc_partial(const Rule& r, PartialOrders orders) {
  if (r.wanted == 0) ++orders.a;
  if (r.wanted == 1) ++orders.b;
  if (r.wanted == 2) ++orders.x;
  return chain(r.g, betainc_partial(r.x(0), r.x(1), r.x(2), orders));
}
PULLBACK_RULE(of_betainc) { return next_betainc_partial(r, {}); }

/// These recurrences do not divide by x, so they hold at 0 too.
PULLBACK_RULE(of_bessel_j) {
  const double order = number_in(r.x(0));
  if (order == 0) return chain(r.g, -bessel_j(1, r.x(1)));
  return chain(r.g, 0.5 * (bessel_j(order - 1, r.x(1)) - bessel_j(order + 1, r.x(1))));
}
PULLBACK_RULE(of_bessel_i) {
  const double order = number_in(r.x(0));
  if (order == 0) return chain(r.g, bessel_i(1, r.x(1)));
  return chain(r.g, 0.5 * bessel_i(order - 1, r.x(1)) + 0.5 * bessel_i(order + 1, r.x(1)));
}

// Only scalars have these.
PULLBACK_RULE(of_exp2) { return chain(r.g, std::numbers::ln2 * r.y()); }
PULLBACK_RULE(of_tgamma) { return chain(r.g, r.y() * digamma(r.x())); }
PULLBACK_RULE(of_copysign) { return r.wanted == 0 ? chain(r.g, sign(r.x()) * sign(r.y())) : r.none(); }
PULLBACK_RULE(of_first) { return r.wanted == 0 ? r.g : r.none(); }
PULLBACK_RULE(of_fma) { return r.wanted == 2 ? r.g : of_product(r); }
PULLBACK_RULE(of_lerp) {
  if (r.wanted == 2) return chain(r.g, r.x(1) - r.x(0));
  return chain(r.g, r.wanted == 0 ? 1 - r.x(2) : r.x(2));
}
/// The result is a − n·b, for some whole n.
PULLBACK_RULE(of_leftover) { return r.wanted == 0 ? r.g : chain(r.g, rint((r.y() - r.x(0)) / r.x(1))); }
/// The operands are a truth, the value if it holds, and the value if it does not.
PULLBACK_RULE(of_choice) {
  if (r.wanted == 0) return r.none();
  return r.wanted == 1 ? choice(r.x(0), r.g, r.none()) : choice(r.x(0), r.none(), r.g);
}

#undef PULLBACK_RULE

}  // namespace slopes
}  // namespace pullback::detail
