// How Boost.Math is called.
#pragma once

#include <boost/math/policies/policy.hpp>
#include <cerrno>
#include <cmath>

namespace pullback::kernels {

namespace policies = boost::math::policies;

/// A kernel must not throw, and long doubles would take several times as long.
using QuietDoubles =
    policies::policy<policies::domain_error<policies::ignore_error>, policies::pole_error<policies::ignore_error>,
                     policies::overflow_error<policies::ignore_error>,
                     policies::evaluation_error<policies::errno_on_error>,
                     policies::rounding_error<policies::ignore_error>, policies::promote_double<false>>;

/// What `evaluate` gives, or NaN if one of Boost's series gave up, for which it would return the sum so far.
template <class Evaluate>
double if_converged(const Evaluate& evaluate) {
  errno = 0;
  const double value = evaluate();
  return errno == EDOM ? NAN : value;
}

}  // namespace pullback::kernels
