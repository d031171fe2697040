/// @file
/// @ingroup topic_scalar_types
/// `std::complex` of the scalars.
#pragma once

#include <complex>
#include <pullback/real/operators.hpp>

/// @cond
namespace pullback::real::inner {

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

template <class T>
std::complex<T> complex_pow(const std::complex<T>& z, const std::complex<T>& power) {
  const double whole = power.real().number;
  if (power.real().stamp == 0 && is_constant_zero(power.imag()) && whole == std::trunc(whole) &&
      std::abs(whole) <= 1024)
    return whole_power(z, static_cast<int>(whole));
  if (z.real() != 0 || z.imag() != 0) return std::exp(power * complex_log(z));
  // At 0, both parts have the slopes of this, if they have any.
  const T size = pow(sqrt(z.real() * z.real() + z.imag() * z.imag()), power.real());
  return {size, size - size.number};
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
  PULLBACK_MORE_COMPLEX(T)

#ifndef _LIBCPP_VERSION
#define PULLBACK_MORE_COMPLEX(T)                                         \
  template <>                                                            \
  inline std::complex<T> std::pow(const complex<T>& z, const T& power) { \
    return pullback::real::inner::complex_pow(z, complex<T>(power));     \
  }                                                                      \
  template <>                                                            \
  inline std::complex<T> std::pow(const T& x, const complex<T>& power) { \
    return pullback::real::inner::complex_pow(complex<T>(x), power);     \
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
  }                                                                                                \
  template <>                                                                                      \
  inline std::complex<T> std::tanh(const complex<T>& z) {                                          \
    return sinh(z) / cosh(z);                                                                      \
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
