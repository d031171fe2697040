#include <cmath>

#include "core/failure.hpp"
#include "nn/weights.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The variance that keeps signals level on the way forward or, if `both_ways`, on average with the way back.
double variance_for(const Shape& shape, bool both_ways, std::string_view caller) {
  const auto size = static_cast<double>(checked_size(shape, caller));
  if (shape.size() < 2 || size == 0)
    fail(caller, "needs a shape [outputs, inputs, ...] with no empty axis, but got ", shape);
  const double fan_in = size / static_cast<double>(shape[0]), fan_out = size / static_cast<double>(shape[1]);
  return both_ways ? 2 / (fan_in + fan_out) : 1 / fan_in;
}

Tensor within(double bound, const Shape& shape, Rng& rng, DType dtype) {
  // A statement for each op, so that only two arrays live at once.
  Tensor values = 2 * rand(shape, rng, widened(dtype));
  values = values - 1;
  values = values * bound;
  return values.to(dtype);
}

Tensor normal(double deviation, const Shape& shape, Rng& rng, DType dtype) {
  return (deviation * randn(shape, rng, widened(dtype))).to(dtype);
}

}  // namespace

Tensor detail::default_weights(const Shape& shape, std::int64_t fan_in, Rng& rng, DType dtype) {
  return within(1 / std::sqrt(static_cast<double>(fan_in)), shape, rng, dtype);
}

Tensor nn::xavier_uniform(const Shape& shape, Rng& rng, DType dtype, double gain) {
  return within(gain * std::sqrt(3 * variance_for(shape, true, "xavier_uniform")), shape, rng, dtype);
}
Tensor nn::xavier_normal(const Shape& shape, Rng& rng, DType dtype, double gain) {
  return normal(gain * std::sqrt(variance_for(shape, true, "xavier_normal")), shape, rng, dtype);
}
Tensor nn::kaiming_uniform(const Shape& shape, Rng& rng, DType dtype, double gain) {
  return within(gain * std::sqrt(3 * variance_for(shape, false, "kaiming_uniform")), shape, rng, dtype);
}
Tensor nn::kaiming_normal(const Shape& shape, Rng& rng, DType dtype, double gain) {
  return normal(gain * std::sqrt(variance_for(shape, false, "kaiming_normal")), shape, rng, dtype);
}

}  // namespace pullback
