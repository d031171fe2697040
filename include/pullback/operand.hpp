/// @file
/// @ingroup topic_tensor
/// The argument types that let an op take tensors, parameters and C++ numbers alike.
#pragma once

#include <cstdint>
#include <pullback/parameter.hpp>
#include <pullback/tensor.hpp>
#include <type_traits>

namespace pullback {

/// A C++ number that remembers whether it was a bool, an integer or a float.
struct Number {
  /// Converts from any C++ number. An unsigned value that is too large for i64 counts as a float.
  template <Element T>
  constexpr Number(T value) : real(static_cast<double>(value)), dtype(std::floating_point<T> ? f64 : dtype_of<T>) {
    if constexpr (std::integral<T>) {
      whole = static_cast<std::int64_t>(value);
      if (std::is_unsigned_v<T> && whole < 0) dtype = f64;  // Too large for i64.
    }
  }

  double real;             ///< The value as a `double`, whatever its type was.
  std::int64_t whole = 0;  ///< The exact value of an integer or a bool. It is set unless `dtype` is f64.
  DType dtype;             ///< `boolean` for a bool, `i64` for an integer, and `f64` for a float.
};

/// A tensor, parameter or number passed to a pointwise op. It borrows its argument, so never store one.
class Operand {
 public:
  /// Borrows a tensor.
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  /// Borrows the current value of a parameter.
  Operand(const Parameter& parameter) : tensor_(&parameter.current()) {}
  /// Holds a C++ number.
  template <Element T>
  Operand(T number) : number_(number) {}

  /// The tensor that it borrows, or null if it holds a number.
  const Tensor* tensor() const { return tensor_; }
  /// The number that it holds, which is 0 if it borrows a tensor.
  const Number& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Number number_ = 0;
};

}  // namespace pullback
