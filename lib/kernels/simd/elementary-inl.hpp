// The elementary functions that networks spend their time in, inline, as `simd::exp(v)` and so on.
//
// Each leaves rare arguments to SLEEF, lane by lane. tools/polynomials.py makes the polynomials' coefficients.
#if defined(PULLBACK_ELEMENTARY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_ELEMENTARY_INL
#undef PULLBACK_ELEMENTARY_INL
#else
#define PULLBACK_ELEMENTARY_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <limits>
#include <numbers>

#include "kernels/simd/sleef-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE::simd {

using hlo::lanes::elementary::erf;
using hlo::lanes::elementary::exp;
using hlo::lanes::elementary::expm1;
using hlo::lanes::elementary::log;
using hlo::lanes::elementary::log1p;
using hlo::lanes::elementary::tanh;

template <class V>
inline constexpr bool is_single = std::is_same_v<Lane<V>, float>;

/// The coefficients rise in power. Odd and even ones make two chains, which halves the wait.
template <class V, std::size_t count>
HWY_INLINE V polynomial(V x, const std::array<double, count>& coefficients) {
  const V square = hn::Mul(x, x);
  V last = splat(x, coefficients[count - 1]), other = splat(x, coefficients[count - 2]);
  PULLBACK_UNROLLED for (std::size_t i = 3; i <= count; ++i) {
    V& chain = i % 2 == 1 ? last : other;
    chain = hn::MulAdd(chain, square, splat(x, coefficients[count - i]));
  }
  return count % 2 == 1 ? hn::MulAdd(other, x, last) : hn::MulAdd(last, x, other);
}

/// Within this size of argument, the power of two below is a normal number.
template <class V>
inline constexpr double usual_exponent = is_single<V> ? 87 : 708;

/// eˣ = power · (1 + excess), where the power is of two.
template <class V>
struct Exponential {
  HWY_INLINE explicit Exponential(V x) {
    constexpr int digits = is_single<V> ? 23 : 52;
    // Adding this rounds to a whole number, and leaves the power's exponent in the last bits.
    const V rounder = splat(x, is_single<V> ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
    const V rounded = hn::MulAdd(x, splat(x, std::numbers::log2e), rounder), twos = hn::Sub(rounded, rounder);
    power = shifted_left<digits>(rounded);
    // ln 2 in two parts, of which the first is short enough to multiply exactly.
    const V rough = hn::NegMulAdd(twos, splat(x, is_single<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1), x);
    const V rest = hn::NegMulAdd(twos, splat(x, is_single<V> ? 1.4286068203094173e-6 : 1.9082149292705877e-10), rough);
    excess = hn::MulAdd(hn::Mul(rest, rest), past_linear(rest), rest);
  }

  /// (eʳ − 1 − r) / r² for |r| ≤ ln 2 / 2.
  static HWY_INLINE V past_linear(V r) {
    if constexpr (is_single<V>) {
      return polynomial(r, std::array{0.5, 1.66665734e-1, 4.16665501e-2, 8.36377387e-3, 1.39269266e-3});
    } else {
      return polynomial(
          r, std::array{0.5, 1.6666666666666671e-1, 4.166666666666667e-2, 8.3333333333255447e-3, 1.3888888888883327e-3,
                        1.9841269876864355e-4, 2.4801587327007187e-5, 2.755725283351691e-6, 2.75572718102198e-7,
                        2.5106274733573295e-8, 2.0915442297780115e-9});
    }
  }

  HWY_INLINE V value() const { return hn::MulAdd(power, excess, power); }
  HWY_INLINE V less_one() const { return hn::MulAdd(power, excess, hn::Sub(power, splat(power, 1))); }

  V power, excess;
};

/// `usual` where the exponent `x` is not too large, and elsewhere what `rare(x, is_usual)` gives.
template <class V, class Rare>
HWY_INLINE V within_exponents(V x, V usual, [[maybe_unused]] Rare rare) {
  const auto is_usual = hn::Lt(hn::Abs(x), splat(x, usual_exponent<V>));
  if constexpr (kernels::is_symbolic_vector<V>) {
    is_as_usual<true, V>(is_usual);
    return usual;
  } else {
    return is_as_usual<true, V>(is_usual) ? usual : hn::IfThenElse(is_usual, usual, rare(x, is_usual));
  }
}

template <class V>
HWY_INLINE V exp(V x) {
  return within_exponents(
      x, Exponential<V>(x).value(), []<class Vector>(Vector v, auto is_usual) __attribute__((always_inline)) {
        // Masks are not rare.
        const auto vanishes = hn::Lt(v, splat(v, is_single<V> ? -105 : -746));
        return hn::AllTrue(hn::DFromV<Vector>{}, hn::Or(is_usual, vanishes)) ? splat(v, 0) : sleef::exp(v);
      });
}

template <class V>
HWY_INLINE V expm1(V x) {
  return within_exponents(
      x, hn::CopySign(Exponential<V>(x).less_one(), x),
      [](auto v, auto /*is_usual*/) __attribute__((always_inline)) { return hn::Sub(sleef::exp(v), splat(v, 1)); });
}

/// Of |x|, but no more than `limit`. NaN stays.
template <class V>
HWY_INLINE V size_up_to(V x, double limit) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(x, limit)), splat(x, limit), hn::Abs(x));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = size_up_to(x, 20), grown = Exponential<V>(hn::Add(size, size)).less_one();
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, splat(x, 2))), x);
}

/// For a normal, positive and finite x.
template <class V>
HWY_INLINE V usual_log(V x) {
  return hn::impl::Log<hn::DFromV<V>, V, false>({}, x);
}

template <class V>
HWY_INLINE V log(V x) {
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  const V usual = usual_log(x);
  const auto is_usual = hn::And(hn::Ge(x, splat(x, Limits::min())), hn::Le(x, splat(x, Limits::max())));
  return HWY_LIKELY(hn::AllTrue(hn::DFromV<V>{}, is_usual)) ? usual : hn::IfThenElse(is_usual, usual, sleef::log(x));
}

/// The sum is rounded. What that lost, over the sum, is what its logarithm lacks.
template <class V>
HWY_INLINE V log1p(V x) {
  const V sum = hn::Add(x, splat(x, 1)), lack = hn::Div(hn::Sub(x, hn::Sub(sum, splat(x, 1))), sum);
  return hn::CopySign(hn::Add(log(sum), hn::IfThenZeroElse(hn::IsNaN(lack), lack)), x);
}

#if HWY_TARGET != HWY_SCALAR
/// exp(p log x) in doubles, which have digits to spare for the floats. It holds for a positive, finite x.
template <class V>
HWY_INLINE V power_in_doubles(V x, V p) {
  const hn::DFromV<V> d;
  const hn::Half<decltype(d)> half;
  const hn::Repartition<double, decltype(d)> wide;
  const auto of_half = [&](auto base, auto exponent) __attribute__((always_inline)) {
    auto logarithm = hn::Mul(hn::PromoteTo(wide, exponent), usual_log(hn::PromoteTo(wide, base)));
    logarithm = hn::Min(hn::Max(logarithm, hn::Set(wide, -200)), hn::Set(wide, 200));
    return hn::DemoteTo(half, Exponential<decltype(logarithm)>(logarithm).value());
  };
  return hn::Combine(d, of_half(hn::UpperHalf(half, x), hn::UpperHalf(half, p)),
                     of_half(hn::LowerHalf(half, x), hn::LowerHalf(half, p)));
}
#endif

template <class V>
HWY_INLINE V pow(V x, V p) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (is_single<V>) {
    const V zero = splat(x, 0);
    const V largest = splat(x, std::numeric_limits<float>::max());
    const auto vanishes = hn::And(hn::Eq(x, zero), hn::Gt(p, zero));
    const V size = hn::IfThenZeroElse(vanishes, power_in_doubles(hn::Abs(x), p));

    const V half_p = hn::Mul(p, splat(p, 0.5));
    const auto is_whole = hn::Eq(hn::Floor(p), p);
    const auto is_odd = hn::And(is_whole, hn::Lt(hn::Floor(half_p), half_p));
    const V usual = hn::IfThenElse(is_odd, hn::CopySignToAbs(size, x), size);

    const auto is_real = hn::Or(hn::Gt(x, zero), hn::And(is_whole, hn::Lt(x, zero)));
    const auto are_finite = hn::And(hn::Le(hn::Abs(x), largest), hn::Le(hn::Abs(p), largest));
    const auto is_usual = hn::And(hn::Or(is_real, vanishes), hn::And(are_finite, hn::Lt(size, largest)));
    return hn::AllTrue(hn::DFromV<V>{}, is_usual) ? usual : hn::IfThenElse(is_usual, usual, sleef::pow(x, p));
  }
#endif
  return sleef::pow(x, p);
}

/// log(1 + exp(−|x|)): the part of softplus that never overflows.
template <class V>
HWY_INLINE V softplus_excess(V x) {
  return log1p(exp(hn::Neg(hn::Abs(x))));
}

/// exp(x²) erfc(x), for x from 0 to where erfc underflows.
template <class V>
HWY_INLINE V scaled_erfc(V x) {
  const V middle = splat(x, is_single<V> ? 2.5 : 4), t = hn::Div(middle, hn::Add(middle, x));
  const V s = hn::MulSub(t, splat(x, 2), splat(x, 1));
  if constexpr (is_single<V>) {
    return hn::Mul(t,
                   polynomial(s, std::array{4.21612699e-1, 3.21860502e-1, 1.81567549e-1, 6.85054894e-2, 1.13234531e-2,
                                            -3.38118341e-3, -1.84303062e-3, 2.00223568e-4, 1.54338884e-4}));
  } else {
    return hn::Mul(t,
                   polynomial(s, std::array{2.7399891525012278e-1,  2.4413718227022158e-1,  1.9330217556630854e-1,
                                            1.3521345782820237e-1,  8.2712896969542876e-2,  4.3502734313066507e-2,
                                            1.9095378726159179e-2,  6.5925132942005632e-3,  1.5280139325359288e-3,
                                            7.0240012538012616e-5,  -1.1376333570561366e-4, -4.4204476940176545e-5,
                                            -9.079460133423938e-7,  4.7185581757960751e-6,  1.1710064294853987e-6,
                                            -3.6130340121983026e-7, -2.0683548376886452e-7, 2.3467913557917834e-8,
                                            2.6273637786263647e-8,  -1.9487866063205635e-9, -1.6227242882823182e-9}));
  }
}

template <class V>
HWY_INLINE V erf(V x) {
  const V size = size_up_to(x, 6), square = hn::Mul(size, size);
  V slope = size;
  if constexpr (is_single<V>) {
    slope = polynomial(square, std::array{1.12837917, -3.76126267e-1, 1.12835947e-1, -2.6854212e-2, 5.18908742e-3,
                                          -8.01686429e-4, 7.87587506e-5});
  } else {
    slope = polynomial(square, std::array{1.1283791670955126, -3.761263890318354e-1, 1.1283791670945006e-1,
                                          -2.686617064323777e-2, 5.2239776071164227e-3, -8.5483259753896921e-4,
                                          1.2055294904839708e-4, -1.492473690741966e-5, 1.6447424703317362e-6,
                                          -1.6208483801871706e-7, 1.3720064546777686e-8, -7.7958988270021422e-10});
  }
  const V far = hn::NegMulAdd(Exponential<V>(hn::Neg(square)).value(), scaled_erfc(size), splat(x, 1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(x, 1)), hn::Mul(size, slope), far), x);
}

}  // namespace pullback::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
