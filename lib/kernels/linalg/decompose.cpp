// The matrix is scaled so that its largest element is near 1. Householder's reflections bring it to tridiagonal or
// bidiagonal form, divide and conquer makes that diagonal, and the reflections are then applied to the vectors. For
// singular values, a narrow matrix goes to Jacobi's method instead, and a very tall one is first reduced by QR.
#include "kernels/linalg/decompose.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/linalg/diagonalise.hpp"
#include "kernels/linalg/small_matrices.hpp"

namespace pullback::kernels {
namespace {

/// Divides `a` by the power of two that brings its largest element near 1, and returns that.
double scale_to_one(const Dense<double>& a) {
  const double largest = std::max(largest_of(a.data, a.rows * a.columns), std::numeric_limits<double>::min());
  const double scale = std::ldexp(1, std::ilogb(largest));
  for_rows_in_parallel(a.rows, a.rows * a.columns, [&](std::int64_t i) { divide_row(&a(i, 0), a.columns, scale); });
  return scale;
}

/// Scales the last row, and turns each column of the others so that the largest of its first `deciding` is positive.
/// Of those that are equal to within rounding, the first counts.
void finish_parts(const Dense<double>& parts, std::int64_t deciding, double scale) {
  constexpr double clearly_more = 1 + 0x1p-30;
  const Scratch<double> factors(parts.columns);
  std::fill_n(factors.data(), parts.columns, 0);
  for_columns_in_parallel(parts.columns, 2 * parts.rows * parts.columns, [&](Interval band) {
    for (std::int64_t i = 0; i < deciding; ++i) {
      for (std::int64_t j = band.begin; j < band.end; ++j)
        factors[j] = std::abs(parts(i, j)) > clearly_more * std::abs(factors[j]) ? parts(i, j) : factors[j];
    }
    for (std::int64_t j = band.begin; j < band.end; ++j) factors[j] = factors[j] < 0 ? -1 : 1;
    for (std::int64_t i = 0; i < parts.rows; ++i) {
      for (std::int64_t j = band.begin; j < band.end; ++j) parts(i, j) *= i + 1 < parts.rows ? factors[j] : scale;
    }
  });
}

/// Of `a` [m, k], which is no wider than tall.
bool decompose_tall(Matrix<double> a, double* values, const Dense<double>& u, const Dense<double>& v) {
  const std::int64_t m = u.rows, k = u.columns;
  if (k < 16) return diagonalise_narrow(a, values, u, v);
  const OwnReflections<double> left(k, m);
  const Dense<double> top = u.block(0, 0, k, k);
  fill_diagonal(u, 0);
  if (m >= 2 * k) {  // A triangle is reached by large products alone, and leaves far less to do.
    const OwnDense<double> r(k, k);
    reduce_to_triangle(a, left, r);
    if (!decompose_tall(r.transposed(), values, top, v)) return false;
  } else {
    const OwnReflections<double> right(k - 1, k - 1);
    const Scratch<double> beside(k);
    copy(a.transposed(), left.vectors);
    reduce_to_bidiagonal(left, {values, beside.data()}, right);
    if (!diagonalise_bidiagonal({values, beside.data()}, top, v)) return false;
    right.apply(v.from(1, 0), false);
  }
  left.apply(u, false);
  return true;
}

}  // namespace

bool decompose_symmetric(const Dense<double>& a, const Dense<double>& parts) {
  const std::int64_t n = a.rows;
  const double scale = scale_to_one(a);
  for_rows_in_parallel(n, n * n, [&](std::int64_t i) {
    for (std::int64_t j = 0; j < i; ++j) a(i, j) = a(j, i);
  });
  const Scratch<double> beside(n);
  const TwoDiagonals t{&parts(n, 0), beside.data()};
  const OwnReflections<double> q(n - 1, n - 1);
  reduce_to_tridiagonal(a, t, q);
  if (!diagonalise_tridiagonal(t, parts.block(0, 0, n, n))) return false;
  q.apply(parts.block(1, 0, n - 1, n), false);
  finish_parts(parts, n, scale);
  return std::isfinite(largest_of(parts.data, n * n));
}

bool decompose_singular(const Dense<double>& a, const Dense<double>& parts) {
  const std::int64_t m = a.rows, n = a.columns, k = parts.columns;
  const double scale = scale_to_one(a);
  const Dense<double> u = parts.block(0, 0, m, k), v = parts.block(m, 0, n, k);
  double* const values = &parts(m + n, 0);
  const bool has_converged =
      m >= n ? decompose_tall(a.view(), values, u, v) : decompose_tall(a.transposed(), values, v, u);
  if (!has_converged) return false;
  finish_parts(parts, m, scale);
  return std::isfinite(largest_of(parts.data, parts.rows * k));
}

}  // namespace pullback::kernels
