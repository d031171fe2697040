// Matrices that are changed in place, and the steps that factorisations are made of.
#pragma once

#include <type_traits>

#include "base/memory_pool.hpp"
#include "kernels/matmul/matmul.hpp"

namespace pullback::kernels {

/// Part of a row-major array.
template <class T>
struct Dense {
  T& operator()(std::int64_t row, std::int64_t column) const { return data[row * stride + column]; }
  Dense block(std::int64_t row, std::int64_t column, std::int64_t height, std::int64_t width) const {
    return {data + row * stride + column, height, width, stride};
  }
  /// All that lies below and to the right of an element, with it.
  Dense from(std::int64_t row, std::int64_t column) const { return block(row, column, rows - row, columns - column); }
  Matrix<T> view() const { return {data, stride, 1}; }
  Matrix<T> transposed() const { return {data, 1, stride}; }

  T* data;
  std::int64_t rows, columns, stride;
};

/// One with an array of its own, which starts unset.
template <class T>
class OwnDense : Scratch<T>, public Dense<T> {
 public:
  OwnDense(std::int64_t height, std::int64_t width)
      : Scratch<T>(height * width), Dense<T>{Scratch<T>::data(), height, width, width} {}
  using Dense<T>::data;
};

/// Calls `work(i)` for each of `rows` rows, on several threads where so many `elements` in all pay for that.
template <class Work>
void for_rows_in_parallel(std::int64_t rows, std::int64_t elements, const Work& work) {
  parallel_for(rows, 0.4 * static_cast<double>(elements), [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) work(row);
  });
}

/// Calls `work(band)` for bands of columns, on several threads where that pays.
template <class Work>
void for_columns_in_parallel(std::int64_t columns, std::int64_t elements, const Work& work) {
  constexpr std::int64_t unit = 16;
  parallel_for(divide_up(columns, unit), 0.4 * static_cast<double>(elements),
               [&](std::int64_t begin, std::int64_t end) {
                 work(Interval{begin * unit, std::min(end * unit, columns)});
               });
}

template <class From, class T>
void copy(Matrix<From> from, const Dense<T>& to);

/// Zeros, with `diagonal` on the diagonal.
template <class T>
void fill_diagonal(const Dense<T>& a, std::type_identity_t<T> diagonal);

/// The largest magnitude, which is NaN if any element is, and 0 if there are none.
template <class T>
T largest_of(const T* values, std::int64_t count);

/// row ← (row − Σ factors[0, k] · others[k]) / divisor, for k below `count`. The others lie `stride` apart.
template <class T>
void eliminate(T* row, std::int64_t width, Matrix<T> factors, std::int64_t count, const T* others, std::int64_t stride,
               std::type_identity_t<T> divisor = 1);

template <class T>
void divide_row(T* row, std::int64_t width, T divisor) {
  eliminate<T>(row, width, {row, 0, 0}, 0, row, 0, divisor);
}

/// c ← a b
template <class T>
void set_product(const Dense<T>& c, Matrix<T> a, Matrix<T> b, std::int64_t depth) {
  multiply<T>(Product<T>{c.rows, c.columns, depth, a, b, c.data, c.stride});
}

template <class T>
T dot_product(const T* x, const T* y, std::int64_t length) {
  T sum = 0;
  set_product<T>({&sum, 1, 1, 1}, {x, length, 1}, {y, 1, 1}, length);
  return sum;
}

/// c ← c − a b
template <class T>
void subtract_product(const Dense<T>& c, Matrix<T> a, Matrix<T> b, std::int64_t depth);

/// One triangle of a square matrix. Nothing reads the other.
template <class T>
struct Triangular {
  Triangular transposed() const { return {elements.transposed(), !is_upper, has_unit_diagonal}; }
  Triangular from(std::int64_t i) const { return {elements.from(i, i), is_upper, has_unit_diagonal}; }
  T diagonal(std::int64_t i) const { return has_unit_diagonal ? 1 : *elements.from(i, i).data; }

  Matrix<T> elements;
  bool is_upper;
  bool has_unit_diagonal = false;
};

/// b ← a⁻¹ b
template <class T>
void substitute(const Triangular<T>& a, const Dense<T>& b);

/// result[i] is the sum over j of |a[i, j] · x[j]|, or the largest of them. One of the strides of `a` must be 1.
template <class T>
void fold_magnitudes(const Triangular<T>& a, std::int64_t n, const T* x, T* result, bool takes_largest = false);

/// Σ weights[j] / (poles[j] − x), and its slope.
struct PoleSums {
  double sum, slope;
};
PoleSums sum_over_poles(const double* weights, const double* poles, std::int64_t count, double x);

}  // namespace pullback::kernels
