#include "stablehlo/products.hpp"

namespace pullback::hlo {
namespace {

/// With no word on precision, a GPU would round f32 operands to TF32.
Value product(std::string_view name, Value a, Value b, const Dims& dims, const std::string& attributes,
              Precision precision) {
  const bool may_round = a.scalar() == Scalar::f32 && precision != Precision::full;
  const std::string each = may_round ? "#stablehlo<precision DEFAULT>" : "#stablehlo<precision HIGHEST>";
  const std::string all = attributes + ", precision_config = [" + each + ", " + each + "]";
  if (!may_round || precision == Precision::tf32)
    return apply(name, {a, convert(b, a.scalar())}, {a.scalar(), dims}, all);
  const Value narrow = apply(name, {convert(a, Scalar::bf16), convert(b, Scalar::bf16)}, {Scalar::bf16, dims}, all);
  return convert(narrow, Scalar::f32);
}

/// `x` with these axes before its last two.
Value with_batch(Value x, Dims batch) {
  batch.insert(batch.end(), x.dims().end() - 2, x.dims().end());
  return broadcast(x, batch);
}

Dims batch_of(Value x) { return {x.dims().begin(), x.dims().end() - 2}; }

}  // namespace

Value matmul(Value a, Value b, Precision precision) {
  if (b.rank() > 2) {
    const Dims batch = common_dims(batch_of(a), batch_of(b));
    a = with_batch(a, batch);
    b = with_batch(b, batch);
  }
  Dims dims = a.dims();
  dims.back() = b.extent(-1);
  const std::string shared = "[" + listed(counted(0, b.rank() - 2)) + "]";
  const Value result = product("dot_general", a, b, dims,
                               "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = " + shared +
                                   ", rhs_batching_dimensions = " + shared + ", lhs_contracting_dimensions = [" +
                                   std::to_string(a.rank() - 1) + "], rhs_contracting_dimensions = [" +
                                   std::to_string(b.rank() - 2) + "]>",
                               precision);
  // XLA makes a plain multiplication of a product of depth 1, whose −0 would pass for a selected zero.
  return a.extent(-1) == 1 && is_real(a.scalar()) ? plain_zeros(result) : result;
}

Value convolve(Value image, Value kernel, const Dims& dims, const Convolution& convolution, Precision precision) {
  if (size_of(image.dims()) == 0 || size_of(kernel.dims()) == 0) return zeros(*image.function, {image.scalar(), dims});
  Dims after;
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t window = (kernel.dims()[2 + i] - 1) * convolution.kernel_dilations[i] + 1;
    const std::int64_t length = (image.dims()[2 + i] - 1) * convolution.image_dilations[i] + 1;
    const std::int64_t stride = convolution.strides[i];
    const std::int64_t before = convolution.before[i];
    const std::int64_t least = (dims[2 + i] - 1) * stride + window - length - before;
    // Any padding short of one more stride gives the same windows, and cuDNN wants it equal at both ends.
    after.push_back(before >= least && before < least + stride ? before : least);
  }
  return product("convolution", image, kernel, dims,
                 "dimension_numbers = #stablehlo.conv<" + std::string(convolution.layout) + ">, " +
                     array_attribute("window_strides", convolution.strides) + ", " +
                     padding_attribute(convolution.before, after) + ", " +
                     array_attribute("lhs_dilation", convolution.image_dilations) + ", " +
                     array_attribute("rhs_dilation", convolution.kernel_dilations) + ", " +
                     integer_attribute("feature_group_count", convolution.feature_groups) + ", " +
                     integer_attribute("batch_group_count", convolution.batch_groups),
                 precision);
}

}  // namespace pullback::hlo
