/// @file
/// Eigen's matrices as the arguments and results of `real::call`. Not for users.
#pragma once

#include <pullback/creation.hpp>
#include <pullback/real/call.hpp>
#include <pullback/real/eigen/traits.hpp>

namespace pullback::real::inner {

template <class T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Argument>
concept DenseMatrix = std::derived_from<Argument, Eigen::DenseBase<Argument>>;

/// One that is a vector by its type has one axis, and any other has two.
template <DenseMatrix Argument>
struct Passing<Argument> {
  using Element = CommonOrDouble<typename Argument::Scalar>;

  static void add(auto& call, const Argument& matrix) {
    const auto& whole = matrix.eval();
    const Shape shape = Argument::IsVectorAtCompileTime ? Shape{whole.size()} : Shape{whole.rows(), whole.cols()};
    Eigen::Index row = 0;
    Eigen::Index column = -1;
    call.add(shape, static_cast<std::size_t>(whole.size()), [&](std::size_t /*i*/) {
      if (++column == whole.cols()) {
        column = 0;
        ++row;
      }
      return Element(whole(row, column));
    });
  }

  template <class T>
  static Eigen::MatrixX<T> result_from(const Shaped<T>& result) {
    const Shape& shape = result.shape;
    if (shape.size() > 2) throw Error("real::call: a matrix has at most two axes, but a result is " + to_string(shape));
    return Eigen::Map<const RowMajorMatrix<T>>(result.elements.data(), shape.empty() ? 1 : shape[0],
                                               shape.size() > 1 ? shape[1] : 1);
  }
};

/// Under `real::jit`, the tape will answer.
template <class T>
Eigen::MatrixXd values_in(const Eigen::MatrixX<T>& matrix) {
  const std::vector<double> numbers = numbers_of(std::span(matrix.data(), static_cast<std::size_t>(matrix.size())));
  return Eigen::Map<const Eigen::MatrixXd>(numbers.data(), matrix.rows(), matrix.cols());
}

inline Tensor matrix_tensor(const RowMajorMatrix<double>& rows) {
  return tensor(std::span(rows.data(), static_cast<std::size_t>(rows.size())), {rows.rows(), rows.cols()});
}

inline Tensor vector_tensor(const Eigen::VectorXd& vector) {
  return tensor(std::span(vector.data(), static_cast<std::size_t>(vector.size())));
}

/// What `solve` gives for a matrix like `Left` and a right side like `Right`.
template <class Left, class Right>
using SolutionFor = Eigen::Matrix<typename Left::Scalar, Left::ColsAtCompileTime, Right::ColsAtCompileTime>;

}  // namespace pullback::real::inner
