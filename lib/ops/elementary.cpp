// Exponentials, logarithms, powers and trigonometry.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementary.cpp"
#include <hwy/foreach_target.h>

#include "ops/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct Exp : Pointwise<Exp, 1> {
  static constexpr auto name = "exp";
  static constexpr Notation notation{.latex = "\\exp(#0)"};
  static constexpr double cost = 0.5;
  template <class V>
  static V vector(V x) {
    return simd::exp(x);
  }
  static constexpr ReadsByInput reads{reads_result};
  static Tensor derivative(const Rule& r) { return chain(r.g, r.y()); }
};

struct Log : Pointwise<Log, 1> {
  static constexpr auto name = "log";
  static constexpr Notation notation{.latex = "\\log(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return simd::log(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const Rule& r) { return chain_divide(r.g, r.x()); }
};

struct Pow : Pointwise<Pow, 2> {
  static constexpr auto name = "pow";
  static constexpr Notation notation{.form = Form::power, .text = "#0^#1", .latex = "{#0}^{#1}"};
  static constexpr double cost = 4;
  template <class V>
  static V vector(V x, V p) {
    // The slope of a cube is a square, which needs no logarithm.
    const auto squares = hn::Eq(p, splat(p, 2));
    if (hn::AllTrue(hn::DFromV<V>{}, squares)) return hn::Mul(x, x);
    // SLEEF's x¹ overflows for the largest x.
    return hn::IfThenElse(squares, hn::Mul(x, x), hn::IfThenElse(hn::Eq(p, splat(p, 1)), x, simd::pow(x, p)));
  }
  static constexpr ReadsByInput reads{reads_first | reads_second, reads_first | reads_result};
  // The inner chains settle 0·∞ at x = 0: x⁰ is flat in x, and 0ᵖ is flat in p.
  static Tensor derivative(const Rule& r) {
    return chain(r.g, r.wanted == 0 ? chain(r.x(1), pow(r.x(0), r.x(1) - 1)) : chain(r.y(), log(r.x(0))));
  }
};

struct Sin : Pointwise<Sin, 1> {
  static constexpr auto name = "sin";
  static constexpr Notation notation{.latex = "\\sin(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return simd::sin(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const Rule& r) { return chain(r.g, cos(r.x())); }
};

struct Cos : Pointwise<Cos, 1> {
  static constexpr auto name = "cos";
  static constexpr Notation notation{.latex = "\\cos(#0)"};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x) {
    return simd::cos(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const Rule& r) { return chain(r.g, -sin(r.x())); }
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
PULLBACK_POINTWISE_OP(sin_op, Sin);
PULLBACK_POINTWISE_OP(cos_op, Cos);
}  // namespace

Tensor exp(const Tensor& x) { return apply_promoted<exp_op>({}, x); }
Tensor log(const Tensor& x) { return apply_promoted<log_op>({}, x); }
Tensor sin(const Tensor& x) { return apply_promoted<sin_op>({}, x); }
Tensor cos(const Tensor& x) { return apply_promoted<cos_op>({}, x); }

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.tensor() != nullptr && exponent.tensor() == nullptr && exponent.number().real == 2) {
    return square(promote(*base.tensor(), Domain::floats, "pow"));
  }
  return apply_promoted<pow_op>({}, base, exponent);
}

}  // namespace pullback
#endif
