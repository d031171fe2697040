// Finds a step that meets the strong Wolfe conditions.
#pragma once

#include <functional>

#include "pullback/tensor.hpp"

namespace pullback::detail {

/// The function at some length along a direction.
struct Trial {
  double length;
  double value;
  double slope;
  Tensor gradient;
};

/// `start` has length 0 and a negative slope. If no trial meets the conditions, the best one is returned, which may be
/// `start`. Values that differ by no more than `rounding` cannot be told apart, and then the slopes decide.
Trial search_line(const std::function<Trial(double)>& evaluate, const Trial& start, double first_length,
                  double rounding);

}  // namespace pullback::detail
