// Matrices at which a decomposition is apt to take a short cut, and a check of a gradient at all of them.
#pragma once

#include <Eigen/Dense>
#include <pullback/eigen.hpp>

#include "support/expectations.hpp"

namespace pullback::test {

/// Where a function must have a finite gradient. Elsewhere it may also be NaN, or throw.
enum class Smooth : std::uint8_t { everywhere, at_distinct_values };

using OfReals = std::function<Real(const Eigen::MatrixX<Real>&)>;
using OfDoubles = std::function<double(const Eigen::MatrixXd&)>;

/// Holds the gradient at each family's matrices against differences of Eigen's own code on doubles, from both sides.
void expect_right_on_families(const char* name, Smooth smooth, const OfReals& on_reals, const OfDoubles& on_doubles);

template <class Function>
void expect_right_on_families(const char* name, Smooth smooth, const Function& f) {
  expect_right_on_families(name, smooth, f, f);
}

inline Values gradient_at(const std::function<Real(std::span<const Real>)>& f, const Values& x) {
  Values slope(x.size());
  real::gradient(f, x, slope);
  return slope;
}

/// A sum that gives each element another weight.
template <class Derived>
typename Derived::Scalar weighted(const Eigen::MatrixBase<Derived>& given) {
  const Eigen::MatrixX<typename Derived::Scalar> matrix = given;
  typename Derived::Scalar total = 0;
  for (Eigen::Index i = 0; i < matrix.size(); ++i) total += std::cos(static_cast<double>(i)) * matrix(i);
  return total;
}

template <class T>
Eigen::MatrixX<T> symmetric(const Eigen::MatrixX<T>& a) {
  return (a + a.transpose()) / 2;
}

/// Two right sides that depend on the matrix. They hold zeros that are not constant, if the matrix has any.
template <class T>
Eigen::MatrixX<T> sides_from(const Eigen::MatrixX<T>& a) {
  Eigen::MatrixX<T> sides = Eigen::MatrixX<T>::Ones(a.rows(), 2);
  sides.col(1) = a.col(a.cols() - 1).cwiseProduct(a.col(0));
  sides(0, 1) += a(1, 0);
  return sides;
}

}  // namespace pullback::test
