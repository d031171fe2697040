// Windows that slide over images.
#pragma once

#include "base/interval.hpp"

namespace pullback::kernels {

/// How a window slides along one axis. With a `kernel` of 0, the windows adapt to cover the input.
struct Slide {
  /// The inputs from the first that some windows read to the last, with those in the padding.
  Interval reach(const Interval& windows) const {
    if (kernel == 0) return {windows.begin * input / output, (windows.end * input + output - 1) / output};
    return {windows.begin * stride - padding, (windows.end - 1) * stride - padding + (kernel - 1) * dilation + 1};
  }

  std::int64_t input, output, kernel, stride, padding, dilation;
};

struct Windows {
  std::int64_t input_size() const { return down.input * across.input; }
  std::int64_t output_size() const { return down.output * across.output; }
  std::int64_t kernel_size() const { return down.kernel * across.kernel; }

  Slide down, across;
};

}  // namespace pullback::kernels
