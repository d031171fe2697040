/// @file
/// Eigen's `LLT`, on the scalars. Not for users.
#pragma once

#include <Eigen/Cholesky>
#include <pullback/real/eigen/products.hpp>
#include <pullback/real/known_factors.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace Eigen::internal {

// Each function gives the column at which the matrix turned out not to be positive definite, or −1.
template <pullback::real::Scalar T>
struct llt_inplace<T, Lower> {
  template <class Square>
  static Index unblocked(Square& a) {
    const auto earlier_terms = [&](Index i, Index j) {
      return pullback::real::inner::dot(&a.coeffRef(i, 0), a.colStride(), &a.coeffRef(j, 0), a.colStride(), j);
    };
    for (Index j = 0; j < a.cols(); ++j) {
      const T square = j == 0 ? a(j, j) : T(a(j, j) - earlier_terms(j, j));
      if (square <= 0) return j;
      const T pivot = a(j, j) = sqrt(square);
      for (Index i = j + 1; i < a.rows(); ++i) a(i, j) = (a(i, j) - earlier_terms(i, j)) / pivot;
    }
    return -1;
  }

  template <class Square>
  static Index blocked(Square& a) {
    if constexpr (std::same_as<T, pullback::Real> && Square::RowsAtCompileTime == Dynamic) {
      constexpr Index least_for_a_call = 28;
      if (a.rows() >= least_for_a_call && is_done_by_call(a)) return -1;
    }
    return unblocked(a);
  }

  // Eigen's own skips the work for an element of the vector that is 0.
  template <class Square, class Update>
  static Index rankUpdate(Square& factor, const Update& update, const T& sigma) {
    VectorX<T> w = update;
    T beta = 1;
    for (Index j = 0; j < factor.cols(); ++j) {
      const T old = factor(j, j);
      const T added = sigma * w[j] * w[j];
      const T square = old * old + added / beta;
      if (square <= 0) return j;
      const T pivot = factor(j, j) = sqrt(square);
      const T share = pivot * sigma * w[j] / (old * old * beta + added);
      beta += added / (old * old);
      for (Index i = j + 1; i < factor.rows(); ++i) {
        w[i] -= w[j] / old * factor(i, j);
        factor(i, j) = pivot / old * factor(i, j) + share * w[i];
      }
    }
    return -1;
  }

 private:
  // Ours refuses a matrix that is nearly singular, which Eigen may take.
  template <class Square>
  static bool is_done_by_call(Square& a) {
    const auto factorise = [](const pullback::Tensor& x) {
      return pullback::cholesky(pullback::real::inner::from_lower_triangle(x));
    };
    try {
      a.template triangularView<Lower>() =
          pullback::real::call(factorise, MatrixX<T>(a.template triangularView<Lower>()));
    } catch (const pullback::Error&) {
      return false;
    }
    return true;
  }
};

}  // namespace Eigen::internal
// NOLINTEND(readability-identifier-naming)
/// @endcond
