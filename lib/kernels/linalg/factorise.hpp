// Cholesky and LU factors. Each halves its matrix, so that nearly all of the work is in large products.
#pragma once

#include <optional>

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// Turns the upper triangle of a symmetric matrix into the U of Uᵀ U, and spoils the other. It stops at a pivot that is
/// not above its `least`, leaves that on the diagonal, and returns its number.
template <class T>
std::optional<std::int64_t> factorise_definite(const Dense<T>& a, const T* least);

/// From U and, in the upper triangle of `g`, its gradient: fills `g` with twice the symmetric gradient of Uᵀ U.
template <class T>
void definite_slopes(const Dense<T>& u, const Dense<T>& g);

/// Given Aᵀ, leaves the transposes of the factors of P A = L U. L has ones on its diagonal. In step i, row i of A
/// changed places with row `swaps[i]`. Below a pivot of 0, nothing is divided.
template <class T>
void factorise_pivoted(const Dense<T>& a, T* swaps);

/// Makes a factorisation's swaps in the rows of `b`, or undoes them.
template <class T>
void swap_rows(const Dense<T>& b, const T* swaps, bool undoes);

/// Beyond this sensitivity to its factors, a matrix is singular in f64.
inline constexpr double most_sensitivity = 0x1p50;
/// Below this, factors in f32 show that a matrix is far from singular. Beyond it, their own rounding may hide that it
/// is.
inline constexpr double clear_single_sensitivity = 0x1p18;

/// How far a solution of L U x = b moves, against its own size, when each term of L U moves by its own. Scaling rows or
/// columns hardly changes it, and for a singular matrix it is about one over the rounding of the factorisation. It
/// takes n² steps.
template <class T>
class Sensitivity {
 public:
  Sensitivity(std::int64_t size, const Triangular<T>& lower, const Triangular<T>& upper);

  double to_factors() const;

  struct OfMatrix {
    double to_elements;  ///< The sensitivity when each element of the matrix moves by its own size.
    double error;        ///< How far the rounding of the factors did move the solution. Near 1 for a singular matrix.
  };
  /// `swaps` are those of the factorisation of `a`.
  OfMatrix of_matrix(Matrix<T> a, const T* swaps) const;

 private:
  void through_magnitudes(const T* x, T* result) const;

  std::int64_t n_;
  Triangular<T> lower_, upper_;
  OwnDense<T> v_, u_;  // For a singular matrix, they line up with its null vectors.
  double size_of_v_ = 0;
};

}  // namespace pullback::kernels
