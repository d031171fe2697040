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

Tensor full_like(const Node& other, int value) {
  return contiguous(broadcast_to(convert(value, Promotion(other)), other.shape));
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
Tensor zeros_like(const Tensor& other) { return full_like(node_of(other, "zeros_like"), 0); }
Tensor ones_like(const Tensor& other) { return full_like(node_of(other, "ones_like"), 1); }

Tensor arange(Number start, Number stop, Number step, std::optional<DType> dtype) {
  const bool whole = start.dtype != f64 && stop.dtype != f64 && step.dtype != f64;
  // long double holds the difference of any two i64 exactly.
  const long double steps = whole ? (static_cast<long double>(stop.whole) - static_cast<long double>(start.whole)) /
                                        static_cast<long double>(step.whole)
                                  : (stop.real - start.real) / step.real;
  if (!(std::abs(steps) < 0x1p56))
    fail("arange", "cannot count from ", start.real, " to ", stop.real, " in steps of ", step.real);
  const auto count = static_cast<std::int64_t>(std::max(std::ceil(steps), 0.0L));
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
  const auto steps = static_cast<long double>(std::max<std::int64_t>(count, 2) - 1);
  // Dividing last, in a wider type, leaves a value whole if it should be.
  const auto value = [&](std::int64_t i) {
    const auto along = static_cast<long double>(i);
    if (i == 0 || along == steps) return i == 0 ? start : stop;
    return static_cast<double>((start * (steps - along) + stop * along) / steps);
  };
  return generate<double>(count, "linspace", value).to(dtype);
}

Tensor eye(Index size, DType dtype) {
  checked_size({size, size}, "eye");
  return one_hot(arange(size.value), size, dtype);
}

}  // namespace pullback
