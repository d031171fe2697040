// The secular equation has one root between each two poles, and one above the last. Each is found by itself, by
// rational interpolation inside a bracket. The vectors then follow from the differences between the poles and roots.
#include "kernels/linalg/secular.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace pullback::kernels {
namespace {

/// The root between 0 and `gap` of constant − near / x + far / (gap − x).
double root_between_poles(double constant, double near, double far, double gap) {
  const double b = constant * gap + near + far, root = std::sqrt(std::abs(b * b - 4 * constant * near * gap));
  return b > 0 ? 2 * near * gap / (b + root) : (b - root) / (2 * constant);
}

/// Returns root i, or NaN, and leaves each pole less it in `gaps`. It is measured from the nearer pole, so that those
/// differences keep their digits. Each step stands one pole in for all those on its side, with their sum and slope
/// (Li, 1993), and halves the bracket if that would leave it.
double find_root(const RankOneUpdate& update, const double* weights, std::int64_t i, double* gaps) {
  constexpr double rounding = std::numeric_limits<double>::epsilon();
  const std::int64_t count = update.count, later = count - i - 1;
  const double width = later > 0 ? update.gap(i + 1, i) : 2 * std::accumulate(weights, weights + count, 0.0);
  std::int64_t origin = i;
  const auto measure_from_origin = [&] {
    for (std::int64_t j = 0; j < count; ++j) gaps[j] = update.gap(j, origin);
  };
  measure_from_origin();
  double x = width / 2, low = 0, high = width;
  for (int step = 0; step < 200; ++step) {
    const PoleSums left = sum_over_poles(weights, gaps, i + 1, x);
    const PoleSums right = sum_over_poles(weights + i + 1, gaps + i + 1, later, x);
    const double value = 1 + left.sum + right.sum;
    if (step == 0 && value < 0 && later > 0) {
      origin = i + 1;
      x -= width;
      low -= width;
      high = 0;
      measure_from_origin();
    }
    (value < 0 ? low : high) = x;
    if (std::abs(value) <= 2 * rounding * (1 - left.sum + right.sum) || high - low <= 2 * rounding * std::abs(x)) {
      for (std::int64_t j = 0; j < count; ++j) gaps[j] -= x;
      const double from = update.values[origin];
      return from + (update.poles_are_squares ? x / (from + std::sqrt(from * from + x)) : x);
    }
    const double to_left = gaps[i] - x, to_right = later > 0 ? gaps[i + 1] - x : 0;
    const double constant = value - to_left * left.slope - to_right * right.slope;
    const double of_left = to_left * to_left * left.slope, of_right = to_right * to_right * right.slope;
    double next = 0;
    if (later == 0) {
      next = of_left / constant;
    } else if (origin == i) {
      next = root_between_poles(constant, of_left, of_right, width);
    } else {
      next = -root_between_poles(-constant, of_right, of_left, width);
    }
    // A step that rounding has swallowed is lengthened, so that the bracket closes.
    if (const double least = rounding * std::abs(x); std::abs(next - x) < least)
      next = x + (value < 0 ? least : -least);
    x = low < next && next < high ? next : (low + high) / 2;
  }
  return NAN;
}

}  // namespace

// The vectors are those of the z for which the rounded roots are exact, and so they are orthogonal however close the
// roots lie (Gu and Eisenstat, 1994).
bool solve_secular(const RankOneUpdate& update, double* roots, const Dense<double>& vectors) {
  const std::int64_t count = update.count;
  const auto size = static_cast<double>(count);
  const Scratch<double> weights(count), exact(count);
  for (std::int64_t j = 0; j < count; ++j) weights[j] = update.z[j] * update.z[j];
  parallel_for(count, size * (200 + 2 * size), [&](std::int64_t i, std::int64_t end) {
    for (; i < end; ++i) roots[i] = find_root(update, weights.data(), i, &vectors(i, 0));
  });
  if (std::isnan(largest_of(roots, count))) return false;
  parallel_for(count, size * size, [&](std::int64_t begin, std::int64_t end) {
    const auto take_in = [&](std::int64_t i, std::int64_t j, std::int64_t stop) {
      for (; j < stop; ++j) exact[j] *= vectors(i, j) / update.gap(j, i);
    };
    for (std::int64_t j = begin; j < end; ++j) exact[j] = -vectors(j, j);
    for (std::int64_t i = 0; i < count; ++i) {
      take_in(i, begin, std::min(i, end));
      take_in(i, std::max(i + 1, begin), end);
    }
    for (std::int64_t j = begin; j < end; ++j) exact[j] = std::copysign(std::sqrt(exact[j]), update.z[j]);
  });
  parallel_for(count, size * size, [&](std::int64_t i, std::int64_t end) {
    for (; i < end; ++i) {
      for (std::int64_t j = 0; j < count; ++j) vectors(i, j) = exact[j] / vectors(i, j);
    }
  });
  return true;
}

}  // namespace pullback::kernels
