// Deep products go to `multiply`. Shallow ones are subtracted in place, from tiles in registers.
#include "kernels/linalg/dense.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "kernels/array/strided.hpp"
#include "kernels/matmul/matmul_tiles-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Matrix;
using kernels::Product;

/// c ← (c − a b) / divisor, for as many whole tiles as fit from column `at`, or with `ragged` for all that is left.
template <int rows, int vectors, bool ragged, class T>
HWY_INLINE void subtract_tiles(const Product<T>& p, std::int64_t& at, T divisor) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const Matrix<T> a = p.a;
  const std::int64_t b_stride = p.b.row_stride, c_stride = p.c_stride;
  for (; at + (ragged ? 1 : vectors * lanes) <= p.columns; at += vectors * lanes) {
    const FirstLanes<D> edge(std::min(lanes, p.columns - at));
    const auto load = [&](const T* from) { return ragged ? edge.load_part(from) : hn::LoadU(D{}, from); };
    const T* const b = p.b.data + at;
    T* const corner = p.c + at;
    sum_tile<D, rows, vectors>(
        p.depth, [&](std::int64_t k, int r) { return hn::Set(D{}, (a.data + k * a.column_stride)[r * a.row_stride]); },
        [&](std::int64_t k, int v) { return load(b + k * b_stride + v * lanes); },
        [&](int r, int v, auto sum) {
          T* const c = corner + r * c_stride + v * lanes;
          auto rest = hn::Sub(load(c), sum);
          if (rows == 1 && divisor != 1) rest = hn::Div(rest, hn::Set(D{}, divisor));
          if (ragged) {
            edge.store(rest, c);
          } else {
            hn::StoreU(rest, D{}, c);
          }
        });
  }
}

/// The first `rows` rows. The columns of b are adjacent.
template <int rows, class T>
HWY_NOINLINE void subtract_rows(const Product<T>& p, T divisor) {
  std::int64_t at = 0;
  if constexpr (rows == 1) subtract_tiles<rows, 8, false>(p, at, divisor);
  subtract_tiles<rows, rows == 1 ? 3 : tile_vectors, false>(p, at, divisor);
  subtract_tiles<rows, 1, true>(p, at, divisor);
}

template <class T>
void subtract_block(Product<T> p) {
  while (p.rows > 0) {
    const std::int64_t rows = p.rows < 4 ? 1 : next_tile_rows(p.rows);
    const auto of_several = rows == 4 ? subtract_rows<4, T> : subtract_rows<tile_rows, T>;
    (rows == 1 ? subtract_rows<1, T> : of_several)(p, 1);
    p.rows -= rows;
    if (p.rows > 0) {
      p.a = p.a.from(rows, 0);
      p.c += rows * p.c_stride;
    }
  }
}

template <class T>
constexpr auto subtract_row = subtract_rows<1, T>;

/// Folds the magnitudes of `line`, each times that of its `x`, or of 1 if there are none.
template <class Fold, class T>
T fold_along(const T* line, const T* x, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  const auto term = [&](const auto& lanes, std::int64_t i) {
    return hn::Abs(x == nullptr ? lanes.load(line + i) : hn::Mul(lanes.load(line + i), lanes.load(x + i)));
  };
  auto even = hn::Zero(D{}), odd = even;
  std::int64_t done = 0;
  for (; done + 2 * lanes_of<D> <= count; done += 2 * lanes_of<D>) {
    even = Fold{}(even, term(AllLanes<D>{}, done));
    odd = Fold{}(odd, term(AllLanes<D>{}, done + lanes_of<D>));
  }
  for (; done < count; done += lanes_of<D>)
    even = Fold{}(even, term(FirstLanes<D>(std::min(count - done, lanes_of<D>)), done));
  return fold_lanes(D{}, Fold{}(even, odd), Fold{});
}

template <class T>
T largest_magnitude(const T* values, std::int64_t count) {
  return fold_along<Larger, T>(values, nullptr, count);
}

/// For the results in `wanted`. Each gets its terms in one order, whatever the range.
template <class Fold, class T>
void fold_triangle(const kernels::Triangular<T>& a, std::int64_t n, const T* x, T* result, kernels::Interval wanted) {
  using D = hn::ScalableTag<T>;
  const bool by_rows = a.elements.column_stride == 1;
  const auto off_diagonal = [&](std::int64_t line) {
    return a.is_upper == by_rows ? kernels::Interval{line + 1, n} : kernels::Interval{0, line};
  };
  for (std::int64_t i = wanted.begin; i < wanted.end; ++i) {
    result[i] = std::abs(x[i] * a.diagonal(i));
    if (!by_rows) continue;
    const kernels::Interval columns = off_diagonal(i);
    const T rest = fold_along<Fold>(a.elements.from(i, columns.begin).data, x + columns.begin, columns.size());
    result[i] = hn::GetLane(Fold{}(hn::Set(D{}, result[i]), hn::Set(D{}, rest)));
  }
  for (std::int64_t i = 0; !by_rows && i < n; ++i) {
    const kernels::Interval rows = off_diagonal(i).within(wanted);
    const T* const line = a.elements.from(rows.begin, i).data;
    for_each_vector<D>(rows.size(), [&, factor = hn::Set(D{}, x[i])](const auto& lanes, std::int64_t j) {
      T* const own = result + rows.begin + j;
      lanes.store(Fold{}(lanes.load(own), hn::Abs(hn::Mul(lanes.load(line + j), factor))), own);
    });
  }
}

template <class T>
void fold_either(const kernels::Triangular<T>& a, std::int64_t n, const T* x, T* result, bool takes_largest) {
  // Each task has a band from either end, so that all have as much to do.
  const double nanoseconds = static_cast<double>(n * n) * sizeof(T) / 40;
  const std::int64_t tasks = kernels::parts_for(nanoseconds);
  kernels::parallel_for(tasks, nanoseconds, [&](std::int64_t task, std::int64_t end) {
    const auto fold = takes_largest ? fold_triangle<Larger, T> : fold_triangle<Plus, T>;
    for (; task < end; ++task) {
      for (const std::int64_t band : {task, 2 * tasks - 1 - task})
        fold(a, n, x, result, kernels::share_in_units(n, 16, band, 2 * tasks));
    }
  });
}

kernels::PoleSums sum_poles(const double* weights, const double* poles, std::int64_t count, double x) {
  using D = hn::ScalableTag<double>;
  const auto one = hn::Set(D{}, 1);
  auto sum = hn::Zero(D{}), slope = sum;
  for_each_vector<D>(count, [&](const auto& lanes, std::int64_t j) {
    const auto inverse = hn::Div(one, lanes.select(hn::Sub(lanes.load(poles + j), hn::Set(D{}, x)), one));
    const auto term = hn::Mul(lanes.load(weights + j), inverse);
    sum = hn::Add(sum, term);
    slope = hn::MulAdd(term, inverse, slope);
  });
  return {fold_lanes(D{}, sum, Plus{}), fold_lanes(D{}, slope, Plus{})};
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

constexpr std::int64_t deepest_in_place = 128;

template <class T>
double product_nanoseconds(std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  return static_cast<double>(rows * columns * (depth + 4)) * sizeof(T) / 160;
}

/// Each element is one chain of multiply-adds, so the work can be split anywhere.
template <class T>
void subtract_in_place(const Dense<T>& c, Matrix<T> a, Matrix<T> b, std::int64_t depth) {
  static constexpr PerTarget<void(Product<T>)> targets = PULLBACK_PER_TARGET(subtract_block<T>);
  const OwnDense<T> adjacent(b.column_stride == 1 || c.columns == 1 ? 0 : depth, c.columns);
  if (adjacent.rows > 0) {
    copy(b, adjacent);
    b = adjacent.view();
  }
  constexpr std::int64_t height = 12, width = 128 / sizeof(T);
  const std::int64_t band = std::max<std::int64_t>(256 / depth, 2) * width;  // So much of b stays in the first cache.
  const auto subtract = [&](std::int64_t top, std::int64_t bottom, std::int64_t left, std::int64_t right) {
    for (right = std::min(right, c.columns); left < right; left += band) {
      for_this_processor(targets)({std::min(bottom, c.rows) - top, std::min(band, right - left), depth, a.from(top, 0),
                                   b.from(0, left), &c(top, left), c.stride});
    }
  };
  const bool by_rows = 2 * c.rows >= c.columns;
  parallel_for(by_rows ? divide_up(c.rows, height) : divide_up(c.columns, width),
               product_nanoseconds<T>(c.rows, c.columns, depth), [&](std::int64_t begin, std::int64_t end) {
                 if (by_rows) {
                   subtract(begin * height, end * height, 0, c.columns);
                 } else {
                   subtract(0, c.rows, begin * width, end * width);
                 }
               });
}

template <class T>
void substitute_by_halves(const Triangular<T>& a, const Dense<T>& b) {
  const std::int64_t n = b.rows;
  if (n <= 12) {
    for (std::int64_t known = 0; known < n; ++known) {
      const std::int64_t i = a.is_upper ? n - 1 - known : known, first = a.is_upper && known > 0 ? i + 1 : 0;
      eliminate(&b(i, 0), b.columns, a.elements.from(i, first), known, &b(first, 0), b.stride, a.diagonal(i));
    }
    return;
  }
  const std::int64_t later = (n + 6) / 12 * 6, half = n - later;  // The later rows make whole tiles.
  const std::int64_t first = a.is_upper ? later : 0, second = a.is_upper ? 0 : half;
  const Dense<T> known = b.block(first, 0, half, b.columns), rest = b.block(second, 0, later, b.columns);
  const auto solve = n > 2 * deepest_in_place ? substitute<T> : substitute_by_halves<T>;
  solve(a.from(first), known);
  subtract_product(rest, a.elements.from(second, first), known.view(), half);
  solve(a.from(second), rest);
}

}  // namespace

template <class From, class T>
void copy(Matrix<From> from, const Dense<T>& to) {
  if (std::is_same_v<From, T> && to.rows * to.columns > 64) {
    return copy_all({{to.rows, from.row_stride, to.stride}, {to.columns, from.column_stride, 1}}, sizeof(T), from.data,
                    to.data);
  }
  for_rows_in_parallel(to.rows, to.rows * to.columns, [=](std::int64_t i) {
    for (std::int64_t j = 0; j < to.columns; ++j) to(i, j) = static_cast<T>(*from.from(i, j).data);
  });
}

template <class T>
void fill_diagonal(const Dense<T>& a, std::type_identity_t<T> diagonal) {
  for_rows_in_parallel(a.columns > 0 ? a.rows : 0, a.rows * a.columns, [=](std::int64_t i) {
    std::fill_n(&a(i, 0), a.columns, T{0});
    if (i < a.columns) a(i, i) = diagonal;
  });
}

template <class T>
T largest_of(const T* values, std::int64_t count) {
  static constexpr PerTarget<T(const T*, std::int64_t)> targets = PULLBACK_PER_TARGET(largest_magnitude<T>);
  const std::int64_t parts = count < 1 << 16 ? 1 : parts_for(0.25 * static_cast<double>(count));
  if (parts == 1) return for_this_processor(targets)(values, count);
  const Scratch<T> of_parts(parts);
  for_rows_in_parallel(parts, count, [&](std::int64_t part) {
    const Interval own = share_of(count, part, parts);
    of_parts[part] = for_this_processor(targets)(values + own.begin, own.size());
  });
  return for_this_processor(targets)(of_parts.data(), parts);
}

template <class T>
void eliminate(T* row, std::int64_t width, Matrix<T> factors, std::int64_t count, const T* others, std::int64_t stride,
               std::type_identity_t<T> divisor) {
  static constexpr PerTarget<void (*const)(const Product<T>&, T)> targets = PULLBACK_PER_TARGET(subtract_row<T>);
  if (count > 0 || divisor != 1)
    for_this_processor(targets)({1, width, count, factors, {others, stride, 1}, row, 0}, divisor);
}

template <class T>
void subtract_product(const Dense<T>& c, Matrix<T> a, Matrix<T> b, std::int64_t depth) {
  if (c.rows == 0 || c.columns == 0 || depth == 0) return;
  if (depth <= (c.columns < 4 ? 24 : deepest_in_place)) return subtract_in_place(c, a, b, depth);
  const OwnDense<T> product(c.rows, c.columns);
  const auto subtract = [&](const Patch& patch) {
    for (std::int64_t run = 0; run < patch.rows; ++run) {
      for (std::int64_t at = patch.begin + run * patch.stride, end = at + patch.length; at < end;) {
        const std::int64_t length = std::min(end - at, c.columns - at % c.columns);
        T* const to = &c(at / c.columns, at % c.columns);
        std::transform(to, to + length, product.data + at, to, std::minus());
        at += length;
      }
    }
  };
  const Epilogue epilogue(subtract);
  multiply<T>(Product<T>{c.rows, c.columns, depth, a, b, product.data, c.columns}, nullptr, &epilogue);
}

// Once the triangle fits a cache, each thread takes bands of columns all the way. The shapes alone fix the bands.
template <class T>
void substitute(const Triangular<T>& a, const Dense<T>& b) {
  constexpr std::int64_t unit = 64 / sizeof(T), widest = 16;
  const std::int64_t units = divide_up(b.columns, unit);
  const double nanoseconds = product_nanoseconds<T>(b.rows, b.columns, b.rows / 2 + 8);
  if (b.columns == 0) return;
  if (b.rows > 2 * deepest_in_place || units < 2 || nanoseconds < least_parallel_nanoseconds)
    return substitute_by_halves(a, b);
  const std::int64_t bands = 2 * divide_up(units, 2 * widest);
  parallel_for(bands, nanoseconds, [&](std::int64_t band, std::int64_t end) {
    for (; band < end; ++band) {
      const Interval own = share_in_units(b.columns, unit, band, bands);
      substitute_by_halves(a, b.block(0, own.begin, b.rows, own.size()));
    }
  });
}

template <class T>
void fold_magnitudes(const Triangular<T>& a, std::int64_t n, const T* x, T* result, bool takes_largest) {
  static constexpr PerTarget<decltype(fold_magnitudes<T>)> targets = PULLBACK_PER_TARGET(fold_either<T>);
  for_this_processor(targets)(a, n, x, result, takes_largest);
}

PoleSums sum_over_poles(const double* weights, const double* poles, std::int64_t count, double x) {
  static constexpr PerTarget<decltype(sum_over_poles)> targets = PULLBACK_PER_TARGET(sum_poles);
  return for_this_processor(targets)(weights, poles, count, x);
}

template void copy(Matrix<float>, const Dense<float>&);
template void copy(Matrix<float>, const Dense<double>&);
template void copy(Matrix<double>, const Dense<float>&);
template void copy(Matrix<double>, const Dense<double>&);
template void fill_diagonal(const Dense<float>&, float);
template void fill_diagonal(const Dense<double>&, double);
template float largest_of(const float*, std::int64_t);
template double largest_of(const double*, std::int64_t);
template void eliminate(float*, std::int64_t, Matrix<float>, std::int64_t, const float*, std::int64_t, float);
template void eliminate(double*, std::int64_t, Matrix<double>, std::int64_t, const double*, std::int64_t, double);
template void subtract_product(const Dense<float>&, Matrix<float>, Matrix<float>, std::int64_t);
template void subtract_product(const Dense<double>&, Matrix<double>, Matrix<double>, std::int64_t);
template void substitute(const Triangular<float>&, const Dense<float>&);
template void substitute(const Triangular<double>&, const Dense<double>&);
template void fold_magnitudes(const Triangular<float>&, std::int64_t, const float*, float*, bool);
template void fold_magnitudes(const Triangular<double>&, std::int64_t, const double*, double*, bool);

}  // namespace pullback::kernels
#endif
