// Resize, one axis at a time, as weighted lookups. It has many more ways to place its samples than `interpolate` has.
#include <cmath>
#include <numeric>

#include "core/layout.hpp"
#include "onnx/runtime/operators.hpp"
#include "ops/network/cubic_weights.hpp"
#include "ops/support/unit_axes.hpp"

namespace pullback::detail::importing {

namespace {

class Resizer {
 public:
  explicit Resizer(NodeSettings& a)
      : mode_(a.choice<Interpolation>("mode", {"nearest", "linear", "cubic"})),
        placement_(a.choice<Placement>("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_half_pixel_for_nn"})),
        rounding_(a.choice<Rounding>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        slope_(a.number("cubic_coeff_a", usual_cubic_slope)),
        excludes_outside_(a.flag("exclude_outside")),
        axes_(a.take<Integers>("axes")) {
    a.only("antialias", 0);
    a.position_among("keep_aspect_ratio_policy", {"stretch"});
    a.take<double>("extrapolation_value");  // Like the region, it is only for tf_crop_and_resize, which is refused.
  }

  Tensor operator()(const NodeInputs& x) const {
    const Integers axes = axes_.value_or(axes_from(0, x[0]));
    checked_axes(node_of(x[0]), axes, "axes");
    const bool has_scales = x.has(2) && x[2].size() > 0, has_sizes = x.has(3) && x[3].size() > 0;
    if (has_scales == has_sizes || x[has_scales ? 2 : 3].shape() != Shape{axes.size()})
      reject("it needs either a scale or a size for each of ", axes.size(), " axes");
    const std::vector<double> given = x[has_scales ? 2 : 3].to_vector<double>();
    Tensor y = x[0];
    for (std::size_t i = axes.size(); i-- > 0;) {
      const auto from = static_cast<double>(y.shape()[axes[i]]), to = has_scales ? from * given[i] : given[i];
      // A scale is an f32, so 10 · 0.7 must be rounded as one to give 7.
      const double size = !has_scales || !(std::abs(to) <= INT32_MAX) ? to : std::floor(static_cast<float>(to));
      if (to == from) continue;
      if (size == 0) {
        y = slice(y, axes[i], 0, 0);
        continue;
      }
      if (!(size >= 1 && size <= INT32_MAX) || from == 0) reject("an axis of ", from, " cannot be resized to ", size);
      // ONNX's own releases differ on where the last corner then lies.
      if (placement_ == Placement::corners && size != static_cast<float>(to))
        reject("align_corners with a scale that gives a fractional length, ", to, ", is not supported");
      y = along(y, x.axis(axes[i]), {from, to, size});
    }
    return y;
  }

 private:
  enum class Placement { half_pixel, symmetric, pytorch, corners, asymmetric, tensorflow };
  enum class Rounding { half_down, half_up, down, up };
  struct Lengths {
    double from, to, size;  ///< The size is `to`, rounded down.
  };

  double source_of(double place, const Lengths& lengths) const {
    const auto [from, to, size] = lengths;
    // Otherwise the error in a scale such as 1.1, which is an f32, would decide which element is nearest.
    const auto rounded = [&](double exact) {
      return mode_ == Interpolation::nearest && exact < 0x1p22 ? double{static_cast<float>(exact)} : exact;
    };
    const double centre = rounded((place + 0.5) * from / to);
    switch (placement_) {
      case Placement::half_pixel:
        return centre - 0.5;
      case Placement::symmetric:
        return centre - 0.5 + from / 2 * (1 - size / to);
      case Placement::pytorch:
        return size > 1 ? centre - 0.5 : 0;
      case Placement::corners:
        return size > 1 ? place * (from - 1) / (size - 1) : 0;
      case Placement::asymmetric:
        return rounded(place * from / to);
      case Placement::tensorflow:
        break;
    }
    return centre;
  }

  Tensor nearest_to(const Tensor& source) const {
    if (rounding_ == Rounding::half_down) return ceil(source - 0.5);
    if (rounding_ == Rounding::half_up) return floor(source + 0.5);
    return rounding_ == Rounding::down ? floor(source) : ceil(source);
  }

  Tensor weight_at(const Tensor& d) const {
    if (mode_ == Interpolation::linear) return 1 - d;
    return where(d <= 1, inner_cubic_weight(d, slope_), outer_cubic_weight(d, slope_));
  }

  Tensor along(const Tensor& x, std::int64_t axis, const Lengths& lengths) const {
    std::vector<double> places(static_cast<std::size_t>(lengths.size));
    std::iota(places.begin(), places.end(), 0);
    for (double& place : places) place = source_of(place, lengths);
    const Tensor source = tensor(places);
    const auto looked_up = [&](const Tensor& index) { return take(x, clip(index, 0, lengths.from - 1).to(i64), axis); };
    if (mode_ == Interpolation::nearest) return looked_up(nearest_to(source));
    if (!is_float(x.dtype())) reject("integers are not supported in the modes linear and cubic");

    const Tensor taps = mode_ == Interpolation::linear ? arange(0, 2) : arange(-1, 3);
    const Tensor indices = floor(source) + unsqueeze(taps, 1);
    Tensor weights = weight_at(abs(source - indices));
    if (excludes_outside_) {
      weights = where((indices >= 0) & (indices < lengths.from), weights, 0);
      weights /= sum(weights, 0);
    }
    const Shape column = column_of(source.size(), static_cast<std::size_t>(x.rank() - axis));
    const auto term = [&](std::int64_t tap) {
      return looked_up(indices[tap]) * reshape(weights[tap], column).to(widened(x.dtype()));
    };
    Tensor total = term(0);
    for (std::int64_t tap = 1; tap < taps.size(); ++tap) total += term(tap);
    return total;
  }

  Interpolation mode_;
  Placement placement_;
  Rounding rounding_;
  double slope_;
  bool excludes_outside_;
  std::optional<Integers> axes_;
};

}  // namespace

Operators resize_operators() {
  return {{.name = "Resize",
           .least_inputs = 1,
           .most_inputs = 4,
           .bind = [](NodeSettings& a) -> Kernel { return Resizer(a); },
           .since = 11,
           .constant_inputs = 0b110}};
}

}  // namespace pullback::detail::importing
