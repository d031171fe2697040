// Matrix products and convolutions, at a chosen precision.
#pragma once

#include <pullback/device/handle.hpp>

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {

/// As in NumPy, for operands with at least two axes. `b` may have half the width of `a`.
Value matmul(Value a, Value b, Precision precision);

/// A convolution in two dimensions. Each list is {down, across}.
struct Convolution {
  /// Which axes play which part, as in "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]".
  std::string_view layout;
  Dims strides, image_dilations, kernel_dilations;
  Dims before;  ///< The padding at the end follows from the shape of the result.
  std::int64_t feature_groups = 1;
  std::int64_t batch_groups = 1;
};

Value convolve(Value image, Value kernel, const Dims& dims, const Convolution& convolution, Precision precision);

}  // namespace pullback::hlo
