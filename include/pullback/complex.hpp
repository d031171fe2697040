/// @file
/// @ingroup topic_signals
/// Complex arrays, as pairs of real tensors.
#pragma once

#include <pullback/operand.hpp>
#include <pullback/tensor.hpp>

namespace pullback {

/// A complex array. Its parts are tensors of one shape, so every derivative and transform works on it as on any struct
/// of tensors. Arithmetic broadcasts, and either side may be a real tensor or a number.
///
/// `abs`, `exp` and `matmul` are found through their arguments, so call them with no `pb::` in front.
struct Complex {
  Tensor re;  ///< The real part.
  Tensor im;  ///< The imaginary part.

  /// `z` with the other sign in both parts.
  friend Complex operator-(const Complex& z);
  /// The sum of two complex arrays.
  friend Complex operator+(const Complex& a, const Complex& b);
  /// A complex array plus a real tensor or number.
  friend Complex operator+(const Complex& a, const Operand& b);
  /// A real tensor or number plus a complex array.
  friend Complex operator+(const Operand& a, const Complex& b);
  /// The difference of two complex arrays.
  friend Complex operator-(const Complex& a, const Complex& b);
  /// A complex array minus a real tensor or number.
  friend Complex operator-(const Complex& a, const Operand& b);
  /// A real tensor or number minus a complex array.
  friend Complex operator-(const Operand& a, const Complex& b);
  /// The product of two complex arrays, element by element.
  friend Complex operator*(const Complex& a, const Complex& b);
  /// A complex array times a real tensor or number.
  friend Complex operator*(const Complex& a, const Operand& b);
  /// A real tensor or number times a complex array.
  friend Complex operator*(const Operand& a, const Complex& b);
  /// The quotient of two complex arrays. The divisor is scaled first, so its square cannot overflow.
  friend Complex operator/(const Complex& a, const Complex& b);
  /// A complex array divided by a real tensor or number.
  friend Complex operator/(const Complex& a, const Operand& b);
  /// A real tensor or number divided by a complex array.
  friend Complex operator/(const Operand& a, const Complex& b);

  /// The distance of `z` from 0, without overflow. Its slope at 0 is 0.
  friend Tensor abs(const Complex& z);
  /// e to the power of `z`.
  friend Complex exp(const Complex& z);
  /// The product of complex matrices, with the shapes that `matmul` of tensors takes.
  friend Complex matmul(const Complex& a, const Complex& b);
  /// The product of a complex matrix and a real one.
  friend Complex matmul(const Complex& a, const Tensor& b);
  /// The product of a real matrix and a complex one.
  friend Complex matmul(const Tensor& a, const Complex& b);
};

/// The conjugate of `z`.
Complex conj(const Complex& z);
/// The angle of `z` from the positive real axis, in [−π, π]. Its slope at 0 is 0.
Tensor angle(const Complex& z);
/// re² + im², as in a power spectrum. It is quicker than `abs`, and smooth at 0.
Tensor abs_squared(const Complex& z);
/// The complex array with these sizes and angles.
Complex polar(const Operand& size, const Tensor& angle);

}  // namespace pullback
