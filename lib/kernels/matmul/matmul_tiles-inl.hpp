// The innermost loops of the matrix product, which keep a tile of the result in registers.
#if defined(PULLBACK_MATMUL_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_MATMUL_TILES_INL
#undef PULLBACK_MATMUL_TILES_INL
#else
#define PULLBACK_MATMUL_TILES_INL
#endif

#include <algorithm>

#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/lookahead.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

inline constexpr int tile_rows = 6;
inline constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;  // 32 or 16 registers.

/// Hands `finish(r, v, sum)` each Σ left(k, r) · right(k, v) over `depth` steps. Every sum is one chain of
/// multiply-adds, so the size of the tile never changes its bits.
template <class D, int rows, int vectors, class Left, class Right, class Finish, class... Ahead>
HWY_INLINE void sum_tile(std::int64_t depth, Left left, Right right, Finish finish, Ahead&... ahead) {
  // The braces keep out std::array's own constructor, into which GCC cannot inline that of a NEON vector.
  std::array<std::array<hn::Vec<D>, vectors>, rows> sums{};
  PULLBACK_UNROLLED for (auto& row : sums) { PULLBACK_UNROLLED for (auto& sum : row) sum = hn::Zero(D{}); }
  for (std::int64_t k = 0; k < depth;) {
    (ahead.step(), ...);
    for (const std::int64_t end = sizeof...(ahead) == 0 ? depth : std::min(depth, k + kernels::Lookahead::interval);
         k < end; ++k) {
      if constexpr (rows * vectors + vectors < (tile_vectors == 2 ? 16 : 32) && rows > 1) {
        std::array<hn::Vec<D>, vectors> line{};
        PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) line[v] = right(k, v);
        PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
          const auto factor = left(k, r);
          PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, line[v], sums[r][v]);
        }
      } else {
        PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
          const auto factor = left(k, r);
          PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, right(k, v), sums[r][v]);
        }
      }
    }
  }
  PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) finish(r, v, sums[r][v]);
  }
}

/// `rows` by `vectors` of the result, from row `top`: each step multiplies one element of a with a row of b, whose
/// columns are adjacent.
template <class D, int rows, int vectors, bool ragged, class T, class... Ahead>
HWY_INLINE void outer_tile(const kernels::Product<T>& p, std::int64_t top, bool add, Ahead&... ahead) {
  constexpr std::int64_t lanes = lanes_of<D>;
  const FirstLanes<D> edge(p.columns - (vectors - 1) * lanes);
  const kernels::Matrix<T> a = p.a.from(top, 0), b = p.b;
  T* const corner = p.c + top * p.c_stride;
  const std::int64_t c_stride = p.c_stride;
  if constexpr (sizeof...(ahead) > 0) {
    PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) kernels::prefetch(corner + r * c_stride + vectors * lanes - 1);
  }
  sum_tile<D, rows, vectors>(
      p.depth, [&](std::int64_t k, int r) { return hn::Set(D{}, (a.data + k * a.column_stride)[r * a.row_stride]); },
      [&](std::int64_t k, int v) {
        const T* const from = b.data + k * b.row_stride + v * lanes;
        return ragged && v == vectors - 1 ? edge.load_part(from) : hn::LoadU(D{}, from);
      },
      [&](int r, int v, auto sum) {
        T* const c = corner + r * c_stride + v * lanes;
        if (ragged && v == vectors - 1) return edge.store(add ? hn::Add(edge.load(c), sum) : sum, c);
        hn::StoreU(add ? hn::Add(hn::LoadU(D{}, c), sum) : sum, D{}, c);
      },
      ahead...);
}

/// How many of the rows that are `left` go in the next tile. Two of 4 are faster than one of 6 and one of 2.
constexpr std::int64_t next_tile_rows(std::int64_t left) {
  if (left == 8) return 4;
  if (left >= tile_rows) return tile_rows;
  return left >= 4 ? 4 : std::min<std::int64_t>(left, 2);
}

/// All rows of a product that is at most `vectors` wide.
template <class D, int vectors, bool ragged, class T, class... Ahead>
HWY_NOINLINE void outer_strip(const kernels::Product<T>& p, bool add, Ahead&... ahead) {
  constexpr int tall = vectors == 1 ? 8 : tile_rows;
  std::int64_t top = 0;
  for (; top + tall <= p.rows && (tall == 8 || top + 8 != p.rows); top += tall)
    outer_tile<D, tall, vectors, ragged>(p, top, add, ahead...);
  for (; top + 4 <= p.rows; top += 4) outer_tile<D, 4, vectors, ragged>(p, top, add, ahead...);
  if (top + 2 <= p.rows) outer_tile<D, 2, vectors, ragged>(p, std::exchange(top, top + 2), add);
  if (top < p.rows) outer_tile<D, 1, vectors, ragged>(p, top, add);
}

/// A product that is at most one tile wide. With `add`, the result is added to c.
template <class T, int vectors = tile_vectors>
HWY_INLINE void outer_panel(const kernels::Product<T>& p, bool add) {
  using D = hn::ScalableTag<T>;
  if (p.columns == vectors * lanes_of<D>) return outer_strip<D, vectors, false>(p, add);
  if constexpr (vectors > 1) {
    if (p.columns <= (vectors - 1) * lanes_of<D>) return outer_panel<T, vectors - 1>(p, add);
  } else if constexpr (lanes_of<D> >= 8) {
    if (p.columns == lanes_of<D> / 2) return outer_strip<hn::Half<D>, 1, false>(p, add);
    if (p.columns < lanes_of<D> / 2) return outer_strip<hn::Half<D>, 1, true>(p, add);
  }
  outer_strip<D, vectors, true>(p, add);
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
