/// @file
/// @ingroup topic_pointwise
/// Ops that work element by element.
///
/// Operands broadcast as in NumPy. Mixed floats give f64, and a float with an integer gives that float. A C++ number
/// takes the tensor's float dtype. A float that is made from no float tensor, such as `0.1 * (x > 0)`, is weak: it
/// is held as f64, and takes the dtype of any float tensor that it meets.
#pragma once

#include <pullback/operand.hpp>
#include <pullback/tensor.hpp>

namespace pullback {

/// The sum of each pair of elements. Either side may be a number.
Tensor operator+(const Operand& a, const Operand& b);
/// The difference of each pair of elements. Either side may be a number.
Tensor operator-(const Operand& a, const Operand& b);
/// The product of each pair of elements. Either side may be a number.
Tensor operator*(const Operand& a, const Operand& b);
/// The quotient of each pair of elements, which is always a float. Either side may be a number.
Tensor operator/(const Operand& a, const Operand& b);
/// Each element with the other sign.
Tensor operator-(const Tensor& x);

/// `a += b` is `a = a + b`: it rebinds `a`, and other copies keep their values.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
/// `a -= b` is `a = a - b`: it rebinds `a`, and other copies keep their values.
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
/// `a *= b` is `a = a * b`: it rebinds `a`, and other copies keep their values.
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
/// `a /= b` is `a = a / b`: it rebinds `a`, and other copies keep their values.
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

/// A boolean tensor that is true where the elements are equal.
Tensor operator==(const Operand& a, const Operand& b);
/// A boolean tensor that is true where the elements differ, or either is NaN.
Tensor operator!=(const Operand& a, const Operand& b);
/// A boolean tensor that is true where `a` is less than `b`.
Tensor operator<(const Operand& a, const Operand& b);
/// A boolean tensor that is true where `a` is at most `b`.
Tensor operator<=(const Operand& a, const Operand& b);
/// A boolean tensor that is true where `a` is greater than `b`.
Tensor operator>(const Operand& a, const Operand& b);
/// A boolean tensor that is true where `a` is at least `b`.
Tensor operator>=(const Operand& a, const Operand& b);

/// A boolean tensor that is true where an element is NaN.
Tensor isnan(const Tensor& x);
/// A boolean tensor that is true where an element is +∞ or −∞.
Tensor isinf(const Tensor& x);
/// A boolean tensor that is true where an element is neither infinite nor NaN.
Tensor isfinite(const Tensor& x);

/// True where both are. It is only for boolean tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
/// True where either is. It is only for boolean tensors.
Tensor operator|(const Tensor& a, const Tensor& b);
/// True where `x` is false. It is only for boolean tensors.
Tensor operator!(const Tensor& x);

/// `a` where the boolean `condition` holds, else `b`. The side not taken gets a gradient of 0, even where it is NaN.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// The larger of each pair, or NaN if either is. A tie shares the gradient equally.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller of each pair, or NaN if either is. A tie shares the gradient equally.
Tensor minimum(const Operand& a, const Operand& b);
/// min(max(x, low), high). On a bound, the gradient goes to `x`.
Tensor clip(const Tensor& x, const Operand& low, const Operand& high);

/// The absolute value of each element. Its slope at 0 is 0.
Tensor abs(const Tensor& x);
/// −1, 0 or 1, with slope 0.
Tensor sign(const Tensor& x);
/// x², for each element.
Tensor square(const Tensor& x);
/// The square root of each element, which is NaN below 0.
Tensor sqrt(const Tensor& x);
/// 1 / √x
Tensor rsqrt(const Tensor& x);
/// The cube root of each element, with its sign.
Tensor cbrt(const Tensor& x);
/// `base` to the power of `exponent`, which is always a float. The slope by `base` is 0 where `exponent` is 0.
Tensor pow(const Operand& base, const Operand& exponent);
/// eˣ, for each element.
Tensor exp(const Tensor& x);
/// The natural logarithm of each element. It is −∞ at 0, and NaN below.
Tensor log(const Tensor& x);
/// The logarithm of each element to base 2.
Tensor log2(const Tensor& x);
/// The logarithm of each element to base 10.
Tensor log10(const Tensor& x);
/// eˣ − 1, accurate near 0.
Tensor expm1(const Tensor& x);
/// log(1 + x), accurate near 0.
Tensor log1p(const Tensor& x);

/// The sine of each angle, in radians.
Tensor sin(const Tensor& x);
/// The cosine of each angle, in radians.
Tensor cos(const Tensor& x);
/// The tangent of each angle, in radians.
Tensor tan(const Tensor& x);
/// The angle in [−π/2, π/2] whose sine is x. It is NaN outside [−1, 1].
Tensor asin(const Tensor& x);
/// The angle in [0, π] whose cosine is x. It is NaN outside [−1, 1].
Tensor acos(const Tensor& x);
/// The angle in [−π/2, π/2] whose tangent is x.
Tensor atan(const Tensor& x);
/// The hyperbolic sine of each element.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine of each element.
Tensor cosh(const Tensor& x);
/// The inverse of `sinh`.
Tensor asinh(const Tensor& x);
/// The inverse of `cosh`, which is not negative. It is NaN below 1.
Tensor acosh(const Tensor& x);
/// The inverse of `tanh`. It is infinite at ±1, and NaN beyond.
Tensor atanh(const Tensor& x);
/// The angle of the point (x, y), in [−π, π]. Its slopes at the origin are 0.
Tensor atan2(const Operand& y, const Operand& x);
/// √(a² + b²), without overflow. Its slopes at the origin are 0.
Tensor hypot(const Operand& a, const Operand& b);

/// Each element rounded down. It keeps the dtype, and has slope 0.
Tensor floor(const Tensor& x);
/// Each element rounded up. It keeps the dtype, and has slope 0.
Tensor ceil(const Tensor& x);
/// Each element rounded to the nearest whole number, and a half to the even one. It keeps the dtype, and has slope 0.
Tensor round(const Tensor& x);
/// Division that rounds down. An integer division by 0 throws.
Tensor floor_divide(const Operand& a, const Operand& b);
/// What `floor_divide` leaves, which has the sign of `b`. An integer division by 0 throws.
Tensor remainder(const Operand& a, const Operand& b);

/// The error function of each element.
Tensor erf(const Tensor& x);
/// 1 − erf(x), accurate in the tail.
Tensor erfc(const Tensor& x);
/// The inverse of `erf`. It is infinite at ±1, and NaN beyond.
Tensor erfinv(const Tensor& x);
/// log Φ(x), for the normal distribution.
Tensor log_ndtr(const Tensor& x);
/// log |Γ(x)|, for each element.
Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
Tensor digamma(const Tensor& x);
/// Derivative number `order` of `digamma`, for an order from 0 to 100.
Tensor polygamma(Index order, const Tensor& x);
/// The regularised lower incomplete gamma function P(a, x), which is the cdf of a gamma distribution of shape `a`. It
/// is NaN unless a ≥ 0 and x ≥ 0. It has derivatives by both arguments up to the third order, and a higher one throws.
Tensor gammainc(const Operand& a, const Operand& x);
/// The regularised upper incomplete gamma function 1 − P(a, x), accurate in the tail. It is NaN unless a ≥ 0 and x ≥ 0.
/// It has derivatives by both arguments up to the third order, and a higher one throws.
Tensor gammaincc(const Operand& a, const Operand& x);
/// The regularised incomplete beta function Iₓ(a, b), which is the cdf of a beta distribution. It is NaN unless a ≥ 0,
/// b ≥ 0 and 0 ≤ x ≤ 1. It has derivatives by all three arguments up to the third order, and a higher one throws.
Tensor betainc(const Operand& a, const Operand& b, const Operand& x);
/// The Bessel function of the first kind, as SciPy's `jv`. It is NaN for x < 0 unless the order is whole. Throws if the
/// order is not finite.
Tensor bessel_j(double order, const Tensor& x);
/// The modified Bessel function of the first kind, as SciPy's `iv`. It is NaN for x < 0 unless the order is whole.
/// Throws if the order is not finite.
Tensor bessel_i(double order, const Tensor& x);
/// log(eᵃ + eᵇ), without overflow.
Tensor logaddexp(const Operand& a, const Operand& b);
/// x log y, but 0 where x is 0.
Tensor xlogy(const Operand& x, const Operand& y);
/// log(x / (1 − x)), which undoes `sigmoid`.
Tensor logit(const Tensor& x);
/// log(sigmoid(x)), without overflow.
Tensor log_sigmoid(const Tensor& x);

/// 1 / (1 + e⁻ˣ)
Tensor sigmoid(const Tensor& x);
/// The hyperbolic tangent of each element.
Tensor tanh(const Tensor& x);
/// max(x, 0). Its slope at 0 is 0.
Tensor relu(const Tensor& x);
/// log(1 + eˣ), without overflow.
Tensor softplus(const Tensor& x);
/// x Φ(x), in the exact form.
Tensor gelu(const Tensor& x);
/// The form that GPT-2 has: x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2.
Tensor gelu_tanh(const Tensor& x);
/// x · sigmoid(x)
Tensor silu(const Tensor& x);
/// x · clip(x + 3, 0, 6) / 6
Tensor hardswish(const Tensor& x);
/// x · tanh(softplus(x))
Tensor mish(const Tensor& x);
/// x where it is positive, else slope · x.
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
/// x where it is positive, else alpha (eˣ − 1).
Tensor elu(const Tensor& x, double alpha = 1);
/// 1 where x ≥ 0, else 0, with slope 0.
Tensor step(const Tensor& x);

/// `gradient · slope`, for derivative rules. A zero in `gradient` that came from selection, as from the side that
/// `where` did not take, stays 0 even if `slope` is infinite or NaN.
Tensor chain(const Operand& gradient, const Operand& slope);

}  // namespace pullback
