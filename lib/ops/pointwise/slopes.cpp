// The products that pointwise rules are written in. selected_zeros.hpp says what they do with zeros.
#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "kernels/array/reduce.hpp"
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// The exporter knows from their trait which gradients may hold selected zeros. The file's own inputs have no trait, so
/// there the sign must tell, for the first `gradients` operands.
OnnxWriter::Name export_chain(OnnxWriter& w, std::string_view type, std::size_t gradients) {
  OnnxWriter::Name result = w.add(type, w.inputs());
  for (std::size_t i = 0; i < gradients; ++i) {
    const Node& operand = *w.node().inputs()[i];
    if (operand.op != nullptr || !is_symbolic(operand)) continue;
    const auto is_negative = w.add("Less", {w.add("Reciprocal", {w.x(i)}), w.number(0)});
    const auto is_selected = w.add("And", {w.add("Equal", {w.x(i), w.number(0)}), is_negative});
    result = w.add("Where", {is_selected, w.number(0), result});
  }
  return result;
}

struct Chain : Pointwise<Chain, 2> {
  static constexpr auto name = "chain";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return export_chain(w, "Mul", 1); }};
  static constexpr Notation notation{.form = Form::product};
  template <class V>
  static V vector(V g, V slope) {
    return chained(g, slope);
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static constexpr auto derivative = slopes::of_chain<RuleInputs>;
};

struct ChainConstant : Pointwise<ChainConstant, 2> {
  static constexpr auto name = "chain_constant";
  static constexpr OnnxExport onnx{"Mul"};
  static constexpr Notation notation{.form = Form::product};
  static constexpr bool selects = true;
  template <class V>
  static V vector(V g, V factor) {
    return selected_where(hn::Or(is_selected(g), hn::Eq(factor, splat(g, 0))), hn::Mul(g, factor));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static constexpr auto derivative = slopes::of_chain_constant<RuleInputs>;
};

struct ChainNegate : Pointwise<ChainNegate, 1> {
  static constexpr auto name = "chain_negate";
  static constexpr OnnxExport onnx{"Neg"};
  static constexpr Notation notation{.form = Form::negation};
  template <class V>
  static V vector(V g) {
    return negated(g);
  }
  static constexpr auto derivative = slopes::of_negation<RuleInputs>;
};

struct PlainZeros : Pointwise<PlainZeros, 1> {
  static constexpr auto name = "plain_zeros";
  static constexpr OnnxExport onnx{"Identity"};
  static constexpr Notation notation{.form = Form::identity};
  template <class V>
  static V vector(V g) {
    return hn::Add(g, splat(g, 0));
  }
  static Tensor derivative(const RuleInputs& r) { return r.g; }
};

struct ChainBoth : Pointwise<ChainBoth, 2> {
  static constexpr auto name = "chain_both";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return export_chain(w, "Mul", 2); }};
  static constexpr Notation notation{.form = Form::product};
  template <class V>
  static V vector(V a, V b) {
    return selected_where(hn::Or(is_selected(a), is_selected(b)), hn::Mul(a, b));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static constexpr auto derivative = slopes::of_chain_both<RuleInputs>;
};

struct ChainDivide : Pointwise<ChainDivide, 2> {
  static constexpr auto name = "chain_divide";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return export_chain(w, "Div", 1); }};
  static constexpr Notation notation{.form = Form::quotient};
  static constexpr double cost = 0.2;
  template <class V>
  static V vector(V g, V divisor) {
    return selected_where(is_selected(g), hn::Div(g, divisor));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static constexpr auto derivative = slopes::of_chain_divide<RuleInputs>;
};

struct QuotientOrZero : Pointwise<QuotientOrZero, 2> {
  static constexpr auto name = "quotient_or_zero";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Where", {w.add("Equal", {w.x(), w.number(0)}), w.x(), w.add("Div", w.inputs())});
  }};
  static constexpr Notation notation{.form = Form::quotient};
  static constexpr double cost = 0.2;
  template <class V>
  static V vector(V a, V b) {
    return zero_where_zero(a, hn::Div(a, b));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static constexpr auto derivative = slopes::of_quotient<RuleInputs>;
};

struct SigmoidChain : Pointwise<SigmoidChain, 2> {
  static constexpr auto name = "sigmoid_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return slopes::times_sigmoid_slope(x[0], x[1]); }
  template <class V>
  static V vector(V g, V y) {
    return chained(g, hn::Mul(y, hn::Sub(splat(y, 1), y)));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? sigmoid_chain(r.g, r.x(1)) : chain(chain_both(r.g, r.x(0)), 1 - 2 * r.x(1));
  }
};

struct TanhChain : Pointwise<TanhChain, 2> {
  static constexpr auto name = "tanh_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return slopes::times_tanh_slope(x[0], x[1]); }
  template <class V>
  static V vector(V g, V y) {
    return chained(g, hn::NegMulAdd(y, y, splat(y, 1)));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? tanh_chain(r.g, r.x(1)) : chain_negate(square_chain(chain_both(r.g, r.x(0)), r.x(1)));
  }
};

struct ReluChain : Pointwise<ReluChain, 2> {
  static constexpr auto name = "relu_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return chain_constant(x[0], greater_or_nan(x[1], 0)); }
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Where", {w.add("LessOrEqual", {w.x(1), w.number(0)}), w.number(0), w.x()});
  }};
  static constexpr bool selects = true;
  template <class V>
  static V vector(V g, V y) {
    return hn::IfThenElse(hn::Le(y, splat(y, 0)), splat(g, -0.0), g);
  }
  static constexpr ReadsByInput reads{reads_second};
  static constexpr auto derivative = slopes::of_relu_chain<RuleInputs>;
};

struct SquareChain : Pointwise<SquareChain, 2> {
  static constexpr auto name = "square_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return slopes::times_square_slope(x[0], x[1]); }
  template <class V>
  static V vector(V g, V x) {
    return chained(g, hn::Add(x, x));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? square_chain(r.g, r.x(1)) : 2 * chain_both(r.g, r.x(0));
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(chain_op, Chain);
PULLBACK_POINTWISE_OP(chain_constant_op, ChainConstant);
PULLBACK_POINTWISE_OP(chain_negate_op, ChainNegate);
PULLBACK_POINTWISE_OP(plain_zeros_op, PlainZeros);
PULLBACK_POINTWISE_OP(quotient_or_zero_op, QuotientOrZero);
PULLBACK_POINTWISE_OP(chain_both_op, ChainBoth);
PULLBACK_POINTWISE_OP(chain_divide_op, ChainDivide);
PULLBACK_POINTWISE_OP(sigmoid_chain_op, SigmoidChain);
PULLBACK_POINTWISE_OP(tanh_chain_op, TanhChain);
PULLBACK_POINTWISE_OP(relu_chain_op, ReluChain);
PULLBACK_POINTWISE_OP(square_chain_op, SquareChain);
}  // namespace

Tensor chain(const Operand& gradient, const Operand& slope) { return apply_promoted<chain_op>({}, gradient, slope); }
Tensor detail::chain_both(const Operand& a, const Operand& b) { return apply_promoted<chain_both_op>({}, a, b); }
Tensor detail::chain_divide(const Operand& g, const Operand& divisor) {
  return apply_promoted<chain_divide_op>({}, g, divisor);
}
Tensor detail::chain_negate(const Tensor& g) { return apply<chain_negate_op>(g); }
Tensor detail::quotient_or_zero(const Tensor& a, const Tensor& b) { return apply<quotient_or_zero_op>(a, b); }

Tensor detail::chain_constant(const Operand& g, const Operand& factor) {
  const Node* node = factor.tensor() == nullptr ? nullptr : &node_of(*factor.tensor());
  const bool is_never_zero =
      node == nullptr
          ? factor.number().real != 0
          : node->literal && with_type(node->dtype, [&]<class T>(T) { return *node->elements<T>() != T{}; });
  return is_never_zero ? chain(g, factor) : apply_promoted<chain_constant_op>({}, g, factor);
}

Tensor detail::with_plain_zeros(Tensor g) {
  const Node& node = node_of(g);
  const bool is_unseen = !node.tracked && !is_watched();
  const bool may_repeat = is_unseen && node.layout != Layout::contiguous && node.size > kernels::block_elements;
  for (std::size_t axis = 0; may_repeat && axis < node.rank(); ++axis) {
    if (strides_of(node)[axis] == 0 && node.extent(axis) > 1)
      return broadcast_to(with_plain_zeros(slice(g, axis, 0, 1)), node.shape);
  }
  // A gradient that has no −0, or that nothing else can see, needs no new array.
  const bool is_at_hand = is_unseen && node.is(ValueState::ready) && !node.literal && node.layout == Layout::contiguous;
  const bool is_own = is_at_hand && is_overwritable(node, Consumers::used_up);
  if (is_at_hand && node.size > kernels::block_elements &&
      !with_float_type(node.dtype, [&]<class T>(T) { return kernels::has_minus_zero(node.elements<T>(), node.size); }))
    return set_selective(is_own ? std::move(g) : depend(g, g), false);
  if (!is_own) return set_selective(apply<plain_zeros_op>(g), false);
  kernels::parallel_for(node.size, 0.1 * static_cast<double>(node.size), [&](std::int64_t begin, std::int64_t end) {
    void* const part = node.elements<std::byte>() + begin * width_of(node.dtype);
    loop_of(plain_zeros_op, node.dtype)(&part, 0, part, end - begin);
  });
  return set_selective(std::move(g), false);
}

Tensor detail::sigmoid_chain(const Tensor& g, const Tensor& y) { return apply<sigmoid_chain_op>(g, y); }
Tensor detail::tanh_chain(const Tensor& g, const Tensor& y) { return apply<tanh_chain_op>(g, y); }
Tensor detail::relu_chain(const Tensor& g, const Tensor& y) { return apply<relu_chain_op>(g, y); }
Tensor detail::square_chain(const Tensor& g, const Tensor& x) { return apply<square_chain_op>(g, x); }

}  // namespace pullback
#endif
