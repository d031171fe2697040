// Products of a large matrix with a few vectors. Memory bounds them, so they read the matrix once, as it lies.
//
// The lines that are read together lie far apart, so that each is part of a long run. That is a third faster.

#if defined(PULLBACK_MATMUL_STREAMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_MATMUL_STREAMS_INL
#undef PULLBACK_MATMUL_STREAMS_INL
#else
#define PULLBACK_MATMUL_STREAMS_INL
#endif

#include "base/memory_pool.hpp"
#include "kernels/matmul/matmul_tiles-inl.hpp"
#include "kernels/matmul/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

inline constexpr std::int64_t bytes_ahead = 512;

/// The rows of a, and the columns of b, are each adjacent elements. The columns of c lie `c_step` apart.
template <int rows, int columns, class T, class Stored>
HWY_INLINE void dot_tile(const kernels::Product<T, Stored>& p, std::int64_t c_step, std::int64_t top,
                         std::int64_t left) {
  using D = hn::ScalableTag<T>;
  const kernels::Matrix<T> a = p.a.from(top, 0);
  const kernels::Matrix<Stored> b = p.b.from(0, left);
  std::array<std::array<hn::Vec<D>, columns>, rows> sums{};
  PULLBACK_UNROLLED for (auto& row : sums) { PULLBACK_UNROLLED for (auto& sum : row) sum = hn::Zero(D{}); }
  const auto add = [&](std::int64_t k, auto load) {
    std::array<hn::Vec<D>, rows> factors{};
    PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) factors[r] = load(a.data + r * a.row_stride + k);
    PULLBACK_UNROLLED for (int i = 0; i < columns; ++i) {
      const auto line = load(b.data + i * b.column_stride + k);
      PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) sums[r][i] = hn::MulAdd(factors[r], line, sums[r][i]);
    }
  };
  const auto whole = [](const auto* from) { return load_widened(D{}, from); };
  constexpr std::int64_t line = std::max<std::int64_t>(64 / sizeof(Stored), lanes_of<D>);
  std::int64_t k = 0;
  for (; top == 0 && k + line <= p.depth; k += line) {
    PULLBACK_UNROLLED for (int i = 0; i < columns; ++i)
        kernels::prefetch(b.data + i * b.column_stride + k + bytes_ahead / sizeof(Stored));
    _Pragma("GCC unroll 1") for (std::int64_t part = 0; part < line; part += lanes_of<D>) add(k + part, whole);
  }
  for (; k + lanes_of<D> <= p.depth; k += lanes_of<D>) add(k, whole);
  if (k < p.depth) add(k, [&](const auto* from) { return load_widened(D{}, from, p.depth - k); });
  PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
    PULLBACK_UNROLLED for (int i = 0; i < columns; ++i) p.c[(top + r) * p.c_stride + (left + i) * c_step] =
        fold_lanes(D{}, sums[r][i], Plus{});
  }
}

template <int columns, class T, class Stored>
HWY_INLINE void dot_strip(const kernels::Product<T, Stored>& p, std::int64_t c_step, std::int64_t left) {
  std::int64_t top = 0;
  for (; columns > 1 && top + 3 <= p.rows && top + 4 != p.rows; top += 3) dot_tile<3, columns>(p, c_step, top, left);
  for (; top + 2 <= p.rows; top += 2) dot_tile<2, columns>(p, c_step, top, left);
  if (top < p.rows) dot_tile<1, columns>(p, c_step, top, left);
}

template <class T, class Stored>
HWY_NOINLINE void multiply_by_dots(const kernels::Product<T, Stored> p, std::int64_t c_step) {
  const std::int64_t quarter = p.columns / 4;
  kernels::Product<T, Stored> apart = p;
  apart.b.column_stride *= quarter;
  for (std::int64_t left = 0; left < quarter; ++left) {
    apart.b.data = p.b.from(0, left).data;
    apart.c = p.c + left * c_step;
    dot_strip<4>(apart, quarter * c_step, 0);
  }
  for (std::int64_t left = 4 * quarter; left < p.columns; ++left) dot_strip<1>(p, c_step, left);
}

/// A product with one element. In one chain, each multiply-add would wait for the last.
template <class T>
HWY_NOINLINE void multiply_vectors(const kernels::Product<T>& p) {
  using D = hn::ScalableTag<T>;
  const T *a = p.a.data, *b = p.b.data;
  std::array<hn::Vec<D>, 4> sums{};
  PULLBACK_UNROLLED for (auto& sum : sums) sum = hn::Zero(D{});
  std::int64_t left = p.depth;
  for (; left >= 4 * lanes_of<D>; left -= 4 * lanes_of<D>) {
    PULLBACK_UNROLLED for (auto& sum : sums) sum = hn::MulAdd(hn::LoadU(D{}, std::exchange(a, a + lanes_of<D>)),
                                                              hn::LoadU(D{}, std::exchange(b, b + lanes_of<D>)), sum);
  }
  auto total = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for_each_vector<D>(left, [&](const auto& lanes, std::int64_t i) {
    total = hn::MulAdd(lanes.load(a + i), lanes.load(b + i), total);
  });
  *p.c = fold_lanes(D{}, total, Plus{});
}

/// Adds multiples of `count` rows of b, whose columns are adjacent, to one row of c. The reading will go
/// on for `to_go` columns in all, and then skip `gap` elements.

template <int count, class T, class Stored>
HWY_INLINE void add_multiples(const kernels::Product<T, Stored>& p, bool add, std::int64_t to_go, std::int64_t gap) {
  using D = hn::ScalableTag<T>;
  std::array<hn::Vec<D>, count> factors{};
  PULLBACK_UNROLLED for (int k = 0; k < count; ++k) factors[k] = hn::Set(D{}, p.a.data[k * p.a.column_stride]);
  const auto sum_at = [&](std::int64_t i, auto load) {
    auto sum = hn::Mul(factors[0], load(p.b.data + i));
    PULLBACK_UNROLLED for (int k = 1; k < count; ++k) sum =
        hn::MulAdd(factors[k], load(p.b.data + k * p.b.row_stride + i), sum);
    return sum;
  };
  constexpr std::int64_t line = std::max<std::int64_t>(64 / sizeof(Stored), lanes_of<D>);
  std::int64_t i = 0;
  for (; i + lanes_of<D> <= p.columns; i += lanes_of<D>) {
    if (to_go > 0 && i % line == 0) {
      const std::int64_t ahead = i + bytes_ahead / std::int64_t{sizeof(Stored)};
      PULLBACK_UNROLLED for (int k = 0; k < count; ++k)
          kernels::prefetch(p.b.data + k * p.b.row_stride + ahead + (ahead < to_go ? 0 : gap));
    }
    const auto sum = sum_at(i, [](const Stored* from) { return load_widened(D{}, from); });
    hn::StoreU(hn::Add(sum, add ? hn::LoadU(D{}, p.c + i) : hn::Zero(D{})), D{}, p.c + i);
  }
  if (i == p.columns) return;
  const FirstLanes<D> rest(p.columns - i);
  const auto sum = sum_at(i, [&](const Stored* from) { return load_widened(D{}, from, p.columns - i); });
  rest.store(hn::Add(sum, add ? rest.load(p.c + i) : hn::Zero(D{})), p.c + i);
}

template <class T, class Stored>
HWY_NOINLINE void multiply_by_rows(const kernels::Product<T, Stored> p) {
  constexpr int at_once = 8;
  // With several rows of a, a piece of b stays in the first cache for them all.
  const std::int64_t most = (p.rows == 1 ? 8192 : 1024) / sizeof(Stored), band = 16384 / sizeof(T);
  const std::int64_t apart = p.depth / at_once;
  for (std::int64_t first = 0; first < p.columns; first += band) {
    const std::int64_t end = std::min(p.columns, first + band);
    for (std::int64_t k = 0; k < p.depth; k = k + 1 == apart ? at_once * apart : k + 1) {
      for (std::int64_t left = first; left < end; left += most) {
        for (std::int64_t row = 0; row < p.rows; ++row) {
          const kernels::Matrix<T> a{p.a.from(row, k).data, 0, p.a.column_stride * apart};
          const kernels::Matrix<Stored> b{p.b.from(k, left).data, p.b.row_stride * apart, 1};
          const kernels::Product<T, Stored> part{1, std::min(most, end - left),    0, a,
                                                 b, p.c + row * p.c_stride + left, 0};
          if (k < apart) {
            add_multiples<at_once>(part, k > 0, row == 0 ? end - left : 0, p.b.row_stride - (end - first));
          } else {
            add_multiples<1>(part, k > 0, 0, 0);
          }
        }
      }
    }
  }
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
