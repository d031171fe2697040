// Elimination with complete pivoting gives P A Q = L D U, where L and U have ones on their diagonals and nothing larger
// elsewhere. So det(A + E) = ± det(D + L⁻¹ P E Q U⁻¹), and all that is singular about A lies in the diagonal D.
//
// A mixed derivative of det at D replaces one row of D for each direction. It is a sum over the choices of those rows:
// the product of the pivots that are left, times the small determinant of the directions in the chosen rows and
// columns. No pivot is ever inverted, so nothing large has to cancel.
#include "kernels/linalg/cofactor_slopes.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/linalg/square_system.hpp"

namespace pullback::kernels {
namespace {

/// L, D and U in one matrix, whose row i and column i were `rows[i]` and `columns[i]` of A.
struct DiagonalForm {
  template <class T>
  DiagonalForm(Matrix<T> a, std::int64_t size) : n(size), factors(size, size), rows(size), columns(size) {
    copy(a, factors);
    std::iota(rows.data(), rows.data() + n, 0);
    std::iota(columns.data(), columns.data() + n, 0);
    is_finite = std::isfinite(largest_of(factors.data, n * n));
    for (std::int64_t step = 0; is_finite && step < n; ++step) {
      bring_largest_to(step);
      const double pivot = factors(step, step);
      if (pivot == 0) return;  // So is all that is left.
      const std::int64_t next = step + 1;
      for (std::int64_t i = next; i < n; ++i) {
        const double multiplier = factors(i, step) / pivot;
        factors(i, step) = multiplier;
        for (std::int64_t j = next; j < n; ++j) factors(i, j) -= multiplier * factors(step, j);
      }
      for (std::int64_t j = next; j < n; ++j) factors(step, j) /= pivot;
    }
  }

  void bring_largest_to(std::int64_t step) {
    std::int64_t row = step;
    double most = 0;
    for (std::int64_t i = step; i < n; ++i) {
      const double own = largest_of(&factors(i, step), n - step);
      if (own > most) {
        most = own;
        row = i;
      }
    }
    std::int64_t column = step;
    while (column + 1 < n && std::abs(factors(row, column)) < most) ++column;
    if (row != step) {
      std::swap_ranges(&factors(row, 0), &factors(row, 0) + n, &factors(step, 0));
      std::swap(rows[row], rows[step]);
      sign = -sign;
    }
    if (column != step) {
      for (std::int64_t i = 0; i < n; ++i) std::swap(factors(i, column), factors(i, step));
      std::swap(columns[column], columns[step]);
      sign = -sign;
    }
  }

  Triangular<double> lower() const { return {factors.view(), false, true}; }
  Triangular<double> upper() const { return {factors.view(), true, true}; }

  /// to ← (L⁻¹ P e Q U⁻¹)ᵀ. The transposes of all directions give the transpose of the result.
  template <class T>
  void carry_in(Matrix<T> e, const Dense<double>& to) const {
    const OwnDense<double> half(n, n);
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) half(i, j) = *e.from(rows[i], columns[j]).data;
    }
    substitute(lower(), half);
    copy(half.transposed(), to);
    substitute(upper().transposed(), to);
  }

  /// The transpose of `carry_in`, times the sign. It spoils `from`.
  template <class T>
  void carry_out(const Dense<double>& from, const Dense<T>& to) const {
    const OwnDense<double> half(n, n);
    substitute(upper(), from);
    copy(from.transposed(), half);
    substitute(lower().transposed(), half);
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) to(rows[i], columns[j]) = static_cast<T>(sign * half(i, j)) + T{0};
    }
  }

  std::int64_t n;
  OwnDense<double> factors;
  Scratch<std::int64_t> rows, columns;
  double sign = 1;
  bool is_finite = true;
};

/// A product of pivots, from which any can be taken out again.
struct PivotProduct {
  static PivotProduct of(double pivot) {
    if (pivot == 0) return {{1, 0}, 1};
    int power = 0;
    const double fraction = std::frexp(pivot, &power);
    return {{fraction, static_cast<double>(power)}, 0};
  }

  PivotProduct times(const PivotProduct& other) const {
    PivotProduct product = of(nonzero.fraction * other.nonzero.fraction);
    product.nonzero.power += nonzero.power + other.nonzero.power;
    product.zeros = zeros + other.zeros;
    return product;
  }

  /// Only a few are taken out, so the fraction stays in range.
  PivotProduct without(const PivotProduct& other) const {
    return {{nonzero.fraction / other.nonzero.fraction, nonzero.power - other.nonzero.power}, zeros - other.zeros};
  }

  WideNumber nonzero{1, 0};
  std::int64_t zeros = 0;
};

/// Adds up the derivative at D. The last row that is chosen is the result's own.
class SlopesAtDiagonal {
 public:
  SlopesAtDiagonal(const DiagonalForm& form, const std::deque<OwnDense<double>>& directions, const Dense<double>& sums)
      : directions_(directions.begin(), directions.end()), sums_(sums), rows_(directions.size() + 1), columns_(rows_) {
    for (std::int64_t i = 0; i < form.n; ++i) pivots_.push_back(PivotProduct::of(form.factors(i, i)));
  }

  void add_all() {
    PivotProduct all;
    for (const PivotProduct& pivot : pivots_) all = all.times(pivot);
    choose_rows(0, all);
  }

 private:
  void choose_rows(std::size_t place, const PivotProduct& left) {
    const auto earlier = std::span(rows_).first(place);
    const std::size_t later = rows_.size() - place - 1;
    for (std::int64_t row = 0; row < sums_.rows; ++row) {
      const PivotProduct rest = left.without(pivots_[static_cast<std::size_t>(row)]);
      if (std::cmp_greater(rest.zeros, later) || std::ranges::find(earlier, row) != earlier.end()) continue;
      rows_[place] = row;
      columns_[place] = row;
      if (later == 0) {
        choose_columns(0, rest.nonzero.value());
      } else {
        choose_rows(place + 1, rest);
      }
    }
  }

  /// Goes through each order of the columns from number `place` on. Each swap changes the sign.
  void choose_columns(std::size_t place, double term) {
    if (place == directions_.size()) {
      sums_(rows_[place], columns_[place]) += term;
      return;
    }
    for (std::size_t other = place; other < columns_.size(); ++other) {
      std::swap(columns_[place], columns_[other]);
      const double factor = directions_[place](rows_[place], columns_[place]);
      choose_columns(place + 1, term * (other == place ? factor : -factor));
      std::swap(columns_[place], columns_[other]);
    }
  }

  std::vector<PivotProduct> pivots_;
  std::vector<Dense<double>> directions_;
  Dense<double> sums_;
  std::vector<std::int64_t> rows_, columns_;
};

}  // namespace

template <class T>
void cofactor_slopes(Matrix<T> a, std::span<const Matrix<T>> directions, const Dense<T>& result) {
  const std::int64_t n = result.rows;
  if (std::ssize(directions) >= n) return fill_diagonal(result, 0);  // The cofactors have degree n − 1.
  const DiagonalForm form(a, n);
  if (!form.is_finite) {
    std::fill_n(result.data, n * n, std::numeric_limits<T>::quiet_NaN());
    return;
  }
  std::deque<OwnDense<double>> carried;
  for (const Matrix<T>& direction : directions) form.carry_in(direction, carried.emplace_back(n, n));
  const OwnDense<double> sums(n, n);
  fill_diagonal(sums, 0);
  SlopesAtDiagonal(form, carried, sums).add_all();
  form.carry_out(sums, result);
}

template void cofactor_slopes(Matrix<float>, std::span<const Matrix<float>>, const Dense<float>&);
template void cofactor_slopes(Matrix<double>, std::span<const Matrix<double>>, const Dense<double>&);

}  // namespace pullback::kernels
