// The public transforms, as shapes and scales for the one op.
#include <cmath>

#include "core/layout.hpp"
#include "core/option_checks.hpp"
#include "ops/shapes/views.hpp"
#include "ops/signals/fourier_op.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr std::int64_t most_points = std::int64_t{1} << 40;

/// The checked arguments of a transform. Its parts are [outer, length, inner], and a real signal has no `im`.
class FourierCall {
 public:
  FourierCall(const char* caller, const std::vector<Tensor>& parts, const FftOptions& options)
      : caller_(caller),
        options_(options),
        shape_(node_of(parts[0], caller).shape),
        axis_(checked_axis(node_of(parts[0]), options.axis, caller)) {
    const Promotion dtype = common_dtype(parts, Domain::floats, caller);
    const Node& first = node_of(parts[0]);
    if (parts.back().shape() != shape_) fail(caller, "the parts differ in shape: ", first, " and ", node_of(parts[1]));
    if (length() == 0) fail(caller, "there is nothing along axis ", axis_, " of ", first);
    const Shape folded{extent_product(first, 0, axis_), length(), extent_product(first, axis_ + 1, first.rank())};
    x.re = reshaped(convert(parts[0], dtype), folded);
    if (parts.size() == 2) x.im = reshaped(convert(parts[1], dtype), folded);
  }

  std::int64_t length() const { return shape_[axis_]; }

  std::int64_t points_or(std::int64_t usual) const {
    const std::int64_t points = options_.length.value_or(usual);
    if (points < 1 || points > most_points) fail(caller_, "the length must be from 1 to 2^40, but is ", points);
    return points;
  }

  void cut_to(std::int64_t most) {
    for (Tensor* part : {&x.re, &x.im}) {
      if (part->defined() && part->shape()[1] > most) *part = narrow(*part, 1, 0, most);
    }
  }

  Complex sums(std::int64_t points, bool is_inverse, std::int64_t kept, bool gives_real = false) {
    cut_to(points);
    const bool is_divided = options_.norm == (is_inverse ? FftNorm::backward : FftNorm::forward);
    FourierScale scale = is_divided ? FourierScale::by_points : FourierScale::none;
    if (options_.norm == FftNorm::ortho) scale = FourierScale::by_root;
    const Complex y = fourier_sums(x, {points, is_inverse ? 1 : -1, scale}, kept, gives_real);
    Shape shape = shape_;
    shape.set(axis_, kept);
    return {reshaped(y.re, shape), gives_real ? Tensor() : reshaped(y.im, shape)};
  }

  Complex x;

 private:
  const char* caller_;
  FftOptions options_;
  Shape shape_;
  std::size_t axis_;
};

Complex whole_transform(const char* caller, const std::vector<Tensor>& parts, const FftOptions& options,
                        bool is_inverse) {
  FourierCall call(caller, parts, options);
  const std::int64_t points = call.points_or(call.length());
  return call.sums(points, is_inverse, points);
}

Complex transform_of_image(const char* caller, const std::vector<Tensor>& parts, FftNorm norm, bool is_inverse) {
  const Complex half = whole_transform(caller, parts, {.axis = -2, .norm = norm}, is_inverse);
  return whole_transform(caller, {half.re, half.im}, {.norm = norm}, is_inverse);
}

Tensor frequencies(const char* caller, const Tensor& cycles, std::int64_t count, double spacing, DType dtype) {
  check_positive(caller, "the count", count);
  if (!std::isfinite(spacing) || spacing == 0) fail(caller, "the spacing must be finite and not 0, but is ", spacing);
  if (!is_float(dtype)) fail(caller, "the dtype must be a float, but is ", dtype);
  return (cycles.to(f64) / count / spacing).to(dtype);
}

}  // namespace

Complex fft(const Complex& x, const FftOptions& options) {
  return whole_transform("fft", {x.re, x.im}, options, false);
}
Complex fft(const Tensor& x, const FftOptions& options) { return whole_transform("fft", {x}, options, false); }
Complex ifft(const Complex& spectrum, const FftOptions& options) {
  return whole_transform("ifft", {spectrum.re, spectrum.im}, options, true);
}

Complex rfft(const Tensor& x, const FftOptions& options) {
  FourierCall call("rfft", {x}, options);
  const std::int64_t points = call.points_or(call.length());
  return call.sums(points, false, points / 2 + 1);
}

// A bin that has a mirror image stands for that too.
Tensor irfft(const Complex& spectrum, const FftOptions& options) {
  FourierCall call("irfft", {spectrum.re, spectrum.im}, options);
  const std::int64_t points = call.points_or(2 * (call.length() - 1));
  call.cut_to(points / 2 + 1);
  const Tensor bins = unsqueeze(arange(call.x.re.shape()[1]), 1);
  call.x = call.x * where((bins == 0) | (2 * bins == points), 1.0, 2.0);
  return call.sums(points, true, points, true).re;
}

Complex fft2(const Complex& x, FftNorm norm) { return transform_of_image("fft2", {x.re, x.im}, norm, false); }
Complex fft2(const Tensor& x, FftNorm norm) { return transform_of_image("fft2", {x}, norm, false); }
Complex ifft2(const Complex& spectrum, FftNorm norm) {
  return transform_of_image("ifft2", {spectrum.re, spectrum.im}, norm, true);
}

Tensor fftfreq(Index count, double spacing, DType dtype) {
  const Tensor bins = arange(count.value);
  return frequencies("fftfreq", where(2 * bins < count.value, bins, bins - count.value), count, spacing, dtype);
}

Tensor rfftfreq(Index count, double spacing, DType dtype) {
  return frequencies("rfftfreq", arange(count / 2 + 1), count, spacing, dtype);
}

}  // namespace pullback
