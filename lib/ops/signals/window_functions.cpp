// The windows that taper a frame of a signal.
#include <cmath>
#include <numbers>

#include "core/failure.hpp"
#include "core/modes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// `shape` is given places from −1 to 1. A window is a constant to whatever is recording.
Tensor window_of(const char* caller, std::int64_t length, const WindowOptions& options,
                 const std::function<Tensor(const Tensor&)>& shape) {
  if (length < 0) fail(caller, "the length must not be negative, but is ", length);
  if (!is_float(options.dtype)) fail(caller, "the dtype must be a float, but is ", options.dtype);
  const ModeScope plain({.tracking = false});
  if (length <= 1) return ones({length}, options.dtype);
  const std::int64_t span = options.periodic ? length : length - 1;
  return shape((2 * arange(length, f64) - span) / span).to(options.dtype);
}

Tensor cosine_window(const char* caller, std::int64_t length, const WindowOptions& options,
                     const std::array<double, 3>& weights) {
  return window_of(caller, length, options, [&](const Tensor& u) {
    return weights[0] + weights[1] * cos(std::numbers::pi * u) + weights[2] * cos(2 * std::numbers::pi * u);
  });
}

}  // namespace

Tensor hann_window(Index length, const WindowOptions& options) {
  return cosine_window("hann_window", length, options, {0.5, 0.5, 0});
}

Tensor hamming_window(Index length, const WindowOptions& options) {
  return cosine_window("hamming_window", length, options, {0.54, 0.46, 0});
}

Tensor blackman_window(Index length, const WindowOptions& options) {
  return cosine_window("blackman_window", length, options, {0.42, 0.5, 0.08});
}

Tensor bartlett_window(Index length, const WindowOptions& options) {
  return window_of("bartlett_window", length, options, [](const Tensor& u) { return 1 - abs(u); });
}

Tensor kaiser_window(Index length, double beta, const WindowOptions& options) {
  if (!(beta >= 0 && beta <= 700)) fail("kaiser_window", "beta must be from 0 to 700, but is ", beta);
  return window_of("kaiser_window", length, options, [&](const Tensor& u) {
    return bessel_i(0, beta * sqrt(1 - square(u))) / bessel_i(0, scalar(beta));
  });
}

}  // namespace pullback
