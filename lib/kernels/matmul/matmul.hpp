// The matrix product.
#pragma once

#include <cstdint>
#include "base/parallel.hpp"

namespace pullback::kernels {

template <class T>
struct Matrix {
  const T* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// c[rows, columns] = a[rows, depth] · b[depth, columns]. The rows of c lie `c_stride` apart. The elements of b may be
/// stored at half the width of the rest.
template <class T, class Stored = T>
struct Product {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrix<T> a;
  Matrix<Stored> b;
  T* c;
  std::int64_t c_stride;

  /// The stride of an axis of extent 1 means nothing. Calling it 1 opens the fastest methods.
  Product with_plain_strides() const {
    return {rows,
            columns,
            depth,
            {a.data, a.row_stride, depth == 1 ? 1 : a.column_stride},
            {b.data, depth == 1 ? 1 : b.row_stride, columns == 1 ? 1 : b.column_stride},
            c,
            c_stride};
  }
  bool has_plain_strides() const {
    return (columns > 1 || b.column_stride == 1) && (depth > 1 || (a.column_stride == 1 && b.row_stride == 1));
  }

  /// A rough cost on one thread. A narrow product costs as much as one that fills its vectors.
  double nanoseconds() const {
    const double width = static_cast<double>(columns < 8 ? 8 : columns) * sizeof(T);
    return static_cast<double>(rows + 6) * static_cast<double>(depth) * width / 200;
  }
};

/// The order of each element's sum is fixed by the sizes and strides, never by the number of threads.
/// `packed`, if given, is what `pack_right` made of b. `epilogue`, if given, is shown each part of c once.
template <class T, class Stored = T>
void multiply(const Product<T, Stored>& product, const T* packed = nullptr, const Epilogue* epilogue = nullptr);

/// How `multiply` adds up each element.
enum class SumOrder {
  one_chain,  ///< Of multiply-adds, from 0.
  by_lanes,   ///< A chain in each lane of a vector, and then the lanes by halves.
  other,
};
template <class T>
SumOrder order_of(const Product<T>& product);

/// Rearranges b as the product would, and returns the number of elements that takes: 0 if it reads b in place.
/// With a null `packed`, it only counts. The result serves any product with this b whose own count is not 0.
template <class T, class Stored>
std::int64_t pack_right(const Product<T, Stored>& product, T* packed);

}  // namespace pullback::kernels
