// The sum of exponentials under softmax and its relatives, as a device computes it.
#pragma once

#include "stablehlo/arrays.hpp"

namespace pullback::detail {

/// Σ exp(x) = exp(shift) · total, along `axes`. A line that is all −∞ has a divisor of 1, which leaves it as it is.
struct LoweredExponentials {
  LoweredExponentials(hlo::Value x, const hlo::Dims& axes) {
    const hlo::Value largest = hlo::largest(x, axes);
    shift = hlo::select(hlo::is_finite(largest), largest, 0);
    shifted = x - hlo::restored(shift, x, axes);
    terms = hlo::exp(shifted);
    total = hlo::sum(terms, axes);
    divisor = hlo::select(hlo::equal(total, 0), 1, total);
  }

  hlo::Value shifted, terms;         ///< For each element.
  hlo::Value shift, total, divisor;  ///< For each line.
};

}  // namespace pullback::detail
