// Ops that choose between values.
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// The gradient where `condition` is `taken`, and a selected zero elsewhere.
Tensor only_where(const Tensor& condition, const Tensor& g, bool taken = true) {
  const Tensor none = selected_zero(g.dtype());
  return taken ? where(condition, g, none) : where(condition, none, g);
}

struct Where : Pointwise<Where, 3> {
  static constexpr auto name = "where";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return hlo::select(op.x[0], op.x[1], op.x[2]); }};
  static constexpr OnnxExport onnx{.type = "Where", .needs_numbers = true};
  // The condition is read as a byte, which compilers vectorise more readily than a bool.
  template <class T>
  static T element(std::uint8_t condition, T a, T b) {
    return condition != 0 ? a : b;
  }
  static constexpr ReadsByInput reads{0, reads_first, reads_first};
  static Tensor derivative(const RuleInputs& r) { return only_where(r.x(), r.g, r.wanted == 1); }
};

// 1 or 0, with no pass over booleans.
struct Indicator : Pointwise<Indicator, 2> {
  static constexpr auto name = "indicator_of_extreme";
  static Tensor expansion(const Node& node, Operands x) { return ((x[0] == x[1]) | isnan(x[0])).to(node.dtype); }
  template <class V>
  static V vector(V a, V b) {
    return hn::IfThenElseZero(hn::Or(hn::Eq(a, b), hn::IsNaN(a)), splat(a, 1));
  }
};

/// The part of a maximum's gradient that goes to `winner`: all of it, none, or half at a tie, which keeps the slope of
/// maximum(x, x) at 1. Beside a NaN neither operand has lost, so that no zero hides it.
struct Share : Pointwise<Share, 3> {
  static constexpr auto name = "share_of_maximum";
  static Tensor expansion(const Node& node, Operands x) {
    return chain_constant(x[0], 1 - ((x[1] < x[2]).to(node.dtype) + (x[1] <= x[2]).to(node.dtype)) / 2);
  }
  static constexpr bool selects = true;
  template <class V>
  static V vector(V g, V winner, V loser) {
    const V share = hn::IfThenElse(hn::Eq(winner, loser), splat(g, 0.5), splat(g, 1));
    return hn::IfThenElse(hn::Lt(winner, loser), splat(g, -0.0), chained(g, share));
  }
  static constexpr ReadsByInput reads{reads_second | reads_third};
  static constexpr auto derivative = slopes::of_share<RuleInputs>;
};

struct Maximum : Pointwise<Maximum, 2> {
  static constexpr auto name = "maximum";
  static hlo::Value integer_stablehlo(const LoweredOp& op) { return hlo::map("maximum", op.x[0], op.x[1]); }
  static constexpr OnnxExport onnx{
      .write = [](OnnxWriter& w) { return w.add(w.node().dtype == boolean ? "Or" : "Max", w.inputs()); }};
  static constexpr Notation notation{.text = "max(#0, #1)", .latex = "\\max(#0, #1)"};
  template <class V>
  static V vector(V a, V b) {
    return larger(a, b);
  }
  template <std::integral T>
  static T element(T a, T b) {
    return a > b ? a : b;
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_maximum<RuleInputs>;
};

struct Minimum : Pointwise<Minimum, 2> {
  static constexpr auto name = "minimum";
  static hlo::Value integer_stablehlo(const LoweredOp& op) { return hlo::map("minimum", op.x[0], op.x[1]); }
  static constexpr OnnxExport onnx{
      .write = [](OnnxWriter& w) { return w.add(w.node().dtype == boolean ? "And" : "Min", w.inputs()); }};
  static constexpr Notation notation{.text = "min(#0, #1)", .latex = "\\min(#0, #1)"};
  template <class V>
  static V vector(V a, V b) {
    return hn::Neg(larger(hn::Neg(a), hn::Neg(b)));
  }
  template <std::integral T>
  static T element(T a, T b) {
    return a < b ? a : b;
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_minimum<RuleInputs>;
};

struct Abs : Pointwise<Abs, 1> {
  static constexpr auto name = "abs";
  static constexpr OnnxExport onnx{"Abs"};
  static constexpr Notation notation{.text = "|#0|", .latex = "\\lvert #0 \\rvert"};
  template <class V>
  static V vector(V x) {
    return hn::Abs(x);
  }
  template <Integer T>
  static T element(T x) {
    return x < 0 ? static_cast<T>(0 - static_cast<std::uint64_t>(x)) : x;
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_abs<RuleInputs>;
};

struct Sign : Pointwise<Sign, 1> {
  static constexpr auto name = "sign";
  static hlo::Value integer_stablehlo(const LoweredOp& op) { return hlo::map("sign", op.x[0]); }
  static constexpr OnnxExport onnx{"Sign"};
  template <class V>
  static V vector(V x) {
    return hn::IfThenElse(hn::IsNaN(x), x, zero_where_zero(x, hn::CopySign(splat(x, 1), x)));
  }
  template <Integer T>
  static T element(T x) {
    return T{x > 0} - T{x < 0};
  }
  static constexpr auto derivative = zero_derivative;
};

// On a bound the gradient goes to x, so that a value which was clipped can still move.
struct Clip : Pointwise<Clip, 3> {
  static constexpr auto name = "clip";
  static hlo::Value integer_stablehlo(const LoweredOp& op) {
    return hlo::map("minimum", hlo::map("maximum", op.x[0], op.x[1]), op.x[2]);
  }
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Min", {w.add("Max", {w.x(), w.x(1)}), w.x(2)});
  }};
  template <class V>
  static V vector(V x, V low, V high) {
    return Minimum::vector(larger(x, low), high);
  }
  template <Integer T>
  static T element(T x, T low, T high) {
    return std::min(std::max(x, low), high);
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs, reads_inputs};
  static Tensor derivative(const RuleInputs& r) {
    if (r.wanted == 0) return within_bounds(r.g, r.x(0), r.x(1), r.x(2));
    const Tensor above = (r.x(0) > r.x(2)) | (r.x(1) > r.x(2));
    return only_where(r.wanted == 2 ? above : (r.x(0) < r.x(1)) & !above, r.g);
  }
};

struct WithinBounds : Pointwise<WithinBounds, 4> {
  static constexpr auto name = "within_bounds";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return only_where((x[1] > x[3]) | (x[2] > x[3]) | (x[1] < x[2]), x[0], false);
  }
  static constexpr bool selects = true;
  template <class V>
  static V vector(V g, V x, V low, V high) {
    return hn::IfThenElse(hn::Or(hn::Or(hn::Gt(x, high), hn::Gt(low, high)), hn::Lt(x, low)), splat(g, -0.0), g);
  }
  static constexpr ReadsByInput reads{reads_second | reads_third | reads_later};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? within_bounds(r.g, r.x(1), r.x(2), r.any_input(3)) : Tensor();
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(where_op, Where);
PULLBACK_POINTWISE_OP(maximum_op, Maximum);
PULLBACK_POINTWISE_OP(minimum_op, Minimum);
PULLBACK_POINTWISE_OP(abs_op, Abs);
PULLBACK_POINTWISE_OP(sign_op, Sign);
PULLBACK_POINTWISE_OP(clip_op, Clip);
PULLBACK_POINTWISE_OP(indicator_op, Indicator);
PULLBACK_POINTWISE_OP(share_op, Share);
PULLBACK_POINTWISE_OP(within_bounds_op, WithinBounds);

}  // namespace

Tensor detail::indicator_of_extreme(const Tensor& x, const Tensor& extreme) { return apply<indicator_op>(x, extreme); }
Tensor detail::share_of(const Tensor& g, const Tensor& winner, const Tensor& loser) {
  return apply<share_op>(g, winner, loser);
}
Tensor detail::within_bounds(const Tensor& g, const Tensor& x, const Tensor& low, const Tensor& high) {
  return apply<within_bounds_op>(g, x, low, high);
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const Node& flags = node_of(condition, "where");
  if (flags.dtype != boolean) fail("where", "the condition must be boolean, but ", flags, " is ", flags.dtype);
  const Promotion dtype = common_dtype(std::array{&a, &b}, Domain::any, "where");
  return apply<where_op>(condition, convert(a, dtype), convert(b, dtype));
}

Tensor maximum(const Operand& a, const Operand& b) { return apply_promoted<maximum_op, Domain::any>({}, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return apply_promoted<minimum_op, Domain::any>({}, a, b); }
Tensor abs(const Tensor& x) { return apply_promoted<abs_op, Domain::numbers>({}, x); }
Tensor sign(const Tensor& x) { return apply_promoted<sign_op, Domain::numbers>({}, x); }

Tensor clip(const Tensor& x, const Operand& low, const Operand& high) {
  if (low.tensor() == nullptr && high.tensor() == nullptr && !(low.number().real <= high.number().real)) {
    fail("clip", "the low bound ", low.number().real, " is not below the high bound ", high.number().real);
  }
  return apply_promoted<clip_op, Domain::numbers>({}, x, low, high);
}

}  // namespace pullback
#endif
