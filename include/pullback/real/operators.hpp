/// @file
/// @ingroup topic_scalar_types
/// Arithmetic on scalars, comparisons, and what the standard library asks of a number.
///
/// The scalars have the arithmetic, comparison and stream operators of a `double`, and mix with C++ numbers. They also
/// have `std::numeric_limits`. Arithmetic on `Real` gives an `Expression`, which converts to a `Real`.
#pragma once

#include <algorithm>
#include <compare>
#include <iosfwd>
#include <limits>
#include <pullback/real/functions.hpp>
#include <pullback/real/std_overloads.hpp>

namespace pullback::real {

/// @cond
#define PULLBACK_BINARY       \
  template <class A, class B> \
  requires inner::Operands<A, B> PULLBACK_INLINE

namespace inner {

template <class T>
PULLBACK_INLINE bool is_constant_zero(const T& x) {
  return stamp_of(x) == 0 && number_of(x) == 0;
}

/// One test that spares nearly every product the full one.
template <class A, class B>
PULLBACK_INLINE bool may_be_constant_zero(const A& a, const B& b, double product) {
  if constexpr (Arithmetic<A>) return !std::islessgreater(number_of(a), 0.0);
  return !std::islessgreater(Arithmetic<B> ? number_of(b) : product, 0.0);
}

template <class Comparison, class A, class B>
PULLBACK_INLINE bool holds(const A& a, const B& b) {
  if constexpr (Among<Traced, A, B>) {
    return guard(apply<Comparison>(a, b));
  } else {
    return apply<Comparison>(number_of(a), number_of(b)) != 0;
  }
}

/// a < b ? then : otherwise, which a replay can work out with no guard.
template <class T>
PULLBACK_INLINE T if_less(const T& a, const T& b, const T& then, const T& otherwise) {
  if constexpr (std::same_as<T, Traced>) {
    return choice(apply<Less>(a, b), then, otherwise);
  } else {
    return a.number < b.number ? then : otherwise;
  }
}

/// For a test of the value, which the tape need not see.
template <class T>
PULLBACK_INLINE auto tested(const T& x) {
  if constexpr (std::same_as<T, Traced>) {
    return x;
  } else {
    return Plain(x.number);
  }
}

}  // namespace inner
/// @endcond

/// The sum of two scalars. Either may be a C++ number.
PULLBACK_BINARY auto operator+(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    return inner::combined(inner::number_of(a) + inner::number_of(b), a, {1}, b, {1});
  } else {
    return inner::apply<inner::Add>(a, b);
  }
}

/// The difference of two scalars. Either may be a C++ number.
PULLBACK_BINARY auto operator-(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    return inner::combined(inner::number_of(a) - inner::number_of(b), a, {1}, b, {-1});
  } else {
    return inner::apply<inner::Subtract>(a, b);
  }
}

/// The product of two scalars. Either may be a C++ number.
PULLBACK_BINARY auto operator*(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    const double x = inner::number_of(a), y = inner::number_of(b);
    auto product = inner::combined(x * y, a, {y}, b, {x});
    if (inner::may_be_constant_zero(a, b, product.number)) [[unlikely]] {
      if (inner::is_constant_zero(a) || inner::is_constant_zero(b)) {
        product.stamp = 0;
        product.stopped = inner::all_terms<decltype(product)>;
      }
    }
    return product;
  } else {
    return inner::apply<inner::Multiply>(a, b);
  }
}

/// The quotient of two scalars. Either may be a C++ number.
PULLBACK_BINARY auto operator/(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    const double quotient = inner::number_of(a) / inner::number_of(b), inverse = 1 / inner::number_of(b);
    return inner::combined(quotient, a, {inverse}, b, {-quotient * inverse, inner::is_constant_zero(a)});
  } else {
    return inner::apply<inner::Divide>(a, b);
  }
}

/// `x` with the other sign.
template <Scalar T>
PULLBACK_INLINE auto operator-(const T& x) {
  if constexpr (inner::OnTape<T>) {
    return inner::combined(-x.number, x, {-1}, 0, {0});
  } else {
    return inner::apply<inner::Negate>(x);
  }
}

/// `x` itself.
template <Scalar T>
T operator+(const T& x) {
  return x;
}

// clang-format off
/// Sets `a` to `a + b`.
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator+=(A& a, const B& b) { return a = a + b; }
/// Sets `a` to `a - b`.
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator-=(A& a, const B& b) { return a = a - b; }
/// Sets `a` to `a * b`.
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator*=(A& a, const B& b) { return a = a * b; }
/// Sets `a` to `a / b`.
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator/=(A& a, const B& b) { return a = a / b; }
/// Adds 1 to `x`, and returns `x`.
template <Scalar T> T& operator++(T& x) { return x += 1; }
/// Subtracts 1 from `x`, and returns `x`.
template <Scalar T> T& operator--(T& x) { return x -= 1; }
/// Adds 1 to `x`, and returns its old value.
template <Scalar T> T operator++(T& x, int /*after*/) { return std::exchange(x, x + 1); }
/// Subtracts 1 from `x`, and returns its old value.
template <Scalar T> T operator--(T& x, int /*after*/) { return std::exchange(x, x - 1); }

/// Whether the value of `a` is less than that of `b`.
PULLBACK_BINARY bool operator<(const A& a, const B& b) { return inner::holds<inner::Less>(a, b); }
/// Whether the value of `a` is greater than that of `b`.
PULLBACK_BINARY bool operator>(const A& a, const B& b) { return inner::holds<inner::Less>(b, a); }
/// Whether the value of `a` is at most that of `b`.
PULLBACK_BINARY bool operator<=(const A& a, const B& b) { return inner::holds<inner::AtMost>(a, b); }
/// Whether the value of `a` is at least that of `b`.
PULLBACK_BINARY bool operator>=(const A& a, const B& b) { return inner::holds<inner::AtMost>(b, a); }
/// Whether the values are equal. Derivatives are not compared.
PULLBACK_BINARY bool operator==(const A& a, const B& b) { return inner::holds<inner::Equal>(a, b); }
/// Whether the values differ, or either is NaN. Derivatives are not compared.
PULLBACK_BINARY bool operator!=(const A& a, const B& b) { return !inner::holds<inner::Equal>(a, b); }

/// Whether `x` is NaN.
template <Scalar T> bool isnan(const T& x) { return !inner::holds<inner::Equal>(x, x); }
/// Whether `x` is +∞ or −∞.
template <Scalar T> bool isinf(const T& x) { return abs(inner::tested(x)) == HUGE_VAL; }
/// Whether `x` is neither infinite nor NaN.
template <Scalar T> bool isfinite(const T& x) { return abs(inner::tested(x)) < HUGE_VAL; }
/// Whether the sign bit of `x` is set, as it is for −0.
template <Scalar T> bool signbit(const T& x) { return copysign(1, inner::tested(x)) < 0; }
/// Whether `x` is finite, and neither 0 nor subnormal.
template <Scalar T> bool isnormal(const T& x) { return isfinite(x) && abs(inner::tested(x)) >= 0x1p-1022; }
/// `round(x)` as a `long`, through which no derivative passes.
template <Scalar T> long lround(const T& x) { return static_cast<long>(round(x)); }
/// `round(x)` as a `long long`, through which no derivative passes.
template <Scalar T> long long llround(const T& x) { return static_cast<long long>(round(x)); }
/// `rint(x)` as a `long`, through which no derivative passes.
template <Scalar T> long lrint(const T& x) { return static_cast<long>(rint(x)); }
// clang-format on

/// The value alone, of a scalar or a C++ number. No derivative passes through it.
template <inner::Numbers T>
double value_of(const T& x) {
  return static_cast<double>(x);
}

/// @cond
namespace for_std {

template <class... T>
requires inner::Operands<T...>
struct Chosen<T...> {
  using type = inner::Common<T...>;
};

template <class A, class B>
PULLBACK_INLINE typename Chosen<A, B>::type max(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  return inner::if_less(first, second, second, first);
}
template <class A, class B>
PULLBACK_INLINE typename Chosen<A, B>::type min(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  return inner::if_less(second, first, second, first);
}
template <class A, class B, class C>
inline typename Chosen<A, B, C>::type clamp(const A& x, const B& low, const C& high) {
  return for_std::min(for_std::max(inner::Common<A, B, C>(x), low), high);
}

}  // namespace for_std
/// @endcond

/// The order of the two values, which are unordered if either is NaN.
PULLBACK_BINARY std::partial_ordering operator<=>(const A& a, const B& b) {
  using Order = std::partial_ordering;
  if (a < b) return Order::less;
  if (b < a) return Order::greater;
  return a == b ? Order::equivalent : Order::unordered;
}

/// The fraction f of x = f · 2ⁿ, with ½ ≤ |f| < 1. It writes n to `exponent`. For 0, ±∞ and NaN, f is `x` and n is 0.
template <Scalar T>
inner::Common<T> frexp(const T& x, int* exponent) {
  *exponent = x == 0 || !isfinite(x) ? 0 : static_cast<int>(logb(x)) + 1;
  return ldexp(x, -*exponent);
}

/// The larger of `a` and `b`, or the other if one is NaN. A tie shares the derivative equally.
PULLBACK_BINARY inner::Common<A, B> fmax(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  if (isnan(first)) return second;
  return isnan(second) ? first : maximum(first, second);
}
/// The smaller of `a` and `b`, or the other if one is NaN. A tie shares the derivative equally.
PULLBACK_BINARY inner::Common<A, B> fmin(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  if (isnan(first)) return second;
  return isnan(second) ? first : minimum(first, second);
}

/// √(a² + b² + c²), without overflow.
template <class A, class B, class C>
requires inner::Operands<A, B, C> inner::Common<A, B, C> hypot(const A& a, const B& b, const C& c) {
  using T = inner::Common<A, B, C>;
  // The hypot of two zeros has no second derivative, so the larger of b and c goes first.
  const T second(b), third(c);
  const T second_size = abs(second), third_size = abs(third);
  const T larger = inner::if_less(second_size, third_size, third, second);
  const T smaller = inner::if_less(second_size, third_size, second, third);
  return hypot(hypot(T(a), larger), smaller);
}

/// The fractional part of `x`, with slope 1. It writes the whole part, with slope 0, to `whole`.
template <Scalar T>
T modf(const T& x, T* whole) {
  const T truncated = trunc(x);
  const T rest = isinf(x) ? T(0) : T(x - truncated);
  *whole = truncated;
  return rest;
}

/// Prints the value of `x`, as a `double` is printed.
template <class Char, class Traits, Scalar T>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const T& x) {
  return stream << value_of(x);
}

/// Reads a number into `x`, which becomes a constant. If that fails, `x` is left as it was.
template <class Char, class Traits, Scalar T>
std::basic_istream<Char, Traits>& operator>>(std::basic_istream<Char, Traits>& stream, T& x) {
  if (double number = 0; stream >> number) x = number;
  return stream;
}

#undef PULLBACK_BINARY

}  // namespace pullback::real

/// @cond
namespace std {

// The standard library's branches would be guards in a trace. Unlike an overload, a specialisation also serves the
// templates that were written before it.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
template <>
inline const pullback::real::Traced& max(const pullback::real::Traced& a, const pullback::real::Traced& b) {
  if (a.stamp == 0 && b.stamp == 0) return a < b ? b : a;
  return pullback::real::inner::kept(pullback::real::for_std::max(a, b));
}
template <>
inline const pullback::real::Traced& min(const pullback::real::Traced& a, const pullback::real::Traced& b) {
  if (a.stamp == 0 && b.stamp == 0) return b < a ? b : a;
  return pullback::real::inner::kept(pullback::real::for_std::min(a, b));
}
template <>
inline const pullback::real::Traced& clamp(const pullback::real::Traced& x, const pullback::real::Traced& low,
                                           const pullback::real::Traced& high) {
  return std::min(std::max(x, low), high);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

template <pullback::real::Scalar T>
struct numeric_limits<T> : numeric_limits<double> {
  static constexpr T min() noexcept { return numeric_limits<double>::min(); }
  static constexpr T max() noexcept { return numeric_limits<double>::max(); }
  static constexpr T lowest() noexcept { return numeric_limits<double>::lowest(); }
  static constexpr T epsilon() noexcept { return numeric_limits<double>::epsilon(); }
  static constexpr T round_error() noexcept { return numeric_limits<double>::round_error(); }
  static constexpr T infinity() noexcept { return numeric_limits<double>::infinity(); }
  static constexpr T denorm_min() noexcept { return numeric_limits<double>::denorm_min(); }
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr T quiet_NaN() noexcept { return numeric_limits<double>::quiet_NaN(); }
  static constexpr T signaling_NaN() noexcept { return numeric_limits<double>::signaling_NaN(); }
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace std
/// @endcond
