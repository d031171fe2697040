// Conversions between dtypes.
#include <cmath>

#include "core/layout.hpp"
#include "kernels/array/reduce.hpp"
#include "kernels/simd/halves-inl.hpp"
#include "ops/pointwise/pointwise_definition-inl.hpp"
#include "ops/shapes/views.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

hlo::Value lowered_cast(const LoweredOp& op) {
  const hlo::Value x = op.x[0];
  if (op.node.dtype == boolean) return hlo::not_equal(x, 0);
  // XLA would turn a product with a converted boolean into a select, and so ∞ · 0 into 0.
  if (op.inputs[0]->dtype == boolean) return hlo::opaque(hlo::convert(x, op.scalar()));
  const bool narrows = is_float(op.node.dtype) && width_of(op.node.dtype) < width_of(op.inputs[0]->dtype);
  return narrows ? hlo::round_to(x, op.scalar()) : hlo::convert(x, op.scalar());
}

/// GCC 16 crashes if this is written within the template below.
constexpr StablehloForm cast_on_device{.write = lowered_cast};

/// To or from halves, `element_group` of them.
template <class To, class From>
HWY_INLINE void convert_group(const From* from, To* to) {
  using D = hn::ScalableTag<float>;
  if constexpr (std::is_same_v<From, double>) {
    std::array<float, element_group> narrower;
    for (std::size_t i = 0; i < narrower.size(); ++i) narrower[i] = kernels::rounded_to_odd(from[i]);
    convert_group(narrower.data(), to);
  } else if constexpr (std::is_same_v<From, float>) {
    for (std::int64_t i = 0; i < element_group; i += lanes_of<D>) store_narrowed(D{}, hn::LoadU(D{}, from + i), to + i);
  } else {
    for (std::int64_t i = 0; i < element_group; i += lanes_of<D>) hn::StoreU(load_widened(D{}, from + i), D{}, to + i);
  }
}

// The tail goes through the same instructions, so that not even a NaN's payload depends on its position.
template <class To, class From>
void convert_halves(const void* const* operands, unsigned uniform, void* result, std::int64_t count) {
  Cursor<From, element_group> cursor(operands[0], (uniform & 1U) != 0);
  To* to = static_cast<To*>(result);
  for (; count >= element_group; count -= element_group, to += element_group) convert_group(cursor.next(), to);
  if (count == 0) return;
  std::array<From, element_group> rest{};
  std::array<To, element_group> converted;
  std::copy_n(cursor.at, count, rest.begin());
  convert_group(rest.data(), converted.data());
  std::copy_n(converted.begin(), count, to);
}

template <class To, DType dtype>
struct Cast : Pointwise<Cast<To, dtype>, 1> {
  static constexpr DType result = dtype;
  static constexpr auto name =
      std::array{"to_f32", "to_f64", "to_i64", "to_boolean", "to_bf16", "to_f16"}[static_cast<std::size_t>(result)];
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return w.cast(w.x(), result); }};
  static constexpr Notation notation{.form = is_float(result) ? Form::identity : Form::call};
  static constexpr StablehloForm stablehlo = cast_on_device;

  // Only f32 is made from a half, and a half only from f32 or f64.
  template <class T>
  requires(kernels::HalfWidth<To> ? std::floating_point<T>
                                  : kernels::HalfWidth<T>&& dtype == f32) static constexpr kernels::Loop own_loop() {
    return convert_halves<To, T>;
  }

  template <class T>
  requires(!kernels::HalfWidth<To>) static To element(T x) { return static_cast<To>(x); }

  static Tensor derivative(const RuleInputs& r) { return r.g.to(widened(r.node.inputs()[0]->dtype)); }
};

using ToF32 = Cast<float, f32>;
using ToF64 = Cast<double, f64>;
using ToI64 = Cast<std::int64_t, i64>;
using ToBoolean = Cast<bool, boolean>;
using ToBf16 = Cast<kernels::BrainFloat, bf16>;
using ToF16 = Cast<kernels::Half, f16>;

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(to_f32_op, ToF32);
PULLBACK_POINTWISE_OP(to_f64_op, ToF64);
PULLBACK_POINTWISE_OP(to_i64_op, ToI64);
PULLBACK_POINTWISE_OP(to_boolean_op, ToBoolean);
PULLBACK_POINTWISE_OP(to_bf16_op, ToBf16);
PULLBACK_POINTWISE_OP(to_f16_op, ToF16);

void check_fits_i64(const Node& node, const Attributes& /*none*/) {
  with_float_type(node.dtype, [&]<class T>(T) {
    T largest = 0;
    const RowMajor as_they_lie(node, in_order_of(node, node));
    kernels::fold(kernels::Fold::magnitude, as_they_lie.elements<T>(), {1, node.size, 1}, &largest);
    if (std::isless(largest, T{0x1p63})) return;
    const RowMajor values(node);
    for (std::int64_t i = 0; i < node.size; ++i) {
      const double value = values.elements<T>()[i];
      if (!(value >= -0x1p63 && value < 0x1p63))
        fail("to", "element ", i, " of ", node, " is ", value, ", which no i64 holds");
    }
  });
}

hlo::Value fit_i64(const LoweredOp& op) { return (op.x[0] >= -0x1p63) & (op.x[0] < 0x1p63); }

}  // namespace

Tensor Tensor::to(DType dtype) const {
  const DType own = node_of(*this, "to").dtype;
  if (dtype == own || (modes.checking && is_float(dtype) && own == f64)) {
    if (!node_->has(trait::weak)) return unchanged(*this);
    Tensor firm = depend(*this, *this);
    node_of(firm).remove(trait::weak);
    return firm;
  }
  if (dtype == f32) return apply<to_f32_op>(*this);
  if (is_half(own)) return to(f32).to(dtype);
  if (is_half(dtype) && !is_float(own)) return to(f64).to(dtype);
  if (is_half(dtype)) return dtype == bf16 ? apply<to_bf16_op>(*this) : apply<to_f16_op>(*this);
  if (dtype == f64) return apply<to_f64_op>(*this);
  if (dtype == boolean) return apply<to_boolean_op>(*this);
  if (is_float(own)) check_elements<check_fits_i64, fit_i64>(*node_, {});
  return apply<to_i64_op>(*this);
}

void Tensor::copy_as(DType dtype, void* out, std::size_t count) const {
  if (is_unknown(node_of(*this, "copy_to"))) refuse_reading(*node_);
  if (modes.recorder != nullptr) modes.recorder->reading(*node_);
  const ModeScope plain({.tracking = false});
  const Tensor converted = to(dtype);
  const Node& node = value_of(converted, "copy_to");
  if (count != static_cast<std::size_t>(node.size))
    fail("copy_to", "the span holds ", count, " elements, but the tensor is ", node);
  if (count > 0) kernels::gather_all(source_of(node, node.shape), out);
}

}  // namespace pullback
#endif
