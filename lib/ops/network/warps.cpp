// Grids of places, and what lies at them under each padding and kind of interpolation.
#include <cmath>

#include "core/layout.hpp"
#include "ops/network/sampling.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// One axis of the input. Places along it are counted in pixels.
class SampledAxis {
 public:
  SampledAxis(std::int64_t extent, const GridSampleOptions& options)
      : last_(static_cast<double>(extent - 1)), margin_(options.align_corners ? 0 : 0.5), options_(options) {}

  Tensor place_of(const Tensor& coordinates) const {
    const Tensor place = (coordinates + 1) * (last_ / 2 + margin_) - margin_;
    if (options_.mode != Interpolation::cubic) return brought_inside(place);
    // Further out, nothing changes, but an infinite place would have no fraction.
    return options_.padding == GridPadding::reflection ? place : clip(place, -4, last_ + 4);
  }

  /// Not for linear interpolation.
  AxisTaps taps_at(const Tensor& place) const {
    if (options_.mode == Interpolation::nearest) {
      const Tensor nearest = unsqueeze(round(place), 0);
      return {nearest, where(isnan(nearest), nearest, 1)};
    }
    const Tensor below = floor(place.detach());
    const Tensor t = place - below;
    // The cubics of cubic_weights.hpp at the usual slope, factored so that they take fewer ops on tensors. `outer(d)`
    // is for a distance of 1 + d.
    const auto inner = [](const Tensor& d) { return (1.25 * d - 2.25) * square(d) + 1; };
    const auto outer = [](const Tensor& d) { return -0.75 * d * square(1 - d); };
    return {brought_inside(stack({below - 1, below, below + 1, below + 2})),
            stack({outer(t), inner(t), inner(1 - t), outer(1 - t)})};
  }

 private:
  /// On an edge the slope is 0, as in PyTorch.
  Tensor brought_inside(Tensor place) const {
    if (options_.padding == GridPadding::zeros) return place;
    const double span = last_ + 2 * margin_;
    if (options_.padding == GridPadding::reflection && span > 0)
      place = span - abs(remainder(place + margin_, 2 * span) - span) - margin_;
    return where(place <= 0, 0, where(place >= last_, last_, place));
  }

  double last_, margin_;
  GridSampleOptions options_;
};

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const char* const caller = "grid_sample";
  const Promotion dtype = common_dtype(std::array{x, grid}, Domain::floats, caller);
  const Node& input = node_of(x);
  const Node& given = node_of(grid);
  const std::size_t rank = input.rank();
  if (rank < 3 || given.rank() != rank || given.extent(0) != input.extent(0) || given.shape[-1] != x.rank() - 2) {
    fail(caller, "needs x [batch, channels, ...] and a grid [batch, ..., coordinates] of the same rank, with a ",
         "coordinate for each axis after the channels, but got ", input, " and ", given);
  }
  if (extent_product(input, 2, rank) == 0) fail(caller, "there is nothing to sample in ", input);

  const Tensor coordinates =
      reshape(convert(grid, dtype), {input.extent(0), extent_product(given, 1, rank - 1), rank - 2});
  std::vector<Tensor> places;
  std::vector<AxisTaps> taps;
  for (std::size_t axis = 2; axis < rank; ++axis) {
    const SampledAxis along(input.extent(axis), options);
    places.push_back(along.place_of(select(coordinates, 2, rank - 1 - axis)));
    if (options.mode != Interpolation::linear) taps.push_back(along.taps_at(places.back()));
  }
  std::vector<std::int64_t> shape(given.shape.begin(), given.shape.end() - 1);
  shape.insert(shape.begin() + 1, input.extent(1));
  const Tensor values = convert(x, dtype);
  return reshape(taps.empty() ? sampled_linearly(values, places) : sampled_by_taps(values, taps), shape);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, Flag align_corners) {
  const Tensor matrices = promote(theta, Domain::floats, "affine_grid");
  const auto axes = static_cast<std::int64_t>(size.size()) - 2;
  if (axes < 1 || matrices.shape() != Shape{size[0], axes, axes + 1} || std::ranges::min(size) < 0) {
    fail("affine_grid", "needs a size [batch, channels, ...] with n axes after the channels, and theta [batch, n, ",
         "n + 1], but got ", size, " and ", node_of(theta));
  }
  std::vector<std::int64_t> shape(size.begin() + 2, size.end());
  const Promotion dtype(node_of(matrices));
  std::vector<Tensor> coordinates;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t extent = shape[axis], span = align_corners ? std::max<std::int64_t>(extent - 1, 1) : extent;
    const Tensor centres = convert(2 * arange(extent) - (extent - 1), dtype) / span;
    coordinates.push_back(flatten(broadcast_to(reshape(centres, column_of(extent, shape.size() - axis)), shape)));
  }
  coordinates.push_back(constant_like(matrices, coordinates[0].shape(), 1));
  shape.insert(shape.begin(), size[0]);
  shape.push_back(axes);
  return reshape(matmul(stack(coordinates, 1), transpose(matrices)), shape);
}

}  // namespace pullback
