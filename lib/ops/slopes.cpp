// The products that pointwise rules are written in.
//
// Each is 0 where the incoming gradient is 0, so a NaN in a branch that `where` did not take goes no further. Their own
// derivatives are those of a plain product: written with `where`, sin²x would get a second derivative of 0 at 0.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/slopes.cpp"
#include <hwy/foreach_target.h>

#include "ops/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct Chain : Pointwise<Chain, 2> {
  static constexpr auto name = "chain";
  static constexpr OnnxExport onnx{"Mul"};
  static constexpr Notation notation{.form = Form::product};
  template <class V>
  static V vector(V g, V slope) {
    return chained(g, slope);
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static Tensor derivative(const Rule& r) { return r.wanted == 0 ? chain(r.g, r.x(1)) : chain_both(r.g, r.x(0)); }
};

struct ChainBoth : Pointwise<ChainBoth, 2> {
  static constexpr auto name = "chain_both";
  static constexpr OnnxExport onnx{"Mul"};
  static constexpr Notation notation{.form = Form::product};
  template <class V>
  static V vector(V a, V b) {
    return zero_where_zero(b, chained(a, b));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static Tensor derivative(const Rule& r) { return chain_both(r.g, r.x(1 - r.wanted)); }
};

struct ChainDivide : Pointwise<ChainDivide, 2> {
  static constexpr auto name = "chain_divide";
  static constexpr OnnxExport onnx{"Div"};
  static constexpr Notation notation{.form = Form::quotient};
  static constexpr double cost = 0.2;
  template <class V>
  static V vector(V g, V divisor) {
    return zero_where_zero(g, hn::Div(g, divisor));
  }
  static constexpr ReadsByInput reads{reads_second, reads_second | reads_result};
  static Tensor derivative(const Rule& r) {
    return r.wanted == 0 ? chain_divide(r.g, r.x(1)) : -chain_divide(chain_both(r.g, r.y()), r.x(1));
  }
};

struct SigmoidChain : Pointwise<SigmoidChain, 2> {
  static constexpr auto name = "sigmoid_chain";
  static constexpr Notation notation{.expansion = [](const Node&, Operands x) { return x[0] * x[1] * (1 - x[1]); }};
  template <class V>
  static V vector(V g, V y) {
    return chained(g, hn::Mul(y, hn::Sub(splat(y, 1), y)));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static Tensor derivative(const Rule& r) {
    return r.wanted == 0 ? sigmoid_chain(r.g, r.x(1)) : chain(chain_both(r.g, r.x(0)), 1 - 2 * r.x(1));
  }
};

struct TanhChain : Pointwise<TanhChain, 2> {
  static constexpr auto name = "tanh_chain";
  static constexpr Notation notation{.expansion = [](const Node&, Operands x) { return x[0] * (1 - square(x[1])); }};
  template <class V>
  static V vector(V g, V y) {
    return chained(g, hn::NegMulAdd(y, y, splat(y, 1)));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first | reads_second};
  static Tensor derivative(const Rule& r) {
    return r.wanted == 0 ? tanh_chain(r.g, r.x(1)) : -square_chain(chain_both(r.g, r.x(0)), r.x(1));
  }
};

struct ReluChain : Pointwise<ReluChain, 2> {
  static constexpr auto name = "relu_chain";
  static constexpr Notation notation{.expansion = [](const Node&, Operands x) { return x[0] * (x[1] > 0); }};
  template <class V>
  static V vector(V g, V y) {
    return hn::IfThenZeroElse(hn::Le(y, splat(y, 0)), g);
  }
  static constexpr ReadsByInput reads{reads_second};
  static Tensor derivative(const Rule& r) { return r.wanted == 0 ? relu_chain(r.g, r.x(1)) : Tensor{}; }
};

struct SquareChain : Pointwise<SquareChain, 2> {
  static constexpr auto name = "square_chain";
  static constexpr Notation notation{.expansion = [](const Node&, Operands x) { return x[0] * 2 * x[1]; }};
  template <class V>
  static V vector(V g, V x) {
    return chained(g, hn::Add(x, x));
  }
  static constexpr ReadsByInput reads{reads_second, reads_first};
  static Tensor derivative(const Rule& r) {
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
PULLBACK_POINTWISE_OP(chain_both_op, ChainBoth);
PULLBACK_POINTWISE_OP(chain_divide_op, ChainDivide);
PULLBACK_POINTWISE_OP(sigmoid_chain_op, SigmoidChain);
PULLBACK_POINTWISE_OP(tanh_chain_op, TanhChain);
PULLBACK_POINTWISE_OP(relu_chain_op, ReluChain);
PULLBACK_POINTWISE_OP(square_chain_op, SquareChain);
}  // namespace

Tensor chain(const Operand& gradient, const Operand& slope) { return apply_promoted<chain_op>({}, gradient, slope); }
Tensor detail::chain_both(const Operand& a, const Operand& b) { return apply_promoted<chain_both_op>({}, a, b); }
Tensor detail::chain_divide(const Operand& gradient, const Operand& divisor) {
  return apply_promoted<chain_divide_op>({}, gradient, divisor);
}
Tensor detail::sigmoid_chain(const Tensor& g, const Tensor& y) { return apply<sigmoid_chain_op>(g, y); }
Tensor detail::tanh_chain(const Tensor& g, const Tensor& y) { return apply<tanh_chain_op>(g, y); }
Tensor detail::relu_chain(const Tensor& g, const Tensor& y) { return apply<relu_chain_op>(g, y); }
Tensor detail::square_chain(const Tensor& g, const Tensor& x) { return apply<square_chain_op>(g, x); }

}  // namespace pullback
#endif
