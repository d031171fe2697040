/// @file
/// Substitution in Eigen's sparse triangles, on the scalars. Not for users.
#pragma once

#include <Eigen/SparseCore>
#include <pullback/real/eigen/traits.hpp>

namespace pullback::real::inner {

/// Substitution in a sparse triangle that is stored by columns. Eigen's own skips a 0, and its derivative with it.
template <class Lhs, class Rhs, int mode, bool is_lower>
struct SolveByColumns {
  static void run(const Lhs& triangle, Rhs& x) {
    using Columns = Eigen::internal::evaluator<Lhs>;
    const Columns columns(triangle);
    for (Eigen::Index k = 0; k < x.cols(); ++k) {
      for (Eigen::Index step = 0; step < triangle.cols(); ++step) {
        const Eigen::Index j = is_lower ? step : triangle.cols() - 1 - step;
        if (is_constant_zero(x.coeff(j, k))) continue;
        for (typename Columns::InnerIterator entry(columns, j); entry && (mode & Eigen::UnitDiag) == 0; ++entry) {
          if (entry.index() == j) x.coeffRef(j, k) /= entry.value();
        }
        for (typename Columns::InnerIterator entry(columns, j); entry; ++entry) {
          if (is_lower ? entry.index() > j : entry.index() < j)
            x.coeffRef(entry.index(), k) -= x.coeff(j, k) * entry.value();
        }
      }
    }
  }
};

/// Solves for one dense column at a time, and keeps all of each solution but its constant zeros.
template <class Result, class Right>
Result solved_by_columns(Eigen::Index rows, const Right& sides, const auto& solve) {
  using T = typename Result::Scalar;
  const Eigen::SparseMatrix<T>& columns = sides;
  Eigen::SparseMatrix<T> result(rows, sides.cols());
  for (Eigen::Index j = 0; j < sides.cols(); ++j) {
    const Eigen::VectorX<T> x = solve(Eigen::VectorX<T>(columns.col(j)));
    result.startVec(j);
    for (Eigen::Index i = 0; i < rows; ++i) {
      if (!is_constant_zero(x[i])) result.insertBack(i, j) = x[i];
    }
  }
  result.finalize();
  return result;
}

}  // namespace pullback::real::inner

/// @cond
namespace Eigen::internal {

template <class Lhs, pullback::real::inner::HoldsRealOrComplex Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Lower, ColMajor>
    : pullback::real::inner::SolveByColumns<Lhs, Rhs, mode, true> {};
template <class Lhs, pullback::real::inner::HoldsRealOrComplex Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Upper, ColMajor>
    : pullback::real::inner::SolveByColumns<Lhs, Rhs, mode, false> {};

template <class Lhs, pullback::real::inner::HoldsRealOrComplex Rhs, int mode, int side>
struct sparse_solve_triangular_sparse_selector<Lhs, Rhs, mode, side, ColMajor> {
  static void run(const Lhs& triangle, Rhs& sides) {
    using Column = VectorX<typename Rhs::Scalar>;
    sides = pullback::real::inner::solved_by_columns<Rhs>(triangle.cols(), sides, [&](Column x) {
      pullback::real::inner::SolveByColumns<Lhs, Column, mode, side == Lower>::run(triangle, x);
      return x;
    });
  }
};

}  // namespace Eigen::internal
/// @endcond
