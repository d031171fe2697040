// Solutions, determinants and cofactors of a square matrix, from its LU factors.
//
// The factors are kept in the matrix's own type. Where that type's range or digits do not suffice, they are marked as
// unfit, and each use factorises again: in f64, with the rows and columns scaled to one size.
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// fraction · 2^power
struct WideNumber {
  double value() const;

  double fraction, power;
};

template <class T>
struct SquareSystem {
  /// Fills `factors` [n + 1, n]. If it `checks_singularity`, it returns false for an `a` that is singular to the
  /// precision of T.
  static bool factorise(Matrix<T> a, const Dense<T>& factors, bool checks_singularity);

  /// x ← a⁻¹ b, or a⁻ᵀ b. It starts as a copy of `b`.
  void solve(Matrix<T> b, const Dense<T>& x, bool is_transposed) const;
  WideNumber determinant() const;
  /// The slopes of the determinant, which a singular matrix has too.
  void cofactors(const Dense<T>& result) const;

  Matrix<T> a;
  const T* factors;
  std::int64_t n;
};

}  // namespace pullback::kernels
