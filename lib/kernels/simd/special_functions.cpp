#include "kernels/simd/special_functions.hpp"

#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/polygamma.hpp>
#include <cmath>

namespace pullback::kernels {
namespace {

namespace policies = boost::math::policies;

// A kernel must not throw, and long doubles would take several times as long.
using QuietDoubles =
    policies::policy<policies::domain_error<policies::ignore_error>, policies::pole_error<policies::ignore_error>,
                     policies::overflow_error<policies::ignore_error>,
                     policies::evaluation_error<policies::ignore_error>,
                     policies::rounding_error<policies::ignore_error>, policies::promote_double<false>>;

}  // namespace

// At a pole, the value is the limit if both sides have the same one, or the sign of a zero picks a side.
double polygamma(int order, double x) {
  if (std::isnan(x) || x == -HUGE_VAL) return NAN;
  if (x == HUGE_VAL) return order == 0 ? x : 0;
  if (x <= 0 && x == std::floor(x)) {
    if (order % 2 == 1) return HUGE_VAL;
    return x == 0 ? -1 / x : NAN;
  }
  return order == 0 ? boost::math::digamma(x, QuietDoubles()) : boost::math::polygamma(order, x, QuietDoubles());
}

double erfinv(double x) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * HUGE_VAL : NAN;
  return x == 0 ? x : boost::math::erf_inv(x, QuietDoubles());
}

}  // namespace pullback::kernels
