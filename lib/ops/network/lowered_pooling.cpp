// Adaptive windows are first copied side by side, each at the length of the longest, which makes them regular ones.
//
// StableHLO's own adjoint of max pooling picks another element than the CPU does where there is a NaN, takes no
// dilation, and becomes a scatter, which a GPU must sort to make repeatable. So each place in a window is padded out on
// its own.
#include "ops/network/lowered_pooling.hpp"

#include "ops/network/sliding.hpp"

namespace pullback::detail {
namespace {

/// The windows along one axis of an image.
class PooledAxis {
 public:
  PooledAxis(std::int64_t image_axis, const kernels::Slide& given) : axis(image_axis), regular(given), given_(given) {
    if (given.kernel != 0) return;
    std::int64_t longest = 0;
    for (std::int64_t i = 0; i < given.output; ++i) longest = std::max(longest, given.reach({i, i + 1}).size());
    regular = {given.output * longest, given.output, longest, longest, 0, 1};
    for (std::int64_t i = 0; i < given.output; ++i) {
      const kernels::Interval window = given.reach({i, i + 1});
      for (std::int64_t at = window.begin; at < window.begin + longest; ++at)
        sources_.push_back(at < window.end ? at : given.input);
    }
  }

  /// The image with regular windows. `filling` lengthens the short ones.
  hlo::Value made_regular(hlo::Value image, hlo::Value filling) const {
    if (sources_.empty()) return image;
    const hlo::Value longer = hlo::place(image, filling, axis, 0, 1, given_.input + 1);
    return hlo::take(longer, hlo::integers(*image.function, sources_), axis);
  }

  /// The adjoint of that.
  hlo::Value added_back(hlo::Value gradient) const {
    if (sources_.empty()) return gradient;
    hlo::Dims dims = gradient.dims();
    dims[static_cast<std::size_t>(axis)] = given_.input + 1;
    const hlo::Value none = hlo::broadcast(hlo::number(*gradient.function, gradient.scalar(), -0.0), dims);
    const hlo::Value sums = hlo::scatter("add", none, hlo::integers(*gradient.function, sources_), gradient, axis);
    return hlo::slice(sums, axis, 0, given_.input);
  }

  /// How many places of each window count for its mean: those in the padding do, and those past it do not.
  hlo::Value lengths(hlo::Function& function) const {
    hlo::Dims counts;
    for (std::int64_t i = 0; i < given_.output; ++i)
      counts.push_back(given_.reach({i, i + 1}).within({-given_.padding, given_.input + given_.padding}).size());
    return hlo::integers(function, counts);
  }

  std::int64_t axis;
  kernels::Slide regular;

 private:
  kernels::Slide given_;
  hlo::Dims sources_;  // For adaptive windows. One past the end stands for the filling.
};

class PooledImage {
 public:
  PooledImage(const LoweredOp& op, const kernels::Windows& windows)
      : op_(op), axes_{PooledAxis(2, windows.down), PooledAxis(3, windows.across)} {
    for (const PooledAxis& each : axes_) {
      const auto axis = static_cast<std::size_t>(each.axis);
      windows_.sizes[axis] = each.regular.kernel;
      windows_.strides[axis] = each.regular.stride;
      windows_.dilations[axis] = each.regular.dilation;
      windows_.before[axis] = each.regular.padding;
      windows_.after[axis] =
          std::max<std::int64_t>(each.regular.reach({0, each.regular.output}).end - each.regular.input, 0);
    }
  }

  hlo::Value maxima(hlo::Value image) const { return folded("maximum", image, hlo::least_of(image)); }

  hlo::Value means(hlo::Value image) const { return folded("add", image, op_.number(-0.0)) / areas(); }

  hlo::Value at_maxima(hlo::Value values, hlo::Value image) const {
    const hlo::Value places = hlo::convert(places_of_maxima(image), hlo::Scalar::i64);
    const hlo::Value planes = as_planes(made_regular(values, op_.number(0)));
    return hlo::reshape(hlo::take_elements(planes, as_planes(places), 2), places.dims());
  }

  hlo::Value to_maxima(hlo::Value g, hlo::Value image) const {
    constexpr std::int64_t most_padded = 64;
    const hlo::Value places = places_of_maxima(image);
    const auto& [down, across] = axes_;
    const hlo::Value own_places = pixel_numbers(g.extent(0), g.extent(1));
    const hlo::Value none = op_.number(-0.0);
    if (down.regular.kernel * across.regular.kernel > most_padded) {
      const hlo::Value sums = hlo::scatter_elements("add", as_planes(hlo::broadcast(none, own_places.dims())),
                                                    as_planes(hlo::convert(places, hlo::Scalar::i64)), as_planes(g), 2);
      return added_back(hlo::reshape(sums, own_places.dims()));
    }
    const hlo::Value nowhere = hlo::most_of(places);
    hlo::Value total;
    for (std::int64_t row = 0; row < down.regular.kernel; ++row) {
      for (std::int64_t column = 0; column < across.regular.kernel; ++column) {
        const hlo::Value wins = hlo::equal(at_tap(places, nowhere, row, column), own_places);
        const hlo::Value term = hlo::select(wins, at_tap(g, none, row, column), -0.0);
        total = total.defined() ? total + term : term;
      }
    }
    return added_back(total);
  }

  /// Each pixel sums the windows that cover it, which are themselves a window over the gradient with gaps put in.
  hlo::Value spread_means(hlo::Value g) const {
    const hlo::Value none = op_.number(-0.0);
    hlo::Value shares = g / areas();
    hlo::Windows covering(4);
    for (const PooledAxis& each : axes_) {
      const kernels::Slide& slide = each.regular;
      shares = hlo::place(shares, none, each.axis, slide.kernel - 1 - slide.padding, slide.stride,
                          slide.input + slide.kernel - 1);
      covering.sizes[static_cast<std::size_t>(each.axis)] = slide.kernel;
    }
    return added_back(hlo::reduce_windows({shares}, {none}, covering, hlo::by_op("add")).front());
  }

 private:
  static hlo::Value as_planes(hlo::Value x) {
    return hlo::reshape(x, {x.extent(0), x.extent(1), x.extent(2) * x.extent(3)});
  }

  hlo::Value made_regular(hlo::Value image, hlo::Value filling) const {
    return axes_[1].made_regular(axes_[0].made_regular(image, filling), filling);
  }

  hlo::Value added_back(hlo::Value gradient) const { return axes_[0].added_back(axes_[1].added_back(gradient)); }

  hlo::Value folded(std::string_view name, hlo::Value image, hlo::Value start) const {
    return hlo::reduce_windows({made_regular(image, start)}, {start}, windows_, hlo::by_op(name)).front();
  }

  hlo::Value areas() const {
    const hlo::Value heights = axes_[0].lengths(op_.function());
    const hlo::Value widths = axes_[1].lengths(op_.function());
    return hlo::convert(hlo::reshape(heights, {heights.extent(0), 1}) * widths, op_.scalar());
  }

  /// Each pixel's place in its plane of the regular image.
  hlo::Value pixel_numbers(std::int64_t samples, std::int64_t channels) const {
    const std::int64_t height = axes_[0].regular.input;
    const std::int64_t width = axes_[1].regular.input;
    const hlo::Type type{height * width < INT32_MAX ? hlo::Scalar::i32 : hlo::Scalar::i64,
                         {samples, channels, height, width}};
    return hlo::iota(op_.function(), type, 2) * static_cast<double>(width) + hlo::iota(op_.function(), type, 3);
  }

  hlo::Value places_of_maxima(hlo::Value image) const {
    const hlo::Value least = hlo::least_of(image);
    const hlo::Value places = pixel_numbers(image.extent(0), image.extent(1));
    return hlo::reduce_windows({made_regular(image, least), places}, {least, hlo::most_of(places)}, windows_,
                               hlo::first_extreme(true))[1];
  }

  /// An image that has each window's element of `x` at one place in that window.
  hlo::Value at_tap(hlo::Value x, hlo::Value filling, std::int64_t row, std::int64_t column) const {
    for (const PooledAxis& each : axes_) {
      const kernels::Slide& slide = each.regular;
      const std::int64_t tap = each.axis == 2 ? row : column;
      x = hlo::place(x, filling, each.axis, tap * slide.dilation - slide.padding, slide.stride, slide.input);
    }
    return x;
  }

  const LoweredOp& op_;
  std::array<PooledAxis, 2> axes_;
  hlo::Windows windows_{4};
};

}  // namespace

hlo::Value lowered_pooling(kernels::Pooling kind, const LoweredOp& op) {
  const auto sliding = op.node.attributes.as<Sliding>();
  const Shape& given = op.inputs[0]->shape;
  switch (kind) {
    case kernels::Pooling::pick: {
      const PooledImage pooled(op, sliding.over(given, op.node.shape));
      return op.x.size() == 1 ? pooled.maxima(op.x[0]) : pooled.at_maxima(op.x[0], op.x[1]);
    }
    case kernels::Pooling::place:
      return PooledImage(op, sliding.over(op.node.shape, given)).to_maxima(op.x[0], op.x[1]);
    case kernels::Pooling::mean:
      return PooledImage(op, sliding.over(given, op.node.shape)).means(op.x[0]);
    case kernels::Pooling::spread_mean:
      return PooledImage(op, sliding.over(op.node.shape, given)).spread_means(op.x[0]);
  }
  __builtin_unreachable();
}

}  // namespace pullback::detail
