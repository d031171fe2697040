// There are two kinds of factors. `PivotedFactors` are those of partial pivoting in the matrix's own type, and serve
// nearly every matrix. `Balanced` is the fallback, in f64, with a power of two taken out of each row and column. A
// solution gets iterative refinement if it comes from the fallback, or if its pivots or unknowns differ widely in size.
#include "kernels/linalg/square_system.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/linalg/factorise.hpp"

namespace pullback::kernels {
namespace {

/// The transposed factors, and then a row of swaps.
template <class T>
struct PivotedFactors {
  PivotedFactors(const T* data, std::int64_t size)
      : lower{{data, 1, size}, false, true}, upper{{data, 1, size}, true}, swaps(data + size * size), n(size) {}

  /// Of a matrix that the first n rows of `all` will no longer hold.
  static PivotedFactors of_transpose(const Dense<T>& all) {
    factorise_pivoted(all.block(0, 0, all.columns, all.columns), &all(all.columns, 0));
    return {all.data, all.columns};
  }

  /// The largest pivot over the smallest.
  double spread() const {
    double least = HUGE_VAL;
    double most = 0;
    for (std::int64_t i = 0; i < n; ++i) {
      least = std::min<double>(least, std::abs(upper.diagonal(i)));
      most = std::max<double>(most, std::abs(upper.diagonal(i)));
    }
    return most / least;
  }

  std::int64_t pivots_up_to(T size) const {
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < n; ++i) count += std::abs(upper.diagonal(i)) <= size ? 1 : 0;
    return count;
  }

  /// Within these bounds, what a multiplier loses to underflow is below the rounding of any pivot.
  bool is_in_range() const {
    constexpr auto most = static_cast<T>(std::is_same_v<T, float> ? 0x1p50 : 0x1p400);
    return largest_of(upper.elements.data, n * n) < most && pivots_up_to(1 / most) == 0;
  }

  void solve(const Dense<T>& x, bool is_transposed) const {
    if (!is_transposed) swap_rows(x, swaps, false);
    substitute(is_transposed ? upper.transposed() : lower, x);
    substitute(is_transposed ? lower.transposed() : upper, x);
    if (is_transposed) swap_rows(x, swaps, true);
  }

  WideNumber determinant() const {
    double fraction = 1, power = 0;
    for (std::int64_t i = 0; i < n; ++i) {
      int own = 0, joint = 0;
      fraction = std::frexp(fraction * std::frexp(upper.diagonal(i), &own), &joint);
      if (std::isfinite(fraction)) power += own + joint;
      if (swaps[i] != static_cast<T>(i)) fraction = -fraction;
    }
    return {fraction, power};
  }

  Triangular<T> lower, upper;
  const T* swaps;
  std::int64_t n;
};

/// A pivot is the largest element in its column, which says nothing if its row is large throughout: subtracting that
/// row would wipe the others out. So rows of unlike sizes are brought to one size by powers of 2, which are afterwards
/// taken out of the factors again without rounding. The first n rows of `all` hold the matrix's transpose.
template <class T>
PivotedFactors<T> factorise_evenly(const Dense<T>& all) {
  const std::int64_t n = all.columns;
  const OwnDense<T> scales(n, 1);
  T* const scale = scales.data;
  std::fill_n(scale, n, T{0});
  for_columns_in_parallel(n, n * n, [=](Interval band) {
    for (std::int64_t j = 0; j < n; ++j) {
      const T* const column = &all(j, 0);
      for (std::int64_t i = band.begin; i < band.end; ++i) scale[i] = std::max(scale[i], std::abs(column[i]));
    }
  });
  const auto [least, most] = std::minmax_element(scale, scale + n);
  if (*most <= 16 * *least) return PivotedFactors<T>::of_transpose(all);

  for (T& size : std::span(scale, scale + n)) size = std::isnormal(size) ? std::ldexp(T{1}, std::ilogb(size)) : 1;
  for (std::int64_t j = 0; j < n; ++j) {
    for (std::int64_t i = 0; i < n; ++i) all(j, i) /= scale[i];
  }
  const auto factors = PivotedFactors<T>::of_transpose(all);
  swap_rows(scales, factors.swaps, false);
  for (std::int64_t j = 0; j < n; ++j) {
    for (std::int64_t i = 0; i <= j; ++i) all(j, i) *= scale[i];
    for (std::int64_t i = j + 1; i < n; ++i) all(j, i) *= scale[i] / scale[j];
  }
  return factors;
}

/// a[i, j] = b[i, j] · 2^(rows[i] + columns[j]), where the largest of each row and column of b is near 1.
struct Balanced {
  /// The power of a row or column of zeros. Whatever it scales becomes 0.
  static constexpr double vanishing = -1e5;

  template <class T>
  Balanced(Matrix<T> a, std::int64_t n) : rows(n), columns(n), b(n, n), all(n + 1, n), factors(all.data, n) {
    copy(a, b);
    const auto power_of = [&](std::int64_t i, std::int64_t j) {
      const auto exponent = std::isfinite(b(i, j)) && b(i, j) != 0 ? std::logb(b(i, j)) : 0;
      return b(i, j) == 0 ? 2 * vanishing : exponent;
    };
    std::fill_n(rows.data(), n, vanishing);
    std::fill_n(columns.data(), n, vanishing);
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) rows[i] = std::max(rows[i], power_of(i, j));
      for (std::int64_t j = 0; j < n; ++j) columns[j] = std::max(columns[j], power_of(i, j) - rows[i]);
    }
    // The rows take a share of the columns' powers, so that neither side of a system leaves the range when scaled.
    double shift = 0;
    for (std::int64_t j = 0; j < n; ++j) shift = columns[j] > vanishing ? std::min(shift, columns[j]) : shift;
    shift = std::floor(shift / 2);
    for (std::int64_t i = 0; i < n; ++i) {
      rows[i] += shift;
      columns[i] -= shift;
    }
    // A matrix that spans more than the whole range, within one row and one column, is left as it is.
    bool loses_one = false;
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j)
        loses_one |= std::isnormal(b(i, j)) && power_of(i, j) - rows[i] - columns[j] < -1022;
    }
    if (loses_one) {
      std::fill_n(rows.data(), n, 0);
      std::fill_n(columns.data(), n, 0);
    }
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) b(i, j) = WideNumber{b(i, j), -rows[i] - columns[j]}.value();
    }
    copy(b.transposed(), all.block(0, 0, n, n));
    PivotedFactors<double>::of_transpose(all);
  }

  WideNumber determinant() const {
    const auto [fraction, power] = factors.determinant();
    return {fraction, std::accumulate(rows.data(), rows.data() + b.rows,
                                      std::accumulate(columns.data(), columns.data() + b.rows, power))};
  }

  Scratch<double> rows, columns;
  OwnDense<double> b, all;
  PivotedFactors<double> factors;
};

void divide_by_powers(const Dense<double>& x, const double* powers) {
  for (std::int64_t i = 0; i < x.rows; ++i) {
    for (std::int64_t j = 0; j < x.columns; ++j) x(i, j) = WideNumber{x(i, j), -powers[i]}.value();
  }
}

template <class T>
bool is_clearly_regular(const PivotedFactors<T>& factors, Matrix<T> a) {
  const Sensitivity<T> sensitivity(factors.n, factors.lower, factors.upper);
  if (std::is_same_v<T, double>) return !(sensitivity.to_factors() > most_sensitivity);
  if (sensitivity.to_factors() < clear_single_sensitivity) return true;
  // That bound takes every rounding at its worst, which is far too much for a large matrix.
  const auto [to_elements, error] = sensitivity.of_matrix(a, factors.swaps);
  return to_elements < 4 * clear_single_sensitivity && error < 1.0 / 64;
}

bool is_singular(const Balanced& matrix, bool is_single) {
  if (matrix.factors.pivots_up_to(0) > 0) return true;
  const Sensitivity<double> sensitivity(matrix.b.rows, matrix.factors.lower, matrix.factors.upper);
  return sensitivity.to_factors() > most_sensitivity ||
         (is_single && sensitivity.of_matrix(matrix.b.view(), matrix.factors.swaps).to_elements > 0x1p24);
}

/// Pivots or unknowns whose sizes differ by more than this may hide a small term beside a large one.
constexpr double wide_spread = 0x1p12;

template <class T>
bool has_wide_column(const Dense<T>& x) {
  for (std::int64_t j = 0; j < x.columns; ++j) {
    double least = HUGE_VAL;
    double most = 0;
    for (std::int64_t i = 0; i < x.rows; ++i) {
      least = std::min<double>(least, std::abs(x(i, j)));
      most = std::max<double>(most, std::abs(x(i, j)));
    }
    if (most > wide_spread * least) return true;
  }
  return false;
}

template <class T>
void copy_magnitudes(Matrix<T> from, const Dense<T>& to) {
  copy(from, to);
  for (T& element : std::span(to.data, to.data + to.rows * to.columns)) element = std::abs(element);
}

/// Corrects each column of `x` until every equation of a x = b holds to the rounding of its own terms, or until that no
/// longer helps (Skeel, 1980). No scaling of rows or columns changes that test. `solve` works in place.
template <class T, class Solve>
void refine(Matrix<T> a, Matrix<T> b, const Dense<T>& x, const Solve& solve) {
  const std::int64_t n = x.rows;
  const double tolerance = (4 + std::sqrt(n)) * std::numeric_limits<T>::epsilon();
  const OwnDense<T> sizes_of_a(n, n), sizes_of_x(n, x.columns), terms(n, x.columns), residuals(n, x.columns);
  copy_magnitudes(a, sizes_of_a);
  const Scratch<double> last_errors(x.columns);  // 0 for a column that is done.
  std::fill_n(last_errors.data(), x.columns, HUGE_VAL);
  for (int round = 0; round < 5; ++round) {
    copy(b, residuals);
    subtract_product(residuals, a, x.view(), n);
    copy_magnitudes(x.view(), sizes_of_x);
    set_product(terms, sizes_of_a.view(), sizes_of_x.view(), n);
    bool corrects_any = false;
    for (std::int64_t j = 0; j < x.columns; ++j) {
      double error = 0;
      bool is_finite = true;
      for (std::int64_t i = 0; i < n; ++i) {
        const double miss = std::abs(residuals(i, j));
        is_finite = is_finite && std::isfinite(miss);
        if (miss > 0) error = std::max(error, miss / (double{terms(i, j)} + std::abs(*b.from(i, j).data)));
      }
      const bool corrects = is_finite && error > tolerance && error < last_errors[j] / 2;
      last_errors[j] = corrects ? error : 0;
      corrects_any = corrects_any || corrects;
    }
    if (!corrects_any) return;
    solve(residuals);
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < x.columns; ++j) {
        if (last_errors[j] > 0) x(i, j) += residuals(i, j);
      }
    }
  }
}

template <class T>
void solve_by(const PivotedFactors<T>& factors, Matrix<T> left, Matrix<T> b, const Dense<T>& x, bool is_transposed) {
  const auto in_place = [&](const Dense<T>& sides) { factors.solve(sides, is_transposed); };
  in_place(x);
  // Among many columns, one has a small element by chance, and to check them all would take as long as to solve them.
  if (factors.spread() > wide_spread || (x.columns <= 4 && has_wide_column(x))) refine(left, b, x, in_place);
}

template <class T>
void solve_by(const Balanced& matrix, Matrix<T> left, Matrix<T> b, const Dense<T>& x, bool is_transposed) {
  const OwnDense<double> wide(x.rows, x.columns);
  const auto in_place = [&](const Dense<T>& sides) {
    copy(sides.view(), wide);
    divide_by_powers(wide, (is_transposed ? matrix.columns : matrix.rows).data());
    matrix.factors.solve(wide, is_transposed);
    divide_by_powers(wide, (is_transposed ? matrix.rows : matrix.columns).data());
    copy(wide.view(), sides);
  };
  in_place(x);
  refine(left, b, x, in_place);
}

/// Unfit factors have no first swap.
template <class T>
bool are_fit(const T* factors, std::int64_t n) {
  return n == 0 || factors[n * n] >= 0;
}

}  // namespace

double WideNumber::value() const { return std::ldexp(fraction, static_cast<int>(std::clamp(power, -4096.0, 4096.0))); }

template <class T>
bool SquareSystem<T>::factorise(Matrix<T> a, const Dense<T>& factors, bool checks_singularity) {
  const std::int64_t n = factors.columns;
  if (n == 0) return true;
  copy(a.transposed(), factors.block(0, 0, n, n));
  const auto own = factorise_evenly(factors);
  if (own.is_in_range()) {
    if (!checks_singularity || is_clearly_regular(own, a)) return true;
    if (std::is_same_v<T, double>) return false;
  }
  fill_diagonal(factors, 0);
  factors(n, 0) = -1;
  return !checks_singularity || !is_singular(Balanced(a, n), std::is_same_v<T, float>);
}

template <class T>
void SquareSystem<T>::solve(Matrix<T> b, const Dense<T>& x, bool is_transposed) const {
  const Matrix<T> left = is_transposed ? a.transposed() : a;
  if (are_fit(factors, n)) return solve_by(PivotedFactors(factors, n), left, b, x, is_transposed);
  solve_by(Balanced(a, n), left, b, x, is_transposed);
}

template <class T>
WideNumber SquareSystem<T>::determinant() const {
  return are_fit(factors, n) ? PivotedFactors(factors, n).determinant() : Balanced(a, n).determinant();
}

// det(A) A⁻ᵀ is accurate however near A is to singular, if both come from the same factors (Stewart, 1998). So a pivot
// of 0 can be replaced by one that is far below the rounding.
template <class T>
void SquareSystem<T>::cofactors(const Dense<T>& result) const {
  if (are_fit(factors, n)) {
    fill_diagonal(result, 1);
    PivotedFactors(factors, n).solve(result, true);
    const WideNumber whole = determinant();
    const double scale = whole.value();
    const bool is_normal = std::isnormal(scale);
    for (T& x : std::span(result.data, static_cast<std::size_t>(n * n)))
      x = static_cast<T>(is_normal ? x * scale : WideNumber{x * whole.fraction, whole.power}.value());
    if (std::isfinite(largest_of(result.data, n * n))) return;
  }
  const Balanced matrix(a, n);
  const double zeros = static_cast<double>(std::max<std::int64_t>(matrix.factors.pivots_up_to(0), 1));
  for (std::int64_t i = 0; i < n; ++i) {
    if (matrix.all(i, i) == 0) matrix.all(i, i) = WideNumber{1, -std::max(900 / zeros, 60.0)}.value();
  }
  const OwnDense<double> inverse(n, n);
  fill_diagonal(inverse, 1);
  matrix.factors.solve(inverse, true);
  const auto [fraction, power] = matrix.determinant();
  for (std::int64_t i = 0; i < n; ++i) {
    for (std::int64_t j = 0; j < n; ++j)
      result(i, j) =
          static_cast<T>(WideNumber{inverse(i, j) * fraction, power - matrix.rows[i] - matrix.columns[j]}.value());
  }
}

template struct SquareSystem<float>;
template struct SquareSystem<double>;

}  // namespace pullback::kernels
