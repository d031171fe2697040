// Sums are taken in f64. That holds the square of any f32, and has digits to spare for Σx² − (Σx)², so one pass over an
// f32 array finds both moments. An f64 array is centred and scaled first.
#include "ops/reductions/lowered_moments.hpp"

namespace pullback::detail {
namespace {

/// What each line of an f64 array is divided by before it is squared.
hlo::Value scale_for_squares(hlo::Value x, const hlo::Dims& axes) {
  const hlo::Value size = hlo::largest(hlo::abs(x), axes);
  const hlo::Value one = hlo::filled_like(size, 1);
  return hlo::select(size > 0x1p400, 0x1p600, hlo::select(size < 0x1p-400, 0x1p-600, one));
}

hlo::Value first_of_each_line(hlo::Value x, const hlo::Dims& axes) {
  for (const std::int64_t axis : axes) x = hlo::slice(x, axis, 0, 1);
  return hlo::sum(x, axes);
}

}  // namespace

hlo::Value lowered_length(hlo::Value x, const hlo::Dims& axes) {
  const hlo::Value wide = hlo::convert(x, hlo::Scalar::f64);
  if (x.scalar() != hlo::Scalar::f64) return hlo::sqrt(hlo::sum(wide * wide, axes));
  const hlo::Value scale = scale_for_squares(x, axes);
  const hlo::Value scaled = x / hlo::restored(scale, x, axes);
  return hlo::sqrt(hlo::sum(scaled * scaled, axes)) * scale;
}

LoweredMoments::LoweredMoments(hlo::Value x, hlo::Value eps, hlo::Dims axes, bool centres)
    : x_(x), axes_(std::move(axes)), centres_(centres) {
  for (const std::int64_t axis : axes_) count_ *= static_cast<double>(x.extent(axis));
  const bool is_wide = x.scalar() == hlo::Scalar::f64;
  const auto average = [&](hlo::Value terms) { return hlo::sum(terms, axes_) / count_; };

  // Deviations are from a guess at the mean, which is exact if the elements are equal.
  hlo::Value deviations = hlo::convert(x, hlo::Scalar::f64);
  hlo::Value guess = first_of_each_line(deviations, axes_);
  if (centres) {
    if (is_wide) guess = guess + average(x - hlo::restored(guess, x, axes_));
    deviations = deviations - hlo::restored(guess, x, axes_);
  }
  const hlo::Value scale = is_wide ? scale_for_squares(deviations, axes_) : hlo::filled_like(guess, 1);
  const hlo::Value scaled = deviations / hlo::restored(scale, x, axes_);
  hlo::Value squares = average(scaled * scaled);
  hlo::Value centred = x;
  if (centres) {
    const hlo::Value left = average(scaled);
    squares = hlo::map("maximum", squares - left * left, 0);
    mean = guess + left * scale;
    // The mean is taken off in two parts, so that none of its digits is lost.
    const hlo::Value rough = hlo::convert(hlo::round_to(mean, x.scalar()), hlo::Scalar::f64);
    centred = (x - for_each_element(rough)) - for_each_element((guess - rough) + left * scale);
  }
  variance = squares * scale * scale;

  const hlo::Value spread = hlo::opaque(hlo::sqrt(squares) * scale);
  const hlo::Value floor = hlo::sqrt(hlo::convert(eps, hlo::Scalar::f64));
  inverse_spread_ = 1 / hlo::opaque(is_wide ? hlo::hypot(spread, floor) : hlo::sqrt(squares + floor * floor));
  y = centred * for_each_element(inverse_spread_);
}

hlo::Value LoweredMoments::for_each_element(hlo::Value of_lines) const {
  return hlo::restored(hlo::convert(of_lines, x_.scalar()), x_, axes_);
}

LoweredMoments::Sums LoweredMoments::sums_of(hlo::Value g) const {
  return {hlo::sum(g, axes_), hlo::sum(g * y, axes_)};
}

// (g − mean g − y · mean(g y)) / spread
hlo::Value LoweredMoments::gradient(hlo::Value g, const Sums& sums, hlo::Value gain) const {
  const hlo::Value centred = centres_ ? g - for_each_element(sums.plain / count_) : g;
  const hlo::Value factor = gain.defined() ? inverse_spread_ * hlo::convert(gain, hlo::Scalar::f64) : inverse_spread_;
  return hlo::plain_zeros((centred - y * for_each_element(sums.along_y / count_)) * for_each_element(factor));
}

}  // namespace pullback::detail
