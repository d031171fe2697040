// The innermost loops of the matrix product, which keep a tile of the result in registers.
#if defined(PULLBACK_MATMUL_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_MATMUL_TILES_INL
#undef PULLBACK_MATMUL_TILES_INL
#else
#define PULLBACK_MATMUL_TILES_INL
#endif

#include "kernels/matmul.hpp"
#include "kernels/vectors-inl.hpp"

// The accumulators are arrays, and stay in registers only if every loop over them is unrolled.
#define PULLBACK_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

inline constexpr int tile_rows = 6;
inline constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;  // 32 or 16 registers.

/// `rows` by `vectors` of the result, from row `top`: each step multiplies one element of a with a row of b, whose
/// columns are adjacent. Every element is one chain of multiply-adds, so the size of the tile never changes its bits.
template <class D, int rows, int vectors, bool ragged, class T>
HWY_INLINE void outer_tile(const kernels::Product<T>& p, std::int64_t top, bool add) {
  constexpr std::int64_t lanes = lanes_of<D>;
  const D d;
  const FirstLanes<D> edge(p.columns - (vectors - 1) * lanes);
  // The braces keep out std::array's own constructor, into which GCC cannot inline that of a NEON vector.
  std::array<std::array<hn::Vec<D>, vectors>, rows> sums{};
  PULLBACK_UNROLLED for (auto& row : sums) { PULLBACK_UNROLLED for (auto& sum : row) sum = hn::Zero(d); }
  const T* a = p.a.data + top * p.a.row_stride;
  const T* b = p.b.data;
  for (std::int64_t k = p.depth; k > 0; --k, a += p.a.column_stride, b += p.b.row_stride) {
    std::array<hn::Vec<D>, vectors> line{};
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) {
      line[v] = ragged && v == vectors - 1 ? edge.load_part(b + v * lanes) : hn::LoadU(d, b + v * lanes);
    }
    PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
      const auto factor = hn::Set(d, a[r * p.a.row_stride]);
      PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, line[v], sums[r][v]);
    }
  }
  T* const corner = p.c + top * p.c_stride;
  const std::int64_t c_stride = p.c_stride;
  PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) {
      T* c = corner + r * c_stride + v * lanes;
      if (ragged && v == vectors - 1) {
        edge.store(add ? hn::Add(edge.load(c), sums[r][v]) : sums[r][v], c);
      } else {
        hn::StoreU(add ? hn::Add(hn::LoadU(d, c), sums[r][v]) : sums[r][v], d, c);
      }
    }
  }
}

/// All rows of a product that is at most `vectors` wide.
template <class D, int vectors, bool ragged, class T>
HWY_NOINLINE void outer_strip(const kernels::Product<T>& p, bool add) {
  constexpr int tall = vectors == 1 ? 8 : tile_rows;
  std::int64_t top = 0;
  for (; top + tall <= p.rows; top += tall) outer_tile<D, tall, vectors, ragged>(p, top, add);
  if (top + 4 <= p.rows) outer_tile<D, 4, vectors, ragged>(p, std::exchange(top, top + 4), add);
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

/// `rows` results of one column, as dot products along adjacent elements of a and of b.
template <int rows, class T>
HWY_INLINE void dot_tile(const kernels::Product<T>& p, std::int64_t top, std::int64_t column) {
  using D = hn::ScalableTag<T>;
  const T* a = p.a.data + top * p.a.row_stride;
  const T* b = p.b.data + column * p.b.column_stride;
  std::array<hn::Vec<D>, rows> sums{};
  PULLBACK_UNROLLED for (auto& sum : sums) sum = hn::Zero(D{});
  std::int64_t k = 0;
  for (; k + lanes_of<D> <= p.depth; k += lanes_of<D>) {
    const auto line = hn::LoadU(D{}, b + k);
    PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
      sums[r] = hn::MulAdd(hn::LoadU(D{}, a + r * p.a.row_stride + k), line, sums[r]);
    }
  }
  if (k < p.depth) {
    const FirstLanes<D> rest(p.depth - k);
    const auto line = rest.load(b + k);
    PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
      sums[r] = hn::MulAdd(rest.load(a + r * p.a.row_stride + k), line, sums[r]);
    }
  }
  PULLBACK_UNROLLED for (int r = 0; r < rows; ++r) {
    p.c[(top + r) * p.c_stride + column] = fold_lanes(D{}, sums[r], Plus{});
  }
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
