// Chooses a method for a matrix product, blocks it for the caches, and shares it among threads.
#include "kernels/matmul.hpp"

#include <algorithm>
#include <utility>

#include "kernels/memory_pool.hpp"
#include "kernels/parallel.hpp"
#include "kernels/simd_target.hpp"
#include "kernels/strided.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul_pack-inl.hpp"
#include "kernels/matmul_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::divide_up;
using kernels::Matrix;
using kernels::Product;
using kernels::Scratch;

constexpr std::int64_t longest_chain = 512;                     // Multiply-adds before a partial sum goes to memory.
constexpr std::int64_t longest_sum = 4096;                      // A deeper product is halved, and the halves are added.
constexpr std::int64_t packed_bytes = std::int64_t{256} << 10;  // The block of b that stays in the second cache.
constexpr std::int64_t unpacked_bytes = std::int64_t{32} << 10;  // An operand this small is read where it lies.
constexpr std::int64_t band_rows = 48;                           // The rows of a that are packed at once.

template <class T>
constexpr std::int64_t lanes = lanes_of<hn::ScalableTag<T>>;
template <class T>
constexpr std::int64_t panel_columns = tile_vectors* lanes<T>;
template <class T>
constexpr std::int64_t bytes_of = sizeof(T);

template <class T>
Product<T> rows_of(const Product<T>& p, std::int64_t begin, std::int64_t end) {
  return {std::min(end, p.rows) - begin, p.columns, p.depth, p.a.from(begin, 0), p.b,
          p.c + begin * p.c_stride,      p.c_stride};
}

template <class T>
Product<T> columns_of(const Product<T>& p, std::int64_t begin, std::int64_t end) {
  return {p.rows, std::min(end, p.columns) - begin, p.depth, p.a, p.b.from(0, begin), p.c + begin, p.c_stride};
}

template <class T>
Product<T> depths_of(const Product<T>& p, std::int64_t begin, std::int64_t end) {
  return {p.rows, p.columns, std::min(end, p.depth) - begin, p.a.from(0, begin), p.b.from(begin, 0), p.c, p.c_stride};
}

/// One block of b, packed in `panels` or else read in place, against every row of a.
template <class T>
void multiply_block(const Product<T>& block, const T* panels, bool add) {
  constexpr std::int64_t width = panel_columns<T>;
  // A transposed a is read a column at a time, which would touch a new page at each step.
  const bool pack_a = block.a.row_stride == 1 && block.columns > width &&
                      block.a.column_stride * block.depth * bytes_of<T> > unpacked_bytes;
  const Scratch<T> band(pack_a ? band_rows * block.depth : 0);
  const std::int64_t rows_at_once = block.columns > width ? tile_rows : block.rows;
  for (std::int64_t top = 0; top < block.rows; top += rows_at_once) {
    Product<T> strip = rows_of(block, top, top + rows_at_once);
    if (pack_a) {
      if (top % band_rows == 0) {
        pack(strip.a.transposed(), block.depth, std::min(band_rows, block.rows - top), band.data(), band_rows);
      }
      strip.a = {band.data() + top % band_rows, 1, band_rows};
    }
    for (std::int64_t left = 0; left < block.columns; left += width) {
      Product<T> tile = columns_of(strip, left, left + width);
      if (panels != nullptr) tile.b = {panels + left * block.depth, divide_up(tile.columns, lanes<T>) * lanes<T>, 1};
      outer_panel(tile, add);
    }
  }
}

template <class T>
void multiply_by_tiles(const Product<T>& p, std::int64_t chain) {
  constexpr std::int64_t width = panel_columns<T>;
  const bool in_place = p.b.column_stride == 1 && (p.rows <= tile_rows || p.b.row_stride <= width ||
                                                   p.b.row_stride * p.depth * bytes_of<T> <= unpacked_bytes);
  if (in_place && p.columns <= width && p.depth <= chain) return outer_panel(p, false);

  const std::int64_t block_columns =
      in_place ? p.columns : std::max(width, packed_bytes / bytes_of<T> / chain / width * width);
  const Scratch<T> panels(in_place ? 0 : chain * std::min(block_columns, divide_up(p.columns, lanes<T>) * lanes<T>));
  for (std::int64_t left = 0; left < p.columns; left += block_columns) {
    for (std::int64_t front = 0; front < p.depth; front += chain) {
      const Product<T> block = depths_of(columns_of(p, left, left + block_columns), front, front + chain);
      for (std::int64_t column = 0; !in_place && column < block.columns; column += width) {
        const std::int64_t columns = std::min(width, block.columns - column);
        pack(block.b.from(0, column), block.depth, columns, panels.data() + column * block.depth,
             divide_up(columns, lanes<T>) * lanes<T>);
      }
      multiply_block(block, panels.data(), front > 0);
    }
  }
}

template <class T>
void share_tiles(const Product<T>& p) {
  const std::int64_t chain = p.depth <= longest_chain ? p.depth : divide_up(p.depth, divide_up(p.depth, longest_chain));
  // Each thread reads all of the operand that is not split, so that should be the smaller one.
  const bool by_columns = p.columns >= p.rows && p.columns > panel_columns<T>;
  const std::int64_t unit = by_columns ? panel_columns<T> : tile_rows;
  const double nanoseconds = p.nanoseconds();
  if (nanoseconds < kernels::least_parallel_nanoseconds) return multiply_by_tiles(p, chain);
  kernels::parallel_for(
      divide_up(by_columns ? p.columns : p.rows, unit), nanoseconds, [&](std::int64_t begin, std::int64_t end) {
        multiply_by_tiles(by_columns ? columns_of(p, begin * unit, end * unit) : rows_of(p, begin * unit, end * unit),
                          chain);
      });
}

template <class T>
void multiply_by_dots(const Product<T>& p) {
  std::int64_t top = 0;
  for (; top + 4 <= p.rows; top += 4) {
    for (std::int64_t column = 0; column < p.columns; ++column) dot_tile<4>(p, top, column);
  }
  for (; top < p.rows; ++top) {
    for (std::int64_t column = 0; column < p.columns; ++column) dot_tile<1>(p, top, column);
  }
}

template <class T>
void share_dots(Product<T> p) {
  const Scratch<T> columns(p.b.row_stride == 1 ? 0 : p.columns * p.depth);
  if (columns.data() != nullptr) {
    pack(p.b.transposed(), p.columns, p.depth, columns.data(), p.depth);
    p.b = {columns.data(), 1, p.depth};
  }
  const double nanoseconds = static_cast<double>(p.rows * p.depth * (p.columns + 2) * bytes_of<T>) / 150;
  kernels::parallel_for(p.rows, nanoseconds,
                        [&](std::int64_t begin, std::int64_t end) { multiply_by_dots(rows_of(p, begin, end)); });
}

/// Tiles leave most lanes empty when there are few columns. Dot products fill them, if they are long enough.
template <class T>
bool suits_dots(const Product<T>& p) {
  return p.a.column_stride == 1 && p.columns <= lanes<T> / 2 && p.depth >= 2 * lanes<T> * p.columns;
}

/// Computes cᵀ = bᵀ aᵀ.
template <class T>
void multiply_transposed(const Product<T>& p, void (*method)(Product<T>)) {
  const bool same_layout = p.rows == 1 || (p.columns == 1 && p.c_stride == 1);
  const Scratch<T> flipped(same_layout ? 0 : p.rows * p.columns);
  method({p.columns, p.rows, p.depth, p.b.transposed(), p.a.transposed(), same_layout ? p.c : flipped.data(), p.rows});
  if (!same_layout) pack(Matrix<T>{flipped.data(), 1, p.rows}, p.rows, p.columns, p.c, p.c_stride);
}

template <class T>
void multiply_any(const Product<T>& p);

template <class T>
void multiply_by_halves(const Product<T>& p) {
  const std::int64_t middle = divide_up(p.depth / 2, longest_chain) * longest_chain;
  const Scratch<T> second(p.rows * p.columns);
  std::array halves{depths_of(p, 0, middle), depths_of(p, middle, p.depth)};
  halves[1].c = second.data();
  halves[1].c_stride = p.columns;
  // A large result is shared out by tiles, which needs fewer partial sums in memory at once.
  kernels::parallel_for(2, p.rows * p.columns <= 16'384 ? p.nanoseconds() : 0,
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t half = begin; half < end; ++half) multiply_any(halves.data()[half]);
                        });
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t i = 0; i < p.columns; ++i) p.c[row * p.c_stride + i] += second[row * p.columns + i];
  }
}

template <class T>
void multiply_any(const Product<T>& p) {
  if (p.depth > longest_sum) return multiply_by_halves(p);
  if (p.depth >= 2 * lanes<T>) {
    if (suits_dots(p)) return share_dots(p);
    if (p.b.column_stride != 1 && p.b.row_stride == 1 && p.rows <= 2) return multiply_transposed(p, share_dots<T>);
    if (p.a.row_stride == 1 && p.columns < lanes<T> && p.rows > p.columns) {
      return multiply_transposed<T>(p, [](Product<T> flipped) { share_tiles(flipped); });
    }
  }
  share_tiles(p);
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void multiply(const Product<T>& product) {
  static constexpr PerTarget<void(const Product<T>&)> targets = PULLBACK_PER_TARGET(multiply_any<T>);
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth == 0) {
    for (std::int64_t row = 0; row < product.rows; ++row)
      std::fill_n(product.c + row * product.c_stride, product.columns, T{});
    return;
  }
  // The stride of an axis of extent 1 means nothing. Calling it 1 opens the fastest methods.
  Product<T> p = product;
  if (p.columns == 1) p.b.column_stride = 1;
  if (p.depth == 1) p.a.column_stride = p.b.row_stride = 1;
  for_this_processor(targets)(p);
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);

}  // namespace pullback::kernels
#endif
