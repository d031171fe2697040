/// @file
/// @ingroup topic_scalar_types
/// Arithmetic on scalars, comparisons, and what the standard library asks of a number.
///
/// The scalars have the arithmetic, comparison and stream operators of a `double`, and mix with C++ numbers. They also
/// have `isnan`, `isinf`, `isfinite`, `isnormal`, `signbit`, `lround`, `llround`, `lrint`, `frexp`, `modf`, `fmax`,
/// `fmin` and `std::numeric_limits`.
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

PULLBACK_BINARY auto operator+(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    return inner::combined(inner::number_of(a) + inner::number_of(b), a, {1}, b, {1});
  } else {
    return inner::apply<inner::Add>(a, b);
  }
}

PULLBACK_BINARY auto operator-(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    return inner::combined(inner::number_of(a) - inner::number_of(b), a, {1}, b, {-1});
  } else {
    return inner::apply<inner::Subtract>(a, b);
  }
}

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

PULLBACK_BINARY auto operator/(const A& a, const B& b) {
  if constexpr (inner::TapeOperands<A, B>) {
    const double quotient = inner::number_of(a) / inner::number_of(b), inverse = 1 / inner::number_of(b);
    return inner::combined(quotient, a, {inverse}, b, {-quotient * inverse, inner::is_constant_zero(a)});
  } else {
    return inner::apply<inner::Divide>(a, b);
  }
}

template <Scalar T>
PULLBACK_INLINE auto operator-(const T& x) {
  if constexpr (inner::OnTape<T>) {
    return inner::combined(-x.number, x, {-1}, 0, {0});
  } else {
    return inner::apply<inner::Negate>(x);
  }
}

template <Scalar T>
T operator+(const T& x) {
  return x;
}

// clang-format off
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator+=(A& a, const B& b) { return a = a + b; }
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator-=(A& a, const B& b) { return a = a - b; }
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator*=(A& a, const B& b) { return a = a * b; }
template <Scalar A, inner::Numbers B> PULLBACK_INLINE A& operator/=(A& a, const B& b) { return a = a / b; }
template <Scalar T> T& operator++(T& x) { return x += 1; }
template <Scalar T> T& operator--(T& x) { return x -= 1; }
template <Scalar T> T operator++(T& x, int /*after*/) { return std::exchange(x, x + 1); }
template <Scalar T> T operator--(T& x, int /*after*/) { return std::exchange(x, x - 1); }

PULLBACK_BINARY bool operator<(const A& a, const B& b) { return inner::holds<inner::Less>(a, b); }
PULLBACK_BINARY bool operator>(const A& a, const B& b) { return inner::holds<inner::Less>(b, a); }
PULLBACK_BINARY bool operator<=(const A& a, const B& b) { return inner::holds<inner::AtMost>(a, b); }
PULLBACK_BINARY bool operator>=(const A& a, const B& b) { return inner::holds<inner::AtMost>(b, a); }
PULLBACK_BINARY bool operator==(const A& a, const B& b) { return inner::holds<inner::Equal>(a, b); }
PULLBACK_BINARY bool operator!=(const A& a, const B& b) { return !inner::holds<inner::Equal>(a, b); }

template <Scalar T> bool isnan(const T& x) { return !inner::holds<inner::Equal>(x, x); }
template <Scalar T> bool isinf(const T& x) { return abs(inner::tested(x)) == HUGE_VAL; }
template <Scalar T> bool isfinite(const T& x) { return abs(inner::tested(x)) < HUGE_VAL; }
template <Scalar T> bool signbit(const T& x) { return copysign(1, inner::tested(x)) < 0; }
template <Scalar T> bool isnormal(const T& x) { return isfinite(x) && abs(inner::tested(x)) >= 0x1p-1022; }
template <Scalar T> long lround(const T& x) { return static_cast<long>(round(x)); }
template <Scalar T> long long llround(const T& x) { return static_cast<long long>(round(x)); }
template <Scalar T> long lrint(const T& x) { return static_cast<long>(rint(x)); }
// clang-format on

/// @endcond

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

PULLBACK_BINARY std::partial_ordering operator<=>(const A& a, const B& b) {
  using Order = std::partial_ordering;
  if (a < b) return Order::less;
  if (b < a) return Order::greater;
  return a == b ? Order::equivalent : Order::unordered;
}

template <Scalar T>
inner::Common<T> frexp(const T& x, int* exponent) {
  *exponent = x == 0 || !isfinite(x) ? 0 : static_cast<int>(logb(x)) + 1;
  return ldexp(x, -*exponent);
}

PULLBACK_BINARY inner::Common<A, B> fmax(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  if (isnan(first)) return second;
  return isnan(second) ? first : maximum(first, second);
}
PULLBACK_BINARY inner::Common<A, B> fmin(const A& a, const B& b) {
  const inner::Common<A, B> first(a), second(b);
  if (isnan(first)) return second;
  return isnan(second) ? first : minimum(first, second);
}

template <Scalar T>
T modf(const T& x, T* whole) {
  const T truncated = trunc(x), rest = x - truncated;
  *whole = truncated;
  return rest;
}

template <class Char, class Traits, Scalar T>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const T& x) {
  return stream << value_of(x);
}

template <class Char, class Traits, Scalar T>
std::basic_istream<Char, Traits>& operator>>(std::basic_istream<Char, Traits>& stream, T& x) {
  if (double number = 0; stream >> number) x = number;
  return stream;
}

#undef PULLBACK_BINARY
/// @endcond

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
