// Large steps are products. Small ones combine rows, which keeps a part of one row in registers.
#include "kernels/dense.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "kernels/simd_target.hpp"
#include "kernels/strided.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

template <std::size_t vectors, class D>
HWY_INLINE void eliminate_columns(D d, std::int64_t& at, double* row, std::int64_t width,
                                  kernels::Matrix<double> factors, std::int64_t count, const double* others,
                                  std::int64_t stride, double divisor) {
  constexpr std::size_t lanes = hn::MaxLanes(D{});
  constexpr auto step = static_cast<std::int64_t>(vectors * lanes);
  for (; at + step <= width; at += step) {
    std::array<hn::Vec<D>, vectors> rest;
    PULLBACK_UNROLLED for (std::size_t i = 0; i < vectors; ++i) rest[i] = hn::LoadU(d, row + at + i * lanes);
    for (std::int64_t k = 0; k < count; ++k) {
      const auto factor = hn::Set(d, factors.data[k * factors.column_stride]);
      PULLBACK_UNROLLED for (std::size_t i = 0; i < vectors; ++i) rest[i] =
          hn::NegMulAdd(factor, hn::LoadU(d, others + k * stride + at + i * lanes), rest[i]);
    }
    PULLBACK_UNROLLED for (std::size_t i = 0; i < vectors; ++i)
        hn::StoreU(divisor == 1 ? rest[i] : hn::Div(rest[i], hn::Set(d, divisor)), d, row + at + i * lanes);
  }
}

void eliminate_row(double* row, std::int64_t width, kernels::Matrix<double> factors, std::int64_t count,
                   const double* others, std::int64_t stride, double divisor) {
  std::int64_t at = 0;
  eliminate_columns<8>(hn::ScalableTag<double>{}, at, row, width, factors, count, others, stride, divisor);
  eliminate_columns<3>(hn::ScalableTag<double>{}, at, row, width, factors, count, others, stride, divisor);
  eliminate_columns<1>(hn::ScalableTag<double>{}, at, row, width, factors, count, others, stride, divisor);
  eliminate_columns<1>(hn::CappedTag<double, 1>{}, at, row, width, factors, count, others, stride, divisor);
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

void eliminate(double* row, std::int64_t width, Matrix<double> factors, std::int64_t count, const double* others,
               std::int64_t stride, double divisor) {
  static constexpr PerTarget<decltype(eliminate)> targets = PULLBACK_PER_TARGET(eliminate_row);
  for_this_processor(targets)(row, width, factors, count, others, stride, divisor);
}

void copy(Matrix<double> from, const Dense& to) {
  if (to.rows * to.columns > 64) {
    return copy_all({{to.rows, from.row_stride, to.stride}, {to.columns, from.column_stride, 1}}, sizeof(double),
                    from.data, to.data);
  }
  for (std::int64_t i = 0; i < to.rows; ++i) {
    for (std::int64_t j = 0; j < to.columns; ++j) to(i, j) = *from.from(i, j).data;
  }
}

void subtract_product(const Dense& c, Matrix<double> a, Matrix<double> b, std::int64_t depth) {
  if (c.rows == 0 || c.columns == 0) return;
  const std::int64_t terms = c.rows * c.columns * depth;
  if ((c.rows <= 16 && depth <= 16) || terms <= 512) {
    const OwnDense adjacent(b.column_stride == 1 ? 0 : depth, c.columns);
    if (b.column_stride != 1) copy(std::exchange(b, adjacent.view()), adjacent);
    for (std::int64_t i = 0; i < c.rows; ++i) eliminate(&c(i, 0), c.columns, a.from(i, 0), depth, b.data, b.row_stride);
    return;
  }
  const OwnDense product(c.rows, c.columns);
  const auto subtract = [&](const Patch& patch) {
    for (std::int64_t run = 0; run < patch.rows; ++run) {
      for (std::int64_t at = patch.begin + run * patch.stride, end = at + patch.length; at < end;) {
        const std::int64_t length = std::min(end - at, c.columns - at % c.columns);
        double* const to = &c(at / c.columns, at % c.columns);
        std::transform(to, to + length, product.data + at, to, std::minus());
        at += length;
      }
    }
  };
  const Epilogue epilogue(subtract);
  multiply<double>(Product<double>{c.rows, c.columns, depth, a, b, product.data, c.columns}.with_plain_strides(),
                   nullptr, &epilogue);
}

void substitute(const Triangular& a, const Dense& b) {
  constexpr std::int64_t band = 64;  // So many columns stay in the nearest cache.
  const std::int64_t n = b.rows;
  if (n <= (b.columns < 4 ? 12 : 40)) {
    const auto solve_bands = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t left = begin * band; left < end * band; left += band) {
        for (std::int64_t known = 0; known < n; ++known) {
          const std::int64_t i = a.is_upper ? n - 1 - known : known, first = a.is_upper && known > 0 ? i + 1 : 0;
          eliminate(&b(i, left), std::min(band, b.columns - left), a.elements.from(i, first), known, &b(first, left),
                    b.stride, a.has_unit_diagonal ? 1 : *a.elements.from(i, i).data);
        }
      }
    };
    return parallel_for(divide_up(b.columns, band), static_cast<double>(n * n * b.columns) / 20, solve_bands);
  }
  const std::int64_t half = n / 2, first = a.is_upper ? n - half : 0, second = a.is_upper ? 0 : half;
  const Dense known = b.block(first, 0, half, b.columns), rest = b.block(second, 0, n - half, b.columns);
  substitute({a.elements.from(first, first), a.is_upper, a.has_unit_diagonal}, known);
  subtract_product(rest, a.elements.from(second, first), known.view(), half);
  substitute({a.elements.from(second, second), a.is_upper, a.has_unit_diagonal}, rest);
}

}  // namespace pullback::kernels
#endif
