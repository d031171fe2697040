// The gradient descent of the tasks particle and saddle. A step that lowers the value is taken, and after ten of those
// in a row the rate doubles. Any other step is dropped, and halves the rate.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "tasks.hpp"

namespace bench {

inline constexpr double first_rate = 1e-5;
inline constexpr double descent_tolerance = 1e-5;  // For the lengths of the gradient and of the step.
inline constexpr int steps_to_double = 10;

/// Where the descent from `x` ends. `value_at` and `gradient_at` take arrays like `x`.
template <class T, std::size_t size>
std::array<T, size> descend(const auto& value_at, const auto& gradient_at, std::array<T, size> x) {
  using std::sqrt;
  T value = value_at(x);
  std::array<T, size> gradient = gradient_at(x);
  double rate = first_rate;
  int streak = 0;
  while (true) {
    T squared_length = 0;
    for (const T& slope : gradient) squared_length += slope * slope;
    if (std::min(rate, 1.0) * sqrt(squared_length) <= descent_tolerance) return x;

    std::array<T, size> next;
    for (std::size_t i = 0; i < size; ++i) next[i] = x[i] - rate * gradient[i];
    const T next_value = value_at(next);
    if (next_value < value) {
      x = next;
      value = next_value;
      gradient = gradient_at(x);
      ++streak;
    } else {
      rate /= 2;
      streak = 0;
    }
    if (streak == steps_to_double) {
      rate *= 2;
      streak = 0;
    }
  }
}

/// The same for a function of scalars, which takes a span. Inside another such function, the calls nest.
template <class T, std::size_t size>
std::array<T, size> descend_on_tape(const auto& f, const std::array<T, size>& start) {
  const auto value_at = [&](const std::array<T, size>& x) { return f(std::span<const T>(x)); };
  const auto gradient_at = [&](const std::array<T, size>& x) {
    std::array<T, size> gradient;
    real::gradient(f, std::span<const T>(x), std::span<T>(gradient));
    return gradient;
  };
  return descend(value_at, gradient_at, start);
}

/// The state of a descent on tensors.
struct Descent {
  Tensor x;
  Tensor value;
  Tensor gradient;
  Tensor rate;
  Tensor streak;
};

/// The same as one `while_loop`, for a function that gives the value and the gradient at a tensor.
Tensor descend_in_loop(const auto& value_and_gradient, const Tensor& start) {
  const auto is_moving = [](const Descent& now) {
    return pb::minimum(now.rate, 1) * pb::sqrt(pb::sum(pb::square(now.gradient))) > descent_tolerance;
  };
  const auto step = [&](const Descent& now) {
    const Tensor next = now.x - now.rate * now.gradient;
    const auto [value, gradient] = value_and_gradient(next);
    const Tensor is_lower = value < now.value;
    const Tensor doubles = now.streak + 1 == steps_to_double;
    return Descent{.x = pb::where(is_lower, next, now.x),
                   .value = pb::where(is_lower, value, now.value),
                   .gradient = pb::where(is_lower, gradient, now.gradient),
                   .rate = pb::where(is_lower, pb::where(doubles, 2 * now.rate, now.rate), now.rate / 2),
                   .streak = pb::where(is_lower & !doubles, now.streak + 1, 0)};
  };
  const auto [value, gradient] = value_and_gradient(start);
  return pb::while_loop(is_moving, step, Descent{start, value, gradient, pb::scalar(first_rate), pb::scalar(0)}).x;
}

}  // namespace bench
