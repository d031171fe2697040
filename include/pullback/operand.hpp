/// @file
/// The argument types that let an op take tensors, parameters and C++ numbers alike.
#pragma once

#include <cstdint>
#include <pullback/parameter.hpp>
#include <pullback/tensor.hpp>
#include <type_traits>

namespace pullback {

/// A C++ number that remembers whether it was a bool, an integer or a float.
struct Number {
  template <Element T>
  constexpr Number(T value) : real(static_cast<double>(value)), dtype(std::floating_point<T> ? f64 : dtype_of<T>) {
    if constexpr (std::integral<T>) {
      whole = static_cast<std::int64_t>(value);
      if (std::is_unsigned_v<T> && whole < 0) dtype = f64;  // Too large for i64.
    }
  }

  double real;
  std::int64_t whole = 0;  ///< Set unless `dtype` is f64.
  DType dtype;
};

/// A tensor, parameter or number passed to a pointwise op. It borrows its argument, so never store one.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(const Parameter& parameter) : tensor_(&parameter.current()) {}
  template <Element T>
  Operand(T number) : number_(number) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  const Number& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Number number_ = 0;
};

}  // namespace pullback
