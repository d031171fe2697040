#include "kernels/special/special_functions.hpp"

#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/polygamma.hpp>
#include <cmath>

#include "kernels/special/boost_policy.hpp"

namespace pullback::kernels {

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
