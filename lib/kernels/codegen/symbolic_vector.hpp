// A stand-in for Highway's vectors, whose operations write code in place of computing.
//
// A formula that is written for any vector type therefore gives both a loop and its machine code.
#pragma once

#include <array>
#include <cstdint>

namespace pullback::kernels {

class VectorGroup;

enum class Operation : std::uint8_t {
  // These read memory, and can be done again at any time.
  constant,
  load,
  load_one,  ///< Into every lane.
  // These move 32-bit words.
  pick_halves,
  shuffle_in_halves,
  permute,
  blend,
  // These work lane by lane.
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  root,
  multiply_add,
  negated_multiply_add,
  multiply_subtract,
  bit_and,
  bit_or,
  bit_xor,
  and_not,  ///< ¬a ∧ b
  shift_left,
  same_bits,
  equal,
  less,
  less_or_equal,
  unordered,
  select,  ///< a where c is clear, else b
  call,    ///< Of the loop that `setting` numbers, for doubles.
  // These have no value.
  refuse_any,  ///< The code gives up if any bit is set.
  store,
};

/// One value for each vector of a group.
struct Bundle {
  static constexpr std::size_t most_vectors = 4;

  VectorGroup* group = nullptr;
  std::array<std::uint32_t, most_vectors> values{};
};

Bundle write(Operation operation, const Bundle& a, const Bundle& b = {}, const Bundle& c = {}, int setting = 0);
Bundle write_number(const Bundle& like, double number);
/// The code gives up unless the mask has this value in every lane that is in use.
void write_guard(const Bundle& mask, bool expected);

namespace symbolic {

template <class T>
struct SymbolicVector : Bundle {};

// NOLINTBEGIN(readability-identifier-naming): these are Highway's names.
#define PULLBACK_WRITTEN(name, parameters, ...) \
  template <class T>                            \
  SymbolicVector<T> name parameters {           \
    return {__VA_ARGS__};                       \
  }
#define PULLBACK_ONE (const SymbolicVector<T>& a)
#define PULLBACK_TWO (const SymbolicVector<T>& a, const SymbolicVector<T>& b)
#define PULLBACK_THREE (const SymbolicVector<T>& a, const SymbolicVector<T>& b, const SymbolicVector<T>& c)

PULLBACK_WRITTEN(Add, PULLBACK_TWO, write(Operation::add, a, b))
PULLBACK_WRITTEN(Sub, PULLBACK_TWO, write(Operation::subtract, a, b))
PULLBACK_WRITTEN(Mul, PULLBACK_TWO, write(Operation::multiply, a, b))
PULLBACK_WRITTEN(Div, PULLBACK_TWO, write(Operation::divide, a, b))
PULLBACK_WRITTEN(Min, PULLBACK_TWO, write(Operation::minimum, a, b))
PULLBACK_WRITTEN(Max, PULLBACK_TWO, write(Operation::maximum, a, b))
PULLBACK_WRITTEN(Sqrt, PULLBACK_ONE, write(Operation::root, a))
PULLBACK_WRITTEN(MulAdd, PULLBACK_THREE, write(Operation::multiply_add, a, b, c))
PULLBACK_WRITTEN(NegMulAdd, PULLBACK_THREE, write(Operation::negated_multiply_add, a, b, c))
PULLBACK_WRITTEN(MulSub, PULLBACK_THREE, write(Operation::multiply_subtract, a, b, c))
PULLBACK_WRITTEN(And, PULLBACK_TWO, write(Operation::bit_and, a, b))
PULLBACK_WRITTEN(Or, PULLBACK_TWO, write(Operation::bit_or, a, b))
PULLBACK_WRITTEN(Eq, PULLBACK_TWO, write(Operation::equal, a, b))
PULLBACK_WRITTEN(Lt, PULLBACK_TWO, write(Operation::less, a, b))
PULLBACK_WRITTEN(Le, PULLBACK_TWO, write(Operation::less_or_equal, a, b))
PULLBACK_WRITTEN(Gt, PULLBACK_TWO, Lt(b, a))
PULLBACK_WRITTEN(Ge, PULLBACK_TWO, Le(b, a))
PULLBACK_WRITTEN(IsNaN, PULLBACK_ONE, write(Operation::unordered, a, a))
PULLBACK_WRITTEN(IfThenElse, PULLBACK_THREE, write(Operation::select, c, b, a))
PULLBACK_WRITTEN(IfThenElseZero, PULLBACK_TWO, And(a, b))
PULLBACK_WRITTEN(IfThenZeroElse, PULLBACK_TWO, write(Operation::and_not, a, b))
PULLBACK_WRITTEN(Neg, PULLBACK_ONE, write(Operation::bit_xor, a, write_number(a, -0.0)))
PULLBACK_WRITTEN(Abs, PULLBACK_ONE, write(Operation::and_not, write_number(a, -0.0), a))
PULLBACK_WRITTEN(CopySignToAbs, PULLBACK_TWO, Or(a, And(b, SymbolicVector<T>{write_number(a, -0.0)})))
PULLBACK_WRITTEN(CopySign, PULLBACK_TWO, CopySignToAbs(Abs(a), b))
// NOLINTEND(readability-identifier-naming)

// Those of vectors-inl.hpp.
PULLBACK_WRITTEN(same_bits, PULLBACK_TWO, write(Operation::same_bits, a, b))
PULLBACK_WRITTEN(splat, (const SymbolicVector<T>& like, double number), write_number(like, number))

#undef PULLBACK_WRITTEN
#undef PULLBACK_ONE
#undef PULLBACK_TWO
#undef PULLBACK_THREE

template <int places, class T>
SymbolicVector<T> shifted_left(const SymbolicVector<T>& x) {
  return {write(Operation::shift_left, x, {}, {}, places)};
}

}  // namespace symbolic

template <class V>
inline constexpr bool is_symbolic_vector = false;
template <class T>
inline constexpr bool is_symbolic_vector<symbolic::SymbolicVector<T>> = true;

}  // namespace pullback::kernels
