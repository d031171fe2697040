// Bessel functions of the first kind. Boost.Math has them for x > 0, and the rest follows from their series.
#include <array>
#include <boost/math/special_functions/bessel.hpp>
#include <numbers>

#include "kernels/special/boost_policy.hpp"
#include "kernels/special/special_functions.hpp"

namespace pullback::kernels {
namespace {

bool is_whole(double order) { return order == std::floor(order); }

/// (−1)ⁿ for a whole n.
double parity_of(double n) { return std::fmod(n, 2) == 0 ? 1 : -1; }

/// Both functions start as (x/2)ᵛ / Γ(v + 1).
double bessel_at_zero(double order) {
  if (order == 0) return 1;
  if (order > 0 || is_whole(order)) return 0;
  return parity_of(std::ceil(order)) * HUGE_VAL;
}

/// Extends a function of x > 0 to any x. It is real for x < 0 only if the order is whole.
double on_whole_line(double order, double x, double (*of_positive)(double order, double x)) {
  if (std::isnan(x) || !std::isfinite(order)) return NAN;
  if (x == 0) return bessel_at_zero(order);
  if (x > 0) return of_positive(order, x);
  return is_whole(order) ? parity_of(order) * of_positive(order, -x) : NAN;
}

double positive_bessel_j(double order, double x) {
  if (x == HUGE_VAL) return 0;
  const double value = if_converged([&] { return boost::math::cyl_bessel_j(order, x, QuietDoubles()); });
  // It overflows only on the way to its pole, and Boost then loses the sign.
  return std::isinf(value) ? bessel_at_zero(order) : value;
}

/// Debye's expansion of I, or with a `sign` of −1 of K / π, for an order that is not negative and a large x.
double debye_expansion(double order, double x, double sign) {
  const double radius = std::hypot(order, x);
  const double q = (order / radius) * (order / radius);
  const std::array terms{(3 - 5 * q) / 24, (81 + q * (-462 + q * 385)) / 1152,
                         (30375 + q * (-369603 + q * (765765 - q * 425425))) / 414720,
                         (4465125 + q * (-94121676 + q * (349922430 + q * (-446185740 + q * 185910725)))) / 39813120};
  const double step = sign / radius;
  const double series = 1 + step * (terms[0] + step * (terms[1] + step * (terms[2] + step * terms[3])));
  const double exponent = sign * (radius - order * std::asinh(order / x));
  return std::exp(exponent - (std::log(2 * std::numbers::pi) + std::log(radius)) / 2) * series;
}

double positive_bessel_i(double order, double x) {
  if (x == HUGE_VAL) return x;
  const double same = is_whole(order) ? std::abs(order) : order;
  // Boost goes by way of K of order 0, which underflows here, though I of a high order may be in range.
  if (x > 700) {
    const double of_positive = debye_expansion(std::abs(order), x, 1);
    if (same >= 0) return of_positive;
    return of_positive + 2 * boost::math::sin_pi(-order, QuietDoubles()) * debye_expansion(-order, x, -1);
  }
  return if_converged([&] { return boost::math::cyl_bessel_i(same, x, QuietDoubles()); });
}

}  // namespace

double bessel_j(double order, double x) { return on_whole_line(order, x, positive_bessel_j); }
double bessel_i(double order, double x) { return on_whole_line(order, x, positive_bessel_i); }

}  // namespace pullback::kernels
