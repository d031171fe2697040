// Constants and pointwise ops. Operands broadcast by NumPy's rule, and a C++ number takes the type of its neighbour.
//
// XLA rewrites arithmetic as if floats were real numbers: it drops x + 0, turns (a / b) / c into a / (b · c), and joins
// exp(a) · exp(b). `hidden`, `opaque` and `plain_zeros` stop that where it would change a result.
#pragma once

#include <span>

#include "stablehlo/function.hpp"

namespace pullback::hlo {

/// A value or a C++ number.
struct Term {
  Term(Value given) : value(given) {}
  Term(double given) : number(given) {}

  Value value{};
  double number = 0;
};

/// An array with these bytes, in row-major order.
Value constant(Function& function, const Type& type, std::span<const std::byte> bytes);
/// A scalar. It is not for the two half-width types.
Value number(Function& function, Scalar scalar, double value);
/// A scalar of any type, from its bits.
Value from_bits(Function& function, Scalar scalar, std::uint64_t bits);
/// An array of zeros.
Value zeros(Function& function, const Type& type);
/// A number in the type and shape of `like`. −0 is hidden, since ptxas turns select(p, 1, −0) into 1 or +0.
Value filled_like(Value like, double value);

/// The same value behind a barrier, so that no pass knows it. Nothing is fused across one, so it is for constants.
Value hidden(Value x);
/// The same value through a select that no pass can see through, but which fuses with its neighbours.
Value opaque(Value x);

/// An op whose result has the type of its operands.
Value map(std::string_view name, Value x);
Value map(std::string_view name, Term a, Term b);

Value operator+(Term a, Term b);
Value operator-(Term a, Term b);
Value operator*(Term a, Term b);
Value operator/(Term a, Term b);
Value operator-(Value x);

Value operator&(Term a, Term b);
Value operator|(Term a, Term b);
Value operator^(Term a, Term b);
Value operator<<(Term bits, Term places);
Value operator>>(Term bits, Term places);
Value operator!(Value x);

Value equal(Term a, Term b);
Value not_equal(Term a, Term b);
Value operator<(Term a, Term b);
Value operator<=(Term a, Term b);
Value operator>(Term a, Term b);
Value operator>=(Term a, Term b);
Value is_nan(Value x);
Value is_finite(Value x);

/// At least one of `a` and `b` must be a value.
Value select(Value condition, Term a, Term b);

Value abs(Value x);
Value exp(Value x);
Value log(Value x);
Value sqrt(Value x);
/// √(a² + b²), where no square overflows or underflows.
Value hypot(Value a, Value b);
/// The size of `a` with the sign of `b`.
Value copysign(Term a, Value b);

Value convert(Value x, Scalar scalar);
/// To a narrower float. XLA would leave out a `convert` to one that is followed by another back.
Value round_to(Value x, Scalar scalar);
/// As f64 if it is a float. Integers stay as they are.
Value widest(Value x);
Value bitcast(Value x, Scalar scalar);

/// The same with +0 for −0.
Value plain_zeros(Value x);
/// Whether each element is −0, which in a gradient is a selected zero.
Value is_minus_zero(Value x);

}  // namespace pullback::hlo
