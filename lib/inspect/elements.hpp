// Looking at single elements, for reports.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "pullback/tensor.hpp"

namespace pullback::detail {

/// The index of the element with row-major number `position`.
inline Shape index_in(Shape shape, std::size_t position) {
  auto rest = static_cast<std::int64_t>(position);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t extent = std::max<std::int64_t>(shape[axis], 1);
    shape.set(axis, rest % extent);
    rest /= extent;
  }
  return shape;
}

/// The largest finite magnitude.
inline double scale_of(const std::vector<double>& values) {
  double scale = 0;
  for (const double value : values) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  return scale;
}

/// A tensor's name, or else its place in the caller's list, from 1.
inline std::string name_in_report(const Tensor& tensor, std::size_t place) {
  return tensor.name().empty() ? '#' + std::to_string(place + 1) : tensor.name();
}

}  // namespace pullback::detail
