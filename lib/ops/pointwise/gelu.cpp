// x Φ(x), where Φ is the normal distribution function (Hendrycks and Gimpel, 2016).
#include <numbers>

#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

constexpr double peak_density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

template <class V>
HWY_INLINE V bell(V x) {
  return simd::exp(hn::Mul(hn::Mul(x, splat(x, -0.5)), x));
}

/// Φ(x), from the tail, so that it keeps its digits far below 0. `height` is bell(x).
template <class V>
HWY_INLINE V distribution(V x, V height) {
  const V tail = hn::Mul(simd::scaled_erfc(hn::Mul(hn::Abs(x), splat(x, 1 / std::numbers::sqrt2))),
                         hn::Mul(height, splat(x, 0.5)));
  return hn::IfThenElse(hn::Gt(x, splat(x, 0)), hn::Sub(splat(x, 1), tail), tail);
}

struct Gelu : Pointwise<Gelu, 1> {
  static constexpr auto name = "gelu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto x = bounded_below(w);
    const auto odd_part = w.add("Erf", {w.add("Div", {x, w.number(std::numbers::sqrt2)})});
    return w.add("Mul", {w.add("Mul", {x, w.add("Add", {odd_part, w.number(1)})}), w.number(0.5)});
  }};
  static constexpr double cost = 0.8;
  template <class V>
  static V vector(V x) {
    return vanishing_product(distribution(x, bell(x)), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) { return gelu_chain(r.g, r.x()); }
};

struct GeluChain : Pointwise<GeluChain, 2> {
  static constexpr auto name = "gelu_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return chain(
        x[0], (1 + erf(x[1] / std::numbers::sqrt2)) / 2 + times_vanishing(peak_density * x[1], exp(-square(x[1]) / 2)));
  }
  static constexpr double cost = 0.8;
  template <class V>
  static V vector(V g, V x) {
    const V height = bell(x);
    return chained(g, hn::MulAdd(vanishing_product(height, x), splat(x, peak_density), distribution(x, height)));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = through_expansion;
};

// (1 + tanh u) / 2 is σ(2u), and 2u = x (first + third · x²).
constexpr double first = 4 * peak_density, third = 0.044715 * first;

template <class V>
HWY_INLINE V approximate_distribution(V x) {
  const V falling = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(x, -third), splat(x, -first)));
  return hn::Div(splat(x, 1), hn::Add(splat(x, 1), simd::exp(falling)));
}

Tensor approximate_distribution(const Tensor& x) { return sigmoid(x * (first + third * square(x))); }

struct GeluTanh : Pointwise<GeluTanh, 1> {
  static constexpr auto name = "gelu_tanh";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return times_vanishing(x[0], approximate_distribution(x[0]));
  }
  static constexpr double cost = 0.5;
  template <class V>
  static V vector(V x) {
    return vanishing_product(approximate_distribution(x), x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static Tensor derivative(const RuleInputs& r) { return gelu_tanh_chain(r.g, r.x()); }
};

struct GeluTanhChain : Pointwise<GeluTanhChain, 2> {
  static constexpr auto name = "gelu_tanh_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) {
    const Tensor s = approximate_distribution(x[1]);
    return chain(x[0], s + times_vanishing(x[1] * (first + 3 * third * square(x[1])), s * (1 - s)));
  }
  static constexpr double cost = 0.6;
  template <class V>
  static V vector(V g, V x) {
    const V s = approximate_distribution(x);
    const V inner = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(x, 3 * third), splat(x, first)));
    return chained(g, hn::Add(s, vanishing_product(hn::Mul(s, hn::Sub(splat(x, 1), s)), inner)));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = through_expansion;
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(gelu_op, Gelu);
PULLBACK_POINTWISE_OP(gelu_chain_op, GeluChain);
PULLBACK_POINTWISE_OP(gelu_tanh_op, GeluTanh);
PULLBACK_POINTWISE_OP(gelu_tanh_chain_op, GeluTanhChain);
}  // namespace

Tensor gelu(const Tensor& x) { return apply_promoted<gelu_op>({}, x); }
Tensor gelu_tanh(const Tensor& x) { return apply_promoted<gelu_tanh_op>({}, x); }
Tensor detail::gelu_tanh_chain(const Tensor& g, const Tensor& x) { return apply<gelu_tanh_chain_op>(g, x); }
Tensor detail::gelu_chain(const Tensor& g, const Tensor& x) { return apply<gelu_chain_op>(g, x); }

}  // namespace pullback
#endif
