// Circular and hyperbolic functions, and their inverses.
#include <numbers>

#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// SLEEF reduces every lane another way if any is large, so each range is computed without the others.
template <class V, class Quick, class Wide>
HWY_INLINE V range_by_range(V x, Quick quick, Wide wide) {
  const auto is_usual = hn::Lt(hn::Abs(x), splat(x, simd::is_single<V> ? 62 : 15));
  if (hn::AllTrue(hn::DFromV<V>{}, is_usual)) return quick(x);
  const auto is_small = hn::Lt(hn::Abs(x), splat(x, 125));
  V result = hn::IfThenElse(is_usual, quick(hn::IfThenElseZero(is_usual, x)), wide(x));
  if (const auto is_between = hn::AndNot(is_usual, is_small); !hn::AllFalse(hn::DFromV<V>{}, is_between))
    result = hn::IfThenElse(is_between, wide(hn::IfThenElseZero(is_between, x)), result);
  return result;
}

struct Sin : Pointwise<Sin, 1> {
  static constexpr auto name = "sin";
  static constexpr StablehloForm stablehlo{"sine"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Sin"};
  static constexpr Notation notation{.latex = "\\sin(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return range_by_range(
        x, [](V v) { return sleef::quick_sin(v); }, [](V v) { return sleef::sin(v); });
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_sin<RuleInputs>;
};

struct Cos : Pointwise<Cos, 1> {
  static constexpr auto name = "cos";
  static constexpr StablehloForm stablehlo{"cosine"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Cos"};
  static constexpr Notation notation{.latex = "\\cos(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return range_by_range(
        x, [](V v) { return sleef::quick_cos(v); }, [](V v) { return sleef::cos(v); });
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_cos<RuleInputs>;
};

struct Tan : Pointwise<Tan, 1> {
  static constexpr auto name = "tan";
  static constexpr StablehloForm stablehlo{"chlo.tan"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Tan"};
  static constexpr double cost = 1.5;
  template <class V>
  static V vector(V x) {
    return range_by_range(
        x, [](V v) { return sleef::quick_tan(v); }, [](V v) { return sleef::tan(v); });
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_tan<RuleInputs>;
};

struct Atan2 : Pointwise<Atan2, 2> {
  static constexpr auto name = "atan2";
  static constexpr StablehloForm stablehlo{"atan2"};
  static constexpr bool only_loops = true;
  static constexpr double cost = 2.5;
  template <class V>
  static V vector(V y, V x) {
    return sleef::atan2(y, x);
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_atan2<RuleInputs>;
};

struct Hypot : Pointwise<Hypot, 2> {
  static constexpr auto name = "hypot";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) { return hlo::hypot(op.x[0], op.x[1]); }};
  // Over the larger side, so that no square overflows. The sides are chosen by `Where`, which keeps the slopes at a
  // tie.
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto a = w.add("Abs", {w.x(0)});
    const auto b = w.add("Abs", {w.x(1)});
    const auto is_second = w.add("Less", {a, b});
    const auto larger = w.add("Where", {is_second, b, a});
    const auto smaller = w.add("Where", {is_second, a, b});
    const auto one = w.number(1);
    const auto infinity = w.number(HUGE_VAL);
    const auto ratio = w.add("Div", {smaller, w.add("Where", {w.add("Equal", {larger, w.number(0)}), one, larger})});
    const auto length = w.add("Mul", {larger, w.add("Sqrt", {w.add("Add", {w.add("Mul", {ratio, ratio}), one})})});
    const auto is_infinite = w.add("Or", {w.add("Equal", {a, infinity}), w.add("Equal", {b, infinity})});
    return w.add("Where", {is_infinite, infinity, length});
  }};
  static constexpr bool only_loops = true;
  static constexpr double cost = 1;
  template <class V>
  static V vector(V a, V b) {
    return sleef::hypot(a, b);
  }
  static constexpr ReadsByInput reads{reads_first | reads_result, reads_second | reads_result};
  static constexpr auto derivative = slopes::of_hypot<RuleInputs>;
};

struct Asin : Pointwise<Asin, 1> {
  static constexpr auto name = "asin";
  static constexpr StablehloForm stablehlo{"chlo.asin"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Asin"};
  static constexpr Notation notation{.latex = "\\arcsin(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return sleef::asin(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_asin<RuleInputs>;
};

struct Acos : Pointwise<Acos, 1> {
  static constexpr auto name = "acos";
  static constexpr StablehloForm stablehlo{"chlo.acos"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Acos"};
  static constexpr Notation notation{.latex = "\\arccos(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return sleef::acos(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_acos<RuleInputs>;
};

struct Atan : Pointwise<Atan, 1> {
  static constexpr auto name = "atan";
  static constexpr StablehloForm stablehlo{"chlo.atan"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Atan"};
  static constexpr Notation notation{.latex = "\\arctan(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return sleef::atan(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_atan<RuleInputs>;
};

/// SLEEF's sinh and cosh overflow where eˣ does, which is before they must.
template <class V>
HWY_INLINE V up_to_overflow(V x, V usual) {
  return unless(hn::Gt(hn::Abs(x), splat(x, simd::usual_exponent<V>)), usual, [&] {
    const V root = sleef::exp(hn::Mul(hn::Abs(x), splat(x, 0.5)));
    return hn::CopySign(hn::Mul(hn::Mul(root, splat(x, 0.5)), root), usual);
  });
}

struct Sinh : Pointwise<Sinh, 1> {
  static constexpr auto name = "sinh";
  static constexpr StablehloForm stablehlo{"chlo.sinh"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Sinh"};
  static constexpr Notation notation{.latex = "\\sinh(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return up_to_overflow(x, sleef::sinh(x));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_sinh<RuleInputs>;
};

struct Cosh : Pointwise<Cosh, 1> {
  static constexpr auto name = "cosh";
  static constexpr StablehloForm stablehlo{"chlo.cosh"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Cosh"};
  static constexpr Notation notation{.latex = "\\cosh(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return up_to_overflow(x, sleef::cosh(x));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_cosh<RuleInputs>;
};

/// SLEEF's asinh and acosh overflow where x² does. Long before that, both are log 2x.
template <class V>
HWY_INLINE V past_squares(V x, V usual) {
  return unless(hn::Gt(x, splat(x, 1e18)), usual, [&] { return hn::Add(sleef::log(x), splat(x, std::numbers::ln2)); });
}

struct Asinh : Pointwise<Asinh, 1> {
  static constexpr auto name = "asinh";
  static constexpr StablehloForm stablehlo{"chlo.asinh"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Asinh"};
  static constexpr double cost = 3;
  template <class V>
  static V vector(V x) {
    return hn::CopySign(past_squares(hn::Abs(x), sleef::asinh(x)), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_asinh<RuleInputs>;
};

struct Acosh : Pointwise<Acosh, 1> {
  static constexpr auto name = "acosh";
  static constexpr StablehloForm stablehlo{"chlo.acosh"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Acosh"};
  static constexpr double cost = 3;
  template <class V>
  static V vector(V x) {
    return past_squares(x, sleef::acosh(x));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_acosh<RuleInputs>;
};

struct Atanh : Pointwise<Atanh, 1> {
  static constexpr auto name = "atanh";
  static constexpr StablehloForm stablehlo{"chlo.atanh"};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Atanh"};
  static constexpr double cost = 3;
  template <class V>
  static V vector(V x) {
    return sleef::atanh(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_atanh<RuleInputs>;
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(sin_op, Sin);
PULLBACK_POINTWISE_OP(cos_op, Cos);
PULLBACK_POINTWISE_OP(tan_op, Tan);
PULLBACK_POINTWISE_OP(atan2_op, Atan2);
PULLBACK_POINTWISE_OP(hypot_op, Hypot);
PULLBACK_POINTWISE_OP(asin_op, Asin);
PULLBACK_POINTWISE_OP(acos_op, Acos);
PULLBACK_POINTWISE_OP(atan_op, Atan);
PULLBACK_POINTWISE_OP(sinh_op, Sinh);
PULLBACK_POINTWISE_OP(cosh_op, Cosh);
PULLBACK_POINTWISE_OP(asinh_op, Asinh);
PULLBACK_POINTWISE_OP(acosh_op, Acosh);
PULLBACK_POINTWISE_OP(atanh_op, Atanh);
}  // namespace

Tensor sin(const Tensor& x) { return apply_promoted<sin_op>({}, x); }
Tensor cos(const Tensor& x) { return apply_promoted<cos_op>({}, x); }
Tensor tan(const Tensor& x) { return apply_promoted<tan_op>({}, x); }
Tensor asin(const Tensor& x) { return apply_promoted<asin_op>({}, x); }
Tensor acos(const Tensor& x) { return apply_promoted<acos_op>({}, x); }
Tensor atan(const Tensor& x) { return apply_promoted<atan_op>({}, x); }
Tensor sinh(const Tensor& x) { return apply_promoted<sinh_op>({}, x); }
Tensor cosh(const Tensor& x) { return apply_promoted<cosh_op>({}, x); }
Tensor asinh(const Tensor& x) { return apply_promoted<asinh_op>({}, x); }
Tensor acosh(const Tensor& x) { return apply_promoted<acosh_op>({}, x); }
Tensor atanh(const Tensor& x) { return apply_promoted<atanh_op>({}, x); }
Tensor atan2(const Operand& y, const Operand& x) { return apply_promoted<atan2_op>({}, y, x); }
Tensor hypot(const Operand& a, const Operand& b) { return apply_promoted<hypot_op>({}, a, b); }

}  // namespace pullback
#endif
