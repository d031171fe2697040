// The weights of cubic interpolation (Keys, 1981), for numbers and for tensors.
//
// An element's weight is a cubic in its distance from the sample: one up to a distance of 1, and another from there
// to 2. `slope` is their common slope where they meet.
#pragma once

namespace pullback::detail {

/// As in PyTorch, and ONNX's default.
inline constexpr double usual_cubic_slope = -0.75;

/// For a distance from 0 to 1.
template <class T>
T inner_cubic_weight(const T& distance, double slope) {
  return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
}

/// For a distance from 1 to 2.
template <class T>
T outer_cubic_weight(const T& distance, double slope) {
  return slope * (((distance - 5) * distance + 8) * distance - 4);
}

}  // namespace pullback::detail
