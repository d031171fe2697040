// The mean, variance and length of lines of an array, as a device computes them.
#pragma once

#include "core/lowered_op.hpp"

namespace pullback::detail {

/// Lines of `x` along `axes`, standardised. What is known of each line is an f64 array without those axes.
class LoweredMoments {
 public:
  LoweredMoments(hlo::Value x, hlo::Value eps, hlo::Dims axes, bool centres);

  /// Σ g and Σ g · y over each line.
  struct Sums {
    hlo::Value plain, along_y;
  };
  Sums sums_of(hlo::Value g) const;

  /// The gradient of x, from that of y · `gain`, which is one number for each line or is undefined.
  hlo::Value gradient(hlo::Value g, const Sums& sums, hlo::Value gain = {}) const;

  /// A number for each line, in the shape and type of x.
  hlo::Value for_each_element(hlo::Value of_lines) const;

  hlo::Value y;
  hlo::Value mean, variance;

 private:
  hlo::Value x_;
  hlo::Dims axes_;
  bool centres_;
  double count_ = 1;
  hlo::Value inverse_spread_;
};

/// √Σx² along `axes`, as f64. No square overflows or underflows.
hlo::Value lowered_length(hlo::Value x, const hlo::Dims& axes);

}  // namespace pullback::detail
