// Sums, products and quotients. Integers wrap around on overflow, as in NumPy.
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using Wrapping = std::uint64_t;

struct Add : Pointwise<Add, 2> {
  static constexpr auto name = "add";
  static constexpr bool needs_no_trap_guard = true;
  static constexpr OnnxExport onnx{"Add"};
  static constexpr Notation notation{.form = Form::sum};
  template <class V>
  static V vector(V a, V b) {
    return hn::Add(a, b);
  }
  template <Integer T>
  static T element(T a, T b) {
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  }
  static constexpr auto derivative = slopes::of_sum<RuleInputs>;
};

struct Subtract : Pointwise<Subtract, 2> {
  static constexpr auto name = "subtract";
  static constexpr bool needs_no_trap_guard = true;
  static constexpr OnnxExport onnx{"Sub"};
  static constexpr Notation notation{.form = Form::difference};
  template <class V>
  static V vector(V a, V b) {
    return hn::Sub(a, b);
  }
  template <Integer T>
  static T element(T a, T b) {
    return static_cast<T>(static_cast<Wrapping>(a) - static_cast<Wrapping>(b));
  }
  static Tensor derivative(const RuleInputs& r) {
    if (r.wanted == 0) return r.g;
    const bool shrinks = node_of(r.g).size != r.node.inputs()[1]->size || is_watched();
    return chain_negate(shrinks ? summed_to(r.g, r.wanted_shape()) : r.g);
  }
};

struct Negate : Pointwise<Negate, 1> {
  static constexpr auto name = "negate";
  static constexpr OnnxExport onnx{"Neg"};
  static constexpr Notation notation{.form = Form::negation};
  template <class V>
  static V vector(V x) {
    return hn::Neg(x);
  }
  template <Integer T>
  static T element(T x) {
    return Subtract::element<T>(0, x);
  }
  static constexpr auto derivative = slopes::of_negation<RuleInputs>;
};

struct Multiply : Pointwise<Multiply, 2> {
  static constexpr auto name = "multiply";
  static constexpr bool needs_no_trap_guard = true;
  static constexpr OnnxExport onnx{"Mul"};
  static constexpr Notation notation{.form = Form::product};
  template <class V>
  static V vector(V a, V b) {
    return hn::Mul(a, b);
  }
  template <Integer T>
  static T element(T a, T b) {
    return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static constexpr auto derivative = slopes::of_product<RuleInputs>;
};

struct Divide : Pointwise<Divide, 2> {
  static constexpr auto name = "divide";
  static constexpr OnnxExport onnx{"Div"};
  static constexpr Notation notation{.form = Form::quotient};
  static constexpr double cost = 0.2;
  template <class V>
  static V vector(V a, V b) {
    return hn::Div(a, b);
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static constexpr auto derivative = slopes::of_quotient<RuleInputs>;
};

struct Square : Pointwise<Square, 1> {
  static constexpr auto name = "square";
  static constexpr bool needs_no_trap_guard = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return w.add("Mul", {w.x(), w.x()}); }};
  static constexpr Notation notation{.form = Form::power, .text = "#0²", .latex = "{#0}^{2}"};
  template <class V>
  static V vector(V x) {
    return hn::Mul(x, x);
  }
  template <Integer T>
  static T element(T x) {
    return Multiply::element(x, x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_square<RuleInputs>;
};

struct Sqrt : Pointwise<Sqrt, 1> {
  static constexpr auto name = "sqrt";
  static constexpr OnnxExport onnx{"Sqrt"};
  static constexpr Notation notation{.text = "√(#0)", .latex = "\\sqrt{#0}"};
  static constexpr double cost = 0.25;
  template <class V>
  static V vector(V x) {
    return hn::Sqrt(x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_sqrt<RuleInputs>;
};

struct Rescale : Pointwise<Rescale, 4> {
  static constexpr auto name = "rescale";
  static Tensor expansion(const Node& /*node*/, Operands x) { return (x[0] - x[1]) * x[2] + x[3]; }
  template <class V>
  static V vector(V x, V centre, V scale, V shift) {
    return hn::MulAdd(hn::Sub(x, centre), scale, shift);
  }
  static constexpr ReadsByInput reads{reads_third, reads_third, reads_first | reads_second};
  static Tensor derivative(const RuleInputs& r) {
    if (r.wanted >= 2) return r.wanted == 2 ? chain(r.g, r.x(0) - r.x(1)) : r.g;
    const Tensor scaled = slopes::times_operand(r.g, r, 2);
    return r.wanted == 0 ? scaled : chain_negate(scaled);
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(add_op, Add);
PULLBACK_POINTWISE_OP(subtract_op, Subtract);
PULLBACK_POINTWISE_OP(negate_op, Negate);
PULLBACK_POINTWISE_OP(multiply_op, Multiply);
PULLBACK_POINTWISE_OP(divide_op, Divide);
PULLBACK_POINTWISE_OP(square_op, Square);
PULLBACK_POINTWISE_OP(sqrt_op, Sqrt);
PULLBACK_POINTWISE_OP(rescale_op, Rescale);
}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return apply_promoted<add_op, Domain::numbers>({}, a, b); }

// A gradient in a user's rule keeps its selected zeros.
Tensor operator-(const Operand& a, const Operand& b) {
  if (is_selective(b)) return a + chain_negate(*b.tensor());
  if (is_selective(a)) return a + apply_promoted<subtract_op>({}, 0, b);  // Which is never −0.
  return apply_promoted<subtract_op, Domain::numbers>({}, a, b);
}

Tensor operator-(const Tensor& x) {
  return is_selective(x) ? chain_negate(x) : apply_promoted<negate_op, Domain::numbers>({}, x);
}

Tensor operator*(const Operand& a, const Operand& b) {
  if (is_selective(b)) return is_selective(a) ? chain_both(a, b) : b * a;
  if (!is_selective(a)) return apply_promoted<multiply_op, Domain::numbers>({}, a, b);
  const bool is_constant =
      b.tensor() == nullptr || !is_float(b.tensor()->dtype()) || node_of(*b.tensor()).has(trait::weak);
  return is_constant ? chain_constant(a, b) : chain(a, b);
}

Tensor operator/(const Operand& a, const Operand& b) {
  return is_selective(a) ? chain_divide(a, b) : apply_promoted<divide_op>({}, a, b);
}

Tensor square(const Tensor& x) { return apply_promoted<square_op, Domain::numbers>({}, x); }
Tensor sqrt(const Tensor& x) { return apply_promoted<sqrt_op>({}, x); }

Tensor detail::rescaled(const Tensor& x, const Tensor& centre, const Tensor& scale, const Operand& shift) {
  return apply_promoted<rescale_op>({}, x, centre, scale, shift);
}

}  // namespace pullback
#endif
