// Quantised models. Their integers are held as floats, so that a gradient can pass straight through the rounding
// (Bengio and others, 2013), and so that products run on the usual kernels.
#include <cmath>

#include "onnx/runtime/operators.hpp"
#include "ops/support/unit_axes.hpp"

namespace pullback::detail::importing {

namespace {

/// round(x) + zero_point, within the range of `type`. The slope is 1 where it fits, and 0 where it does not.
Value quantised(const Tensor& x, const Tensor& zero_point, ElementType type) {
  if (held_as(type) != i64 || stored_type_of(type).width > 2) reject("integers of over 16 bits are not supported");
  const auto [least, most] = bounds_of(type);
  const Tensor level = round(x.detach()) + zero_point.detach();
  const Tensor kept = where(level >= least, minimum(level, most), least);  // A NaN gives the least.
  return {x.tracked() ? kept + where(kept == level, x - x.detach(), 0) : kept, type};
}

/// How scales and zero points are laid over a tensor: one for all, one for each index of an axis, or one for each
/// block.
class Granularity {
 public:
  explicit Granularity(NodeSettings& a) : axis_(a.integer("axis", 1)), block_(a.integer("block_size", 0)) {
    if (block_ < 0) reject("block_size must not be negative");
  }

  /// Input number `i`, in a shape that broadcasts to the first. It is 0 if it was left out.
  Tensor spread(const NodeInputs& x, std::size_t i) const {
    if (!x.has(i)) return zeros({}, i64);
    if (x[i].size() == 1 && (block_ == 0 || x[i].rank() == 0)) return reshape(x[i], {});
    const std::int64_t axis = x.axis(axis_), extent = x[0].shape()[axis];
    Shape wanted = block_ > 0 ? x[0].shape() : Shape{extent};
    if (block_ > 0) wanted.set(axis, extent == 0 ? 0 : (extent - 1) / block_ + 1);
    if (x[i].shape() != wanted) reject("input ", i, " must be ", wanted, ", but is ", x[i].shape());
    if (block_ > 0) return take(x[i], floor_divide(arange(extent), block_), axis);
    return reshape(x[i], column_of(extent, static_cast<std::size_t>(x[0].rank() - axis)));
  }

 private:
  std::int64_t axis_, block_;
};

ElementType output_type(NodeSettings& a) {
  const std::int64_t number = a.integer("output_dtype", 0);
  return number == 0 ? ElementType::undefined : element_type_numbered(number);
}

Kernel bind_quantize(NodeSettings& a) {
  a.take<std::int64_t>("saturate");  // Only for 8-bit floats.
  a.only("precision", 0);
  return [granularity = Granularity(a), asked = output_type(a)](const NodeInputs& x) {
    const ElementType usual = asked == ElementType::undefined ? ElementType::uint8 : asked;
    return quantised(x[0] / granularity.spread(x, 1), granularity.spread(x, 2), x.has(2) ? x.type(2) : usual);
  };
}

Kernel bind_dequantize(NodeSettings& a) {
  return [granularity = Granularity(a), asked = output_type(a)](const NodeInputs& x) {
    const Tensor scale = granularity.spread(x, 1);
    return Value{(x[0] - granularity.spread(x, 2)).to(widened(scale.dtype())) * scale,
                 asked == ElementType::undefined ? x.type(1) : asked};
  };
}

/// The range is that of the elements and 0. It counts as a constant.
Results quantised_to_own_range(const NodeInputs& x) {
  const Tensor values = pad(reshape(x[0].detach(), {x[0].size()}), {{1, 0}});
  const Tensor low = min(values), high = max(values);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = round(clip(-low / scale, 0, 255));
  return std::vector<Value>{quantised(x[0] / scale, zero_point, ElementType::uint8),
                            {scale, ElementType::float32},
                            {zero_point, ElementType::uint8}};
}

/// The narrowest float in which any sum of `terms` products of bytes is exact.
DType exact_for(std::int64_t terms) { return terms <= (1 << 24) / (255 * 255) ? f32 : f64; }

/// A vector of scales or zero points goes along the axis that has `later` axes after it.
Tensor along_axis(const Tensor& given, std::size_t later) {
  if (given.size() == 1) return reshape(given, {});
  return given.rank() == 1 ? reshape(given, column_of(given.size(), later + 1)) : given;
}

Tensor centred(const Tensor& x, const Tensor& zero_point, std::size_t later, DType dtype) {
  return zero_point.defined() ? x.to(dtype) - along_axis(zero_point, later).to(dtype) : x.to(dtype);
}

Tensor product_of_bytes(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  const DType dtype = exact_for(size_between(a, std::max<std::int64_t>(a.rank() - 1, 0)));
  return matmul(centred(a, a_zero, 1, dtype), centred(b, b_zero, 0, dtype));
}

/// In f64, which holds any other int32 that they may be joined with.
Value as_int32_sums(const Tensor& sums) { return {sums.to(f64), ElementType::int32}; }

Results matmul_integer(const NodeInputs& x) { return as_int32_sums(product_of_bytes(x[0], x[2], x[1], x[3])); }

Tensor convolution_of_bytes(const Convolver& convolve, const Tensor& x, const Tensor& x_zero, const Tensor& w,
                            const Tensor& w_zero) {
  if (x.rank() < 3 || w.rank() < 3) reject("the weight ", w.shape(), " does not fit the input ", x.shape());
  // Winograd's method rounds even whole numbers. In f64 its error is far below a half, and is rounded off.
  const bool may_round = w.rank() > 3 && w.shape()[-2] == 3 && w.shape()[-1] == 3;
  const DType dtype = may_round ? f64 : exact_for(size_between(w, 1));
  const Tensor sums = convolve(centred(x, x_zero, 0, dtype), centred(w, w_zero, w.shape().size() - 1, dtype), {});
  return may_round ? round(sums.detach()) + (sums - sums.detach()) : sums;
}

Kernel bind_conv_integer(NodeSettings& a) {
  return [convolve = convolver_for(a)](const NodeInputs& x) {
    return as_int32_sums(convolution_of_bytes(convolve, x[0], x[2], x[1], x[3]));
  };
}

// These two take each operand with its scale and zero point, and then those of the result.

Results linear_matmul(const NodeInputs& x) {
  const Tensor scale = along_axis(x[1], 1) * along_axis(x[4], 0) / along_axis(x[6], 1);
  return quantised(product_of_bytes(x[0], x[2], x[3], x[5]).to(f32) * scale, along_axis(x[7], 1), x.type(7));
}

Kernel bind_linear_conv(NodeSettings& a) {
  return [convolve = convolver_for(a)](const NodeInputs& x) {
    Tensor sums = convolution_of_bytes(convolve, x[0], x[2], x[3], x[5]);
    const std::size_t later = sums.shape().size() - 2;
    if (x.has(8)) sums = sums + along_axis(x[8], later);
    return quantised(sums.to(f32) * (x[1] * along_axis(x[4], later) / x[6]), x[7], x.type(7));
  };
}

}  // namespace

Operators quantised_operators() {
  Operators rows{
      {.name = "QuantizeLinear", .least_inputs = 2, .most_inputs = 3, .bind = bind_quantize, .constant_inputs = 0b10},
      {.name = "DequantizeLinear",
       .least_inputs = 2,
       .most_inputs = 3,
       .bind = bind_dequantize,
       .constant_inputs = 0b10},
      {"DynamicQuantizeLinear", 1, 1, plain<quantised_to_own_range>, 3},
      {"MatMulInteger", 2, 4, plain<matmul_integer>},
      {"ConvInteger", 2, 4, bind_conv_integer},
      {.name = "QLinearMatMul",
       .least_inputs = 8,
       .most_inputs = 8,
       .bind = plain<linear_matmul>,
       .constant_inputs = 0b1010010},
      {.name = "QLinearConv",
       .least_inputs = 8,
       .most_inputs = 9,
       .bind = bind_linear_conv,
       .constant_inputs = 0b1010010},
  };
  for (Operator& row : rows) {
    row.quantises = true;
    row.inputs_in_floats = many;
  }
  return rows;
}

}  // namespace pullback::detail::importing
