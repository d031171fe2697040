/// @file
/// @ingroup topic_scalar_bridges
/// Lets Eigen's matrices hold `Real`, and copies between them and tensors. It needs Eigen 3.4 or 5.0.
#pragma once

#include <pullback/creation.hpp>
#include <pullback/real.hpp>
#include <pullback/real/eigen/cholesky.hpp>
#include <pullback/real/eigen/eigenvalues.hpp>
#include <pullback/real/eigen/geometry.hpp>
#include <pullback/real/eigen/lu.hpp>
#include <pullback/real/eigen/matrix_functions.hpp>
#include <pullback/real/eigen/qr.hpp>
#include <pullback/real/eigen/sparse_products.hpp>
#include <pullback/real/eigen/sparse_solvers.hpp>
#include <pullback/real/eigen/svd.hpp>

namespace pullback {

/// A copy of a matrix or array. One that is a vector by its type gives one axis, and any other gives two.
template <class Derived>
Tensor from_eigen(const Eigen::DenseBase<Derived>& matrix) {
  const Eigen::Matrix<typename Derived::Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> rows = matrix;
  const Shape shape = Derived::IsVectorAtCompileTime ? Shape{rows.size()} : Shape{rows.rows(), rows.cols()};
  return tensor(std::span(rows.data(), static_cast<std::size_t>(rows.size())), shape);
}

/// A copy of a tensor of up to two axes, converted as `to` does. One axis gives a column.
template <Element T = double>
Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> to_eigen(const Tensor& x) {
  const Shape shape = x.shape();
  if (x.rank() > 2) throw Error("to_eigen: a matrix has at most two axes, but the tensor is " + to_string(shape));
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> rows(x.rank() > 0 ? shape[0] : 1,
                                                                         x.rank() > 1 ? shape[1] : 1);
  x.copy_to(std::span(rows.data(), static_cast<std::size_t>(rows.size())));
  return rows;
}

/// A copy of a sparse Jacobian or Hessian.
inline Eigen::SparseMatrix<double> to_eigen(const real::SparseMatrix& matrix) {
  return Eigen::Map<const Eigen::SparseMatrix<double, Eigen::RowMajor, std::int64_t>>(
      matrix.rows, matrix.columns, std::ssize(matrix.values), matrix.row_starts.data(), matrix.column_indices.data(),
      matrix.values.data());
}

namespace real {

/// A function's argument as a column, without a copy.
template <class T>
Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, 1>> as_vector(std::span<const T> x) {
  return {x.data(), static_cast<Eigen::Index>(x.size())};
}

/// The elements of a matrix in the order of its storage, such as a point to differentiate at. Nothing is copied.
template <class Derived>
auto as_span(const Eigen::PlainObjectBase<Derived>& matrix) {
  return std::span(matrix.data(), static_cast<std::size_t>(matrix.size()));
}
/// The elements of a matrix in the order of its storage, as an output buffer for a gradient. Nothing is copied.
template <class Derived>
auto as_span(Eigen::PlainObjectBase<Derived>& matrix) {
  return std::span(matrix.data(), static_cast<std::size_t>(matrix.size()));
}

}  // namespace real
}  // namespace pullback
