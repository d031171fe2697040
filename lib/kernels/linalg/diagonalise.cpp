// Each half is made diagonal by itself. What joins the halves then has rank one (Cuppen, 1981; Gu and Eisenstat, 1995).
// Until the end, the vectors are rows, and in no order.
#include "kernels/linalg/diagonalise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/linalg/secular.hpp"
#include "kernels/linalg/small_matrices.hpp"

namespace pullback::kernels {
namespace {

void order_by_value(const double* values, std::int64_t count, std::int64_t* order) {
  std::iota(order, order + count, 0);
  std::sort(order, order + count,
            [=](std::int64_t i, std::int64_t j) { return values[i] < values[j] || (values[i] == values[j] && i < j); });
}

/// Turns rows i and j of each basis so that z[i] becomes 0.
void rotate_away(double* z, std::int64_t i, std::int64_t j, std::span<const Dense<double>> bases) {
  if (z[i] == 0) return;
  const double most = std::max(std::abs(z[i]), std::abs(z[j])), length = std::hypot(z[i] / most, z[j] / most);
  const double c = z[j] / most / length, s = z[i] / most / length;
  z[i] = 0;
  z[j] = most * length;
  for (const Dense<double>& basis : bases) {
    for (std::int64_t k = 0; k < basis.columns; ++k) {
      const double x = basis(i, k), y = basis(j, k);
      basis(i, k) = c * x - s * y;
      basis(j, k) = s * x + c * y;
    }
  }
}

/// Joins two halves, whose bases are 0 outside their own rows and columns. The second starts at `half`. With one basis,
/// the matrix is the diagonal of the values plus z zᵀ. With V and U, it is that diagonal with z as its row `half` − 1.
class Join {
 public:
  Join(double* values, double* z, std::int64_t half, std::span<const Dense<double>> bases)
      : values_(values), z_(z), n_(bases.back().rows), half_(half), bases_(bases), kept_(n_), sides_(n_) {
    for (std::int64_t i = 0; i < n_; ++i) sides_[i] = i < half ? Support::first : Support::second;
    if (bases[0].rows > n_) {
      rotate_away(z, n_, half - 1, bases.first(1));
      sides_[half - 1] = Support::both;
    }
  }

  bool run() {
    const double size_of_z = largest_of(z_, n_);
    const double size = std::max(largest_of(values_, n_), is_singular() ? size_of_z : size_of_z * size_of_z);
    if (size_of_z == 0 || size < std::numeric_limits<double>::min()) return true;
    const double root_of_scale = std::ldexp(1, std::ilogb(size) / 2), scale = root_of_scale * root_of_scale;
    divide_row(values_, n_, scale);
    divide_row(z_, n_, is_singular() ? scale : root_of_scale);
    deflate(2 * std::numeric_limits<double>::epsilon() * (size / scale));
    const bool has_converged = count_ == 0 || solve();
    divide_row(values_, n_, 1 / scale);
    return has_converged;
  }

 private:
  /// The columns in which a row of the bases is not 0.
  enum class Support { first, both, second };

  bool is_singular() const { return bases_.size() == 2; }

  /// Keeps the rows that the join changes, by rising value. Of two with the same value, one is turned away from it.
  void deflate(double negligible) {
    const Scratch<std::int64_t> order(n_);
    order_by_value(values_, n_, order.data());
    const std::int64_t joining = is_singular() ? half_ - 1 : -1;
    if (is_singular()) {
      kept_[count_++] = joining;
      if (std::abs(z_[joining]) < negligible) z_[joining] = negligible;
    }
    for (std::int64_t place = 0; place < n_; ++place) {
      const std::int64_t i = order[place], last = count_ > 0 ? kept_[count_ - 1] : joining;
      if (i == joining || std::abs(z_[i]) <= negligible) continue;
      if (is_singular()) values_[i] = std::max(values_[i], negligible);
      if (last != joining && values_[i] - values_[last] <= negligible) {
        rotate_away(z_, last, i, bases_);
        if (sides_[last] != sides_[i]) sides_[i] = Support::both;
        --count_;
      }
      kept_[count_++] = i;
    }
  }

  bool solve() {
    const OwnDense<double> vectors(count_, count_), lists(3, count_);
    double *const poles = &lists(0, 0), *const z = &lists(1, 0), *const roots = &lists(2, 0);
    for (std::int64_t j = 0; j < count_; ++j) {
      poles[j] = values_[kept_[j]];
      z[j] = z_[kept_[j]];
    }
    if (!solve_secular({poles, z, count_, is_singular()}, roots, vectors)) return false;
    for (std::int64_t j = 0; j < count_; ++j) values_[kept_[j]] = roots[j];
    const double nanoseconds = static_cast<double>(count_ * count_ * (n_ + 100)) / 20;
    parallel_for(std::ssize(bases_), nanoseconds, [&](std::int64_t basis, std::int64_t end) {
      for (; basis < end; ++basis) combine(bases_.data()[basis], vectors, basis == 1 ? poles : nullptr);
    });
    return true;
  }

  /// Replaces the kept rows by their sums, with each of `vectors` as weights. With `poles`, the weights are those of
  /// the left singular vectors. The rows are sorted by side, so that the products skip their zeros.
  void combine(const Dense<double>& basis, const Dense<double>& vectors, const double* poles) const {
    const Scratch<std::int64_t> order(count_);
    std::array<std::int64_t, 3> ends{};
    std::int64_t placed = 0;
    for (const Support side : {Support::first, Support::both, Support::second}) {
      for (std::int64_t j = 0; j < count_; ++j) {
        if (sides_[kept_[j]] == side) order[placed++] = j;
      }
      ends[static_cast<std::size_t>(side)] = placed;
    }
    const std::int64_t width = basis.columns;
    const OwnDense<double> weights(count_, count_), rows(count_, width), sums(count_, width);
    for_rows_in_parallel(count_, count_ * (4 * count_ + width), [&](std::int64_t i) {
      std::copy_n(&basis(kept_[order[i]], 0), width, &rows(i, 0));
      for (std::int64_t place = 0; place < count_; ++place) {
        const std::int64_t j = order[place];
        weights(i, place) = vectors(i, j);
        if (poles != nullptr) weights(i, place) = j == 0 ? -1 : poles[j] * vectors(i, j);
      }
      divide_row(&weights(i, 0), count_, std::sqrt(dot_product(&weights(i, 0), &weights(i, 0), count_)));
    });
    set_product(sums.block(0, 0, count_, half_), weights.view(), rows.view(), ends[1]);
    set_product(sums.from(0, half_), weights.view().from(0, ends[0]), rows.view().from(ends[0], half_),
                count_ - ends[0]);
    for_rows_in_parallel(count_, count_ * width,
                         [&](std::int64_t i) { std::copy_n(&sums(i, 0), width, &basis(kept_[i], 0)); });
  }

  double *values_, *z_;
  std::int64_t n_, half_, count_ = 0;
  std::span<const Dense<double>> bases_;
  Scratch<std::int64_t> kept_;
  Scratch<Support> sides_;
};

/// Whether both converge.
template <class Half>
bool on_both_halves(std::int64_t n, const Half& half) {
  std::array<bool, 2> converged{};
  parallel_for(2, static_cast<double>(20 * n * n), [&](std::int64_t i, std::int64_t end) {
    for (; i < end; ++i) converged.data()[i] = half(i == 0);
  });
  return converged[0] && converged[1];
}

/// `z` starts as the identity.
bool conquer_tridiagonal(TwoDiagonals t, const Dense<double>& z) {
  const std::int64_t n = z.rows, half = n / 2;
  if (n <= 16) return diagonalise_small(t, z);
  const double link = t.beside[half - 1], root = std::sqrt(std::abs(link));
  t.main[half - 1] -= std::abs(link);
  t.main[half] -= std::abs(link);
  const auto conquer = [&](bool is_first) {
    return is_first ? conquer_tridiagonal(t, z.block(0, 0, half, half))
                    : conquer_tridiagonal({t.main + half, t.beside + half}, z.from(half, half));
  };
  if (!on_both_halves(n, conquer)) return false;
  const Scratch<double> update(n);
  for (std::int64_t i = 0; i < n; ++i) update[i] = root * z(i, half - 1) + std::copysign(root, link) * z(i, half);
  return Join(t.main, update.data(), half, {&z, 1}).run();
}

/// `u` and `v` start as identities. B may have one more column than rows, and then the last row of `v` is its null
/// vector.
bool conquer_bidiagonal(TwoDiagonals b, const Dense<double>& u, const Dense<double>& v) {
  const std::int64_t n = u.rows, middle = n / 2, half = middle + 1;
  if (n == 0) return true;
  const auto conquer = [&](bool is_first) {
    if (is_first) return conquer_bidiagonal(b, u.block(0, 0, middle, middle), v.block(0, 0, half, half));
    if (half == n) return true;  // No row follows the middle one.
    return conquer_bidiagonal({b.main + half, b.beside + half}, u.from(half, half), v.from(half, half));
  };
  if (!on_both_halves(n, conquer)) return false;
  const Scratch<double> row(v.rows);
  for (std::int64_t i = 0; i < v.rows; ++i)
    row[i] = i < half ? b.main[middle] * v(i, middle) : b.beside[middle] * v(i, half);
  b.main[middle] = 0;
  return Join(b.main, row.data(), half, std::array{v, u}).run();
}

/// Sorts the values, and turns the rows of each basis into columns in that order.
void sort_into_columns(double* values, bool falling, std::initializer_list<Dense<double>> bases) {
  const std::int64_t n = bases.begin()->rows;
  const Scratch<std::int64_t> order(n);
  order_by_value(values, n, order.data());
  if (falling) std::reverse(order.data(), order.data() + n);
  const OwnDense<double> sorted(n, n);
  for (const Dense<double>& basis : bases) {
    for_rows_in_parallel(n, n * n, [&](std::int64_t i) { std::copy_n(&basis(order[i], 0), n, &sorted(i, 0)); });
    copy(sorted.transposed(), basis);
  }
  for (std::int64_t i = 0; i < n; ++i) sorted.data[i] = values[order[i]];
  std::copy_n(sorted.data, n, values);
}

}  // namespace

bool diagonalise_tridiagonal(TwoDiagonals t, const Dense<double>& z) {
  fill_diagonal(z, 1);
  if (!conquer_tridiagonal(t, z)) return false;
  sort_into_columns(t.main, false, {z});
  return true;
}

bool diagonalise_bidiagonal(TwoDiagonals b, const Dense<double>& u, const Dense<double>& v) {
  fill_diagonal(u, 1);
  fill_diagonal(v, 1);
  if (!conquer_bidiagonal(b, u, v)) return false;
  sort_into_columns(b.main, true, {u, v});
  return true;
}

}  // namespace pullback::kernels
