// Resizing, one axis at a time, as weighted lookups.
#include <cmath>
#include <numeric>

#include "ops/network/cubic_weights.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

double cubic_weight(double distance) {
  if (distance <= 1) return inner_cubic_weight(distance, usual_cubic_slope);
  return outer_cubic_weight(distance, usual_cubic_slope);
}

Tensor resized_along(const Tensor& x, std::size_t axis, std::int64_t size, const InterpolateOptions& options) {
  const std::int64_t extent = x.shape()[axis];
  if (size == extent && options.mode == Interpolation::linear) return unchanged(x);  // Whatever the scale.
  const auto from = static_cast<double>(extent), to = static_cast<double>(size);
  std::vector<double> places(static_cast<std::size_t>(size));
  std::iota(places.begin(), places.end(), 0);
  const auto source = [&](double place) { return options.scale ? place / *options.scale : place * from / to; };
  const auto looked_up = [&](const auto& index_for) {
    std::vector<std::int64_t> indices;
    for (const double place : places)
      indices.push_back(static_cast<std::int64_t>(std::clamp(index_for(place), 0.0, from - 1)));
    return take_unchecked(x, tensor(indices), axis);
  };
  if (options.mode == Interpolation::nearest) {
    // A scale such as 1.1 is rounded, so a quotient that is whole on paper, as 33 / 1.1 is, may fall just short.
    return looked_up([&](double place) { return source(place) * (1 + 0x1p-50); });
  }

  const bool is_cubic = options.mode == Interpolation::cubic;
  const auto centre = [&](double place) {
    const double own = options.align_corners ? place * (from - 1) / std::max(to - 1, 1.0) : source(place + 0.5) - 0.5;
    return is_cubic ? own : std::max(own, 0.0);
  };
  const Shape column = column_of(size, node_of(x).rank() - axis);
  Tensor total;
  for (int tap = is_cubic ? -1 : 0; tap <= (is_cubic ? 2 : 1); ++tap) {
    const auto index_for = [&](double place) { return std::floor(centre(place)) + tap; };
    std::vector<double> weights;
    for (const double place : places) {
      const double distance = std::abs(centre(place) - index_for(place));
      weights.push_back(is_cubic ? cubic_weight(distance) : 1 - distance);
    }
    const Tensor shares = tensor(weights, column);
    node_of(shares).add(trait::weak);
    const Tensor term = looked_up(index_for) * shares;
    total = total.defined() ? total + term : term;
  }
  return total;
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const Node& node = node_of(x, "interpolate");
  if (node.rank() < 3 || extent_product(node, 2, node.rank()) == 0)
    fail("interpolate", "needs [batch, channels, ...] with something to resize, but got ", node);
  if (options.scale ? !options.size.empty() : options.size.size() != node.rank() - 2)
    fail("interpolate", "needs either a .scale, or a .size for each of the last ", node.rank() - 2, " axes of ", node);
  const bool is_nearest = options.mode == Interpolation::nearest;
  if (is_nearest && options.align_corners) fail("interpolate", "align_corners is for the linear and cubic modes");
  Tensor result = is_nearest ? x : promote(x, Domain::floats, "interpolate");
  for (std::size_t axis = node.rank(); axis-- > 2;) {
    const double size = options.scale ? std::floor(*options.scale * static_cast<double>(node.extent(axis)))
                                      : static_cast<double>(options.size[axis - 2]);
    if (!(size >= 1 && size <= INT32_MAX))
      fail("interpolate", "axis ", axis, " of ", node, " cannot get a size of ", size);
    result = resized_along(result, axis, static_cast<std::int64_t>(size), options);
  }
  return result;
}

}  // namespace pullback
