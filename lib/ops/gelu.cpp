// x Φ(x), where Φ is the normal distribution function (Hendrycks and Gimpel, 2016).
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/gelu.cpp"
#include <hwy/foreach_target.h>

#include "ops/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

constexpr double peak_density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

template <class V>
HWY_INLINE V bell(V x) {
  return simd::exp(hn::Mul(hn::Mul(x, splat(x, -0.5)), x));
}

/// Φ(x), from the tail, so that it keeps its digits far below 0. In f32 the tail is bell(x) · t · P(t), with
/// t = 1 / (1 + 0.3 |x|) and P a least-squares fit over |x| ≤ 15, good to 2.4e-7.
template <class V>
HWY_INLINE V distribution(V x, [[maybe_unused]] V height) {
  if constexpr (std::same_as<hn::TFromV<V>, double>) {
    return hn::Mul(splat(x, 0.5), simd::erfc(hn::Mul(x, splat(x, -1 / std::numbers::sqrt2))));
  } else {
    const V t = hn::Div(splat(x, 1), hn::MulAdd(hn::Abs(x), splat(x, 0.3), splat(x, 1)));
    V fit = splat(x, 0.0054178245);
    for (const double coefficient : {0.0108698336, -0.1091745574, 0.1551310977, -0.0208657695, 0.115661386,
                                     0.1029448824, 0.1203652406, 0.1196501095}) {
      fit = hn::MulAdd(fit, t, splat(x, coefficient));
    }
    const V tail = hn::Mul(hn::Mul(fit, t), height);
    return hn::IfThenElse(hn::Gt(x, splat(x, 0)), hn::Sub(splat(x, 1), tail), tail);
  }
}

struct Gelu : Pointwise<Gelu, 1> {
  static constexpr auto name = "gelu";
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto odd_part = w.add("Erf", {w.add("Div", {w.x(), w.number(std::numbers::sqrt2)})});
    return w.add("Mul", {w.add("Mul", {w.x(), w.add("Add", {odd_part, w.number(1)})}), w.number(0.5)});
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
    return chain(x[0], (1 + erf(x[1] / std::numbers::sqrt2)) / 2 + peak_density * x[1] * exp(-square(x[1]) / 2));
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

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(gelu_op, Gelu);
PULLBACK_POINTWISE_OP(gelu_chain_op, GeluChain);
}  // namespace

Tensor gelu(const Tensor& x) { return apply_promoted<gelu_op>({}, x); }
Tensor detail::gelu_chain(const Tensor& g, const Tensor& x) { return apply<gelu_chain_op>(g, x); }

}  // namespace pullback
#endif
