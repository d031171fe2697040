// Both factorisations are recursive. They factorise the first half, solve for the block beside it, subtract one product
// from the second half, and factorise that. LU works on the transpose, so that a pivot is sought among adjacent
// elements. `Sensitivity` estimates a condition number from the factors, by one solve with the matrix and one with its
// transpose.
#include "kernels/linalg/factorise.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace pullback::kernels {
namespace {

/// About half, in whole cache lines where there are several.
template <class T>
std::int64_t first_half(std::int64_t n) {
  constexpr std::int64_t line = 64 / sizeof(T);
  return n <= line ? n / 2 : (n + line) / (2 * line) * line;
}

/// The upper triangle of c ← c − a b. The other may change too.
template <class T>
void subtract_upper_product(const Dense<T>& c, Matrix<T> a, Matrix<T> b, std::int64_t depth) {
  const std::int64_t n = c.rows, half = first_half<T>(n), rest = n - half;
  if (n <= 48) return subtract_product(c, a, b, depth);
  // The two triangles are as much work as the block between them.
  parallel_for(2, static_cast<double>(n * n * depth) * sizeof(T) / 320, [&](std::int64_t begin, std::int64_t end) {
    if (begin == 0) subtract_product(c.block(0, half, half, rest), a, b.from(0, half), depth);
    if (end == 1) return;
    subtract_upper_product(c.block(0, 0, half, half), a, b, depth);
    subtract_upper_product(c.from(half, half), a.from(half, 0), b.from(0, half), depth);
  });
}

/// Makes `count` swaps of columns, from number `first`.
template <class T>
void swap_columns(const Dense<T>& a, const T* swaps, std::int64_t first, std::int64_t count) {
  const Scratch<std::array<std::int64_t, 2>> pairs(count);
  std::int64_t needed = 0;
  for (std::int64_t i = first; i < first + count; ++i) {
    if (const auto other = static_cast<std::int64_t>(swaps[i]); other != i) pairs[needed++] = {i, other};
  }
  parallel_for(a.rows, static_cast<double>(a.rows * needed), [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      T* const own = &a(row, 0);
      for (std::int64_t i = 0; i < needed; ++i) std::swap(own[pairs[i][0]], own[pairs[i][1]]);
    }
  });
}

/// The first of the largest size, or of any NaN.
template <class T>
std::int64_t largest_in(const T* row, std::int64_t length) {
  const T most = largest_of(row, length);
  return std::find_if(row, row + length, [most](T x) { return std::abs(x) == most || std::isnan(x); }) - row;
}

/// Rows [first, first + count) of the transpose, from which the earlier ones have been eliminated.
template <class T>
void factorise_rows(const Dense<T>& a, T* swaps, std::int64_t first, std::int64_t count) {
  const std::int64_t n = a.columns, half = first_half<T>(count), next = first + half, later = count - half;
  if (count <= 8) {
    for (std::int64_t i = first; i < first + count; ++i) {
      for (std::int64_t j = first; j < i; ++j) {
        for (std::int64_t k = first; k < j; ++k) a(i, j) -= a(i, k) * a(k, j);
      }
      eliminate(&a(i, i), n - i, a.view().from(i, first), i - first, &a(first, i), a.stride);
      const std::int64_t pivot = i + largest_in(&a(i, i), n - i);
      swaps[i] = static_cast<T>(pivot);
      for (std::int64_t row = first; pivot != i && row < first + count; ++row) std::swap(a(row, i), a(row, pivot));
      if (a(i, i) != 0) divide_row(&a(i, i) + 1, n - i - 1, a(i, i));
    }
    return;
  }
  factorise_rows(a, swaps, first, half);
  // The later rows are independent of one another, so that two threads need to meet only once.
  const double nanoseconds = static_cast<double>(later * half * (n - first)) * sizeof(T) / 160;
  const std::int64_t parts = nanoseconds < least_parallel_nanoseconds || later < 16 ? 1 : 2;
  parallel_for(parts, nanoseconds, [&](std::int64_t part, std::int64_t end) {
    for (; part < end; ++part) {
      const std::int64_t top = later * part / parts;
      const Dense<T> own = a.block(next + top, 0, later * (part + 1) / parts - top, n);
      swap_columns(own, swaps, first, half);
      const OwnDense<T> corner(half, own.rows);
      copy(own.transposed().from(first, 0), corner);
      substitute({a.transposed().from(first, first), false, true}, corner);
      copy(corner.transposed(), own.block(0, first, own.rows, half));
      subtract_product(own.from(0, next), own.view().from(0, first), a.view().from(first, next), half);
    }
  });
  factorise_rows(a, swaps, next, later);
  swap_columns(a.block(first, 0, half, n), swaps, next, later);
}

}  // namespace

template <class T>
std::optional<std::int64_t> factorise_definite(const Dense<T>& a, const T* least) {
  const std::int64_t n = a.rows, half = first_half<T>(n), rest = n - half;
  if (n <= 32) {
    for (std::int64_t i = 0; i < n; ++i) {
      eliminate(&a(i, i), n - i, a.transposed().from(i, 0), i, &a(0, i), a.stride);
      if (!(a(i, i) > least[i])) return i;
      a(i, i) = std::sqrt(a(i, i));
      divide_row(&a(i, i) + 1, n - i - 1, a(i, i));
    }
    return {};
  }
  if (const auto failed = factorise_definite(a.block(0, 0, half, half), least)) return failed;
  const Dense<T> beside = a.block(0, half, half, rest), corner = a.from(half, half);
  substitute({a.transposed(), false}, beside);
  subtract_upper_product(corner, beside.transposed(), beside.view(), half);
  const auto failed = factorise_definite(corner, least + half);
  return failed ? *failed + half : failed;
}

// The steps above, differentiated in reverse.
template <class T>
void definite_slopes(const Dense<T>& u, const Dense<T>& g) {
  const std::int64_t n = u.rows, half = first_half<T>(n), rest = n - half;
  if (n == 1) {
    g(0, 0) /= u(0, 0);
    return;
  }
  const Dense<T> beside = g.block(0, half, half, rest), corner = g.from(half, half), top = g.block(0, 0, half, half);
  definite_slopes(u.from(half, half), corner);
  subtract_product(beside, u.view().from(0, half), corner.view(), rest);
  substitute({u.view(), true}, beside);
  const Dense<T> below = g.block(half, 0, rest, half);
  copy(beside.transposed(), below);
  subtract_upper_product(top, u.view().from(0, half), below.view(), rest);
  definite_slopes(u.block(0, 0, half, half), top);
}

template <class T>
void factorise_pivoted(const Dense<T>& a, T* swaps) {
  factorise_rows(a, swaps, 0, a.rows);
}

template <class T>
void swap_rows(const Dense<T>& b, const T* swaps, bool undoes) {
  for (std::int64_t step = 0; step < b.rows; ++step) {
    const std::int64_t i = undoes ? b.rows - 1 - step : step, other = static_cast<std::int64_t>(swaps[i]);
    if (other != i) std::swap_ranges(&b(i, 0), &b(i, 0) + b.columns, &b(other, 0));
  }
}

template <class T>
Sensitivity<T>::Sensitivity(std::int64_t size, const Triangular<T>& lower, const Triangular<T>& upper)
    : n_(size), lower_(lower), upper_(upper), v_(size, 1), u_(size, 1) {
  const Scratch<T> scale(n_);
  std::fill_n(u_.data, n_, 1);
  fold_magnitudes(upper.transposed(), n_, u_.data, scale.data(), true);
  for (std::int64_t i = 0; i < n_; ++i) u_.data[i] = 1 / scale[i];
  through_magnitudes(u_.data, v_.data);
  // Signs and sizes with no pattern, so that no structured matrix is blind to them.
  for (std::int64_t i = 0; i < n_; ++i) v_.data[i] *= static_cast<T>(std::sin(static_cast<double>((i + 1) * (i + 1))));
  substitute(lower, v_);
  substitute(upper, v_);
  for (std::int64_t i = 0; i < n_; ++i) {
    u_.data[i] = std::copysign(scale[i], v_.data[i]);
    size_of_v_ += v_.data[i] * u_.data[i];
  }
  substitute(upper.transposed(), u_);
  substitute(lower.transposed(), u_);
}

/// |L| |U| |x|
template <class T>
void Sensitivity<T>::through_magnitudes(const T* x, T* result) const {
  const Scratch<T> inner(n_);
  fold_magnitudes(upper_, n_, x, inner.data());
  fold_magnitudes(lower_, n_, inner.data(), result);
}

template <class T>
double Sensitivity<T>::to_factors() const {
  const Scratch<T> moved(n_);
  through_magnitudes(v_.data, moved.data());
  double total = 0;
  for (std::int64_t i = 0; i < n_; ++i) total += std::abs(double{u_.data[i]}) * moved[i];
  return total / size_of_v_;
}

// With exact factors, uᵀ P A v would be the size of v.
template <class T>
typename Sensitivity<T>::OfMatrix Sensitivity<T>::of_matrix(Matrix<T> a, const T* swaps) const {
  const OwnDense<T> u(n_, 1);
  copy(u_.view(), u);
  swap_rows(u, swaps, true);
  const bool by_rows = a.column_stride <= a.row_stride;
  const Matrix<T> lines = by_rows ? a : a.transposed();
  const T *const across = by_rows ? u.data : v_.data, *const along = by_rows ? v_.data : u.data;
  const OwnDense<double> sums(2, n_);
  fill_diagonal(sums, 0);
  for (std::int64_t i = 0; i < n_; ++i) {
    const double factor = across[i];
    for (std::int64_t j = 0; j < n_; ++j) {
      const double term = factor * *lines.from(i, j).data;
      sums(0, j) += term;
      sums(1, j) += std::abs(term);
    }
  }
  double total = 0, magnitudes = 0;
  for (std::int64_t j = 0; j < n_; ++j) {
    total += sums(0, j) * along[j];
    magnitudes += sums(1, j) * std::abs(along[j]);
  }
  return {magnitudes / size_of_v_, std::abs(total / size_of_v_ - 1)};
}

template std::optional<std::int64_t> factorise_definite(const Dense<float>&, const float*);
template std::optional<std::int64_t> factorise_definite(const Dense<double>&, const double*);
template void definite_slopes(const Dense<float>&, const Dense<float>&);
template void definite_slopes(const Dense<double>&, const Dense<double>&);
template void factorise_pivoted(const Dense<float>&, float*);
template void factorise_pivoted(const Dense<double>&, double*);
template void swap_rows(const Dense<float>&, const float*, bool);
template void swap_rows(const Dense<double>&, const double*, bool);
template class Sensitivity<float>;
template class Sensitivity<double>;

}  // namespace pullback::kernels
