#include <algorithm>
#include <cmath>
#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "core/op.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"

namespace pullback {

using namespace detail;

namespace {

/// A vector whose element i is `element(i)`.
template <class T, class Element>
Tensor generate(std::int64_t count, std::string_view caller, Element element) {
  Tensor result = uninitialised({count}, dtype_of<T>, caller);
  T* values = node_of(result).elements<T>();
  for (std::int64_t i = 0; i < count; ++i) values[i] = element(i);
  return result;
}

Tensor full_like(const Tensor& other, double value, const char* caller) {
  return contiguous(constant_like(other, node_of(other, caller).shape, value));
}

/// How many of start, start + step and so on come before `stop`. Infinite if the step is 0.
double whole_steps(std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) return std::numeric_limits<double>::infinity();
  if (step > 0 ? stop <= start : stop >= start) return 0;
  // Unsigned, since the distance between two i64 may not fit in one.
  const auto distance =
      static_cast<std::uint64_t>(std::max(start, stop)) - static_cast<std::uint64_t>(std::min(start, stop));
  const std::uint64_t stride = step > 0 ? static_cast<std::uint64_t>(step) : 0 - static_cast<std::uint64_t>(step);
  const std::uint64_t count = (distance - 1) / stride + 1;
  return static_cast<double>(count);
}

/// (a m + b n) / (m + n), for whole m and n. What each step loses to rounding is added back at the end, which leaves
/// the result whole if it should be.
double weighted_mean(double a, double m, double b, double n) {
  constexpr double huge = 0x1p900, scale = 0x1p64;
  if (!std::isfinite(a) || !std::isfinite(b)) return a + b;
  if (std::max(std::abs(a), std::abs(b)) > huge) return weighted_mean(a / scale, m, b / scale, n) * scale;
  const double first = a * m;
  const double second = b * n;
  const double total = first + second;
  const double second_in_total = total - first;
  const double lost_in_sum = (first - (total - second_in_total)) + (second - second_in_total);
  const double lost_in_products = std::fma(a, m, -first) + std::fma(b, n, -second);
  const double rough = total / (m + n);
  const double remainder = std::fma(-rough, m + n, total);
  return rough + (remainder + lost_in_sum + lost_in_products) / (m + n);
}

}  // namespace

Tensor detail::tensor_from(const void* values, std::size_t count, DType dtype, const Shape& shape,
                           TensorOptions options) {
  if (count != static_cast<std::size_t>(checked_size(shape, "tensor"))) {
    fail("tensor", count, " values do not fill the shape ", shape);
  }
  Strides strides = row_major_strides(shape);
  std::int64_t stride = 1;
  for (std::size_t axis = 0; options.column_major && axis < shape.size(); stride *= shape[axis++])
    strides[axis] = stride;
  Tensor result = uninitialised(shape, dtype, "tensor");
  kernels::gather_all({static_cast<const std::byte*>(values), width_of(dtype), collapse(shape, strides)},
                      node_of(result).data);
  return result;
}

void detail::refuse_widening(std::uint64_t value) { fail("tensor", value, " is too large for i64"); }

Tensor scalar(double value) { return literal(value, f64); }

Tensor full(const Shape& shape, Number value, DType dtype) {
  if (dtype == i64 && value.dtype == f64 && !(std::abs(value.real) < 0x1p63 && value.real == std::trunc(value.real))) {
    fail("full", "no i64 holds ", value.real);
  }
  checked_size(shape, "full");
  return contiguous(broadcast_to(convert(literal(value, is_half(dtype) ? f64 : dtype), dtype), shape));
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor zeros_like(const Tensor& other) { return full_like(other, 0, "zeros_like"); }
Tensor ones_like(const Tensor& other) { return full_like(other, 1, "ones_like"); }

Tensor arange(Number start, Number stop, Number step, std::optional<DType> dtype) {
  const bool whole = start.dtype != f64 && stop.dtype != f64 && step.dtype != f64;
  const double steps = whole ? whole_steps(start.whole, stop.whole, step.whole) : (stop.real - start.real) / step.real;
  if (!(std::abs(steps) < 0x1p53))
    fail("arange", "cannot count from ", start.real, " to ", stop.real, " in steps of ", step.real);
  const auto count = static_cast<std::int64_t>(std::max(std::ceil(steps), 0.0));
  if (whole) {
    std::int64_t value = start.whole;
    return generate<std::int64_t>(count, "arange", [&](std::int64_t i) { return i == 0 ? value : value += step.whole; })
        .to(dtype.value_or(i64));
  }
  return generate<double>(count, "arange",
                          [&](std::int64_t i) { return start.real + static_cast<double>(i) * step.real; })
      .to(dtype.value_or(default_dtype()));
}

Tensor arange(Number start, Number stop, DType dtype) { return arange(start, stop, 1, dtype); }
Tensor arange(Number stop, std::optional<DType> dtype) { return arange(0, stop, 1, dtype); }

Tensor linspace(double start, double stop, Index count, DType dtype) {
  const auto steps = static_cast<double>(std::max<std::int64_t>(count, 2) - 1);
  const auto value = [&](std::int64_t i) {
    const auto along = static_cast<double>(i);
    if (i == 0 || along == steps) return i == 0 ? start : stop;
    return weighted_mean(start, steps - along, stop, along);
  };
  return generate<double>(count, "linspace", value).to(dtype);
}

Tensor eye(Index size, DType dtype) {
  checked_size({size, size}, "eye");
  return one_hot(arange(size.value), size, dtype);
}

}  // namespace pullback
