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
std::int64_t padded(std::int64_t columns) {
  return divide_up(columns, lanes<T>) * lanes<T>;
}

template <class T>
std::int64_t chain_of(const Product<T>& p) {
  return p.depth <= longest_chain ? p.depth : divide_up(p.depth, divide_up(p.depth, longest_chain));
}

template <class T>
bool reads_in_place(const Product<T>& p) {
  const std::int64_t row_bytes = p.b.row_stride * bytes_of<T>;
  // Rows that are an odd number of cache lines apart spread over all the cache's sets, as packed ones do.
  const bool spreads = row_bytes % 128 == 64;
  return p.b.column_stride == 1 && (p.rows <= tile_rows || p.b.row_stride <= panel_columns<T> ||
                                    row_bytes * p.depth <= (spreads ? packed_bytes : unpacked_bytes));
}

template <class T>
void pack_panels(const Product<T>& block, T* panels) {
  for (std::int64_t column = 0; column < block.columns; column += panel_columns<T>) {
    const std::int64_t columns = std::min(panel_columns<T>, block.columns - column);
    pack(block.b.from(0, column), block.depth, columns, panels + column * block.depth, padded<T>(columns));
  }
}

/// What a caller may add to a product.
template <class T>
struct Extras {
  const T* packed = nullptr;
  const kernels::Epilogue* epilogue = nullptr;
};

/// The rows from `top` and the columns from `first` of `whole`, which are `part`.
template <class T>
void multiply_by_tiles(const Product<T>& whole, const Product<T>& part, std::int64_t top, std::int64_t first,
                       const Extras<T>& extras) {
  constexpr std::int64_t width = panel_columns<T>;
  const std::int64_t chain = chain_of(whole);
  const bool in_place = extras.packed == nullptr && reads_in_place(part);
  const std::int64_t block_columns =
      in_place ? part.columns : std::max(width, packed_bytes / bytes_of<T> / chain / width * width);
  const Scratch<T> own(in_place || extras.packed != nullptr ? 0
                                                            : chain * std::min(block_columns, padded<T>(part.columns)));
  for (std::int64_t left = 0; left < part.columns; left += block_columns) {
    const Product<T> columns = columns_of(part, left, left + block_columns);
    for (std::int64_t front = 0; front < part.depth; front += chain) {
      const Product<T> block = depths_of(columns, front, front + chain);
      if (own.data() != nullptr) pack_panels(block, own.data());
      multiply_block(block,
                     extras.packed == nullptr
                         ? own.data()
                         : extras.packed + front * padded<T>(whole.columns) + (first + left) * block.depth,
                     front > 0);
    }
    if (extras.epilogue != nullptr)
      (*extras.epilogue)({top * whole.c_stride + first + left, columns.columns, part.rows, whole.c_stride});
  }
}

template <class T>
void share_tiles(const Product<T>& p, const Extras<T>& extras = {}) {
  const double nanoseconds = p.nanoseconds();
  if (nanoseconds < kernels::least_parallel_nanoseconds) {
    const bool plain = extras.epilogue == nullptr && p.columns <= panel_columns<T> && p.depth <= longest_chain;
    return plain && reads_in_place(p) ? outer_panel(p, false) : multiply_by_tiles(p, p, 0, 0, extras);
  }
  // Each thread reads all of the operand that is not split, so that should be the smaller one.
  const bool by_columns = p.columns >= p.rows && p.columns > panel_columns<T>;
  const std::int64_t unit = by_columns ? panel_columns<T> : tile_rows;
  kernels::parallel_for(
      divide_up(by_columns ? p.columns : p.rows, unit), nanoseconds, [&](std::int64_t begin, std::int64_t end) {
        if (by_columns) return multiply_by_tiles(p, columns_of(p, begin * unit, end * unit), 0, begin * unit, extras);
        multiply_by_tiles(p, rows_of(p, begin * unit, end * unit), begin * unit, 0, extras);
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
void multiply_any(const Product<T>& p, const T* packed, const kernels::Epilogue* epilogue);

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
                          for (std::int64_t half = begin; half < end; ++half)
                            multiply_any<T>(halves.data()[half], nullptr, nullptr);
                        });
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t i = 0; i < p.columns; ++i) p.c[row * p.c_stride + i] += second[row * p.columns + i];
  }
}

template <class T>
using Method = void (*)(const Product<T>&);

/// Null for plain tiles.
template <class T>
Method<T> special_method(const Product<T>& p) {
  if (p.depth > longest_sum) return multiply_by_halves<T>;
  if (p.depth < 2 * lanes<T>) return nullptr;
  if (suits_dots(p)) return [](const Product<T>& product) { share_dots(product); };
  if (p.b.column_stride != 1 && p.b.row_stride == 1 && p.rows <= 2) {
    return [](const Product<T>& product) { multiply_transposed(product, share_dots<T>); };
  }
  if (p.a.row_stride == 1 && p.columns < lanes<T> && p.rows > p.columns) {
    return [](const Product<T>& product) {
      multiply_transposed<T>(product, [](Product<T> flipped) { share_tiles(flipped); });
    };
  }
  return nullptr;
}

template <class T>
void multiply_any(const Product<T>& p, const T* packed, const kernels::Epilogue* epilogue) {
  const Method<T> method = special_method(p);
  if (method == nullptr) return share_tiles<T>(p, {packed, epilogue});
  method(p);
  if (epilogue == nullptr) return;
  kernels::parallel_for(p.rows, 0.5 * static_cast<double>(p.rows * p.columns),
                        [&](std::int64_t begin, std::int64_t end) {
                          (*epilogue)({begin * p.c_stride, p.columns, end - begin, p.c_stride});
                        });
}

template <class T>
std::int64_t pack_whole(const Product<T>& p, T* packed) {
  if (special_method(p) != nullptr || reads_in_place(p)) return 0;
  for (std::int64_t front = 0; packed != nullptr && front < p.depth; front += chain_of(p)) {
    pack_panels(depths_of(p, front, front + chain_of(p)), packed + front * padded<T>(p.columns));
  }
  return p.depth * padded<T>(p.columns);
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

/// The stride of an axis of extent 1 means nothing. Calling it 1 opens the fastest methods.
template <class T>
Product<T> with_plain_strides(Product<T> p) {
  if (p.columns == 1) p.b.column_stride = 1;
  if (p.depth == 1) p.a.column_stride = p.b.row_stride = 1;
  return p;
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, const T* packed, const Epilogue* epilogue) {
  static constexpr PerTarget<void(const Product<T>&, const T*, const Epilogue*)> targets =
      PULLBACK_PER_TARGET(multiply_any<T>);
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth > 1 && product.columns > 1) return for_this_processor(targets)(product, packed, epilogue);
  if (product.depth > 0) return for_this_processor(targets)(with_plain_strides(product), packed, epilogue);
  for (std::int64_t row = 0; row < product.rows; ++row)
    std::fill_n(product.c + row * product.c_stride, product.columns, T{});
  if (epilogue != nullptr) (*epilogue)({0, product.columns, product.rows, product.c_stride});
}

template <class T>
std::int64_t pack_right(const Product<T>& product, T* packed) {
  static constexpr PerTarget<std::int64_t(const Product<T>&, T*)> targets = PULLBACK_PER_TARGET(pack_whole<T>);
  return for_this_processor(targets)(with_plain_strides(product), packed);
}

template void multiply(const Product<float>&, const float*, const Epilogue*);
template void multiply(const Product<double>&, const double*, const Epilogue*);
template std::int64_t pack_right(const Product<float>&, float*);
template std::int64_t pack_right(const Product<double>&, double*);

}  // namespace pullback::kernels
#endif
