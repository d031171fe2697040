// Products with a matrix in compressed sparse rows. Each sum runs in the order of the stored entries, on one thread.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/array/long_sums.hpp"

namespace pullback::kernels {

struct CompressedRows {
  std::int64_t entry_count() const { return starts[row_count]; }
  std::span<const std::int64_t> columns_in(std::int64_t first_row, std::int64_t end_row) const {
    return {columns + starts[first_row], columns + starts[end_row]};
  }

  std::int64_t row_count;
  std::int64_t column_count;
  const std::int64_t* starts;
  const std::int64_t* columns;
};

/// The three sums over the terms value[entry] · left[row, j] · right[column, j], where the dense matrices are row-major
/// with `width` columns. Each starts from `zero`, and multiplies by `times`.
template <class T, class Times>
struct SparseSums {
  /// y = A x
  void multiply(const T* values, const T* x, T* y) const {
    parallel_for(pattern.row_count, nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
      if (width == 1) return multiply_vector(values, x, y, begin, end);
      std::fill(y + begin * width, y + end * width, zero);
      LongSums<T> long_sums(width);
      for (std::int64_t row = begin; row < end; ++row) {
        const std::int64_t first = pattern.starts[row], stop = pattern.starts[row + 1];
        for (std::int64_t chain = first; chain < stop; chain += terms_in_a_chain) {
          if (chain > first) long_sums.set_aside(y + row * width);
          for (std::int64_t entry = chain; entry < std::min(chain + terms_in_a_chain, stop); ++entry)
            add_multiple(values[entry], x + pattern.columns[entry] * width, y + row * width, width);
        }
      }
      long_sums.finish();
    });
  }

  /// y = Aᵀ x. Any row may add to any part of y, so threads can share only the columns of x.
  void multiply_transposed(const T* values, const T* x, T* y) const {
    if (width == 1) return multiply_vector_transposed(values, x, y);
    std::fill_n(y, pattern.column_count * width, zero);
    constexpr std::int64_t band = 32;
    parallel_for(divide_up(width, band), nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t first = begin * band;
      const std::int64_t count = std::min(end * band, width) - first;
      LongSums<T> long_sums(count);
      std::vector<std::uint16_t> terms(static_cast<std::size_t>(pattern.column_count));
      for (std::int64_t top = 0; top < pattern.row_count; top += terms_in_a_chain) {
        const std::int64_t bottom = std::min(top + terms_in_a_chain, pattern.row_count);
        add_rows_transposed(values, x + first, y + first, count, top, bottom);
        // A loop of its own is the faster, though a chain may then grow to twice its length.
        for (const std::int64_t column : pattern.columns_in(top, bottom)) {
          std::uint16_t& chain = terms[static_cast<std::size_t>(column)];
          if (++chain < terms_in_a_chain) [[likely]]
            continue;
          long_sums.set_aside(y + column * width + first);
          chain = 0;
        }
      }
      long_sums.finish();
    });
  }

  /// The elements of left · rightᵀ that lie in the pattern.
  void sample(const T* left, const T* right, T* values) const {
    parallel_for(pattern.row_count, nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        for (std::int64_t entry = pattern.starts[row]; entry < pattern.starts[row + 1]; ++entry)
          values[entry] = dot(left + row * width, right + pattern.columns[entry] * width);
      }
    });
  }

  CompressedRows pattern;
  std::int64_t width;
  T zero;
  Times times;

 private:
  double nanoseconds() const {
    return static_cast<double>(pattern.entry_count()) * (1 + 0.3 * static_cast<double>(width));
  }

  void multiply_vector(const T* values, const T* x, T* y, std::int64_t begin, std::int64_t end) const {
    for (std::int64_t row = begin; row < end; ++row) {
      double total = zero;
      for (std::int64_t entry = pattern.starts[row]; entry < pattern.starts[row + 1]; ++entry)
        total += times(values[entry], x[pattern.columns[entry]]);
      y[row] = static_cast<T>(total);
    }
  }

  /// For `count` columns of x and y.
  [[gnu::noinline]] void add_rows_transposed(const T* values, const T* x, T* y, std::int64_t count, std::int64_t begin,
                                             std::int64_t end) const {
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::int64_t entry = pattern.starts[row]; entry < pattern.starts[row + 1]; ++entry)
        add_multiple(values[entry], x + row * width, y + pattern.columns[entry] * width, count);
    }
  }

  void multiply_vector_transposed(const T* values, const T* x, T* y) const {
    if constexpr (std::is_same_v<T, double>) {
      add_up_columns(values, x, y);
    } else {
      const Scratch<double> totals(pattern.column_count);
      add_up_columns(values, x, totals.data());
      std::copy_n(totals.data(), pattern.column_count, y);
    }
  }

  void add_up_columns(const T* values, const T* x, double* totals) const {
    std::fill_n(totals, pattern.column_count, zero);
    for (std::int64_t row = 0; row < pattern.row_count; ++row) {
      const T factor = x[row];
      for (std::int64_t entry = pattern.starts[row]; entry < pattern.starts[row + 1]; ++entry)
        totals[pattern.columns[entry]] += times(values[entry], factor);
    }
  }

  /// In groups of a fixed size, which a compiler vectorises even where it will not grow the code.
  void add_multiple(T factor, const T* __restrict from, T* __restrict to, std::int64_t count) const {
    constexpr std::int64_t group = 8;
    std::int64_t j = 0;
    for (; j + group <= count; j += group) {
#pragma GCC unroll 8
      for (std::int64_t lane = 0; lane < group; ++lane) to[j + lane] += times(factor, from[j + lane]);
    }
    for (; j < count; ++j) to[j] += times(factor, from[j]);
  }

  T dot(const T* a, const T* b) const {
    if (width == 1) return zero + times(*a, *b);
    if (width <= terms_in_a_chain) return short_dot(a, b, width);
    double total = zero;
    for (std::int64_t j = 0; j < width; j += terms_in_a_chain)
      total += short_dot(a + j, b + j, std::min(terms_in_a_chain, width - j));
    return static_cast<T>(total);
  }

  /// In four chains, so that no addition waits for the one before.
  T short_dot(const T* a, const T* b, std::int64_t count) const {
    std::array<T, 4> chains{zero, zero, zero, zero};
    std::int64_t j = 0;
    for (; j + 4 <= count; j += 4) {
      for (std::size_t lane = 0; lane < 4; ++lane) chains[lane] += times(a[j + lane], b[j + lane]);
    }
    for (; j < count; ++j) chains[0] += times(a[j], b[j]);
    return (chains[0] + chains[1]) + (chains[2] + chains[3]);
  }
};

}  // namespace pullback::kernels
