/// @file
/// @ingroup topic_creation
/// Making tensors from values.
#pragma once

#include <initializer_list>
#include <optional>
#include <pullback/operand.hpp>
#include <pullback/tensor.hpp>
#include <span>
#include <vector>

namespace pullback {

/// How the values given to `tensor` are laid out.
struct TensorOptions {
  bool column_major = false;  ///< The first axis varies fastest, as in Eigen and Fortran.
};

namespace detail {
Tensor tensor_from(const void* values, std::size_t count, DType dtype, const Shape& shape, TensorOptions options);
[[noreturn]] void refuse_widening(std::uint64_t value);
}  // namespace detail

/// Copies `values`, whose type sets the dtype. Throws unless their count fills `shape`.
template <class T, std::size_t extent>
requires Element<std::remove_const_t<T>> Tensor tensor(std::span<T, extent> values, const Shape& shape,
                                                       TensorOptions options = {}) {
  using Value = std::remove_const_t<T>;
  if constexpr (Integer<Value> && !std::same_as<Value, std::int64_t>) {
    const std::vector<std::int64_t> wide(values.begin(), values.end());
    for (const std::int64_t value : wide) {
      if (std::is_unsigned_v<Value> && value < 0) detail::refuse_widening(static_cast<std::uint64_t>(value));
    }
    return detail::tensor_from(wide.data(), wide.size(), i64, shape, options);
  } else {
    return detail::tensor_from(values.data(), values.size(), dtype_of<Value>, shape, options);
  }
}

/// Copies a vector into a tensor of `shape`. Its type sets the dtype. Throws unless its size fills the shape.
template <Element T>
Tensor tensor(const std::vector<T>& values, const Shape& shape, TensorOptions options = {}) {
  if constexpr (std::same_as<T, bool>) {
    return tensor(std::vector<std::int64_t>(values.begin(), values.end()), shape, options).to(boolean);
  } else {
    return tensor(std::span(values), shape, options);
  }
}

/// Copies a list in braces into a tensor of `shape`. Its type sets the dtype. Throws unless its size fills the shape.
template <Element T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape, TensorOptions options = {}) {
  return tensor(std::span(values.begin(), values.size()), shape, options);
}

/// Copies a span into a tensor of one axis. Its type sets the dtype.
template <class T, std::size_t extent>
Tensor tensor(std::span<T, extent> values) {
  return tensor(values, {values.size()});
}

/// Copies a vector into a tensor of one axis. Its type sets the dtype.
template <Element T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {values.size()});
}

/// Copies a list in braces into a tensor of one axis. Its type sets the dtype.
template <Element T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(values, {values.size()});
}

/// An f64 tensor of rank 0.
Tensor scalar(double value);

/// Every element is `value`. Throws if the dtype is i64 and the value is not a whole number.
Tensor full(const Shape& shape, Number value, DType dtype = default_dtype());
/// A tensor of `shape` in which every element is 0.
Tensor zeros(const Shape& shape, DType dtype = default_dtype());
/// A tensor of `shape` in which every element is 1.
Tensor ones(const Shape& shape, DType dtype = default_dtype());
/// Zeros, with the shape and dtype of `other`.
Tensor zeros_like(const Tensor& other);
/// Ones, with the shape and dtype of `other`.
Tensor ones_like(const Tensor& other);

/// From `start` up to but not including `stop`. The default dtype is i64 if all arguments are integers.
Tensor arange(Number start, Number stop, Number step = 1, std::optional<DType> dtype = {});
/// The numbers from `start` up to but not including `stop`, in steps of 1, as `dtype`.
Tensor arange(Number start, Number stop, DType dtype);
/// The numbers from 0 up to but not including `stop`, in steps of 1. The default dtype is i64 for an integer.
Tensor arange(Number stop, std::optional<DType> dtype = {});

/// `count` evenly spaced values, with both ends included.
Tensor linspace(double start, double stop, Index count, DType dtype = default_dtype());

/// The identity matrix.
Tensor eye(Index size, DType dtype = default_dtype());

}  // namespace pullback
