// The sum of exponentials under softmax and its relatives, as a device computes it.
#pragma once

#include <cfloat>

#include "stablehlo/arrays.hpp"

namespace pullback::detail {

/// Σ exp(x) = exp(shift) · total, along `axes`. A line that is all −∞ has a divisor of 1, which leaves it as it is.
///
/// Bounds stand in place of selects, since XLA then makes one kernel of a whole softmax.
struct LoweredExponentials {
  LoweredExponentials(hlo::Value x, const hlo::Dims& axes) {
    const double most = x.scalar() == hlo::Scalar::f64 ? DBL_MAX : FLT_MAX;
    shift = hlo::map("minimum", hlo::map("maximum", hlo::largest(x, axes), -most), most);
    shifted = x - hlo::restored(shift, x, axes);
    terms = hlo::exp(shifted);
    total = hlo::sum(terms, axes);
    divisor = hlo::map("maximum", total, 1);
  }

  hlo::Value shifted, terms;         ///< For each element.
  hlo::Value shift, total, divisor;  ///< For each line.
};

}  // namespace pullback::detail
