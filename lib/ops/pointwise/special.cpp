// The special functions of statistics.
#include <numbers>

#include "kernels/special/special_functions.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct Erf : Pointwise<Erf, 1> {
  static constexpr auto name = "erf";
  static constexpr OnnxExport onnx{"Erf"};
  static constexpr double cost = 0.8;
  template <class V>
  static V vector(V x) {
    return simd::erf(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_erf<RuleInputs>;
};

struct Lgamma : Pointwise<Lgamma, 1> {
  static constexpr auto name = "lgamma";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return lowered_in_f64(op, "chlo.lgamma"); }};
  static constexpr bool only_loops = true;
  static constexpr Notation notation{.latex = "\\log\\Gamma(#0)"};
  static constexpr double cost = 20;
  template <class V>
  static V vector(V x) {
    return sleef::lgamma(x);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_lgamma<RuleInputs>;
};

/// With the values of `kernels::polygamma` at the poles and at infinity.
hlo::Value lowered_polygamma(const LoweredOp& op) {
  const hlo::Value order = op.x[0];
  const hlo::Value x = op.x[1];
  const hlo::Value is_odd = hlo::equal(hlo::map("remainder", order, 2), 1);
  const hlo::Value at_pole = hlo::select(is_odd, HUGE_VAL, hlo::select(hlo::equal(x, 0), -1 / x, NAN));
  const hlo::Value is_pole = (x <= 0) & hlo::equal(x, hlo::map("floor", x));
  const hlo::Value finite = hlo::select(is_pole, at_pole, lowered_in_f64(op, "chlo.polygamma"));
  const hlo::Value at_infinity = hlo::select(hlo::equal(order, 0), x, 0);
  return hlo::select(hlo::equal(x, HUGE_VAL), at_infinity, hlo::select(x > -HUGE_VAL, finite, NAN));
}

// The order is always a number.
struct Polygamma : Pointwise<Polygamma, 2> {
  static constexpr auto name = "polygamma";
  static constexpr StablehloForm stablehlo{.write = lowered_polygamma};
  static constexpr Notation notation{.latex = "\\psi^{(#0)}(#1)"};
  static constexpr double cost = 20;
  template <std::floating_point T>
  static T element(T order, T x) {
    return static_cast<T>(kernels::polygamma(static_cast<int>(order), x));
  }
  static constexpr ReadsByInput reads{0, reads_inputs};
  static constexpr auto derivative = slopes::of_polygamma<RuleInputs>;
};

/// exp(−factor · x²), for a factor that is a power of two. The square is taken in two parts, of which the first is
/// exact.
template <class V>
HWY_INLINE V gaussian(V x, double factor) {
  const V size = simd::size_up_to(x, 40), scale = splat(x, -factor);
  const V rough = hn::Mul(hn::Floor(hn::Mul(size, splat(x, 64))), splat(x, 1.0 / 64));
  return hn::Mul(simd::exp(hn::Mul(scale, hn::Mul(rough, rough))),
                 simd::exp(hn::Mul(scale, hn::Mul(hn::Sub(size, rough), hn::Add(size, rough)))));
}

struct Erfc : Pointwise<Erfc, 1> {
  static constexpr auto name = "erfc";
  static constexpr bool only_loops = true;
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x) {
    const V tail = hn::Mul(gaussian(x, 1), simd::scaled_erfc(simd::size_up_to(x, 40)));
    return hn::IfThenElse(hn::Lt(x, splat(x, 0)), hn::Sub(splat(x, 2), tail), tail);
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_erfc<RuleInputs>;
};

struct Erfinv : Pointwise<Erfinv, 1> {
  static constexpr auto name = "erfinv";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return lowered_in_f64(op, "chlo.erf_inv"); }};
  static constexpr bool only_loops = true;
  static constexpr double cost = 2;
  template <std::floating_point T>
  static T far_out(T x) {
    return std::abs(x) < T{0.99} ? 0 : static_cast<T>(kernels::erfinv(x));
  }
  // Over x, it is smooth in w = −log(1 − x²). The polynomials interpolate it at Chebyshev's points, for w up to 6.
  template <class V>
  static V vector(V x) {
    const V one = splat(x, 1), rest = hn::Mul(hn::Sub(one, x), hn::Add(one, x));
    const V s = hn::Sub(splat(x, -3), simd::usual_log(rest));
    V ratio = s;
    if constexpr (simd::is_single<V>) {
      ratio = simd::polynomial(
          s, std::array{1.62354201, 2.41630415e-1, -5.73814499e-3, -8.36204258e-4, 1.95083113e-4, -1.27040252e-5,
                        -1.76166820e-6, 4.47690289e-7, -2.01650976e-8, -5.43665869e-9, 7.07941955e-10});
    } else {
      ratio = simd::polynomial(s, std::array{1.6235420064648298,      2.4163040416615827e-1,   -5.7381352210059680e-3,
                                             -8.3618177690931658e-4,  1.9506132441372799e-4,   -1.2716422638720585e-5,
                                             -1.7480020967030342e-6,  4.4998542545718333e-7,   -2.3688726264922951e-8,
                                             -5.4671789842189004e-9,  1.1107974232037305e-9,   -3.1425551279949383e-11,
                                             -1.7328538731928835e-11, 2.6989652309090837e-12,  6.1907814794063488e-15,
                                             -5.2929720447210152e-14, 6.3390023944065906e-15,  2.7405937576493665e-16,
                                             -1.6254732807968400e-16, 1.2874404438465058e-17,  2.0411289874716924e-18,
                                             -3.9161474183548639e-19, -1.0208579184069643e-20, 4.3365108728076584e-21});
    }
    return unless(hn::Not(hn::Gt(rest, splat(x, 0.0025))), hn::Mul(x, ratio),
                  [&] { return lane_by_lane<far_out<Lane<V>>>(x); });
  }
  static constexpr ReadsByInput reads{reads_result};
  static constexpr auto derivative = slopes::of_erfinv<RuleInputs>;
};

/// The normal distribution past |x|. Far out, it comes from the asymptotic series of Mills's ratio.
template <class V>
struct NormalTail {
  HWY_INLINE explicit NormalTail(V x) {
    const V size = hn::Abs(x), one = splat(x, 1), w = hn::Div(one, hn::Mul(size, size));
    const auto is_far = hn::Gt(size, splat(x, simd::is_single<V> ? 8 : 25));
    const V series = simd::polynomial(w, std::array{1., -3., 15., -105., 945., -10395., 135135., -2027025., 34459425.});
    const V far_excess = hn::Div(series, hn::Mul(size, hn::NegMulAdd(w, series, one)));
    const V near = hn::Div(splat(x, std::numbers::sqrt2 * std::numbers::inv_sqrtpi),
                           simd::scaled_erfc(hn::Mul(size, splat(x, 1 / std::numbers::sqrt2))));
    hazard = hn::IfThenElse(is_far, hn::Add(size, far_excess), near);
    excess = hn::IfThenElse(is_far, far_excess, hn::Sub(near, size));
    density = hn::Mul(gaussian(x, 0.5), splat(x, peak));
  }

  HWY_INLINE V mass() const { return hn::Div(density, hazard); }
  /// φ / Φ at |x|.
  HWY_INLINE V upper_ratio() const { return hn::Div(density, hn::Sub(splat(density, 1), mass())); }

  static constexpr double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  V density;
  V hazard;  ///< The density over the tail's mass.
  V excess;  ///< The hazard less |x|.
};

struct LogNdtr : Pointwise<LogNdtr, 1> {
  static constexpr auto name = "log_ndtr";
  static constexpr bool only_loops = true;
  static constexpr Notation notation{.latex = "\\log\\Phi(#0)"};
  static constexpr double cost = 4;
  template <class V>
  static V vector(V x) {
    const NormalTail tail(x);
    const auto is_negative = hn::Lt(x, splat(x, 0));
    // Below 0 the mass may underflow, so the density's exponent is kept out of the logarithm.
    const V lower = hn::MulAdd(hn::Mul(x, splat(x, -0.5)), x, simd::log(hn::Div(splat(x, tail.peak), tail.hazard)));
    return hn::IfThenElse(is_negative, lower, simd::log1p(hn::Neg(tail.mass())));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_log_ndtr<RuleInputs>;
};

// φ(x) / Φ(x)
struct MillsRatio : Pointwise<MillsRatio, 1> {
  static constexpr auto name = "inverse_mills_ratio";
  static constexpr bool only_loops = true;
  static constexpr double cost = 3;
  template <class V>
  static V vector(V x) {
    const NormalTail tail(x);
    return hn::IfThenElse(hn::Lt(x, splat(x, 0)), tail.hazard, tail.upper_ratio());
  }
  static constexpr ReadsByInput reads{reads_first | reads_result};
  static constexpr auto derivative = slopes::of_mills_ratio<RuleInputs>;
};

// x + φ(x) / Φ(x), whose terms cancel in the lower tail.
struct MillsExcess : Pointwise<MillsExcess, 1> {
  static constexpr auto name = "mills_excess";
  static constexpr bool only_loops = true;
  static constexpr double cost = 3;
  template <class V>
  static V vector(V x) {
    const NormalTail tail(x);
    return hn::IfThenElse(hn::Lt(x, splat(x, 0)), tail.excess, hn::Add(x, tail.upper_ratio()));
  }
  static constexpr ReadsByInput reads{reads_first | reads_result};
  static constexpr auto derivative = slopes::of_mills_excess<RuleInputs>;
};

// a − b, which is 0 for equal infinities too.
struct Gap : Pointwise<Gap, 2> {
  static constexpr auto name = "gap";
  static constexpr bool only_loops = true;
  static Tensor expansion(const Node& /*node*/, Operands x) { return where(x[0] == x[1], 0, x[0] - x[1]); }
  template <class V>
  static V vector(V a, V b) {
    return hn::IfThenZeroElse(hn::Eq(a, b), hn::Sub(a, b));
  }
  static constexpr auto derivative = slopes::of_difference<RuleInputs>;
};

struct Logaddexp : Pointwise<Logaddexp, 2> {
  static constexpr auto name = "logaddexp";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto difference = w.add("Where", {w.add("Equal", w.inputs()), w.number(0), w.add("Sub", w.inputs())});
    return w.add("Add", {w.add("Max", w.inputs()), w.add("Softplus", {w.add("Neg", {w.add("Abs", {difference})})})});
  }};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V a, V b) {
    return hn::Add(hn::IfThenElse(hn::Gt(a, b), a, b), simd::softplus_excess(Gap::vector(a, b)));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static constexpr auto derivative = slopes::of_logaddexp<RuleInputs>;
};

struct Xlogy : Pointwise<Xlogy, 2> {
  static constexpr auto name = "xlogy";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    const auto is_zero = w.add("And", {w.add("Equal", {w.x(), w.number(0)}), w.add("Not", {w.add("IsNaN", {w.x(1)})})});
    return w.add("Where", {is_zero, w.number(0), w.add("Mul", {w.x(), w.add("Log", {w.x(1)})})});
  }};
  static constexpr double cost = 1;
  template <class V>
  static V vector(V x, V y) {
    return hn::IfThenElse(hn::IsNaN(y), y, vanishing_product(x, simd::log(y)));
  }
  static constexpr ReadsByInput reads{reads_second, reads_inputs};
  static constexpr auto derivative = slopes::of_xlogy<RuleInputs>;
};

// From the smaller of the two chances, so that nothing cancels near one half.
struct Logit : Pointwise<Logit, 1> {
  static constexpr auto name = "logit";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    return w.add("Log", {w.add("Div", {w.x(), w.add("Sub", {w.number(1), w.x()})})});
  }};
  static constexpr double cost = 2;
  template <class V>
  static V vector(V p) {
    const V rest = hn::Sub(splat(p, 1), p), less = hn::IfThenElse(hn::Lt(p, rest), p, rest);
    const V usual = simd::log1p(hn::Div(hn::NegMulAdd(less, splat(p, 2), splat(p, 1)), less));
    const V size = unless(hn::Lt(less, splat(p, 1e-30)), usual, [&] { return hn::Neg(simd::log(less)); });
    return hn::CopySign(size, hn::Sub(p, rest));
  }
  static constexpr ReadsByInput reads{reads_first};
  static constexpr auto derivative = slopes::of_logit<RuleInputs>;
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(erf_op, Erf);
PULLBACK_POINTWISE_OP(lgamma_op, Lgamma);
PULLBACK_POINTWISE_OP(polygamma_op, Polygamma);
PULLBACK_POINTWISE_OP(erfc_op, Erfc);
PULLBACK_POINTWISE_OP(erfinv_op, Erfinv);
PULLBACK_POINTWISE_OP(log_ndtr_op, LogNdtr);
PULLBACK_POINTWISE_OP(mills_ratio_op, MillsRatio);
PULLBACK_POINTWISE_OP(mills_excess_op, MillsExcess);
PULLBACK_POINTWISE_OP(gap_op, Gap);
PULLBACK_POINTWISE_OP(logaddexp_op, Logaddexp);
PULLBACK_POINTWISE_OP(xlogy_op, Xlogy);
PULLBACK_POINTWISE_OP(logit_op, Logit);
}  // namespace

Tensor erf(const Tensor& x) { return apply_promoted<erf_op>({}, x); }
Tensor lgamma(const Tensor& x) { return apply_promoted<lgamma_op>({}, x); }
Tensor erfc(const Tensor& x) { return apply_promoted<erfc_op>({}, x); }
Tensor erfinv(const Tensor& x) { return apply_promoted<erfinv_op>({}, x); }
Tensor log_ndtr(const Tensor& x) { return apply_promoted<log_ndtr_op>({}, x); }
Tensor logit(const Tensor& x) { return apply_promoted<logit_op>({}, x); }
Tensor logaddexp(const Operand& a, const Operand& b) { return apply_promoted<logaddexp_op>({}, a, b); }
Tensor xlogy(const Operand& x, const Operand& y) { return apply_promoted<xlogy_op>({}, x, y); }

void detail::check_polygamma_order(std::int64_t order) {
  if (order < 0 || order > 100) fail("polygamma", "the order must be from 0 to 100, but is ", order);
}

Tensor polygamma(Index order, const Tensor& x) {
  check_polygamma_order(order);
  return apply_promoted<polygamma_op>({}, order.value, x);
}
Tensor digamma(const Tensor& x) { return polygamma(0, x); }
Tensor log_sigmoid(const Tensor& x) { return -softplus(-promote(x, Domain::floats, "log_sigmoid")); }

Tensor detail::mills_ratio(const Tensor& x) { return apply<mills_ratio_op>(x); }
Tensor detail::mills_excess(const Tensor& x) { return apply<mills_excess_op>(x); }
Tensor detail::gap(const Tensor& a, const Tensor& b) { return apply<gap_op>(a, b); }

}  // namespace pullback
#endif
