// Chooses a method for a matrix product, blocks it for the caches, and shares it among threads.
//
// The usual method is tiles. A block of b is packed into panels, or read in place if that is as quick, and every strip
// of rows of a is multiplied by it while it stays in the second cache. Tiles waste their lanes or their packing on a
// product with few rows or few columns, so `special_method` sends those to dot products, to multiples of b's rows, or
// to the transposed product. A very deep product is halved, and the halves are added.
#include "kernels/matmul/matmul.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/grid.hpp"
#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/array/strided.hpp"
#include "kernels/matmul/matmul_streams-inl.hpp"
#include "kernels/simd/halves.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::divide_up;
using kernels::Lookahead;
using kernels::Matrix;
using kernels::Product;
using kernels::Scratch;
using kernels::SumOrder;

constexpr std::int64_t longest_chain = 512;                     // Multiply-adds before a partial sum goes to memory.
constexpr std::int64_t longest_sum = 4096;                      // A deeper product is halved, and the halves are added.
constexpr std::int64_t packed_bytes = std::int64_t{256} << 10;  // The block of b that stays in the second cache.
constexpr std::int64_t unpacked_bytes = std::int64_t{32} << 10;   // An operand this small is read where it lies.
constexpr std::int64_t transposed_bytes = std::int64_t{4} << 20;  // The most of a that is kept transposed.
constexpr std::int64_t band_rows = 48;                            // The rows of a that are transposed at once.

template <class T>
constexpr std::int64_t panel_columns = tile_vectors* lanes_for<T>;
template <class T>
constexpr std::int64_t bytes_of = sizeof(T);

template <class P>
P rows_of(const P& p, std::int64_t begin, std::int64_t end) {
  return {std::min(end, p.rows) - begin, p.columns, p.depth, p.a.from(begin, 0), p.b,
          p.c + begin * p.c_stride,      p.c_stride};
}

template <class P>
P columns_of(const P& p, std::int64_t begin, std::int64_t end) {
  return {p.rows, std::min(end, p.columns) - begin, p.depth, p.a, p.b.from(0, begin), p.c + begin, p.c_stride};
}

template <class P>
P depths_of(const P& p, std::int64_t begin, std::int64_t end) {
  return {p.rows, p.columns, std::min(end, p.depth) - begin, p.a.from(0, begin), p.b.from(begin, 0), p.c, p.c_stride};
}

/// One block of b, packed in `panels` or else read in place, against every row of a.
template <class T>
HWY_NOINLINE void multiply_block(const Product<T>& block, const T* panels, bool add, Lookahead* ahead) {
  constexpr std::int64_t width = panel_columns<T>;
  for (std::int64_t top = 0, rows = 0; top < block.rows; top += rows) {
    rows = block.columns > width && block.rows - top > 8 ? tile_rows : block.rows - top;
    const Product<T> strip = rows_of(block, top, top + rows);
    for (std::int64_t left = 0; left < block.columns; left += width) {
      Product<T> tile = columns_of(strip, left, left + width);
      if (panels != nullptr) tile.b = {panels + left * block.depth, in_vectors<T>(tile.columns), 1};
      if (ahead != nullptr && tile.columns == width) {
        outer_strip<hn::ScalableTag<T>, tile_vectors, false>(tile, add, *ahead);
      } else {
        outer_panel(tile, add);
      }
    }
  }
}

std::int64_t chain_of(std::int64_t depth) {
  return depth <= longest_chain ? depth : divide_up(depth, divide_up(depth, longest_chain));
}

template <class T, class Stored>
bool reads_in_place(const Product<T, Stored>& p) {
  const std::int64_t row_bytes = p.b.row_stride * bytes_of<T>;
  // Rows that are an odd number of cache lines apart spread over all the cache's sets, as packed ones do.
  const bool spreads = row_bytes % 128 == 64;
  return std::is_same_v<T, Stored> && p.b.column_stride == 1 &&
         (p.rows <= tile_rows || p.b.row_stride <= panel_columns<T> ||
          row_bytes * p.depth <= (spreads ? packed_bytes : unpacked_bytes));
}

/// In the order in which b lies, since it may come from far away.
template <class T, class Stored>
HWY_NOINLINE void pack_panels(const Product<T, Stored>& block, T* panels) {
  const std::int64_t at_once = block.b.column_stride == 1 ? 4 : block.depth;
  for (std::int64_t k = 0; k < block.depth; k += at_once) {
    const std::int64_t rows = std::min(at_once, block.depth - k);
    for (std::int64_t column = 0; column < block.columns; column += panel_columns<T>) {
      const std::int64_t columns = std::min(panel_columns<T>, block.columns - column), stride = in_vectors<T>(columns);
      for (std::int64_t ahead = 0; block.b.column_stride == 1 && ahead < at_once; ++ahead) {
        for (std::int64_t i = 0; i < panel_columns<T>; i += 64 / bytes_of<Stored>)
          kernels::prefetch(block.b.from(k + 3 * at_once + ahead, column + i).data);
      }
      pack(block.b.from(k, column), rows, columns, panels + column * block.depth + k * stride, stride);
    }
  }
}

/// What a caller may add to a product.
template <class T>
struct Extras {
  const T* packed = nullptr;
  const kernels::Epilogue* epilogue = nullptr;
};

/// A transposed a is read a column at a time, which would touch a new page at each step.
template <class T, class Stored>
bool transposes_a(const Product<T, Stored>& p) {
  return p.a.row_stride == 1 && p.columns > panel_columns<T> &&
         p.a.column_stride * chain_of(p.depth) * bytes_of<T> > unpacked_bytes;
}

/// How a part of a product is cut into blocks of b, and where each block comes from.
template <class T, class Stored>
struct Blocking {
  static constexpr std::int64_t width = panel_columns<T>;

  /// `given` has the columns of `whole` from `first` on.
  HWY_INLINE Blocking(const Product<T, Stored>& whole, const Product<T, Stored>& given, std::int64_t first,
                      const T* all_packed)
      : part(given),
        packed(all_packed),
        packed_stride(in_vectors<T>(whole.columns)),
        first_column(first),
        chain(chain_of(whole.depth)),
        in_place(packed == nullptr && reads_in_place(part)),
        is_far(!in_place && whole.depth * whole.columns * bytes_of<Stored> > 4 * packed_bytes) {
    const std::int64_t block_bytes = is_far && part.rows <= 96 ? packed_bytes / 2 : packed_bytes;
    columns = in_place ? part.columns : std::max(width, block_bytes / bytes_of<T> / chain / width * width);
  }

  const T* packed_at(std::int64_t front, std::int64_t left) const {
    return packed + front * packed_stride + (first_column + left) * std::min(chain, part.depth - front);
  }

  /// Fetches the block that follows this one.
  HWY_INLINE Lookahead lookahead_after(std::int64_t front, std::int64_t left) const {
    front += chain;
    if (front >= part.depth) {
      front = 0;
      left += columns;
    }
    if (!is_far || left >= part.columns) return {};
    const Product<T, Stored> next = depths_of(columns_of(part, left, left + columns), front, front + chain);
    const std::int64_t steps =
        divide_up(part.rows, tile_rows) * (columns / width) * divide_up(chain, Lookahead::interval);
    if (packed != nullptr) return {packed_at(front, left), next.columns * next.depth, 1, 0, steps};
    if (next.b.column_stride == 1) return {next.b.data, next.columns, next.depth, next.b.row_stride, steps};
    return {next.b.data, next.depth, next.b.row_stride == 1 ? next.columns : 0, next.b.column_stride, steps};
  }

  const Product<T, Stored>& part;
  const T* packed;
  std::int64_t packed_stride;
  std::int64_t first_column;
  std::int64_t chain;  ///< The depth of a block.
  bool in_place;
  bool is_far;               ///< Whether b is too large for the caches.
  std::int64_t columns = 0;  ///< Of a block.
};

/// Where the rows of a transposed a are copied.
template <class T>
struct TransposedBands {
  T* data;
  std::int64_t stride;
  bool holds_all_rows;  ///< Otherwise each band takes the place of the last.
  bool is_filled;
};

template <class T>
HWY_INLINE void multiply_by_bands(const Product<T>& block, const TransposedBands<T>& bands, const T* panels, bool add,
                                  Lookahead* ahead) {
  for (std::int64_t row = 0; row < block.rows; row += band_rows) {
    Product<T> band = rows_of(block, row, row + band_rows);
    T* const copy = bands.data + (bands.holds_all_rows ? row : 0) * bands.stride;
    if (!bands.is_filled)
      kernels::copy_box({{band.rows, 1, bands.stride}, {band.depth, band.a.column_stride, 1}}, sizeof(T), band.a.data,
                        copy);
    band.a = {copy, bands.stride, 1};
    multiply_block(band, panels, add, ahead);
  }
}

/// The rows from `top` and the columns from `first` of `whole`, which are `part`.
template <class T, class Stored>
void multiply_by_tiles(const Product<T, Stored>& whole, const Product<T, Stored>& part, std::int64_t top,
                       std::int64_t first, const Extras<T>& extras) {
  const Blocking<T, Stored> blocks(whole, part, first, extras.packed);
  const std::int64_t chain = blocks.chain;
  const bool transposes = transposes_a(part);

  // Transposed bands are kept for the other blocks of columns, if there are any.
  const bool keeps_bands = transposes && part.columns > blocks.columns;
  const std::int64_t most_rows =
      std::max<std::int64_t>(transposed_bytes / bytes_of<T> / part.depth / band_rows, 4) * band_rows;
  if (keeps_bands && part.rows > most_rows) {
    const std::int64_t half = divide_up(part.rows / 2, band_rows) * band_rows;
    multiply_by_tiles(whole, rows_of(part, 0, half), top, first, extras);
    return multiply_by_tiles(whole, rows_of(part, half, part.rows), top + half, first, extras);
  }
  const std::int64_t band_stride = in_vectors<T>(chain) + 64 / bytes_of<T>;
  const std::int64_t kept_rows = keeps_bands ? part.rows : 0;  // For each chain.
  const Scratch<T> bands(transposes ? std::max(divide_up(part.depth, chain) * kept_rows, band_rows) * band_stride : 0);
  const bool packs = !blocks.in_place && extras.packed == nullptr;
  const Scratch<T> own(packs ? chain * std::min(blocks.columns, in_vectors<T>(part.columns)) : 0);

  for (std::int64_t left = 0; left < part.columns; left += blocks.columns) {
    const Product<T, Stored> columns = columns_of(part, left, left + blocks.columns);
    for (std::int64_t front = 0; front < part.depth; front += chain) {
      const Product<T, Stored> stored = depths_of(columns, front, front + chain);
      if (own.data() != nullptr) pack_panels(stored, own.data());
      const T* const panels = extras.packed == nullptr ? own.data() : blocks.packed_at(front, left);
      Lookahead next = blocks.lookahead_after(front, left);
      Lookahead* const ahead = blocks.is_far ? &next : nullptr;
      Product<T> block{stored.rows,        stored.columns, stored.depth,   stored.a,
                       {own.data(), 0, 0}, stored.c,       stored.c_stride};
      if constexpr (std::is_same_v<T, Stored>) block.b = stored.b;
      if (transposes) {
        T* const copies = bands.data() + front / chain * kept_rows * band_stride;
        multiply_by_bands(block, {copies, band_stride, keeps_bands, left > 0}, panels, front > 0, ahead);
      } else {
        multiply_block(block, panels, front > 0, ahead);
      }
    }
    if (extras.epilogue != nullptr)
      (*extras.epilogue)({top * whole.c_stride + first + left, columns.columns, part.rows, whole.c_stride});
  }
}

/// Each part reads its rows of a, and packs its columns of b.
template <class T, class Stored>
kernels::Grid grid_for(const Product<T, Stored>& p, std::int64_t parts) {
  const std::int64_t strips = divide_up(p.rows, tile_rows), panels = divide_up(p.columns, panel_columns<T>);
  if (parts > 2)
    return kernels::best_grid({strips, tile_rows, /*overhead=*/16}, {panels, panel_columns<T>, /*overhead=*/8}, parts);
  // Each of two threads reads all of the operand that is not split, so that should be the smaller one. But where the
  // result outweighs both, each thread should have whole rows of it.
  const bool by_columns = p.columns >= p.rows && panels > 1 && 4 * p.depth > std::min<std::int64_t>(p.rows, 256);
  return by_columns ? kernels::Grid{1, parts} : kernels::Grid{std::min(parts, strips), 1};
}

template <class T, class Stored>
void share_tiles(const Product<T, Stored>& p, const Extras<T>& extras = {}) {
  const bool is_tiny = p.rows <= 32 && p.depth <= 32 && p.columns <= 32;  // Then it is not worth working out the cost.
  const double nanoseconds = is_tiny ? 0 : p.nanoseconds();
  if (is_tiny || nanoseconds < kernels::least_parallel_nanoseconds) {
    if constexpr (std::is_same_v<T, Stored>) {
      if (extras.epilogue == nullptr && p.columns <= panel_columns<T> && p.depth <= longest_chain && reads_in_place(p))
        return outer_panel(p, false);
    }
    return multiply_by_tiles(p, p, 0, 0, extras);
  }
  const kernels::Grid grid = grid_for(p, kernels::parts_for(nanoseconds));
  const auto multiply_parts = [&](std::int64_t part, std::int64_t end) {
    for (; part < end; ++part) {
      const auto [top, bottom] = kernels::share_in_units(p.rows, tile_rows, part / grid.across, grid.down);
      const auto [left, right] = kernels::share_in_units(p.columns, panel_columns<T>, part % grid.across, grid.across);
      multiply_by_tiles(p, columns_of(rows_of(p, top, bottom), left, right), top, left, extras);
    }
  };
  kernels::run_in_parts(grid.size(), grid.size(), kernels::RangeBody(multiply_parts));
}

template <class T, class Stored>
void share_dots(Product<T, Stored> p, std::int64_t c_step = 1) {
  const Scratch<T> rows(p.a.column_stride == 1 ? 0 : p.rows * p.depth);
  if (rows.data() != nullptr) {
    kernels::copy_box({{p.rows, p.a.row_stride, p.depth}, {p.depth, p.a.column_stride, 1}}, sizeof(T), p.a.data,
                      rows.data());
    p.a = {rows.data(), p.depth, 1};
  }
  const double nanoseconds = static_cast<double>(p.columns * p.depth * (p.rows + 3) * bytes_of<T>) / 200;
  kernels::parallel_for(divide_up(p.columns, 16), nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    Product<T, Stored> part = columns_of(p, 16 * begin, 16 * end);
    part.c = p.c + 16 * begin * c_step;
    multiply_by_dots(part, c_step);
  });
}

/// The terms from `middle` on, to be summed into an array of their own.
template <class T, class Stored>
Product<T, Stored> second_part(const Product<T, Stored>& p, std::int64_t middle, T* sums) {
  return {p.rows, p.columns, p.depth - middle, p.a.from(0, middle), p.b.from(middle, 0), sums, p.columns};
}

template <class T, class Stored>
void add_second_part(const Product<T, Stored>& p, const T* sums) {
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t i = 0; i < p.columns; ++i) p.c[row * p.c_stride + i] += sums[row * p.columns + i];
  }
}

/// A large b is cut into bands of whole rows, which threads can stream. The sizes alone fix how many.
template <class T, class Stored>
std::int64_t bands_of_depth(const Product<T, Stored>& p) {
  if (p.depth < 128 || p.depth * p.columns * bytes_of<Stored> <= packed_bytes) return 1;
  const std::int64_t affordable = std::clamp<std::int64_t>(p.depth / (96 * p.rows), 2, 16);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(affordable)));
}

template <class T, class Stored>
void share_rows(const Product<T, Stored>& p) {
  constexpr std::int64_t unit = 32;
  const std::int64_t units = divide_up(p.columns, unit), bands = bands_of_depth(p), size = p.rows * p.columns;
  const Scratch<T> later_sums((bands - 1) * size);
  kernels::parallel_for(bands * units, p.nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t band = begin / units; band * units < end; ++band) {
      const auto [front, back] = kernels::share_in_units(p.depth, 8, band, bands);
      const Product<T, Stored> terms = depths_of(p, 0, back);
      const Product<T, Stored> own =
          band == 0 ? terms : second_part(terms, front, later_sums.data() + (band - 1) * size);
      multiply_by_rows(
          columns_of(own, std::max<std::int64_t>(begin - band * units, 0) * unit, (end - band * units) * unit));
    }
  });
  for (std::int64_t band = 1; band < bands; ++band) add_second_part(p, later_sums.data() + (band - 1) * size);
}

/// cᵀ = bᵀ aᵀ, to be written to `c`.
template <class T>
Product<T> flipped(const Product<T>& p, T* c, std::int64_t c_stride) {
  return {p.columns, p.rows, p.depth, p.b.transposed(), p.a.transposed(), c, c_stride};
}

template <class T, class Stored>
bool suits_rows(const Product<T, Stored>& p) {
  return p.b.column_stride == 1 && p.rows <= 8 && p.columns >= 8 * lanes_for<T> &&
         p.depth * p.columns * bytes_of<Stored> > unpacked_bytes;
}

template <class T>
void multiply_flipped(const Product<T>& p) {
  const bool same_layout = p.columns == 1 && p.c_stride == 1;
  const Scratch<T> own(same_layout ? 0 : p.rows * p.columns);
  const Product<T> other = flipped(p, same_layout ? p.c : own.data(), p.rows);
  if (suits_rows(other)) {
    share_rows(other);
  } else {
    share_tiles(other);
  }
  if (!same_layout) pack(Matrix<T>{own.data(), 1, p.rows}, p.rows, p.columns, p.c, p.c_stride);
}

template <class T, class Stored>
void multiply_any(const Product<T, Stored>& p, const T* packed, const kernels::Epilogue* epilogue);

template <class T, class Stored>
void multiply_by_halves(const Product<T, Stored>& p) {
  const std::int64_t middle = divide_up(p.depth / 2, longest_chain) * longest_chain;
  const Scratch<T> second(p.rows * p.columns);
  const std::array halves{depths_of(p, 0, middle), second_part(p, middle, second.data())};
  // A large result is shared out by tiles, which needs fewer partial sums in memory at once.
  kernels::parallel_for(2, p.rows * p.columns <= 1 << 18 ? p.nanoseconds() : 0,
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t half = begin; half < end; ++half)
                            multiply_any<T>(halves.data()[half], nullptr, nullptr);
                        });
  add_second_part(p, second.data());
}

template <class T, class Stored>
using Method = void (*)(const Product<T, Stored>&);

/// Null for plain tiles.
template <class T, class Stored>
Method<T, Stored> special_method(const Product<T, Stored>& p) {
  constexpr std::int64_t lanes = lanes_for<T>;
  if (p.depth > longest_sum) return multiply_by_halves<T, Stored>;
  if constexpr (std::is_same_v<T, Stored>) {
    if (p.depth == 1 && p.columns == 1 && p.a.row_stride == 1 && p.rows >= 8 * lanes) return multiply_flipped<T>;
  }
  if (p.depth < 2 * lanes) return p.rows == 1 && suits_rows(p) ? share_rows<T, Stored> : nullptr;

  if constexpr (std::is_same_v<T, Stored>) {
    if (p.rows * p.columns == 1 && p.a.column_stride == 1 && p.b.row_stride == 1) return multiply_vectors<T>;
    // Tiles leave most lanes empty when there are few columns. Dot products fill them, if they are long enough.
    if (p.a.column_stride == 1 && p.columns <= lanes / 2 && p.depth >= 2 * lanes * p.columns)
      return [](const Product<T>& product) { share_dots(flipped(product, product.c, 1), product.c_stride); };
    if (p.a.row_stride == 1 && p.columns < lanes && p.rows > p.columns) return multiply_flipped<T>;
  }
  if (p.b.column_stride != 1 && p.b.row_stride == 1 && (p.rows <= 2 || (p.rows <= 12 && p.depth >= 3 * lanes * p.rows)))
    return [](const Product<T, Stored>& product) { share_dots(product); };
  return suits_rows(p) ? share_rows<T, Stored> : nullptr;
}

template <class T, class Stored>
void multiply_any(const Product<T, Stored>& p, const T* packed, const kernels::Epilogue* epilogue) {
  const Method<T, Stored> method = special_method(p);
  if (method == nullptr) return share_tiles<T>(p, {packed, epilogue});
  method(p);
  if (epilogue == nullptr) return;
  kernels::parallel_for(p.rows, 0.5 * static_cast<double>(p.rows * p.columns),
                        [&](std::int64_t begin, std::int64_t end) {
                          (*epilogue)({begin * p.c_stride, p.columns, end - begin, p.c_stride});
                        });
}

template <class T, class Stored>
std::int64_t pack_whole(const Product<T, Stored>& p, T* packed) {
  if (special_method(p) != nullptr || reads_in_place(p)) return 0;
  constexpr std::int64_t unit = 8 * panel_columns<T>;
  const std::int64_t chain = chain_of(p.depth), size = p.depth * in_vectors<T>(p.columns);
  if (packed == nullptr) return size;
  kernels::parallel_for(divide_up(p.columns, unit), 0.3 * static_cast<double>(size),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t left = begin * unit; left < end * unit; left += unit) {
                            for (std::int64_t front = 0; front < p.depth; front += chain) {
                              // A loop packs b before a and c have any memory.
                              Product<T, Stored> block = p;
                              block.b = p.b.from(front, left);
                              block.columns = std::min(unit, p.columns - left);
                              block.depth = std::min(chain, p.depth - front);
                              pack_panels(block, packed + front * in_vectors<T>(p.columns) + left * block.depth);
                            }
                          }
                        });
  return size;
}

/// Under one name each, for the table of targets.
template <class P>
struct Kernels;
template <class T, class Stored>
struct Kernels<Product<T, Stored>> {
  static void multiply(const Product<T, Stored>& p, const T* packed, const kernels::Epilogue* epilogue) {
    multiply_any(p, packed, epilogue);
  }
  static std::int64_t pack(const Product<T, Stored>& p, T* packed) { return pack_whole(p, packed); }
  static SumOrder order(const Product<T>& p) {
    const Method<T, T> method = special_method(p);
    if (p.depth > longest_chain || suits_rows(p) || suits_rows(flipped(p, p.c, 0))) return SumOrder::other;
    if (method == nullptr || method == multiply_flipped<T>) return SumOrder::one_chain;
    return method == multiply_vectors<T> && p.depth >= 4 * lanes_for<T> ? SumOrder::other : SumOrder::by_lanes;
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T, class Stored>
void multiply(const Product<T, Stored>& product, const T* packed, const Epilogue* epilogue) {
  using P = Product<T, Stored>;
  static constexpr PerTarget<void(const P&, const T*, const Epilogue*)> targets =
      PULLBACK_PER_TARGET(Kernels<P>::multiply);
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth > 0 && product.has_plain_strides()) return for_this_processor(targets)(product, packed, epilogue);
  if (product.depth > 0) return for_this_processor(targets)(product.with_plain_strides(), packed, epilogue);
  for (std::int64_t row = 0; row < product.rows; ++row)
    std::fill_n(product.c + row * product.c_stride, product.columns, T{});
  if (epilogue != nullptr) (*epilogue)({0, product.columns, product.rows, product.c_stride});
}

template <class T, class Stored>
std::int64_t pack_right(const Product<T, Stored>& product, T* packed) {
  using P = Product<T, Stored>;
  static constexpr PerTarget<std::int64_t(const P&, T*)> targets = PULLBACK_PER_TARGET(Kernels<P>::pack);
  return product.depth == 0 ? 0 : for_this_processor(targets)(product.with_plain_strides(), packed);
}

template <class T>
SumOrder order_of(const Product<T>& product) {
  static constexpr PerTarget<SumOrder(const Product<T>&)> targets = PULLBACK_PER_TARGET(Kernels<Product<T>>::order);
  return for_this_processor(targets)(product.with_plain_strides());
}

template SumOrder order_of(const Product<float>&);
template SumOrder order_of(const Product<double>&);
template void multiply(const Product<float>&, const float*, const Epilogue*);
template void multiply(const Product<double>&, const double*, const Epilogue*);
template void multiply(const Product<float, BrainFloat>&, const float*, const Epilogue*);
template void multiply(const Product<float, Half>&, const float*, const Epilogue*);
template std::int64_t pack_right(const Product<float>&, float*);
template std::int64_t pack_right(const Product<double>&, double*);
template std::int64_t pack_right(const Product<float, BrainFloat>&, float*);
template std::int64_t pack_right(const Product<float, Half>&, float*);

}  // namespace pullback::kernels
#endif
