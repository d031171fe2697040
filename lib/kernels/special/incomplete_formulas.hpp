// The regularised incomplete gamma and beta functions and their partial derivatives, inside their domains.
//
// Each tail of the distribution is a *prefix* of powers and gamma functions, over a continued fraction. The tail that
// is summed is the one that does not hold the mean, so nothing is subtracted from 1 on the way to a derivative. The
// shapes are jets, and the sum goes on until every derivative has converged. That matters at whole numbers, where the
// value's fraction ends early and the derivative's does not. A derivative by x is the same prefix times a polynomial.
//
// The CPU and a device share these formulas. Each gives a `Math`, with these members:
//
//   Number, Flag            a double and a bool, or arrays of them
//   number(c), log(x)
//   log_of_either(x, y)     log x, where y = 1 − x and only the smaller of the two is exact
//   either(flag, f, g)      the jet or term that f() gives where the flag holds, and that g() gives elsewhere
//   polygamma(n, z), polygamma_gap(n, z, d)      ψ⁽ⁿ⁾(z), and ψ⁽ⁿ⁾(z + d) − ψ⁽ⁿ⁾(z)
//   converged(sum, next)    applies sum = next(sum, m) for m = 2, 3, … until the sum's step changes none of its terms
#pragma once

#include <cmath>
#include <pullback/detail/partial_orders.hpp>

#include "kernels/special/jet.hpp"

namespace pullback::kernels {

using detail::PartialOrders;

/// One level of b₀ + a₁ / (b₁ + a₂ / (b₂ + …)).
template <class J>
struct FractionTerm {
  J numerator;
  J denominator;
};

/// A continued fraction part of the way through Steed's method, which adds it up as a series.
template <class J>
struct FractionSum {
  J ratio;  ///< Of the last two convergents' denominators.
  J step;
  J total;
  int depth = 0;  ///< How many levels it took to converge, where the host knows that.
};

/// A derivative of one tail, over its prefix.
template <class Math>
struct ScaledTail {
  typename Math::Number value;
  typename Math::Flag is_lower;
};

/// The formulas for a derivative that is taken `directions` times by the shapes in all.
template <class Math, std::size_t directions>
class IncompleteFormulas {
 public:
  using Number = typename Math::Number;
  using J = Jet<Number, directions>;

  IncompleteFormulas(const Math& math, const PartialOrders& orders)
      : math_(math), orders_(orders), by_a_((1U << orders.a) - 1), one_(math.number(1)) {}

  /// The prefix is xᵃ e⁻ˣ / Γ(a + 1).
  ScaledTail<Math> gamma_tail(Number a_value, Number x) const {
    const J a = variable(a_value, by_a_);
    const J gap = a - x;
    const J plain_x = variable(x, 0);
    const auto is_lower = x < a_value + 1;
    const auto term = [&](Number m, bool is_first) {
      const auto of_lower = [&] { return lower_term({a, gap, plain_x, plain_x, math_.number(2)}, m, is_first); };
      const auto of_upper = [&] { return FractionTerm<J>{(a - m) * m, variable(2 * m + 1, 0) - gap}; };
      return math_.either(is_lower, of_lower, of_upper);
    };
    const J start = math_.either(
        is_lower, [&] { return (gap + one_) / (a + one_); }, [&] { return variable(one_, 0) - gap; });
    const J weight = math_.either(
        is_lower, [&] { return variable(one_, 0); }, [&] { return a; });
    return {(gamma_prefix_ratio(a_value, x) * weight / fraction(start, term)).highest(), is_lower};
  }

  /// For `orders.x` = j + 1: derivative j of the density, over the prefix, times xʲ⁺¹.
  Number gamma_density(Number a_value, Number x) const {
    const J a = variable(a_value, by_a_);
    const J plain_x = variable(x, 0);
    return (gamma_prefix_ratio(a_value, x) * a * density_factor(a, one_, plain_x, plain_x)).highest();
  }

  /// y is 1 − x, and the prefix is xᵃ yᵇ Γ(a + b + 1) / (Γ(a + 1) Γ(b + 1)).
  ScaledTail<Math> beta_tail(Number a_value, Number b_value, Number x, Number y) const {
    const auto is_lower = x * (b_value + 1) < y * (a_value + 1);
    // The upper tail is the lower one of the mirror image.
    const auto mirrored = [&](const J& usual, const J& mirror) {
      return math_.either(
          is_lower, [&] { return usual; }, [&] { return mirror; });
    };
    const J a = mirrored(variable(a_value, by_a_), variable(b_value, ~by_a_));
    const J b = mirrored(variable(b_value, ~by_a_), variable(a_value, by_a_));
    const Number near = mirrored(variable(x, 0), variable(y, 0)).terms[0];
    const Number far = mirrored(variable(y, 0), variable(x, 0)).terms[0];
    const J gap = a * far - b * near;
    const auto term = [&](Number m, bool is_first) {
      return lower_term({a, gap, (a + b + (m - 1)) * near, (b - m) * near, far + 1}, m, is_first);
    };
    const J sum = fraction((gap + one_) / (a + one_), term);
    return {(beta_prefix_ratio(a_value, b_value, x, y) * (b / (a + b)) / sum).highest(), is_lower};
  }

  /// For `orders.x` = j + 1: derivative j of the density, over the prefix, times (x y)ʲ⁺¹.
  Number beta_density(Number a_value, Number b_value, Number x, Number y) const {
    const J a = variable(a_value, by_a_);
    const J b = variable(b_value, ~by_a_);
    const J factor = density_factor(a, y, (b - one_) * x, (b - math_.number(2)) * x);
    return (beta_prefix_ratio(a_value, b_value, x, y) * (a * (b / (a + b))) * factor).highest();
  }

 private:
  /// Its slope is 1 in each direction whose bit is set.
  J variable(Number value, unsigned own_directions) const {
    J jet;
    jet.terms.fill(math_.number(0));
    jet.terms[0] = value;
    for (unsigned bit = 1; bit < J::size; bit *= 2) {
      if ((own_directions & bit) != 0) jet.terms[bit] = one_;
    }
    return jet;
  }

  /// The prefix over its own value.
  J gamma_prefix_ratio(Number a, Number x) const {
    J logarithm = variable(math_.number(0), 0);
    for (unsigned i = 1; i < J::size; ++i) {
      const int order = std::popcount(i);
      logarithm.terms[i] = -math_.polygamma(order - 1, a + 1);
      if (order == 1) logarithm.terms[i] = logarithm.terms[i] + math_.log(x);
    }
    return from_logarithm(logarithm, one_);
  }

  J beta_prefix_ratio(Number a, Number b, Number x, Number y) const {
    J logarithm = variable(math_.number(0), 0);
    for (unsigned i = 1; i < J::size; ++i) {
      const int order = std::popcount(i);
      Number& term = logarithm.terms[i];
      if ((i & ~by_a_) == 0) {
        term = math_.polygamma_gap(order - 1, a + 1, b);
        if (order == 1) term = term + math_.log_of_either(x, y);
      } else if ((i & by_a_) == 0) {
        term = math_.polygamma_gap(order - 1, b + 1, a);
        if (order == 1) term = term + math_.log_of_either(y, x);
      } else {
        term = math_.polygamma(order - 1, a + b + 1);
      }
    }
    return from_logarithm(logarithm, one_);
  }

  /// What level m of a lower tail is made from. Those of gamma are the limits of beta's as b grows and b x stays.
  struct LowerLevel {
    J a;
    J gap;          ///< a − (a + b) x
    J sum_times_x;  ///< (a + b + m − 1) x
    J b_times_x;    ///< (b − m) x
    Number growth;  ///< 2 − x
  };

  /// The even part of the usual fraction (DiDonato and Morris, 1992), in which large shapes cancel only in the gap. The
  /// whole fraction has been divided by a, so that a may be 0.
  FractionTerm<J> lower_term(const LowerLevel& level, Number m, bool is_first) const {
    const J& a = level.a;
    const J below = a + (2 * m - 1);
    const J shared = level.b_times_x / below * m;
    const J numerator = level.sum_times_x / below * shared;
    const J denominator = shared + (a + m) / (a + (2 * m + 1)) * (level.gap + (m * level.growth + 1)) + m;
    return {is_first ? numerator : numerator * (a + (m - 1)), denominator};
  }

  template <class Term>
  J fraction(const J& start, const Term& term) const {
    const J unit = variable(one_, 0);
    const FractionTerm<J> first = term(one_, true);
    const J first_step = first.numerator / first.denominator;
    const auto next = [&](const FractionSum<J>& sum, Number m) {
      const FractionTerm<J> level = term(m, false);
      const J carried = level.numerator * sum.ratio;
      const J ratio = unit / (level.denominator + carried);
      const J step = sum.step * (carried * ratio) * math_.number(-1);
      return FractionSum<J>{ratio, step, sum.total + step};
    };
    const FractionSum<J> sum =
        math_.converged(FractionSum<J>{unit / first.denominator, first_step, start + first_step}, next);
    if constexpr (std::is_arithmetic_v<Number>) {
      // A long series alternates about a small total, and so loses digits. From the bottom up, nothing cancels.
      if (sum.depth > 100 && std::isfinite(sum.total.highest())) return start + from_bottom(sum.depth, term);
    }
    return sum.total;
  }

  /// a₁ / (b₁ + a₂ / (b₂ + …)), cut off below level `depth`.
  template <class Term>
  J from_bottom(int depth, const Term& term) const {
    J below = variable(0, 0);
    for (int m = depth; m > 0; --m) {
      const FractionTerm<J> level = term(m, m == 1);
      below = level.numerator / (level.denominator + below);
    }
    return below;
  }

  /// Derivative j of the density over the density, times (x y)ʲ. For beta, `first` is (b − 1) x and `second` is
  /// (b − 2) x. It is multiplied out, so that the terms which vanish at a whole shape are exactly 0.
  J density_factor(const J& a, Number y, const J& first, const J& second) const {
    if (orders_.x == 1) return variable(one_, 0);
    const J rising = (a - one_) * y;
    if (orders_.x == 2) return rising - first;
    return rising * ((a - math_.number(2)) * y - first - first) + first * second;
  }

  const Math& math_;
  PartialOrders orders_;
  unsigned by_a_;  ///< A bit for each direction that is a's. The others are b's.
  Number one_;
};

}  // namespace pullback::kernels
