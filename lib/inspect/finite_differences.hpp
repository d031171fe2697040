// Judges a claimed slope of a function of one number.
#pragma once

#include <functional>

#include "pullback/check.hpp"

namespace pullback::detail {

struct Slope {
  std::function<double(double)> function;  ///< Of the distance from the point.
  double value;                            ///< `function(0)`
  double claimed;
  double scale;      ///< Of the slopes that it is one of.
  double rounding;   ///< How far rounding can move a value of `function`.
  double step;       ///< The first and largest to try.
  double tolerance;  ///< Relative to the scale.
};

struct Judgement {
  Verdict verdict = Verdict::pass;
  double measured = 0;
  double left = 0;  ///< The one-sided slopes.
  double right = 0;
  double hidden_below = 0;  ///< If positive, a slope this small could not be told from rounding.
};

Judgement judge(const Slope& slope);

}  // namespace pullback::detail
