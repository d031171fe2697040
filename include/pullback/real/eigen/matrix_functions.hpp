/// @file
/// `exp`, `sqrt`, `log` and `pow` of Eigen's module MatrixFunctions, on the scalars. Not for users.
#pragma once

#include <pullback/matrix_functions.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/real/eigen/passing.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

/// What one of those members returns. Its result is made at once.
template <class Derived, class Input>
class MatrixFunction : public Eigen::ReturnByValue<Derived> {
 public:
  template <class Function, class... Others>
  MatrixFunction(const Function& function, const Input& a, const Others&... others)
      : result_(real::call(function, Eigen::MatrixX<typename Input::Scalar>(a), others...)) {}

  Eigen::Index rows() const { return result_.rows(); }
  Eigen::Index cols() const { return result_.cols(); }
  template <class Result>
  void evalTo(Result& result) const {
    result = result_;
  }

 private:
  Eigen::MatrixX<typename Input::Scalar> result_;
};

/// A whole power needs no logarithm, which many matrices lack.
inline Tensor matrix_power(const Tensor& a, const Tensor& exponent) {
  const double power = exponent.item();
  if (exponent.tracked() || power != std::trunc(power) || std::abs(power) > 0x1p53)
    return matrix_exp(exponent * matrix_log(a));
  Tensor result = eye(a.shape()[0], f64);
  Tensor factor = power < 0 ? inv(a) : a;
  for (auto bits = static_cast<std::uint64_t>(std::abs(power)); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) result = matmul(result, factor);
    if (bits > 1) factor = matmul(factor, factor);
  }
  return result;
}

}  // namespace pullback::real::inner

namespace Eigen {

template <pullback::real::inner::HoldsScalars Input>
struct MatrixExponentialReturnValue<Input>
    : pullback::real::inner::MatrixFunction<MatrixExponentialReturnValue<Input>, Input> {
  explicit MatrixExponentialReturnValue(const Input& a)
      : MatrixExponentialReturnValue::MatrixFunction(pullback::matrix_exp, a) {}
};

template <pullback::real::inner::HoldsScalars Input>
class MatrixSquareRootReturnValue<Input>
    : public pullback::real::inner::MatrixFunction<MatrixSquareRootReturnValue<Input>, Input> {
 public:
  explicit MatrixSquareRootReturnValue(const Input& a)
      : MatrixSquareRootReturnValue::MatrixFunction(pullback::matrix_sqrt, a) {}
};

template <pullback::real::inner::HoldsScalars Input>
class MatrixLogarithmReturnValue<Input>
    : public pullback::real::inner::MatrixFunction<MatrixLogarithmReturnValue<Input>, Input> {
 public:
  explicit MatrixLogarithmReturnValue(const Input& a)
      : MatrixLogarithmReturnValue::MatrixFunction(pullback::matrix_log, a) {}
};

template <pullback::real::inner::HoldsScalars Input>
class MatrixPowerReturnValue<Input>
    : public pullback::real::inner::MatrixFunction<MatrixPowerReturnValue<Input>, Input> {
 public:
  MatrixPowerReturnValue(const Input& a, const typename Input::Scalar& exponent)
      : MatrixPowerReturnValue::MatrixFunction(pullback::real::inner::matrix_power, a, exponent) {}
};

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
