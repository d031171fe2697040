/// @file
/// @ingroup topic_scalar_types
/// `std::complex` of the scalars.
#pragma once

#include <complex>
#include <pullback/real/operators.hpp>

/// @cond
namespace pullback::real::inner {

template <class T>
bool is_constant_zero(const std::complex<T>& z) {
  return is_constant_zero(z.real()) && is_constant_zero(z.imag());
}

template <class T>
std::complex<T> complex_quotient(std::complex<T> a, std::complex<T> b) {
  T divisor = b.real() * b.real() + b.imag() * b.imag();
  if (divisor < 0x1p-200 || divisor > 0x1p200) {
    // The products may leave the range. The quotient does not depend on the scale, so that needs no derivative.
    const T scale = apply<Detached>(maximum(abs(b.real()), abs(b.imag())));
    a /= scale;
    b /= scale;
    divisor = b.real() * b.real() + b.imag() * b.imag();
  }
  return {(a.real() * b.real() + a.imag() * b.imag()) / divisor, (a.imag() * b.real() - a.real() * b.imag()) / divisor};
}

/// It is smooth on the axes, where the standard library's takes short cuts.
template <class T>
std::complex<T> complex_sqrt(const std::complex<T>& z) {
  const T larger = sqrt((hypot(z.real(), z.imag()) + (z.real() < 0 ? T(-z.real()) : z.real())) / 2);
  if (larger == 0) return {larger, larger};
  const T other = z.imag() / (2 * larger);
  if (z.real() >= 0) return {larger, other};
  return signbit(z.imag()) ? std::complex<T>(-other, -larger) : std::complex<T>(other, larger);
}

template <class T>
std::complex<T> complex_log(const std::complex<T>& z) {
  return {log(hypot(z.real(), z.imag())), atan2(z.imag(), z.real())};
}

/// By repeated squaring.
template <class T>
std::complex<T> whole_power(std::complex<T> z, int power) {
  unsigned left = power < 0 ? 0U - static_cast<unsigned>(power) : static_cast<unsigned>(power);
  std::complex<T> product = left % 2 == 1 ? z : std::complex<T>(1);
  while ((left /= 2) != 0) {
    z *= z;
    if (left % 2 == 1) product *= z;
  }
  return power < 0 ? std::complex<T>(1) / product : product;
}

/// A power of a `z` whose value is 0. Its derivatives of an order below the power's real part are 0, and higher ones
/// exist only for a whole power. A real power of 0 that is not whole has the same zeros, and is infinite past them.
template <class T>
std::complex<T> power_of_zero(const std::complex<T>& z, const std::complex<T>& power) {
  const T zero = z.real() + z.imag();
  const T exponent = power.real();
  const bool has_whole_real_part = exponent == trunc(exponent);
  const bool is_polynomial = has_whole_real_part && power.imag() == 0 && exponent >= 0 && exponent <= 1024;
  if (is_polynomial && (exponent == 0 || !is_constant_zero(z))) {
    // The slope by the power is zⁿ log z, so the derivatives end at order n.
    const int whole = static_cast<int>(exponent);
    const T rest = pow(T(zero + (exponent - whole) + power.imag()), whole + 0.5);
    return whole_power(z, whole) + std::complex<T>(rest, rest);
  }
  const T size = pow(zero, has_whole_real_part ? T(exponent - 0.5) : exponent);
  return {size, size};
}

template <class T>
std::complex<T> complex_pow(const std::complex<T>& z, const std::complex<T>& power) {
  const double whole = power.real().number;
  if (power.real().stamp == 0 && is_constant_zero(power.imag()) && whole == std::trunc(whole) &&
      std::abs(whole) <= 1024)
    return whole_power(z, static_cast<int>(whole));
  if (z.real() != 0 || z.imag() != 0) return std::exp(power * complex_log(z));
  return power_of_zero(z, power);
}

/// (1 − exp(−2z)) / (1 + exp(−2z)). The real part is odd in x, and is found on the side where this cannot overflow.
template <class T>
std::complex<T> complex_tanh(const std::complex<T>& z) {
  const T side = copysign(1, z.real());
  const T x = side * z.real(), y = z.imag();
  const T decay = exp(-2 * x), rise = -expm1(-2 * x), cos_y = cos(y);
  const T divisor = rise * rise + 4 * decay * cos_y * cos_y;
  // These are equal. The first keeps the digits of a small value, and the second those of a small slope.
  const T near_axis = rise * (1 + decay) / divisor;
  const T in_tail = 1 - 2 * decay * (cos(2 * y) + decay) / divisor;
  return {side * if_less(x, T(1), near_axis, in_tail), 4 * decay * sin(y) * cos_y / divisor};
}

// The next three are products of square roots, which do not cancel as the sums in the usual logarithms do.

template <class T>
std::complex<T> complex_asin(const std::complex<T>& z) {
  const auto below = complex_sqrt<T>({1 - z.real(), -z.imag()});
  const auto above = complex_sqrt<T>({1 + z.real(), z.imag()});
  return {atan2(z.real(), below.real() * above.real() - below.imag() * above.imag()),
          asinh(below.real() * above.imag() - below.imag() * above.real())};
}

template <class T>
std::complex<T> complex_acos(const std::complex<T>& z) {
  const auto below = complex_sqrt<T>({1 - z.real(), -z.imag()});
  const auto above = complex_sqrt<T>({1 + z.real(), z.imag()});
  return {2 * atan2(below.real(), above.real()), asinh(below.imag() * above.real() - below.real() * above.imag())};
}

template <class T>
std::complex<T> complex_acosh(const std::complex<T>& z) {
  const auto below = complex_sqrt<T>({z.real() - 1, z.imag()});
  const auto above = complex_sqrt<T>({z.real() + 1, z.imag()});
  return {asinh(below.real() * above.real() + below.imag() * above.imag()), 2 * atan2(below.imag(), above.real())};
}

/// (log(1 + z) − log(1 − z)) / 2. The real part is odd in x, and is found on the side where it does not cancel.
template <class T>
std::complex<T> complex_atanh(const std::complex<T>& z) {
  const T side = copysign(1, z.real());
  const T x = side * z.real(), y = z.imag();
  const T distance = hypot(1 - x, y);
  return {side * log1p(4 * (x / distance) / distance) / 4, (atan2(y, 1 + x) + atan2(y, 1 - x)) / 2};
}

/// Exchanging the parts before and after turns tanh into tan, asin into asinh, and atanh into atan.
template <class T>
std::complex<T> exchanged(const std::complex<T>& z) {
  return {z.imag(), z.real()};
}

template <class Number>
concept PlainNumber = Arithmetic<Number> || std::same_as<Number, std::complex<double>>;

template <class T, PlainNumber Number>
auto beside(const Number& x) {
  if constexpr (Arithmetic<Number>) {
    return T(x);
  } else {
    return std::complex<T>(x.real(), x.imag());
  }
}

}  // namespace pullback::real::inner

// Unlike an overload, a specialisation also serves a call with `std::`, and the templates that were written before it.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#ifndef _LIBCPP_VERSION
// This goes first, since the powers divide.
#define PULLBACK_QUOTIENT(T)                                                 \
  template <>                                                                \
  template <>                                                                \
  inline std::complex<T>& std::complex<T>::operator/=(const complex<T>& z) { \
    return *this = pullback::real::inner::complex_quotient(*this, z);        \
  }
PULLBACK_QUOTIENT(pullback::real::Real)
PULLBACK_QUOTIENT(pullback::real::Dual)
PULLBACK_QUOTIENT(pullback::real::Traced)
#undef PULLBACK_QUOTIENT
#endif

#define PULLBACK_COMPLEX(T)                                                       \
  template <>                                                                     \
  inline T std::abs(const complex<T>& z) {                                        \
    return hypot(z.real(), z.imag());                                             \
  }                                                                               \
  template <>                                                                     \
  inline T std::norm(const complex<T>& z) {                                       \
    return z.real() * z.real() + z.imag() * z.imag();                             \
  }                                                                               \
  template <>                                                                     \
  inline std::complex<T> std::sqrt(const complex<T>& z) {                         \
    return pullback::real::inner::complex_sqrt(z);                                \
  }                                                                               \
  template <>                                                                     \
  inline std::complex<T> std::log(const complex<T>& z) {                          \
    return pullback::real::inner::complex_log(z);                                 \
  }                                                                               \
  template <>                                                                     \
  inline std::complex<T> std::exp(const complex<T>& z) {                          \
    const T size = exp(z.real());                                                 \
    return {size * cos(z.imag()), size * sin(z.imag())};                          \
  }                                                                               \
  template <>                                                                     \
  inline std::complex<T> std::pow(const complex<T>& z, const complex<T>& power) { \
    return pullback::real::inner::complex_pow(z, power);                          \
  }                                                                               \
  template <>                                                                     \
  inline std::complex<T> std::tanh(const complex<T>& z) {                         \
    return pullback::real::inner::complex_tanh(z);                                \
  }                                                                               \
  PULLBACK_MORE_COMPLEX(T)

#ifndef _LIBCPP_VERSION
#define PULLBACK_MORE_COMPLEX(T)                                          \
  template <>                                                             \
  inline std::complex<T> std::pow(const complex<T>& z, const T& power) {  \
    return pullback::real::inner::complex_pow(z, complex<T>(power));      \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::pow(const T& x, const complex<T>& power) {  \
    return pullback::real::inner::complex_pow(complex<T>(x), power);      \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::asin(const complex<T>& z) {                 \
    return pullback::real::inner::complex_asin(z);                        \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::acos(const complex<T>& z) {                 \
    return pullback::real::inner::complex_acos(z);                        \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::acosh(const complex<T>& z) {                \
    return pullback::real::inner::complex_acosh(z);                       \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::atanh(const complex<T>& z) {                \
    return pullback::real::inner::complex_atanh(z);                       \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::tan(const complex<T>& z) {                  \
    using pullback::real::inner::exchanged;                               \
    return exchanged(pullback::real::inner::complex_tanh(exchanged(z)));  \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::asinh(const complex<T>& z) {                \
    using pullback::real::inner::exchanged;                               \
    return exchanged(pullback::real::inner::complex_asin(exchanged(z)));  \
  }                                                                       \
  template <>                                                             \
  inline std::complex<T> std::atan(const complex<T>& z) {                 \
    using pullback::real::inner::exchanged;                               \
    return exchanged(pullback::real::inner::complex_atanh(exchanged(z))); \
  }
#else
// libc++ has these powers only for the built-in types. Its other functions call those of the parts with `std::`.
#define PULLBACK_MORE_COMPLEX(T)                                                                   \
  namespace std {                                                                                  \
  inline complex<T> pow(const complex<T>& z, const T& power) { return pow(z, complex<T>(power)); } \
  inline complex<T> pow(const T& x, const complex<T>& power) { return pow(complex<T>(x), power); } \
  template <std::integral Whole>                                                                   \
  complex<T> pow(const complex<T>& z, Whole power) {                                               \
    return pullback::real::inner::whole_power(z, static_cast<int>(power));                         \
  }                                                                                                \
  }                                                                                                \
  template <>                                                                                      \
  inline T std::arg(const complex<T>& z) {                                                         \
    return atan2(z.imag(), z.real());                                                              \
  }                                                                                                \
  template <>                                                                                      \
  inline std::complex<T> std::polar(const T& size, const T& angle) {                               \
    return {size * cos(angle), size * sin(angle)};                                                 \
  }                                                                                                \
  template <>                                                                                      \
  inline std::complex<T> std::log10(const complex<T>& z) {                                         \
    return log(z) / T(log(10.0));                                                                  \
  }                                                                                                \
  template <>                                                                                      \
  inline std::complex<T> std::sinh(const complex<T>& z) {                                          \
    return {sinh(z.real()) * cos(z.imag()), cosh(z.real()) * sin(z.imag())};                       \
  }                                                                                                \
  template <>                                                                                      \
  inline std::complex<T> std::cosh(const complex<T>& z) {                                          \
    return {cosh(z.real()) * cos(z.imag()), sinh(z.real()) * sin(z.imag())};                       \
  }
#endif

PULLBACK_COMPLEX(pullback::real::Real)
PULLBACK_COMPLEX(pullback::real::Dual)
PULLBACK_COMPLEX(pullback::real::Traced)
#undef PULLBACK_COMPLEX
#undef PULLBACK_MORE_COMPLEX
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// These come last, since they use some of those.
namespace pullback::real {

#define PULLBACK_MIXED(op)                                                                  \
  template <Scalar T, inner::PlainNumber Number>                                            \
  std::complex<T> operator op(const std::complex<T>& a, const Number& b) {                  \
    return a op inner::beside<T>(b);                                                        \
  }                                                                                         \
  template <Scalar T, inner::PlainNumber Number>                                            \
  std::complex<T> operator op(const Number& a, const std::complex<T>& b) {                  \
    return inner::beside<T>(a) op b;                                                        \
  }                                                                                         \
  template <Scalar T>                                                                       \
  auto operator op(const T& a, const std::complex<double>& b) {                             \
    return inner::Common<T>(a) op inner::beside<inner::Common<T>>(b);                       \
  }                                                                                         \
  template <Scalar T>                                                                       \
  auto operator op(const std::complex<double>& a, const T& b) {                             \
    return inner::beside<inner::Common<T>>(a) op inner::Common<T>(b);                       \
  }                                                                                         \
  template <std::size_t count>                                                              \
  std::complex<Real> operator op(const std::complex<Real>& a, const Expression<count>& b) { \
    return a op Real(b);                                                                    \
  }                                                                                         \
  template <std::size_t count>                                                              \
  std::complex<Real> operator op(const Expression<count>& a, const std::complex<Real>& b) { \
    return Real(a) op b;                                                                    \
  }
PULLBACK_MIXED(+)
PULLBACK_MIXED(-)
PULLBACK_MIXED(*)
PULLBACK_MIXED(/)
#undef PULLBACK_MIXED

template <Scalar T, std::floating_point Number>
std::complex<T> pow(const std::complex<T>& z, Number power) {
  return inner::complex_pow(z, std::complex<T>(power));
}

}  // namespace pullback::real
/// @endcond
