// Cholesky and LU factors. Each halves its matrix, so that nearly all of the work is in large products.
#pragma once

#include <optional>

#include "kernels/dense.hpp"

namespace pullback::kernels {

/// Turns the upper triangle of a symmetric matrix into the U of Uᵀ U, and spoils the other. It stops at a pivot that is
/// not above its `least`, leaves that on the diagonal, and returns its number.
std::optional<std::int64_t> factorise_definite(const Dense& a, const double* least);

/// From U and, in the upper triangle of `g`, its gradient: fills `g` with twice the symmetric gradient of Uᵀ U.
void definite_slopes(const Dense& u, const Dense& g);

/// Given Aᵀ, leaves the transposes of the factors of P A = L U. L has ones on its diagonal. In step i, row i of A
/// changed places with row `swaps[i]`. Below a pivot of 0, nothing is divided.
void factorise_pivoted(const Dense& a, double* swaps);

/// How far a solution of L U x = b moves, against its own size, when each term of L U moves by its own. Scaling rows or
/// columns hardly changes it, and for a singular matrix it is about one over the rounding of the factorisation. It
/// takes n² steps.
class Sensitivity {
 public:
  Sensitivity(std::int64_t size, const Triangular& lower, const Triangular& upper);

  double to_factors() const;
  /// The same when each element of the matrix moves by its own size. `swaps` are those of its factorisation.
  double to_elements(Matrix<double> a, const double* swaps) const;

 private:
  void through_magnitudes(const double* x, double* result) const;
  double along(const double* moved) const;

  std::int64_t n_;
  Triangular lower_, upper_;
  OwnDense v_, u_;  // For a singular matrix, they line up with its null vectors.
  double size_of_v_ = 0;
};

/// Makes a factorisation's swaps in the rows of `b`, or undoes them.
void swap_rows(const Dense& b, const double* swaps, bool undoes);

}  // namespace pullback::kernels
