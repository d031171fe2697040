// Windows that slide over images.
#pragma once

#include <algorithm>
#include <cstdint>

namespace pullback::kernels {

/// A half-open range.
struct Interval {
  std::int64_t size() const { return end - begin; }
  Interval within(const Interval& other) const {
    const std::int64_t first = std::clamp(begin, other.begin, other.end);
    return {first, std::clamp(end, first, other.end)};
  }

  std::int64_t begin, end;
};

/// Number `part` of `parts` near-equal pieces of [0, count).
constexpr Interval share_of(std::int64_t count, std::int64_t part, std::int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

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
