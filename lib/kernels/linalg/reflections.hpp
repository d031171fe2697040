// Householder's reflections, and the triangular, tridiagonal and bidiagonal forms that they bring a matrix to.
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// Q = H₀ H₁ …, where Hᵢ = I − τ v vᵀ, and v is 0 before element i. A group of them is applied by two products.
template <class T>
struct Reflections {
  static constexpr std::int64_t group = 24;

  /// In the rows of `storage`, each of which holds a vector and then its overlaps.
  static Reflections in(const Dense<T>& storage) {
    return {storage.block(0, 0, storage.rows, storage.columns - group), storage.from(0, storage.columns - group)};
  }

  /// c ← Q c, or Qᵀ c.
  void apply(const Dense<T>& c, bool is_transposed) const;
  /// Fills `q` with the first columns of Q.
  void write_out(const Dense<T>& q) const;

  /// A row for each v.
  Dense<T> vectors;
  /// [count, group]. For each group V, the lower triangle of V Vᵀ, but with each 1 / τ on the diagonal.
  Dense<T> overlaps;
};

/// Some with an array of their own, which starts unset.
template <class T>
class OwnReflections : OwnDense<T>, public Reflections<T> {
 public:
  OwnReflections(std::int64_t count, std::int64_t length)
      : OwnDense<T>(count, length + Reflections<T>::group), Reflections<T>(Reflections<T>::in(*this)) {}
};

/// Fills `q` with the reflections of A = Q R, as many as the lesser size of A, and `r` with Rᵀ.
template <class T>
void reduce_to_triangle(Matrix<T> a, const Reflections<T>& q, const Dense<T>& r);

/// A diagonal, and the one beside it.
struct TwoDiagonals {
  double *main, *beside;
};

/// A = Q T Qᵀ, for a symmetric A whose largest element is near 1. It spoils `a`. Q leaves the first element
/// alone, and so has n − 1 vectors of n − 1.
void reduce_to_tridiagonal(const Dense<double>& a, TwoDiagonals t, const Reflections<double>& q);

/// Aᵀ = U B Vᵀ, for an A [k, m] that is no taller than wide, and whose largest element is near 1. B is upper
/// bidiagonal. The k vectors of U take the place of `a`. V leaves the first element alone, as Q does above.
void reduce_to_bidiagonal(const Reflections<double>& a, TwoDiagonals b, const Reflections<double>& v);

}  // namespace pullback::kernels
