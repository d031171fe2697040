#include "kernels/factorise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace pullback::kernels {
namespace {

/// The upper triangle of c ← c − a b. The other may change too.
void subtract_upper_product(const Dense& c, Matrix<double> a, Matrix<double> b, std::int64_t depth) {
  const std::int64_t n = c.rows, half = n / 2;
  if (n <= 96) return subtract_product(c, a, b, depth);
  subtract_upper_product(c.block(0, 0, half, half), a, b, depth);
  subtract_product(c.block(0, half, half, n - half), a, b.from(0, half), depth);
  subtract_upper_product(c.block(half, half, n - half, n - half), a.from(half, 0), b.from(0, half), depth);
}

/// Makes `count` swaps of columns, from number `first`.
void swap_columns(const Dense& a, const double* swaps, std::int64_t first, std::int64_t count) {
  if (count == 1) {
    for (std::int64_t row = 0; row < a.rows; ++row)
      std::swap(a(row, first), a(row, static_cast<std::int64_t>(swaps[first])));
    return;
  }
  const Scratch<std::array<std::int64_t, 2>> pairs(count);
  std::int64_t needed = 0;
  for (std::int64_t i = first; i < first + count; ++i) {
    if (const auto other = static_cast<std::int64_t>(swaps[i]); other != i) pairs[needed++] = {i, other};
  }
  parallel_for(a.rows, static_cast<double>(a.rows * needed), [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      double* const own = &a(row, 0);
      for (std::int64_t i = 0; i < needed; ++i) std::swap(own[pairs[i][0]], own[pairs[i][1]]);
    }
  });
}

/// The first of the largest size, or any NaN.
std::int64_t largest_in(const double* row, std::int64_t length) {
  std::int64_t best = 0;
  double most = -1;
  for (std::int64_t i = 0; i < length; ++i) {
    if (std::abs(row[i]) <= most) [[likely]]
      continue;
    if (std::isnan(row[i])) return i;
    most = std::abs(row[best = i]);
  }
  return best;
}

/// Rows [first, first + count) of the transpose, from which the earlier ones have been eliminated.
void factorise_rows(const Dense& a, double* swaps, std::int64_t first, std::int64_t count) {
  const std::int64_t n = a.columns, half = count / 2, next = first + half, later = count - half;
  if (count <= 8) {
    for (std::int64_t i = first; i < first + count; ++i) {
      for (std::int64_t j = first; j < i; ++j) {
        for (std::int64_t k = first; k < j; ++k) a(i, j) -= a(i, k) * a(k, j);
      }
      eliminate(&a(i, i), n - i, a.view().from(i, first), i - first, &a(first, i), a.stride);
      swaps[i] = static_cast<double>(i + largest_in(&a(i, i), n - i));
      swap_columns(a.block(first, 0, count, n), swaps, i, 1);
      if (a(i, i) != 0) eliminate(&a(i, i) + 1, n - i - 1, {}, 0, nullptr, 0, a(i, i));
    }
    return;
  }
  factorise_rows(a, swaps, first, half);
  swap_columns(a.block(next, 0, later, n), swaps, first, half);
  const OwnDense corner(half, later);
  copy(a.transposed().from(first, next), corner);
  substitute({a.transposed().from(first, first), false, true}, corner);
  copy(corner.transposed(), a.block(next, first, later, half));
  subtract_product(a.block(next, next, later, n - next), a.view().from(next, first), a.view().from(first, next), half);
  factorise_rows(a, swaps, next, later);
  swap_columns(a.block(first, 0, half, n), swaps, next, later);
}

enum class Part { all, lower, upper };

/// result[i] = fold over j of |a[i, j]| · |x[j]|, from the value that it has. The diagonal is left out of a triangle.
template <class Fold>
void fold_magnitudes(Matrix<double> a, Part part, std::int64_t n, const double* x, double* result, Fold fold) {
  const bool by_rows = a.column_stride == 1 || a.row_stride != 1;
  const bool ends_early = part == (by_rows ? Part::lower : Part::upper);
  for (std::int64_t line = 0; line < n; ++line) {
    std::int64_t i = part == Part::all || ends_early ? 0 : line + 1;
    const std::int64_t end = ends_early ? line : n;
    if (!by_rows) {
      const double *const column = a.from(0, line).data, factor = x[line];
      for (; i < end; ++i) result[i] = fold(result[i], std::abs(column[i] * factor));
      continue;
    }
    const auto term = [&](std::int64_t j) { return std::abs(*a.from(line, j).data * x[j]); };
    std::array<double, 4> chains{result[line]};
    for (; i + 4 <= end; i += 4) {
      for (std::int64_t k = 0; k < 4; ++k) chains.data()[k] = fold(chains.data()[k], term(i + k));
    }
    for (; i < end; ++i) chains[0] = fold(chains[0], term(i));
    result[line] = fold(fold(chains[0], chains[1]), fold(chains[2], chains[3]));
  }
}

template <class Fold>
void fold_triangle(const Triangular& a, std::int64_t n, const double* x, double* result, Fold fold) {
  for (std::int64_t i = 0; i < n; ++i)
    result[i] = std::abs(x[i] * (a.has_unit_diagonal ? 1 : *a.elements.from(i, i).data));
  fold_magnitudes(a.elements, a.is_upper ? Part::upper : Part::lower, n, x, result, fold);
}

}  // namespace

std::optional<std::int64_t> factorise_definite(const Dense& a, const double* least) {
  const std::int64_t n = a.rows, half = n / 2, rest = n - half;
  if (n <= 32) {
    for (std::int64_t i = 0; i < n; ++i) {
      eliminate(&a(i, i), n - i, a.transposed().from(i, 0), i, &a(0, i), a.stride);
      if (!(a(i, i) > least[i])) return i;
      eliminate(&a(i, i) + 1, n - i - 1, {}, 0, nullptr, 0, a(i, i) = std::sqrt(a(i, i)));
    }
    return {};
  }
  if (const auto failed = factorise_definite(a.block(0, 0, half, half), least)) return failed;
  const Dense beside = a.block(0, half, half, rest), corner = a.block(half, half, rest, rest);
  substitute({a.transposed(), false}, beside);
  subtract_upper_product(corner, beside.transposed(), beside.view(), half);
  const auto failed = factorise_definite(corner, least + half);
  return failed ? *failed + half : failed;
}

// The steps above, differentiated in reverse.
void definite_slopes(const Dense& u, const Dense& g) {
  const std::int64_t n = u.rows, half = n / 2, rest = n - half;
  if (n == 1) return void(g(0, 0) /= u(0, 0));
  const Dense beside = g.block(0, half, half, rest), corner = g.block(half, half, rest, rest),
              top = g.block(0, 0, half, half);
  definite_slopes(u.block(half, half, rest, rest), corner);
  subtract_product(beside, u.view().from(0, half), corner.view(), rest);
  substitute({u.view(), true}, beside);
  const Dense below = g.block(half, 0, rest, half);
  copy(beside.transposed(), below);
  subtract_upper_product(top, u.view().from(0, half), below.view(), rest);
  definite_slopes(u.block(0, 0, half, half), top);
}

void factorise_pivoted(const Dense& a, double* swaps) { factorise_rows(a, swaps, 0, a.rows); }

void swap_rows(const Dense& b, const double* swaps, bool undoes) {
  for (std::int64_t step = 0; step < b.rows; ++step) {
    const std::int64_t i = undoes ? b.rows - 1 - step : step, other = static_cast<std::int64_t>(swaps[i]);
    if (other != i) std::swap_ranges(&b(i, 0), &b(i, 0) + b.columns, &b(other, 0));
  }
}

Sensitivity::Sensitivity(std::int64_t size, const Triangular& lower, const Triangular& upper)
    : n_(size), lower_(lower), upper_(upper), v_(size, 1), u_(size, 1) {
  const Scratch<double> scale(n_);
  std::fill_n(u_.data, n_, 1);
  fold_triangle(upper.transposed(), n_, u_.data, scale.data(), [](double a, double b) { return std::max(a, b); });
  for (std::int64_t i = 0; i < n_; ++i) u_.data[i] = 1 / scale[i];
  through_magnitudes(u_.data, v_.data);
  // Signs and sizes with no pattern, so that no structured matrix is blind to them.
  for (std::int64_t i = 0; i < n_; ++i) v_.data[i] *= std::sin(static_cast<double>((i + 1) * (i + 1)));
  substitute(lower, v_);
  substitute(upper, v_);
  for (std::int64_t i = 0; i < n_; ++i) size_of_v_ += v_.data[i] * (u_.data[i] = std::copysign(scale[i], v_.data[i]));
  substitute(upper.transposed(), u_);
  substitute(lower.transposed(), u_);
}

/// |L| |U| |x|
void Sensitivity::through_magnitudes(const double* x, double* result) const {
  const Scratch<double> inner(n_);
  fold_triangle(upper_, n_, x, inner.data(), std::plus());
  fold_triangle(lower_, n_, inner.data(), result, std::plus());
}

double Sensitivity::along(const double* moved) const {
  double total = 0;
  for (std::int64_t i = 0; i < n_; ++i) total += std::abs(u_.data[i]) * moved[i];
  return total / size_of_v_;
}

double Sensitivity::to_factors() const {
  const Scratch<double> moved(n_);
  through_magnitudes(v_.data, moved.data());
  return along(moved.data());
}

double Sensitivity::to_elements(Matrix<double> a, const double* swaps) const {
  const OwnDense moved(n_, 1);
  std::fill_n(moved.data, n_, 0);
  fold_magnitudes(a, Part::all, n_, v_.data, moved.data, std::plus());
  swap_rows(moved, swaps, false);
  return along(moved.data);
}

}  // namespace pullback::kernels
