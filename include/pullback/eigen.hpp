/// @file
/// Lets Eigen's matrices hold `Real`, and copies between them and tensors. It needs Eigen 3.4.
#pragma once

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <pullback/creation.hpp>
#include <pullback/real.hpp>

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

/// The elements of a matrix in the order of its storage, without a copy: a point, or room for a slope.
template <class Derived>
auto as_span(const Eigen::PlainObjectBase<Derived>& matrix) {
  return std::span(matrix.data(), static_cast<std::size_t>(matrix.size()));
}
template <class Derived>
auto as_span(Eigen::PlainObjectBase<Derived>& matrix) {
  return std::span(matrix.data(), static_cast<std::size_t>(matrix.size()));
}

namespace inner {

/// Two types that Eigen must be told how to mix. It converts an integer by itself.
template <class A, class B>
concept Mixed = (Scalar<A> || std::same_as<A, double>)&&(Scalar<B> || std::same_as<B, double>)&&!std::same_as<A, B>;

/// Σ aₖ bₖ, without the terms that have a constant factor of 0. On the tape it is one entry for every three terms.
template <class A, class B>
Common<A, B> dot(const A* a, std::ptrdiff_t a_step, const B* b, std::ptrdiff_t b_step, std::ptrdiff_t count) {
  std::array<const A*, 3> x{};
  std::array<const B*, 3> y{};
  Common<A, B> total = 0;
  std::size_t held = 0;
  bool is_first = true;
  const auto add = [&](const auto& terms) {
    total = std::exchange(is_first, false) ? Common<A, B>(terms) : Common<A, B>(total + terms);
  };
  for (std::ptrdiff_t k = 0; k < count; ++k) {
    x[held] = a + k * a_step, y[held] = b + k * b_step;
    if (is_constant_zero(*x[held]) || is_constant_zero(*y[held]) || ++held < 3) continue;
    add(*x[0] * *y[0] + *x[1] * *y[1] + *x[2] * *y[2]);
    held = 0;
  }
  if (held == 1) add(*x[0] * *y[0]);
  if (held == 2) add(*x[0] * *y[0] + *x[1] * *y[1]);
  return total;
}

}  // namespace inner
}  // namespace real
}  // namespace pullback

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace Eigen {

template <pullback::real::Scalar T>
struct NumTraits<T> : GenericNumTraits<T> {
  using Real = pullback::real::inner::Common<T>;
  using NonInteger = Real;
  using Nested = Real;
  using Literal = Real;
  enum { RequireInitialization = 1, ReadCost = 1, AddCost = 8, MulCost = 8 };
  static constexpr Real dummy_precision() { return 1e-12; }
};

template <class A, class B, class Operation>
requires pullback::real::inner::Mixed<A, B>
struct ScalarBinaryOpTraits<A, B, Operation> {
  using ReturnType = pullback::real::inner::Common<A, B>;
};

namespace internal {

// Eigen's kernels cannot mix types, and would put two entries on the tape for each term. So all products come here.
template <class Lhs, class Rhs>
concept HasPullbackScalars = pullback::real::inner::Operands < typename traits<typename remove_all<Lhs>::type>::Scalar,
typename traits<typename remove_all<Rhs>::type>::Scalar > ;

template <class Lhs, class Rhs>
requires HasPullbackScalars<Lhs, Rhs>
struct product_type<Lhs, Rhs> {
  static constexpr bool is_inner = traits<typename remove_all<Lhs>::type>::RowsAtCompileTime == 1 &&
                                   traits<typename remove_all<Rhs>::type>::ColsAtCompileTime == 1;
  enum { value = is_inner ? InnerProduct : GemmProduct, ret = value };
};

template <class Lhs, class Rhs>
requires HasPullbackScalars<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct> {
  using Scalar = typename Product<Lhs, Rhs>::Scalar;

  static void evalTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y = sum; });
  }
  static void addTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y += sum; });
  }
  static void subTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y -= sum; });
  }
  static void scaleAndAddTo(auto& to, const Lhs& a, const Rhs& b, const Scalar& scale) {
    multiply(to, a, b, [&](Scalar& y, const Scalar& sum) { y += scale * sum; });
  }

  static void multiply(auto& to, const Lhs& lhs, const Rhs& rhs, const auto& put) {
    const auto& a = lhs.eval();
    const auto& b = rhs.eval();
    eigen_assert(a.cols() == b.rows() && to.rows() == a.rows() && to.cols() == b.cols());
    for (Index j = 0; j < b.cols(); ++j) {
      for (Index i = 0; i < a.rows(); ++i)
        put(to.coeffRef(i, j), pullback::real::inner::dot(a.data() + i * a.rowStride(), a.colStride(),
                                                          b.data() + j * b.colStride(), b.rowStride(), a.cols()));
    }
  }
};

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
