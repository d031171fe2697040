// Reflections are made one at a time, but applied in groups, so that most of the work is in matrix products. QR makes a
// group from a panel of columns, and then applies it to the rest. The tridiagonal and bidiagonal forms reflect from
// both sides, so each step needs all those before it. There `Deferred` keeps the updates as pairs of vectors, and
// subtracts many at once.
#include "kernels/linalg/reflections.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

namespace pullback::kernels {
namespace {

/// result ← a x
template <class T>
void set_row_products(T* result, const Dense<T>& a, const T* x) {
  set_product<T>({result, 1, a.rows, a.rows}, {x, a.columns, 1}, a.transposed(), a.columns);
}

/// Makes reflection `i`, of the x that its row holds from element `i` on, and returns the one element of H x that is
/// not 0. The squares of x must not overflow. If x has that form already, v is 0.
template <class T>
T make_reflection(const Reflections<T>& q, std::int64_t i) {
  T* const x = &q.vectors(i, i);
  T& divisor = q.overlaps(i, i % q.group);
  const std::int64_t rest = q.vectors.columns - i - 1;
  std::fill(x - i, x, T{0});
  T squares = dot_product(x + 1, x + 1, rest), scale = 1;
  if (squares < std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon()) {
    if (largest_of(x + 1, rest) == 0) {
      divisor = 1;
      return std::exchange(*x, 0);
    }
    scale = largest_of(x, rest + 1);
    divide_row(x, rest + 1, scale);
    squares = dot_product(x + 1, x + 1, rest);
  }
  const T image = (*x < 0 ? 1 : -1) * std::sqrt(*x * *x + squares);
  divisor = image / (image - *x);
  divide_row(x + 1, rest, *x - image);
  *x = 1;
  return image * scale;
}

template <class T>
Dense<T> group_from(const Reflections<T>& q, std::int64_t first) {
  return q.vectors.block(first, first, std::min(q.group, q.vectors.rows - first), q.vectors.columns - first);
}

template <class T>
void find_overlaps(const Reflections<T>& q, std::int64_t first) {
  const Dense<T> v = group_from(q, first);
  const OwnDense<T> products(v.rows, v.rows);
  set_product(products, v.view(), v.transposed(), v.columns);
  for (std::int64_t i = 0; i < v.rows; ++i) {
    std::copy_n(&products(i, 0), i, &q.overlaps(first + i, 0));
    std::fill(&q.overlaps(first + i, i) + 1, &q.overlaps(first + i, 0) + q.group, T{0});
  }
}

template <class T>
void find_all_overlaps(const Reflections<T>& q) {
  for_rows_in_parallel(divide_up(q.vectors.rows, q.group), 4 * q.vectors.rows * q.vectors.columns,
                       [&](std::int64_t number) { find_overlaps(q, number * q.group); });
}

/// A group is I − Vᵀ S⁻ᵀ V, where S is its overlaps (Joffrain and others, 2006). `c` starts at row `first`.
template <class T>
void apply_group(const Reflections<T>& q, std::int64_t first, const Dense<T>& c, bool is_transposed) {
  const Dense<T> v = group_from(q, first);
  const Triangular<T> overlaps{q.overlaps.view().from(first, 0), false};
  const OwnDense<T> shares(v.rows, c.columns);
  set_product(shares, v.view(), c.view(), v.columns);
  substitute(is_transposed ? overlaps : overlaps.transposed(), shares);
  subtract_product(c, v.transposed(), shares.view(), v.rows);
}

/// Calls `work` for bands of columns that the shape alone fixes, each of which stays with one thread.
template <class T, class Work>
void for_each_band(const Dense<T>& c, std::int64_t reflections, const Work& work) {
  constexpr std::int64_t unit = 64 / sizeof(T);
  const double nanoseconds = static_cast<double>(c.rows * c.columns * reflections) * sizeof(T) / 80;
  const std::int64_t units = divide_up(c.columns, unit);
  const std::int64_t bands = units < 2 || nanoseconds < least_parallel_nanoseconds ? 1 : 2 * divide_up(units, 32);
  parallel_for(bands, nanoseconds, [&](std::int64_t band, std::int64_t end) {
    for (; band < end; ++band) {
      const Interval own = share_in_units(c.columns, unit, band, bands);
      if (own.size() > 0) work(c.block(0, own.begin, c.rows, own.size()));
    }
  });
}

/// A matrix less some products of a column and a row, which wait until there are enough for one large product.
class Deferred {
 public:
  explicit Deferred(const Dense<double>& a) : a_(a), columns_(most, a.rows), rows_(most, a.columns) {}

  /// These write row or column i of the difference, from element `first` on. `row` does so in place.
  void row(std::int64_t i, std::int64_t first) const {
    eliminate(&a_(i, first), a_.columns - first, columns_.transposed().from(i, 0), count_, &rows_(0, first),
              rows_.stride);
  }
  void column(std::int64_t i, std::int64_t first, double* result) const {
    for (std::int64_t k = first; k < a_.rows; ++k) result[k - first] = a_(k, i);
    eliminate(result, a_.rows - first, rows_.transposed().from(i, 0), count_, &columns_(0, first), columns_.stride);
  }

  /// For the block B of the difference that starts at [top, left], subtracts B x xᵀ / divisor, or x xᵀ B / divisor.
  /// Returns B x / divisor or Bᵀ x / divisor, which may still be changed.
  double* reflect(std::int64_t top, std::int64_t left, const double* x, double divisor, bool is_from_left) {
    const Dense<double> block = a_.from(top, left);
    const Dense<double> columns = columns_.block(0, top, count_, block.rows);
    const Dense<double> rows = rows_.block(0, left, count_, block.columns);
    const Dense<double>& near = is_from_left ? columns : rows;
    const Dense<double>& far = is_from_left ? rows : columns;
    double* const image = &far(count_, 0);
    if (is_from_left) {
      set_product<double>({image, 1, far.columns, far.columns}, {x, block.rows, 1}, block.view(), block.rows);
    } else {
      set_row_products(image, block, x);
    }
    std::array<double, most> shares{};
    set_row_products(shares.data(), near, x);
    eliminate(image, far.columns, {shares.data(), 0, 1}, count_, far.data, far.stride, divisor);
    std::copy_n(x, near.columns, &near(count_, 0));
    ++count_;
    return image;
  }

  /// Subtracts the transpose of the last product too. Both start at [first, first].
  void mirror_last(std::int64_t first) {
    std::copy_n(&rows_(count_ - 1, first), a_.rows - first, &columns_(count_, first));
    std::copy_n(&columns_(count_ - 1, first), a_.rows - first, &rows_(count_, first));
    ++count_;
  }

  /// Makes room for two more products. Nothing before [first, first] will be read again.
  void make_room(std::int64_t first) {
    if (count_ + 2 <= most) return;
    subtract_product(a_.from(first, first), columns_.transposed().from(first, 0), rows_.view().from(0, first), count_);
    count_ = 0;
  }

 private:
  static constexpr std::int64_t most = 32;

  Dense<double> a_;
  OwnDense<double> columns_, rows_;
  std::int64_t count_ = 0;
};

}  // namespace

template <class T>
void Reflections<T>::apply(const Dense<T>& c, bool is_transposed) const {
  const std::int64_t groups = divide_up(vectors.rows, group);
  for_each_band(c, vectors.rows, [&](const Dense<T>& band) {
    for (std::int64_t step = 0; step < groups; ++step) {
      const std::int64_t first = (is_transposed ? step : groups - 1 - step) * group;
      apply_group(*this, first, band.from(first, 0), is_transposed);
    }
  });
}

// A group leaves the earlier columns of the identity as they are.
template <class T>
void Reflections<T>::write_out(const Dense<T>& q) const {
  fill_diagonal(q, 1);
  for (std::int64_t first = (divide_up(vectors.rows, group) - 1) * group; first >= 0; first -= group)
    for_each_band(q.from(first, first), group, [&](const Dense<T>& band) { apply_group(*this, first, band, false); });
}

// Squares of the elements must not overflow, so each column is scaled by a power of two.
template <class T>
void reduce_to_triangle(Matrix<T> a, const Reflections<T>& q, const Dense<T>& r) {
  const std::int64_t m = q.vectors.columns, n = r.rows, k = r.columns;
  if (k == 0) return;
  const OwnDense<T> own(m, n), scales(2, n);
  copy(a, own);
  std::fill_n(scales.data, n, std::numeric_limits<T>::min());
  for_columns_in_parallel(n, 2 * m * n, [&](Interval band) {
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t j = band.begin; j < band.end; ++j) scales(0, j) = std::max(scales(0, j), std::abs(own(i, j)));
    }
    for (std::int64_t j = band.begin; j < band.end; ++j) {
      scales(0, j) = std::ldexp(T{1}, std::ilogb(scales(0, j)));
      scales(1, j) = 1 / scales(0, j);
    }
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t j = band.begin; j < band.end; ++j) own(i, j) *= scales(1, j);
    }
  });
  for (std::int64_t first = 0; first < k; first += q.group) {
    const Dense<T> panel = group_from(q, first);
    copy(own.transposed().from(first, first), panel);
    for (std::int64_t i = 0; i < panel.rows; ++i) {
      for (std::int64_t above = 0; above < i; ++above) own(first + above, first + i) = panel(i, above);
      own(first + i, first + i) = make_reflection(q, first + i);
      if (i + 1 == panel.rows) break;
      std::array<T, Reflections<T>::group> shares{};
      const Dense<T> later = panel.from(i + 1, i);
      set_row_products(shares.data(), later, &panel(i, i));
      divide_row(shares.data(), later.rows, q.overlaps(first + i, i));
      subtract_product(later, {shares.data(), 1, 1}, panel.view().from(i, i), 1);
    }
    find_overlaps(q, first);
    for_each_band(own.from(first, first + panel.rows), q.group,
                  [&](const Dense<T>& band) { apply_group(q, first, band, true); });
  }
  copy(own.transposed(), r);
  for_rows_in_parallel(n, n * k, [&](std::int64_t j) {
    const std::int64_t length = std::min(j + 1, k);
    divide_row(&r(j, 0), length, scales(1, j));
    std::fill_n(&r(j, 0) + length, k - length, T{0});
  });
}

// With p = τ A v and w = p − τ (p · v) v / 2, H A H is A − w vᵀ − v wᵀ.
void reduce_to_tridiagonal(const Dense<double>& a, TwoDiagonals t, const Reflections<double>& q) {
  const std::int64_t n = a.rows;
  Deferred rest(a);
  for (std::int64_t i = 0; i < n; ++i) {
    rest.make_room(i);
    rest.row(i, i);
    t.main[i] = a(i, i);
    if (i + 1 == n) break;
    std::copy_n(&a(i, i + 1), n - i - 1, &q.vectors(i, i));
    t.beside[i] = make_reflection(q, i);
    const double* const v = &q.vectors(i, i);
    const double divisor = q.overlaps(i, i % q.group);
    double* const w = rest.reflect(i + 1, i + 1, v, divisor, false);
    const double share = dot_product(w, v, n - i - 1) / (2 * divisor);
    eliminate(w, n - i - 1, {&share, 0, 0}, 1, v, 0);
    rest.mirror_last(i + 1);
  }
  find_all_overlaps(q);
}

void reduce_to_bidiagonal(const Reflections<double>& a, TwoDiagonals b, const Reflections<double>& v) {
  const std::int64_t k = a.vectors.rows;
  Deferred rest(a.vectors);
  for (std::int64_t i = 0; i < k; ++i) {
    rest.make_room(i);
    rest.row(i, i);
    b.main[i] = make_reflection(a, i);
    if (i + 1 == k) break;
    rest.reflect(i + 1, i, &a.vectors(i, i), a.overlaps(i, i % a.group), false);
    rest.column(i, i + 1, &v.vectors(i, i));
    b.beside[i] = make_reflection(v, i);
    rest.reflect(i + 1, i + 1, &v.vectors(i, i), v.overlaps(i, i % v.group), true);
  }
  find_all_overlaps(a);
  find_all_overlaps(v);
}

template struct Reflections<float>;
template struct Reflections<double>;
template void reduce_to_triangle(Matrix<float>, const Reflections<float>&, const Dense<float>&);
template void reduce_to_triangle(Matrix<double>, const Reflections<double>&, const Dense<double>&);

}  // namespace pullback::kernels
