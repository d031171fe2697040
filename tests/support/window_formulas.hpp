// Convolution and pooling as they are defined, one element at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/array.hpp"

namespace pullback::test {

/// `outside` for a place in the padding.
inline double padded_at(const Array& x, std::int64_t image, std::int64_t channel, std::int64_t row, std::int64_t column,
                        double outside = 0) {
  return row < 0 || row >= x.extent(2) || column < 0 || column >= x.extent(3) ? outside
                                                                              : x(image, channel, row, column);
}

inline Array convolved(const Array& x, const Array& w, const ConvOptions& o) {
  const std::int64_t down = w.extent(2), across = w.extent(3);
  const Shape shape{x.extent(0), w.extent(0),
                    (x.extent(2) + 2 * o.padding.height - o.dilation.height * (down - 1) - 1) / o.stride.height + 1,
                    (x.extent(3) + 2 * o.padding.width - o.dilation.width * (across - 1) - 1) / o.stride.width + 1};
  return tabulate(shape, [&](const Position& i) {
    return sum_of(w.extent(1) * down * across, [&](std::int64_t k) {
      const std::int64_t channel = k / (down * across), y = k / across % down, z = k % across;
      return w(i[1], channel, y, z) * padded_at(x, i[0], i[1] / (w.extent(0) / o.groups) * w.extent(1) + channel,
                                                i[2] * o.stride.height - o.padding.height + y * o.dilation.height,
                                                i[3] * o.stride.width - o.padding.width + z * o.dilation.width);
    });
  });
}

inline Array pooled(const Array& x, std::int64_t kernel, std::int64_t stride, std::int64_t padding, bool largest) {
  const auto windows = [&](int axis) { return (x.extent(axis) + 2 * padding - kernel) / stride + 1; };
  return tabulate({x.extent(0), x.extent(1), windows(2), windows(3)}, [&](const Position& i) {
    const Array window = tabulate({kernel, kernel}, [&](const Position& k) {
      return padded_at(x, i[0], i[1], i[2] * stride - padding + k[0], i[3] * stride - padding + k[1],
                       largest ? -HUGE_VAL : 0);
    });
    return largest ? std::ranges::max(window.values)
                   : std::accumulate(window.values.begin(), window.values.end(), 0.0) /
                         static_cast<double>(kernel * kernel);
  });
}

inline Array adaptively_pooled(const Array& x, std::int64_t height, std::int64_t width, bool largest) {
  return tabulate({x.extent(0), x.extent(1), height, width}, [&](const Position& i) {
    // An element belongs to each window that overlaps it, when both are stretched to one length.
    const auto overlaps = [&](int axis, std::int64_t at, std::int64_t windows) {
      const std::int64_t window = i[static_cast<std::size_t>(axis)];
      return at * windows < (window + 1) * x.extent(axis) && (at + 1) * windows > window * x.extent(axis);
    };
    std::vector<double> inside;
    for (std::int64_t k = 0; k < x.extent(2) * x.extent(3); ++k) {
      if (overlaps(2, k / x.extent(3), height) && overlaps(3, k % x.extent(3), width))
        inside.push_back(x(i[0], i[1], k / x.extent(3), k % x.extent(3)));
    }
    return largest ? std::ranges::max(inside)
                   : std::accumulate(inside.begin(), inside.end(), 0.0) / static_cast<double>(inside.size());
  });
}

}  // namespace pullback::test
