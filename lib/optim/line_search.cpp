// Algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization, 2006, as one loop, with the approximate
// condition of Hager and Zhang, 2005, where rounding hides the decrease.
#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace pullback::detail {
namespace {

constexpr double sufficient_decrease = 1e-4, flat_enough = 0.9;
constexpr int most_trials = 25;

/// The minimum of the cubic through two trials, kept within [low, high]. Their middle if it has none.
double interpolated(const Trial& a, const Trial& b, double low, double high) {
  const double mixed = a.slope + b.slope - 3 * (a.value - b.value) / (a.length - b.length);
  const double root = std::copysign(std::sqrt(mixed * mixed - a.slope * b.slope), b.length - a.length);
  const double length = b.length - (b.length - a.length) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root);
  return std::isfinite(length) ? std::clamp(length, low, high) : (low + high) / 2;
}

}  // namespace

Trial search_line(const std::function<Trial(double)>& evaluate, const Trial& start, double first_length,
                  double rounding) {
  Trial best = start;
  std::optional<Trial> beyond;  // Once it is known, a minimum lies between it and the best.
  double length = first_length;
  for (int count = 0; count < most_trials && length != best.length; ++count) {
    Trial trial = evaluate(length);
    const bool is_level = std::abs(trial.value - start.value) <= rounding && best.value >= start.value - rounding;
    const bool descends = std::isfinite(trial.value + trial.slope) &&
                          (is_level ? trial.slope <= -flat_enough * start.slope
                                    : trial.value < best.value &&
                                          trial.value <= start.value + sufficient_decrease * length * start.slope);
    if (descends && std::abs(trial.slope) <= -flat_enough * start.slope) return trial;
    if (descends) {
      if (trial.slope * (trial.length - best.length) >= 0) beyond = best;
      std::swap(best, trial);
    } else {
      beyond = trial;
    }
    if (beyond) {
      const auto [low, high] = std::minmax(best.length, beyond->length);
      length = interpolated(best, *beyond, std::lerp(low, high, 0.1), std::lerp(low, high, 0.9));
    } else {
      length = is_level ? 10 * best.length : interpolated(trial, best, 2 * best.length, 10 * best.length);
    }
  }
  return best;
}

}  // namespace pullback::detail
