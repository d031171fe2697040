// The incomplete gamma and beta functions on the CPU: their values, and their derivatives at the ends of their domains.
//
// Values at shapes that are not large come from Boost.Math. Derivatives cannot, since its short cuts for whole numbers
// hold only for the value.
#include <boost/math/special_functions/beta.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <numbers>

#include "kernels/special/boost_policy.hpp"
#include "kernels/special/incomplete_formulas.hpp"
#include "kernels/special/special_functions.hpp"

namespace pullback::kernels {
namespace {

/// The `Math` of incomplete_formulas.hpp.
struct OnDoubles {
  using Number = double;
  using Flag = bool;

  static double number(double value) { return value; }
  static double log(double x) { return std::log(x); }
  static double log_of_either(double x, double y) { return x < y ? std::log(x) : std::log1p(-y); }
  static auto either(bool flag, const auto& if_set, const auto& if_not) { return flag ? if_set() : if_not(); }
  static double polygamma(int order, double z) { return kernels::polygamma(order, z); }

  /// By Taylor's series, where a difference would lose its digits.
  static double polygamma_gap(int order, double z, double distance) {
    if (distance > z / 1024) return polygamma(order, z + distance) - polygamma(order, z);
    double gap = 0;
    for (int power = 5; power > 0; --power) gap = (gap + polygamma(order + power, z)) * distance / power;
    return gap;
  }

  /// Near the mean this takes about 10 ∛a levels, so the limit is reached only past a = 10¹⁶.
  template <class J>
  static FractionSum<J> converged(FractionSum<J> sum, const auto& next) {
    for (int m = 2; m < 2'000'000; ++m) {
      sum = next(sum, m);
      bool goes_on = false;
      for (unsigned i = 0; i < J::size; ++i)
        goes_on |= std::abs(sum.step.terms[i]) > 0x1p-56 * std::abs(sum.total.terms[i]);
      sum.depth = m;
      if (!goes_on) return sum;
    }
    sum.total = sum.total * NAN;
    return sum;
  }
};

template <class Body>
auto with_formulas(const PartialOrders& orders, const Body& body) {
  return with_directions(orders.a + orders.b, [&](auto directions) {
    const OnDoubles math;
    return body(IncompleteFormulas<OnDoubles, directions>(math, orders));
  });
}

double log_gamma(double x) { return boost::math::lgamma(x, QuietDoubles()); }

/// prefix / divisorⁿ. That may be in range where the prefix is not, and then comes from its logarithm.
double over_power(double prefix, const auto& log_prefix, double divisor, int n) {
  if (prefix < 0x1p-960 || !std::isfinite(prefix)) return std::exp(log_prefix() - n * std::log(divisor));
  for (int i = 0; i < n; ++i) prefix /= divisor;
  return prefix;
}

/// From here on, Boost loses a digit for each power of ten in a shape, so the values come from the fractions too.
constexpr double large_shape = 1000;

/// What Stirling's formula leaves out of log Γ(a + 1), for a large shape.
double stirling_error(double a) { return (1 - 1 / (30 * a * a)) / (12 * a); }

/// a log(1 + gap / a) − gap, which is what is left of the powers beside Stirling's formula.
double deviance_term(double a, double gap) {
  return gap > -a ? a * boost::math::log1pmx(gap / a, QuietDoubles()) : -HUGE_VAL;
}

/// xᵃ e⁻ˣ / Γ(a + 1), over xⁿ.
double gamma_prefix(double a, double x, int n) {
  if (a >= large_shape) {
    return std::exp(deviance_term(a, x - a) - stirling_error(a) - n * std::log(x)) /
           std::sqrt(2 * std::numbers::pi * a);
  }
  const auto logarithm = [&] { return a * std::log(x) - x - log_gamma(a + 1); };
  return over_power(boost::math::gamma_p_derivative(a + 1, x, QuietDoubles()), logarithm, x, n);
}

/// log Γ(larger + smaller + 1) − log Γ(larger + 1) − log Γ(smaller + 1), whose first two terms may nearly cancel.
double log_binomial(double larger, double smaller) {
  const double both = larger + smaller;
  if (larger < large_shape) return log_gamma(both + 1) - log_gamma(larger + 1) - log_gamma(smaller + 1);
  const double rise = (larger + 0.5) * std::log1p(smaller / larger) + smaller * (std::log(both) - 1);
  return rise + (stirling_error(both) - stirling_error(larger)) - log_gamma(smaller + 1);
}

/// xᵃ yᵇ Γ(a + b + 1) / (Γ(a + 1) Γ(b + 1)), over (x y)ⁿ, for x ≤ y.
double beta_prefix(double a, double b, double x, int n) {
  if (std::min(a, b) >= large_shape) {
    const double gap = std::fma(b, x, -a) + a * x;
    const double errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b);
    const double exponent = deviance_term(a, gap) + deviance_term(b, -gap) + errors - n * std::log(x * (1 - x));
    return std::exp(exponent) * std::sqrt((1 / a + 1 / b) / (2 * std::numbers::pi));
  }
  const auto logarithm = [&] {
    return a * std::log(x) + b * std::log1p(-x) + log_binomial(std::max(a, b), std::min(a, b));
  };
  const double prefix = boost::math::ibeta_derivative(a + 1, b + 1, x, QuietDoubles()) / (a + b + 1);
  return over_power(prefix, logarithm, x * (1 - x), n);
}

/// A derivative of the lower tail is that of the upper one, negated.
double of_lower_tail(double prefix, const ScaledTail<OnDoubles>& tail) {
  return tail.is_lower ? prefix * tail.value : -prefix * tail.value;
}

/// The limit of a derivative as x falls to 0, where both functions start as xᵃ. `inside` gives it for x > 0.
double partial_at_zero(double a, const PartialOrders& orders, const auto& inside) {
  if (a == 0) return NAN;
  if (a > orders.x) return 0;
  // Its leading term is xᵃ⁻ⁿ times a polynomial in log x, and is all that is left this close to 0. For a whole a, only
  // a derivative by a brings in a logarithm or a negative power.
  const double close_by = inside(0x1p-200);
  if (a != std::floor(a) || orders.a > 0) return close_by * HUGE_VAL;
  return std::abs(close_by) < 0x1p-150 ? 0 : close_by;
}

bool is_in_gamma_domain(double a, double x) {
  const bool is_undefined_corner = a == x && (a == 0 || a == HUGE_VAL);
  return a >= 0 && x >= 0 && !is_undefined_corner;
}

bool is_in_beta_domain(double a, double b, double x) {
  const bool is_undefined_corner = a == b && (a == 0 || a == HUGE_VAL);
  return a >= 0 && b >= 0 && x >= 0 && x <= 1 && !is_undefined_corner;
}

double gamma_tail(double a, double x, bool wants_lower) {
  if (!is_in_gamma_domain(a, x)) return NAN;
  if (x == 0 || a == HUGE_VAL) return wants_lower ? 0 : 1;
  if (a == 0 || x == HUGE_VAL) return wants_lower ? 1 : 0;
  if (a < large_shape) {
    return if_converged([&] {
      return wants_lower ? boost::math::gamma_p(a, x, QuietDoubles()) : boost::math::gamma_q(a, x, QuietDoubles());
    });
  }
  const OnDoubles math;
  const double prefix = gamma_prefix(a, x, 0);
  if (prefix == 0) return (x < a) == wants_lower ? 0 : 1;
  const ScaledTail tail = IncompleteFormulas<OnDoubles, 0>(math, {}).gamma_tail(a, x);
  const double mass = prefix * tail.value;
  return tail.is_lower == wants_lower ? mass : 1 - mass;
}

/// For x ≤ 1/2.
double large_beta_tail(double a, double b, double x, bool wants_lower) {
  const double prefix = beta_prefix(a, b, x, 0);
  if (prefix == 0) return (x < a / (a + b)) == wants_lower ? 0 : 1;
  const OnDoubles math;
  const ScaledTail tail = IncompleteFormulas<OnDoubles, 0>(math, {}).beta_tail(a, b, x, 1 - x);
  const double mass = prefix * tail.value;
  return tail.is_lower == wants_lower ? mass : 1 - mass;
}

}  // namespace

double gammainc(double a, double x) { return gamma_tail(a, x, true); }
double gammaincc(double a, double x) { return gamma_tail(a, x, false); }

double gammainc_partial(double a, double x, const PartialOrders& orders) {
  if (!is_in_gamma_domain(a, x)) return NAN;
  if (a == HUGE_VAL || x == HUGE_VAL) return 0;
  const auto inside = [&](double at) {
    const double prefix = gamma_prefix(a, at, orders.x);
    if (prefix == 0) return 0.0;
    return with_formulas(orders, [&](const auto& formulas) {
      return orders.x > 0 ? prefix * formulas.gamma_density(a, at) : of_lower_tail(prefix, formulas.gamma_tail(a, at));
    });
  };
  return x == 0 ? partial_at_zero(a, orders, inside) : inside(x);
}

double betainc(double a, double b, double x) {
  if (!is_in_beta_domain(a, b, x)) return NAN;
  if (x == 0 || x == 1) return x + 0;
  if (a == 0 || b == HUGE_VAL) return 1;
  if (b == 0 || a == HUGE_VAL) return 0;
  if (std::max(a, b) < 1e-20) return b / (a + b);  // All the mass is at the two ends. Boost's a b may underflow.
  // With a tiny shape, the tail that the fraction gives may be so near 1 that the other is lost.
  if (std::max(a, b) >= large_shape && b >= 1e-3)
    return x <= 0.5 ? large_beta_tail(a, b, x, true) : large_beta_tail(b, a, 1 - x, false);
  return if_converged([&] { return boost::math::ibeta(a, b, x, QuietDoubles()); });
}

double betainc_partial(double a, double b, double x, const PartialOrders& orders) {
  if (!is_in_beta_domain(a, b, x)) return NAN;
  if (a == HUGE_VAL || b == HUGE_VAL) return 0;
  if (x > 0.5) {  // I(a, b, x) = 1 − I(b, a, 1 − x), and here 1 − x is exact.
    const double mirrored = betainc_partial(b, a, 1 - x, {.a = orders.b, .b = orders.a, .x = orders.x});
    return orders.x % 2 == 1 ? mirrored : 0 - mirrored;
  }
  const auto inside = [&](double at) {
    const double prefix = beta_prefix(a, b, at, orders.x);
    if (prefix == 0) return 0.0;
    return with_formulas(orders, [&](const auto& formulas) {
      if (orders.x > 0) return prefix * formulas.beta_density(a, b, at, 1 - at);
      return of_lower_tail(prefix, formulas.beta_tail(a, b, at, 1 - at));
    });
  };
  return x == 0 ? partial_at_zero(a, orders, inside) : inside(x);
}

}  // namespace pullback::kernels
