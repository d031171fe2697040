// Exponentials, logarithms, powers and roots.
#include <numbers>

#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct Exp : Pointwise<Exp, 1> {
  static constexpr auto name = "exp";
  static constexpr OnnxExport onnx{"Exp"};
  static constexpr Notation notation{.latex = "\\exp(#0)"};
  static constexpr double cost = 0.5;
  template <class V>
  static V vector(V x) {
    return simd::exp(x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_exp<RuleInputs>;
};

struct Log : Pointwise<Log, 1> {
  static constexpr auto name = "log";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Log"};
  static constexpr Notation notation{.latex = "\\log(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return simd::log(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_log<RuleInputs>;
};

/// A device's own power goes through a logarithm, so it would round the square of a whole number.
hlo::Value lowered_power(hlo::Value x, hlo::Value p) {
  const hlo::Value square = x * x;
  hlo::Value power = hlo::map("power", x, p);
  power = hlo::select(hlo::equal(p, 1), x, power);
  power = hlo::select(hlo::equal(p, 2), square, power);
  power = hlo::select(hlo::equal(p, 3), square * x, power);
  return hlo::select(hlo::equal(p, 4), square * square, power);
}

/// In f64, so that an f32 which is a power of the base gives a whole number.
hlo::Value lowered_logarithm(const LoweredOp& op, double log_of_base) {
  return hlo::convert(hlo::log(hlo::convert(op.x[0], hlo::Scalar::f64)) / log_of_base, op.scalar());
}

struct Pow : Pointwise<Pow, 2> {
  static constexpr auto name = "pow";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return lowered_power(op.x[0], op.x[1]); }};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Pow"};
  static constexpr Notation notation{.form = Form::power, .text = "#0^#1", .latex = "{#0}^{#1}"};
  static constexpr double cost = 4;
  template <class V>
  static V vector(V x, V p) {
    // The usual exponents need no logarithm. SLEEF's x¹ also overflows for the largest x.
    const auto is = [&](double exponent) { return hn::Eq(p, splat(p, exponent)); };
    const V square = hn::Mul(x, x);
    if (hn::AllTrue(hn::DFromV<V>{}, is(2))) return square;
    if (hn::AllTrue(hn::DFromV<V>{}, is(3))) return hn::Mul(square, x);
    const auto is_whole = hn::Or(hn::Or(is(1), is(2)), hn::Or(is(3), is(4)));
    const V last = hn::IfThenElse(is(3), x, hn::IfThenElse(is(4), square, splat(x, 1)));
    const V whole = hn::IfThenElse(is(1), x, hn::Mul(square, last));
    if (hn::AllTrue(hn::DFromV<V>{}, is_whole)) return whole;
    const auto is_root = hn::And(hn::Or(is(0.5), is(-0.5)), hn::Gt(x, splat(x, 0)));
    const auto is_easy = hn::Or(hn::Or(is_whole, is_root), hn::Or(is(-1), is(-2)));
    V easy = whole;
    if (!hn::AllFalse(hn::DFromV<V>{}, is_easy)) {
      const V base = hn::IfThenElse(is_root, hn::Sqrt(hn::Abs(x)), x), inverse = hn::Div(splat(x, 1), base);
      easy = hn::IfThenElse(is_whole, whole,
                            hn::IfThenElse(is(0.5), base, hn::IfThenElse(is(-2), hn::Mul(inverse, inverse), inverse)));
    }
    return hn::AllTrue(hn::DFromV<V>{}, is_easy) ? easy : hn::IfThenElse(is_easy, easy, simd::pow(x, p));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_pow<RuleInputs>;
};

// xᵖ (log x)ᵏ, the k-th slope of xᵖ by p. Where the power is 0 it outweighs the logarithm. k is always a number.
struct PowerLog : Pointwise<PowerLog, 3> {
  static constexpr auto name = "power_log";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) {
    const hlo::Value power = lowered_power(op.x[0], op.x[1]);
    return hlo::select(hlo::equal(power, 0), 0, power * lowered_power(hlo::log(op.x[0]), op.x[2]));
  }};
  static constexpr bool only_loops = true;
  static Tensor expansion(const Node& /*node*/, Operands x) {
    const Tensor logarithms = literal_value(node_of(x[2])) == 1 ? log(x[0]) : pow(log(x[0]), x[2]);
    return times_vanishing(logarithms, pow(x[0], x[1]));
  }
  static constexpr double cost = 6;
  template <class V>
  static V vector(V x, V p, V k) {
    const V logarithm = simd::log(x);
    const bool is_first = hn::AllTrue(hn::DFromV<V>{}, hn::Eq(k, splat(k, 1)));
    return vanishing_product(Pow::vector(x, p), is_first ? logarithm : Pow::vector(logarithm, k));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_power_log<RuleInputs>;
};

/// ONNX lacks expm1 and log1p. Each is a `value` made from some u near 1, whose rounding loses a small x. `kept` is the
/// x that u really stands for, so x / kept puts back what was lost.
OnnxWriter::Name exact_near_zero(OnnxWriter& w, const OnnxWriter::Name& value, const OnnxWriter::Name& kept) {
  const auto corrected = w.add("Mul", {value, w.add("Div", {w.x(), kept})});
  const auto small = w.add("Where", {w.add("Equal", {kept, w.number(0)}), w.x(), corrected});
  return w.add("Where", {w.add("Less", {w.add("Abs", {w.x()}), w.number(1)}), small, value});
}

struct Expm1 : Pointwise<Expm1, 1> {
  static constexpr auto name = "expm1";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto u = w.add("Exp", {w.x()});
    const auto less_one = w.add("Sub", {u, w.number(1)});
    return exact_near_zero(w, less_one, w.add("Log", {u}));
  }};
  static constexpr double cost = 1.5;
  template <class V>
  static V vector(V x) {
    return simd::expm1(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_expm1<RuleInputs>;
};

struct Log1p : Pointwise<Log1p, 1> {
  static constexpr auto name = "log1p";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto u = w.add("Add", {w.x(), w.number(1)});
    const auto less_one = w.add("Sub", {u, w.number(1)});
    return exact_near_zero(w, w.add("Log", {u}), less_one);
  }};
  static constexpr double cost = 1.5;
  template <class V>
  static V vector(V x) {
    return simd::log1p(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_log1p<RuleInputs>;
};

struct Log2 : Pointwise<Log2, 1> {
  static constexpr auto name = "log2";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return lowered_logarithm(op, std::numbers::ln2); }};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Div", {w.add("Log", {w.x()}), w.number(std::numbers::ln2)});
  }};
  static constexpr Notation notation{.latex = "\\log_2(#0)"};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x) {
    return sleef::log2(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_log2<RuleInputs>;
};

struct Log10 : Pointwise<Log10, 1> {
  static constexpr auto name = "log10";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return lowered_logarithm(op, std::numbers::ln10); }};
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Div", {w.add("Log", {w.x()}), w.number(std::numbers::ln10)});
  }};
  static constexpr Notation notation{.latex = "\\log_{10}(#0)"};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x) {
    return sleef::log10(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_log10<RuleInputs>;
};

struct Cbrt : Pointwise<Cbrt, 1> {
  static constexpr auto name = "cbrt";
  static constexpr StablehloForm stablehlo{"cbrt"};
  static constexpr bool only_loops = true;
  static constexpr Notation notation{.latex = "\\sqrt[3]{#0}"};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x) {
    return sleef::cbrt(x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_cbrt<RuleInputs>;
};

struct Rsqrt : Pointwise<Rsqrt, 1> {
  static constexpr auto name = "rsqrt";
  static constexpr OnnxExport onnx{
      .write = [](OnnxWriter& w) { return w.add("Reciprocal", {w.add("Sqrt", {w.x()})}); }};
  static constexpr double cost = 0.5;
  template <class V>
  static V vector(V x) {
    return hn::Div(splat(x, 1), hn::Sqrt(x));
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_rsqrt<RuleInputs>;
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(exp_op, Exp);
PULLBACK_POINTWISE_OP(log_op, Log);
PULLBACK_POINTWISE_OP(pow_op, Pow);
PULLBACK_POINTWISE_OP(power_log_op, PowerLog);
PULLBACK_POINTWISE_OP(expm1_op, Expm1);
PULLBACK_POINTWISE_OP(log1p_op, Log1p);
PULLBACK_POINTWISE_OP(log2_op, Log2);
PULLBACK_POINTWISE_OP(log10_op, Log10);
PULLBACK_POINTWISE_OP(cbrt_op, Cbrt);
PULLBACK_POINTWISE_OP(rsqrt_op, Rsqrt);
}  // namespace

Tensor exp(const Tensor& x) { return apply_promoted<exp_op>({}, x); }
Tensor log(const Tensor& x) { return apply_promoted<log_op>({}, x); }

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.tensor() != nullptr && exponent.tensor() == nullptr && exponent.number().real == 2) {
    return square(promote(*base.tensor(), Domain::floats, "pow"));
  }
  return apply_promoted<pow_op>({}, base, exponent);
}

Tensor detail::power_log(const Tensor& x, const Tensor& p, double k) {
  return k == 0 ? pow(x, p) : apply_promoted<power_log_op>({}, x, p, k);
}

Tensor expm1(const Tensor& x) { return apply_promoted<expm1_op>({}, x); }
Tensor log1p(const Tensor& x) { return apply_promoted<log1p_op>({}, x); }
Tensor log2(const Tensor& x) { return apply_promoted<log2_op>({}, x); }
Tensor log10(const Tensor& x) { return apply_promoted<log10_op>({}, x); }
Tensor cbrt(const Tensor& x) { return apply_promoted<cbrt_op>({}, x); }
Tensor rsqrt(const Tensor& x) { return apply_promoted<rsqrt_op>({}, x); }

}  // namespace pullback
#endif
