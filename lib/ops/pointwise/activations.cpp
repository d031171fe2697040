// Activation functions.
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

// Where exp(−x) overflows, the quotient is the right limit, 0.
struct Sigmoid : Pointwise<Sigmoid, 1> {
  static constexpr auto name = "sigmoid";
  static constexpr OnnxExport onnx{"Sigmoid"};
  static constexpr Notation notation{.text = "σ(#0)", .latex = "\\sigma(#0)"};
  static constexpr double cost = 0.6;
  template <class V>
  static V vector(V x) {
    return hn::Div(splat(x, 1), hn::Add(splat(x, 1), simd::exp(hn::Neg(x))));
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_sigmoid<RuleInputs>;
};

struct Tanh : Pointwise<Tanh, 1> {
  static constexpr auto name = "tanh";
  static constexpr OnnxExport onnx{"Tanh"};
  static constexpr Notation notation{.latex = "\\tanh(#0)"};
  static constexpr double cost = 0.7;
  template <class V>
  static V vector(V x) {
    return simd::tanh(x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_tanh<RuleInputs>;
};

struct Relu : Pointwise<Relu, 1> {
  static constexpr auto name = "relu";
  static constexpr OnnxExport onnx{"Relu"};
  template <class V>
  static V vector(V x) {
    return hn::IfThenZeroElse(hn::Le(x, splat(x, 0)), x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_relu<RuleInputs>;
};

struct Softplus : Pointwise<Softplus, 1> {
  static constexpr auto name = "softplus";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Softplus"};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x) {
    return hn::Add(Relu::vector(x), simd::softplus_excess(x));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_softplus<RuleInputs>;
};

struct Heaviside : Pointwise<Heaviside, 1> {
  static constexpr auto name = "step";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto step = w.cast(w.add("GreaterOrEqual", {w.x(), w.number(0)}), w.node().dtype);
    return w.add("Where", {w.add("IsNaN", {w.x()}), w.number(std::nan("")), step});
  }};
  template <class V>
  static V vector(V x) {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenElseZero(hn::Ge(x, splat(x, 0)), splat(x, 1)));
  }
  static constexpr auto derivative = zero_derivative;
};

struct Silu : Pointwise<Silu, 1> {
  static constexpr auto name = "silu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto x = bounded_below(w);
    return w.add("Mul", {x, w.add("Sigmoid", {x})});
  }};
  static constexpr double cost = 0.6;
  template <class V>
  static V vector(V x) {
    return vanishing_product(Sigmoid::vector(x), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) { return silu_chain(r.g, r.x()); }
};

struct SiluChain : Pointwise<SiluChain, 2> {
  static constexpr auto name = "silu_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    const Tensor s = sigmoid(x[1]);
    return chain(x[0], s + times_vanishing(x[1], s * (1 - s)));
  }
  static constexpr double cost = 0.6;
  template <class V>
  static V vector(V g, V x) {
    const V s = Sigmoid::vector(x);
    return chained(g, hn::Add(s, vanishing_product(hn::Mul(s, hn::Sub(splat(x, 1), s)), x)));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = through_expansion;
};

// The second operand of these two is always a constant. At the kink the slope is the left one, as for relu.
struct LeakyRelu : Pointwise<LeakyRelu, 2> {
  static constexpr auto name = "leaky_relu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    if (literal_value(*w.node().inputs()[1]) == 0) return w.add("Relu", {w.x()});
    return w.add("Where", {w.add("Greater", {w.x(), w.number(0)}), w.x(), w.add("Mul", w.inputs())});
  }};
  template <class V>
  static V vector(V x, V slope) {
    return hn::IfThenElse(hn::Le(x, splat(x, 0)), vanishing_product(slope, x), x);
  }
  static constexpr ReadsByInput reads{reads_inputs};
  static Tensor derivative(const RuleInputs& r) { return leaky_relu_chain(r.g, r.x(), r.x(1)); }
};

struct LeakyReluChain : Pointwise<LeakyReluChain, 3> {
  static constexpr auto name = "leaky_relu_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return where(x[1] > 0, x[0], chain_constant(x[0], x[2]));
  }
  template <class V>
  static V vector(V g, V x, V slope) {
    const V left = selected_where(hn::Or(is_selected(g), hn::Eq(slope, splat(g, 0))), hn::Mul(g, slope));
    return hn::IfThenElse(hn::Gt(x, splat(x, 0)), g, left);
  }
  static constexpr ReadsByInput reads{reads_second | reads_third};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? leaky_relu_chain(r.g, r.x(1), r.x(2)) : Tensor();
  }
};

struct Elu : Pointwise<Elu, 2> {
  static constexpr auto name = "elu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Where",
                 {w.add("Greater", {w.x(), w.number(0)}), w.x(), w.add("Mul", {w.x(1), w.add("Elu", {w.x()})})});
  }};
  static constexpr double cost = 1.5;
  template <class V>
  static V vector(V x, V alpha) {
    return hn::IfThenElse(hn::Le(x, splat(x, 0)), hn::Mul(alpha, simd::expm1(x)), x);
  }
  static constexpr ReadsByInput reads{reads_inputs};
  static Tensor derivative(const RuleInputs& r) { return elu_chain(r.g, r.x(), r.x(1)); }
};

struct EluChain : Pointwise<EluChain, 3> {
  static constexpr auto name = "elu_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return chain(x[0], where(x[1] > 0, 1, x[2] * exp(x[1])));
  }
  static constexpr double cost = 0.5;
  template <class V>
  static V vector(V g, V x, V alpha) {
    return chained(g, hn::IfThenElse(hn::Gt(x, splat(x, 0)), splat(x, 1), hn::Mul(alpha, simd::exp(x))));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = through_expansion;
};

// The same function as leaky_relu, for a slope that is learned.
struct Prelu : Pointwise<Prelu, 2> {
  static constexpr auto name = "prelu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    // A slope of 0 stops −∞.
    const auto floor = w.add("Where", {w.add("Equal", {w.x(1), w.number(0)}), w.number(-1e30), w.number(-HUGE_VAL)});
    return w.add("PRelu", {w.add("Max", {w.x(), floor}), w.x(1)});
  }};
  template <class V>
  static V vector(V x, V slope) {
    return LeakyRelu::vector(x, slope);
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_first};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? chain(r.g, where(r.x() > 0, 1, r.x(1))) : chain(r.g, clip(r.x(), -HUGE_VAL, 0));
  }
};

struct Hardswish : Pointwise<Hardswish, 1> {
  static constexpr auto name = "hardswish";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return w.add("HardSwish", {bounded_below(w)}); }};
  template <class V>
  static V vector(V x) {
    const V gate = simd::size_up_to(Relu::vector(hn::Add(x, splat(x, 3))), 6);
    return vanishing_product(hn::Mul(gate, splat(x, 1.0 / 6)), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) { return chain(r.g, hardswish_slope(r.x())); }
};

struct HardswishSlope : Pointwise<HardswishSlope, 1> {
  static constexpr auto name = "hardswish_slope";
  static constexpr bool only_loops = true;
  template <class V>
  static V vector(V x) {
    const V between = hn::MulAdd(x, splat(x, 1.0 / 3), splat(x, 0.5));
    return hn::IfThenZeroElse(hn::Le(x, splat(x, -3)), hn::IfThenElse(hn::Ge(x, splat(x, 3)), splat(x, 1), between));
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) { return chain_constant(r.g, (abs(r.x()) < 3) / 3); }
};

// With n = eˣ (eˣ + 2), tanh(softplus(x)) is n / (n + 2).
struct Mish : Pointwise<Mish, 1> {
  static constexpr auto name = "mish";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto x = bounded_below(w);
    return w.add("Mul", {x, w.add("Tanh", {w.add("Softplus", {x})})});
  }};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    const V grown = simd::exp(hn::IfThenElse(hn::Gt(x, splat(x, 20)), splat(x, 20), x));
    const V n = hn::Mul(grown, hn::Add(grown, splat(x, 2)));
    return vanishing_product(hn::Div(n, hn::Add(n, splat(x, 2))), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) {
    const Tensor gate = tanh(softplus(r.x()));
    return chain(r.g, gate + times_vanishing(r.x(), sigmoid(r.x()) * (1 - square(gate))));
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(sigmoid_op, Sigmoid);
PULLBACK_POINTWISE_OP(tanh_op, Tanh);
PULLBACK_POINTWISE_OP(relu_op, Relu);
PULLBACK_POINTWISE_OP(softplus_op, Softplus);
PULLBACK_POINTWISE_OP(step_op, Heaviside);
PULLBACK_POINTWISE_OP(silu_op, Silu);
PULLBACK_POINTWISE_OP(leaky_relu_op, LeakyRelu);
PULLBACK_POINTWISE_OP(elu_op, Elu);
PULLBACK_POINTWISE_OP(hardswish_op, Hardswish);
PULLBACK_POINTWISE_OP(hardswish_slope_op, HardswishSlope);
PULLBACK_POINTWISE_OP(mish_op, Mish);
PULLBACK_POINTWISE_OP(prelu_op, Prelu);
PULLBACK_POINTWISE_OP(silu_chain_op, SiluChain);
PULLBACK_POINTWISE_OP(leaky_relu_chain_op, LeakyReluChain);
PULLBACK_POINTWISE_OP(elu_chain_op, EluChain);
}  // namespace

Tensor sigmoid(const Tensor& x) { return apply_promoted<sigmoid_op>({}, x); }
Tensor tanh(const Tensor& x) { return apply_promoted<tanh_op>({}, x); }
Tensor relu(const Tensor& x) { return apply_promoted<relu_op>({}, x); }
Tensor softplus(const Tensor& x) { return apply_promoted<softplus_op>({}, x); }
Tensor step(const Tensor& x) { return apply_promoted<step_op>({}, x); }

Tensor silu(const Tensor& x) { return apply_promoted<silu_op>({}, x); }
Tensor hardswish(const Tensor& x) { return apply_promoted<hardswish_op>({}, x); }
Tensor mish(const Tensor& x) { return apply_promoted<mish_op>({}, x); }
Tensor detail::hardswish_slope(const Tensor& x) { return apply<hardswish_slope_op>(x); }

Tensor leaky_relu(const Tensor& x, double slope) { return apply_promoted<leaky_relu_op>({}, x, slope); }
Tensor detail::prelu(const Tensor& x, const Tensor& slope) { return apply_promoted<prelu_op>({}, x, slope); }
Tensor elu(const Tensor& x, double alpha) { return apply_promoted<elu_op>({}, x, alpha); }

Tensor detail::silu_chain(const Tensor& g, const Tensor& x) { return apply<silu_chain_op>(g, x); }
Tensor detail::elu_chain(const Tensor& g, const Tensor& x, const Tensor& alpha) {
  return apply<elu_chain_op>(g, x, alpha);
}
Tensor detail::leaky_relu_chain(const Tensor& g, const Tensor& x, const Tensor& slope) {
  return set_selective(apply<leaky_relu_chain_op>(g, x, slope), is_selective(g) || literal_value(node_of(slope)) == 0);
}

}  // namespace pullback
#endif
