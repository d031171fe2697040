// A stand-in for Highway's vectors, whose operations append StableHLO.
//
// A pointwise op's formula and an optimizer's rule are templates over the vector type. On `Lowered` vectors they write
// themselves for a device, so they are the same function there at ±0, ∞ and NaN, and nothing is defined twice.
#pragma once

#include "stablehlo/arithmetic.hpp"

namespace pullback::hlo::lanes {

/// A whole array, or a mask. `T` tells a formula which polynomial to use.
template <class T>
struct Lowered : Value {
  bool is_plus_zero = false;  ///< It is that constant, which a formula adds to get rid of −0.
};

template <class V>
inline constexpr bool is_lowered = false;
template <class T>
inline constexpr bool is_lowered<Lowered<T>> = true;

// NOLINTBEGIN(readability-identifier-naming): these are Highway's names.
#define PULLBACK_LOWERED(name, parameters, ...) \
  template <class T>                            \
  Lowered<T> name parameters {                  \
    return {__VA_ARGS__};                       \
  }
#define PULLBACK_ONE (Lowered<T> a)
#define PULLBACK_TWO (Lowered<T> a, Lowered<T> b)
#define PULLBACK_THREE (Lowered<T> a, Lowered<T> b, Lowered<T> c)

PULLBACK_LOWERED(Add, PULLBACK_TWO, b.is_plus_zero ? plain_zeros(a) : a + b)
PULLBACK_LOWERED(Sub, PULLBACK_TWO, a - b)
PULLBACK_LOWERED(Mul, PULLBACK_TWO, (a * b))
PULLBACK_LOWERED(Div, PULLBACK_TWO, opaque(a / b))
PULLBACK_LOWERED(Min, PULLBACK_TWO, map("minimum", a, b))
PULLBACK_LOWERED(Max, PULLBACK_TWO, map("maximum", a, b))
PULLBACK_LOWERED(Sqrt, PULLBACK_ONE, opaque(sqrt(opaque(a))))
PULLBACK_LOWERED(MulAdd, PULLBACK_THREE, (a * b) + c)
PULLBACK_LOWERED(NegMulAdd, PULLBACK_THREE, c - a * b)
PULLBACK_LOWERED(MulSub, PULLBACK_THREE, (a * b) - c)
PULLBACK_LOWERED(And, PULLBACK_TWO, (a & b))
PULLBACK_LOWERED(Or, PULLBACK_TWO, a | b)
PULLBACK_LOWERED(Eq, PULLBACK_TWO, equal(a, b))
PULLBACK_LOWERED(Lt, PULLBACK_TWO, (a < b))
PULLBACK_LOWERED(Le, PULLBACK_TWO, a <= b)
PULLBACK_LOWERED(Gt, PULLBACK_TWO, (a > b))
PULLBACK_LOWERED(Ge, PULLBACK_TWO, a >= b)
PULLBACK_LOWERED(IsNaN, PULLBACK_ONE, is_nan(a))
PULLBACK_LOWERED(IfThenElse, PULLBACK_THREE, select(a, b, c))
PULLBACK_LOWERED(IfThenElseZero, PULLBACK_TWO, select(a, b, 0))
PULLBACK_LOWERED(IfThenZeroElse, PULLBACK_TWO, select(a, 0, b))
PULLBACK_LOWERED(Neg, PULLBACK_ONE, -a)
PULLBACK_LOWERED(Abs, PULLBACK_ONE, abs(a))
PULLBACK_LOWERED(Floor, PULLBACK_ONE, map("floor", a))
PULLBACK_LOWERED(Ceil, PULLBACK_ONE, map("ceil", a))
PULLBACK_LOWERED(Round, PULLBACK_ONE, map("round_nearest_even", a))
PULLBACK_LOWERED(CopySign, PULLBACK_TWO, copysign(a, b))
// NOLINTEND(readability-identifier-naming)

// Those of vectors-inl.hpp and selected_zeros-inl.hpp.
PULLBACK_LOWERED(splat, (Lowered<T> like, double number), filled_like(like, number),
                 number == 0 && !__builtin_signbit(number))
PULLBACK_LOWERED(is_selected, PULLBACK_ONE, is_minus_zero(a))

// Those of elementary-inl.hpp that a device has for itself.
namespace elementary {
PULLBACK_LOWERED(exp, PULLBACK_ONE, opaque(hlo::exp(a)))
PULLBACK_LOWERED(expm1, PULLBACK_ONE, map("exponential_minus_one", a))
PULLBACK_LOWERED(log, PULLBACK_ONE, hlo::log(a))
PULLBACK_LOWERED(log1p, PULLBACK_ONE, map("log_plus_one", a))
PULLBACK_LOWERED(tanh, PULLBACK_ONE, map("tanh", a))
PULLBACK_LOWERED(erf, PULLBACK_ONE, map("chlo.erf", a))
}  // namespace elementary

#undef PULLBACK_LOWERED
#undef PULLBACK_ONE
#undef PULLBACK_TWO
#undef PULLBACK_THREE

}  // namespace pullback::hlo::lanes
