// Complex arithmetic on pairs of real tensors. It is all real ops, so it needs no derivative rules.
#include "pullback/complex.hpp"

#include "pullback/pullback.hpp"

namespace pullback {

namespace {

/// With an imaginary part that a real operand has not touched.
Complex with_real_part(const Tensor& re, const Tensor& im) {
  return {re, broadcast_to(im.dtype() == re.dtype() ? im : im.to(re.dtype()), re.shape())};
}

/// A divisor over its larger part. The quotient does not depend on that scale, so it needs no gradient.
struct ScaledDivisor {
  explicit ScaledDivisor(const Complex& z)
      : scale(maximum(abs(z.re), abs(z.im)).detach()), conjugate(conj(z / scale)), square(abs_squared(conjugate)) {}

  template <class Dividend>
  Complex divided_into(const Dividend& a) const {
    return a * (conjugate / square) / scale;
  }

  Tensor scale;
  Complex conjugate;
  Tensor square;
};

}  // namespace

Complex operator-(const Complex& z) { return {-z.re, -z.im}; }

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator+(const Complex& a, const Operand& b) { return with_real_part(a.re + b, a.im); }
Complex operator+(const Operand& a, const Complex& b) { return b + a; }

Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }
Complex operator-(const Complex& a, const Operand& b) { return with_real_part(a.re - b, a.im); }
Complex operator-(const Operand& a, const Complex& b) { return with_real_part(a - b.re, -b.im); }

Complex operator*(const Complex& a, const Complex& b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
Complex operator*(const Complex& a, const Operand& b) { return {a.re * b, a.im * b}; }
Complex operator*(const Operand& a, const Complex& b) { return b * a; }

Complex operator/(const Complex& a, const Complex& b) { return ScaledDivisor(b).divided_into(a); }
Complex operator/(const Complex& a, const Operand& b) { return {a.re / b, a.im / b}; }
Complex operator/(const Operand& a, const Complex& b) { return ScaledDivisor(b).divided_into(a); }

Tensor abs(const Complex& z) { return hypot(z.re, z.im); }
Complex exp(const Complex& z) { return polar(exp(z.re), z.im); }

Complex matmul(const Complex& a, const Complex& b) {
  return {matmul(a.re, b.re) - matmul(a.im, b.im), matmul(a.re, b.im) + matmul(a.im, b.re)};
}
Complex matmul(const Complex& a, const Tensor& b) { return {matmul(a.re, b), matmul(a.im, b)}; }
Complex matmul(const Tensor& a, const Complex& b) { return {matmul(a, b.re), matmul(a, b.im)}; }

Complex conj(const Complex& z) { return {z.re, -z.im}; }
Tensor angle(const Complex& z) { return atan2(z.im, z.re); }
Tensor abs_squared(const Complex& z) { return square(z.re) + square(z.im); }
Complex polar(const Operand& size, const Tensor& angle) { return {size * cos(angle), size * sin(angle)}; }

}  // namespace pullback
