/// @file
/// @ingroup topic_scalar_types
/// The functions of scalars: those of `<cmath>`, and the special ones that tensors have.
///
/// Call them without `std::`, so that the argument's type picks them. Those of `<cmath>` mean what they mean there.
/// Those that it lacks, such as `sigmoid` and `gammainc`, also take C++ numbers alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <pullback/detail/slopes.hpp>
#include <pullback/real/scalars.hpp>

namespace pullback::real {

/// @cond

namespace inner {
/// `std::lgamma` writes to a global variable, and this does not.
double log_gamma(double x);
}  // namespace inner

// Defines a function for `apply`. `numbers` is its value from the doubles a, b and c, and `tensors` that from x[i].
#define PULLBACK_DEFINE(Name, word, count, slope, exact, quick, numbers, tensors)                      \
  namespace inner {                                                                                    \
  struct Name {                                                                                        \
    static constexpr const char* name = #word;                                                         \
    static constexpr std::size_t arity = count;                                                        \
    static constexpr Form form = Form::exact, quick_form = Form::quick;                                \
    using Self = Name;                                                                                 \
    PULLBACK_INLINE static double value(const Plain* x) {                                              \
      [[maybe_unused]] const double a = x[0].number, b = x[arity / 2].number, c = x[arity - 1].number; \
      return numbers;                                                                                  \
    }                                                                                                  \
    template <class T>                                                                                 \
    PULLBACK_INLINE static T rule(const Rule<T>& r) {                                                  \
      return detail::slopes::slope(r);                                                                 \
    }                                                                                                  \
    static Tensor on_tensors([[maybe_unused]] const Tensor* x) { return tensors; }                     \
  };                                                                                                   \
  }

// The same with a function that applies it. `Takes` says whether that accepts C++ numbers alone.
#define PULLBACK_FUNCTION(Takes, Name, word, count, slope, exact, quick, numbers, tensors)         \
  PULLBACK_DEFINE(Name, word, count, slope, exact, quick, numbers, tensors)                        \
  template <class... T>                                                                            \
  requires(sizeof...(T) == count && inner::Takes<T...>) PULLBACK_INLINE auto word(const T&... x) { \
    return inner::apply<inner::Name>(x...);                                                        \
  }

// A function that <cmath> and tensors both have, and one that only tensors have.
#define PULLBACK_STANDARD(Name, word) \
  PULLBACK_FUNCTION(Operands, Name, word, 1, of_##word, other, other, std::word(a), pullback::word(x[0]))
#define PULLBACK_SPECIAL(Name, word, count, slope, numbers, tensors) \
  PULLBACK_FUNCTION(Numbers, Name, word, count, slope, other, other, numbers, tensors)
#define PULLBACK_OTHER(Name, word, count, slope, numbers, tensors) \
  PULLBACK_FUNCTION(Operands, Name, word, count, slope, other, other, numbers, tensors)
#define PULLBACK_INNER(Name, word, count, slope, numbers, tensors) \
  PULLBACK_FUNCTION(Alike, Name, word, count, slope, other, other, numbers, tensors)
#define PULLBACK_BY_KERNEL run_kernel(op_of<Self>(), x, arity)

// docs/Doxyfile tells the API reference how to show the public functions that these macros define.
// clang-format off
PULLBACK_DEFINE(Add, add, 2, of_sum, add, add, a + b, x[0] + x[1])
PULLBACK_DEFINE(Subtract, subtract, 2, of_difference, subtract, subtract, a - b, x[0] - x[1])
PULLBACK_DEFINE(Multiply, multiply, 2, of_product, multiply, multiply, a * b, x[0] * x[1])
PULLBACK_DEFINE(Divide, divide, 2, of_quotient, divide, divide, a / b, x[0] / x[1])
PULLBACK_DEFINE(Negate, negate, 1, of_negation, negate, negate, -a, -x[0])
PULLBACK_DEFINE(Same, same, 1, of_sum, same, same, a, x[0])
PULLBACK_DEFINE(Less, less, 2, of_steps, less, less, a < b ? 1 : 0, x[0] < x[1])
PULLBACK_DEFINE(AtMost, at_most, 2, of_steps, at_most, at_most, a <= b ? 1 : 0, x[0] <= x[1])
PULLBACK_DEFINE(Equal, equal, 2, of_steps, equal, equal, a == b ? 1 : 0, x[0] == x[1])
/// @endcond

/// The absolute value of `x`. Its slope at 0 is 0.
PULLBACK_STANDARD(Abs, abs)
/// The square root of `x`, which is NaN below 0.
PULLBACK_STANDARD(Sqrt, sqrt)
/// The cube root of `x`, with its sign.
PULLBACK_STANDARD(Cbrt, cbrt)
/// e to the power of `x`.
PULLBACK_STANDARD(Exp, exp)
/// eˣ − 1, accurate near 0.
PULLBACK_STANDARD(Expm1, expm1)
/// The natural logarithm of `x`. It is −∞ at 0, and NaN below.
PULLBACK_STANDARD(Log, log)
/// log(1 + x), accurate near 0.
PULLBACK_STANDARD(Log1p, log1p)
/// The logarithm of `x` to base 2.
PULLBACK_STANDARD(Log2, log2)
/// The logarithm of `x` to base 10.
PULLBACK_STANDARD(Log10, log10)
/// The sine of the angle `x`, in radians.
PULLBACK_STANDARD(Sin, sin)
/// The cosine of the angle `x`, in radians.
PULLBACK_STANDARD(Cos, cos)
/// The tangent of the angle `x`, in radians.
PULLBACK_STANDARD(Tan, tan)
/// The angle in [−π/2, π/2] whose sine is `x`. It is NaN outside [−1, 1].
PULLBACK_STANDARD(Asin, asin)
/// The angle in [0, π] whose cosine is `x`. It is NaN outside [−1, 1].
PULLBACK_STANDARD(Acos, acos)
/// The angle in [−π/2, π/2] whose tangent is `x`.
PULLBACK_STANDARD(Atan, atan)
/// The hyperbolic sine of `x`.
PULLBACK_STANDARD(Sinh, sinh)
/// The hyperbolic cosine of `x`.
PULLBACK_STANDARD(Cosh, cosh)
/// The hyperbolic tangent of `x`.
PULLBACK_STANDARD(Tanh, tanh)
/// The inverse of `sinh`.
PULLBACK_STANDARD(Asinh, asinh)
/// The inverse of `cosh`, which is not negative. It is NaN below 1.
PULLBACK_STANDARD(Acosh, acosh)
/// The inverse of `tanh`. It is infinite at ±1, and NaN beyond.
PULLBACK_STANDARD(Atanh, atanh)
/// The error function of `x`.
PULLBACK_STANDARD(Erf, erf)
/// 1 − erf(x), accurate in the tail.
PULLBACK_STANDARD(Erfc, erfc)
/// `a` to the power of `b`. The slope by `a` is 0 where `b` is 0.
PULLBACK_FUNCTION(Operands, Pow, pow, 2, of_pow, power, power, std::pow(a, b), pullback::pow(x[0], x[1]))
/// The angle of the point (b, a), in [−π, π]. Its slopes at the origin are 0.
PULLBACK_OTHER(Atan2, atan2, 2, of_atan2, std::atan2(a, b), pullback::atan2(x[0], x[1]))
/// √(a² + b²), without overflow. Its slopes at the origin are 0.
PULLBACK_OTHER(Hypot, hypot, 2, of_hypot, std::hypot(a, b), pullback::hypot(x[0], x[1]))
/// `x` rounded down, with slope 0.
PULLBACK_OTHER(Floor, floor, 1, of_steps, std::floor(a), pullback::floor(x[0]))
/// `x` rounded up, with slope 0.
PULLBACK_OTHER(Ceil, ceil, 1, of_steps, std::ceil(a), pullback::ceil(x[0]))
/// `x` rounded to the nearest whole number, and a half to the even one, with slope 0.
PULLBACK_OTHER(Rint, rint, 1, of_steps, std::rint(a), pullback::round(x[0]))
/// log |Γ(x)|. Unlike `std::lgamma`, it is safe to call from several threads.
PULLBACK_OTHER(Lgamma, lgamma, 1, of_lgamma, log_gamma(a), pullback::lgamma(x[0]))
/// `x` rounded to the nearest whole number, with slope 0. Unlike for tensors, a half goes away from 0.
PULLBACK_OTHER(Round, round, 1, of_steps, std::round(a), {})
/// `x` rounded towards 0, with slope 0.
PULLBACK_OTHER(Trunc, trunc, 1, of_steps, std::trunc(a), {})
/// 2 to the power of `x`.
PULLBACK_OTHER(Exp2, exp2, 1, of_exp2, std::exp2(a), {})
/// The gamma function Γ(x).
PULLBACK_OTHER(Tgamma, tgamma, 1, of_tgamma, std::tgamma(a), {})
/// The absolute value of `a`, with the sign of `b`. The slope by `b` is 0.
PULLBACK_OTHER(Copysign, copysign, 2, of_copysign, std::copysign(a, b), {})
/// a · b + c, rounded once.
PULLBACK_FUNCTION(Operands, Fma, fma, 3, of_fma, multiply_add, multiply_add, std::fma(a, b, c), x[0] * x[1] + x[2])
/// a + c · (b − a), which goes from `a` to `b` as `c` goes from 0 to 1.
PULLBACK_OTHER(Lerp, lerp, 3, of_lerp, std::lerp(a, b, c), {})
/// The binary exponent of `x`, with slope 0.
PULLBACK_OTHER(Logb, logb, 1, of_steps, std::logb(a), {})
/// The next `double` after `a` in the direction of `b`. Its slope by `a` is 1, and by `b` 0.
PULLBACK_OTHER(Nextafter, nextafter, 2, of_first, std::nextafter(a, b), {})
/// a − n · b, where n is a / b rounded towards 0. It has the sign of `a`.
PULLBACK_OTHER(Fmod, fmod, 2, of_leftover, std::fmod(a, b), {})
/// a − n · b, where n is the whole number nearest to a / b. For tensors, n is rounded down instead.
PULLBACK_OTHER(Remainder, remainder, 2, of_leftover, std::remainder(a, b), {})

/// `x` times itself.
PULLBACK_SPECIAL(Square, square, 1, of_square, a * a, pullback::square(x[0]))
/// 1 / √x
PULLBACK_SPECIAL(Rsqrt, rsqrt, 1, of_rsqrt, 1 / std::sqrt(a), pullback::rsqrt(x[0]))
/// −1, 0 or 1 by the sign of `x`, with slope 0.
PULLBACK_SPECIAL(Sign, sign, 1, of_steps, a > 0 || a < 0 ? std::copysign(1.0, a) : a + 0.0, pullback::sign(x[0]))
/// The larger of `a` and `b`, or NaN if either is. A tie shares the derivative equally.
PULLBACK_SPECIAL(Maximum, maximum, 2, of_maximum, a > b || std::isnan(a) ? a : b, pullback::maximum(x[0], x[1]))
/// The smaller of `a` and `b`, or NaN if either is. A tie shares the derivative equally.
PULLBACK_SPECIAL(Minimum, minimum, 2, of_minimum, a < b || std::isnan(a) ? a : b, pullback::minimum(x[0], x[1]))
/// max(x, 0). Its slope at 0 is 0.
PULLBACK_SPECIAL(Relu, relu, 1, of_relu, a <= 0 ? 0 : a, pullback::relu(x[0]))
/// 1 / (1 + e⁻ˣ)
PULLBACK_SPECIAL(Sigmoid, sigmoid, 1, of_sigmoid, 1 / (1 + std::exp(-a)), pullback::sigmoid(x[0]))
/// log(1 + eˣ), without overflow.
PULLBACK_SPECIAL(Softplus, softplus, 1, of_softplus, PULLBACK_BY_KERNEL, pullback::softplus(x[0]))
/// log(x / (1 − x)), which undoes `sigmoid`.
PULLBACK_SPECIAL(Logit, logit, 1, of_logit, PULLBACK_BY_KERNEL, pullback::logit(x[0]))
/// The inverse of `erf`. It is infinite at ±1, and NaN beyond.
PULLBACK_SPECIAL(Erfinv, erfinv, 1, of_erfinv, PULLBACK_BY_KERNEL, pullback::erfinv(x[0]))
/// log Φ(x), for the normal distribution.
PULLBACK_SPECIAL(LogNdtr, log_ndtr, 1, of_log_ndtr, PULLBACK_BY_KERNEL, pullback::log_ndtr(x[0]))
/// log(eᵃ + eᵇ), without overflow.
PULLBACK_SPECIAL(Logaddexp, logaddexp, 2, of_logaddexp, PULLBACK_BY_KERNEL, pullback::logaddexp(x[0], x[1]))
/// a log b, but 0 where `a` is 0.
PULLBACK_SPECIAL(Xlogy, xlogy, 2, of_xlogy, PULLBACK_BY_KERNEL, pullback::xlogy(x[0], x[1]))

/// @cond
PULLBACK_DEFINE(Polygamma, polygamma, 2, of_polygamma, other, other, PULLBACK_BY_KERNEL,
                pullback::polygamma(static_cast<int>(x[0].item()), x[1]))
PULLBACK_DEFINE(Gammainc, gammainc, 2, of_gammainc, other, other, PULLBACK_BY_KERNEL, pullback::gammainc(x[0], x[1]))
PULLBACK_DEFINE(Gammaincc, gammaincc, 2, of_gammaincc, other, other, PULLBACK_BY_KERNEL,
                pullback::gammaincc(x[0], x[1]))
PULLBACK_DEFINE(Betainc, betainc, 3, of_betainc, other, other, PULLBACK_BY_KERNEL, pullback::betainc(x[0], x[1], x[2]))
PULLBACK_DEFINE(BesselJ, bessel_j, 2, of_bessel_j, other, other, PULLBACK_BY_KERNEL,
                pullback::bessel_j(x[0].item(), x[1]))
PULLBACK_DEFINE(BesselI, bessel_i, 2, of_bessel_i, other, other, PULLBACK_BY_KERNEL,
                pullback::bessel_i(x[0].item(), x[1]))

// What the rules are written in. slopes.hpp describes each.
PULLBACK_FUNCTION(Alike, Chain, chain, 2, of_chain, other, multiply,
                  is_selected(a) ? a : a * b + 0.0, pullback::chain(x[0], x[1]))
PULLBACK_FUNCTION(Alike, ChainBoth, chain_both, 2, of_chain_both, other, multiply,
                  is_selected(a) || is_selected(b) ? -0.0 : a * b + 0.0, detail::chain_both(x[0], x[1]))
PULLBACK_FUNCTION(Alike, ChainConstant, chain_constant, 2, of_chain_constant, other, multiply,
                  is_selected(a) || b == 0 ? -0.0 : a * b + 0.0, detail::chain_constant(x[0], x[1]))
PULLBACK_FUNCTION(Alike, ChainDivide, chain_divide, 2, of_chain_divide, other, divide,
                  is_selected(a) ? a : a / b + 0.0, detail::chain_divide(x[0], x[1]))
PULLBACK_FUNCTION(Alike, ChainNegate, chain_negate, 1, of_negation, other, negate,
                  is_selected(a) ? a : 0.0 - a, detail::chain_negate(x[0]))
PULLBACK_FUNCTION(Alike, Choice, choice, 3, of_choice, choice, choice, a != 0 ? b : c, where(x[0], x[1], x[2]))
PULLBACK_FUNCTION(Alike, Detached, detached, 1, of_steps, detached, detached, a, x[0].detach())
PULLBACK_INNER(ReluChain, relu_chain, 2, of_relu_chain, b <= 0 ? -0.0 : a, detail::relu_chain(x[0], x[1]))
PULLBACK_INNER(ShareOf, share_of, 3, of_share, b < c ? -0.0 : chain(x[0], Plain(b == c ? 0.5 : 1)).number,
               detail::share_of(x[0], x[1], x[2]))
PULLBACK_INNER(QuotientOrZero, quotient_or_zero, 2, of_quotient, a == 0 ? 0 : a / b,
               detail::quotient_or_zero(x[0], x[1]))
PULLBACK_INNER(Gap, gap, 2, of_difference, a == b ? 0 : a - b, detail::gap(x[0], x[1]))
PULLBACK_INNER(MillsRatio, mills_ratio, 1, of_mills_ratio, PULLBACK_BY_KERNEL, detail::mills_ratio(x[0]))
PULLBACK_INNER(MillsExcess, mills_excess, 1, of_mills_excess, PULLBACK_BY_KERNEL, detail::mills_excess(x[0]))
PULLBACK_DEFINE(PowerLog, power_log, 3, of_power_log, other, other, PULLBACK_BY_KERNEL,
                detail::power_log(x[0], x[1], x[2].item()))
PULLBACK_DEFINE(GammaincPartial, gammainc_partial, 3, of_gammainc_partial, other, other, PULLBACK_BY_KERNEL,
                detail::gammainc_partial(x[0], x[1], detail::PartialOrders::from_digits(x[2].item())))
// clang-format on

#undef PULLBACK_DEFINE
#undef PULLBACK_FUNCTION
#undef PULLBACK_STANDARD
#undef PULLBACK_SPECIAL
#undef PULLBACK_OTHER
#undef PULLBACK_INNER
#undef PULLBACK_BY_KERNEL

template <Scalar T>
T power_log(const T& x, const T& p, double k) {
  return k == 0 ? pow(x, p) : inner::apply<inner::PowerLog>(x, p, k);
}
template <Scalar T>
T gammainc_partial(const T& a, const T& x, const detail::PartialOrders& orders) {
  detail::check_partial_orders("gammainc", orders);
  return inner::apply<inner::GammaincPartial>(a, x, orders.digits());
}

namespace inner {

/// A scalar op has at most three operands, so here the orders are part of the function.
template <int digits>
struct BetaincPartial {
  static constexpr const char* name = "betainc_partial";
  static constexpr std::size_t arity = 3;
  static constexpr Form form = Form::other, quick_form = Form::other;
  static constexpr auto orders = detail::PartialOrders::from_digits(digits);
  static double value(const Plain* x) { return detail::betainc_partial(x[0].number, x[1].number, x[2].number, orders); }
  template <class T>
  static T rule(const Rule<T>& r) {
    return detail::slopes::next_betainc_partial(r, orders);
  }
  static Tensor on_tensors(const Tensor* /*x*/) { return {}; }
};

/// Applies the one of those functions whose digits are `wanted`.
template <int digits, int... others, class T>
T apply_betainc_partial(int wanted, const T& a, const T& b, const T& x) {
  if constexpr (sizeof...(others) > 0) {
    if (wanted != digits) return apply_betainc_partial<others...>(wanted, a, b, x);
  }
  return apply<BetaincPartial<digits>>(a, b, x);
}

}  // namespace inner

template <Scalar T>
T betainc_partial(const T& a, const T& b, const T& x, const detail::PartialOrders& orders) {
  if constexpr (std::same_as<T, Plain>) {
    return detail::betainc_partial(a.number, b.number, x.number, orders);
  } else {
    detail::check_partial_orders("betainc", orders);
    return inner::apply_betainc_partial<1, 10, 100, 2, 11, 20, 101, 110, 200, 3, 12, 21, 30, 102, 111, 120, 201, 210,
                                        300>(orders.digits(), a, b, x);
  }
}
template <Scalar T>
PULLBACK_INLINE T sigmoid_chain(const T& g, const T& y) {
  return chain(g, detail::slopes::times_sigmoid_slope(1, y));
}
template <Scalar T>
PULLBACK_INLINE T tanh_chain(const T& g, const T& y) {
  return chain(g, detail::slopes::times_tanh_slope(1, y));
}
template <Scalar T>
PULLBACK_INLINE T square_chain(const T& g, const T& x) {
  return chain(g, detail::slopes::times_square_slope(1, x));
}
template <Scalar T>
double number_in(const T& constant) {
  return constant.number;
}

/// @endcond

/// Derivative number `order` of `digamma`, for an order from 0 to 100.
template <inner::Numbers T>
auto polygamma(int order, const T& x) {
  detail::check_polygamma_order(order);
  return inner::apply<inner::Polygamma>(order, x);
}
/// The derivative of `lgamma`.
template <inner::Numbers T>
auto digamma(const T& x) {
  return inner::apply<inner::Polygamma>(0, x);
}
/// The regularised lower incomplete gamma function P(a, x). It is NaN unless a ≥ 0 and x ≥ 0. It has derivatives by
/// both arguments up to the third order, and a higher one throws.
template <inner::Numbers A, inner::Numbers X>
auto gammainc(const A& a, const X& x) {
  return inner::apply<inner::Gammainc>(a, x);
}
/// The regularised upper incomplete gamma function 1 − P(a, x), accurate in the tail. It is NaN unless a ≥ 0 and x ≥ 0.
/// It has derivatives by both arguments up to the third order, and a higher one throws.
template <inner::Numbers A, inner::Numbers X>
auto gammaincc(const A& a, const X& x) {
  return inner::apply<inner::Gammaincc>(a, x);
}
/// The regularised incomplete beta function Iₓ(a, b). It is NaN unless a ≥ 0, b ≥ 0 and 0 ≤ x ≤ 1. It has derivatives
/// by all three arguments up to the third order, and a higher one throws.
template <inner::Numbers A, inner::Numbers B, inner::Numbers X>
auto betainc(const A& a, const B& b, const X& x) {
  return inner::apply<inner::Betainc>(a, b, x);
}
/// The Bessel function of the first kind, of any finite order. It is NaN for x < 0 unless the order is whole.
template <inner::Numbers T>
auto bessel_j(double order, const T& x) {
  detail::check_bessel_order("bessel_j", order);
  return inner::apply<inner::BesselJ>(order, x);
}
/// The modified Bessel function of the first kind, of any finite order. It is NaN for x < 0 unless the order is whole.
template <inner::Numbers T>
auto bessel_i(double order, const T& x) {
  detail::check_bessel_order("bessel_i", order);
  return inner::apply<inner::BesselI>(order, x);
}
/// log(sigmoid(x)), without overflow.
template <inner::Numbers T>
auto log_sigmoid(const T& x) {
  return -softplus(-x);
}

/// The absolute value of `x`, under its name in C. Its slope at 0 is 0.
template <Scalar T>
auto fabs(const T& x) {
  return abs(x);
}
/// `x` rounded to the nearest whole number, with slope 0.
template <Scalar T>
auto nearbyint(const T& x) {
  return rint(x);
}
/// `x` times 2 to the power of `exponent`.
template <Scalar T>
inner::Common<T> ldexp(const T& x, int exponent) {
  // The whole power of two may not be a double, so it goes in steps. The odd part is first, so that only one rounds.
  constexpr int step = 1022;
  int rest = std::clamp(exponent, -3 * step, 3 * step);
  inner::Common<T> scaled = x * std::ldexp(1.0, rest % step);
  for (; rest >= step; rest -= step) scaled = scaled * 0x1p1022;
  for (; rest <= -step; rest += step) scaled = scaled * 0x1p-1022;
  return scaled;
}
/// `x` times 2 to the power of `exponent`, under its other name in C.
template <Scalar T>
auto scalbn(const T& x, int exponent) {
  return ldexp(x, exponent);
}
/// a − b where that is positive, and otherwise 0.
template <class A, class B>
requires inner::Operands<A, B> inner::Common<A, B> fdim(const A& a, const B& b) {
  if (a == b) return 0;  // Equal infinities have no difference.
  return relu(a - b);
}

}  // namespace pullback::real
