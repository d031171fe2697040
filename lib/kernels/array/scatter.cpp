// Several addends may go to one place, so threads share out the places, and never the addends. Wide rows are first
// sorted by where they go, with a counting sort that keeps their order. Single elements and narrow rows are added as
// they come, by tasks that each own a band of columns.
#include "kernels/array/scatter.hpp"

#include <algorithm>

#include <cstring>
#include <numeric>
#include <ranges>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"

namespace pullback::kernels {
namespace {

std::int64_t from_start(std::int64_t index, std::int64_t length) { return index + (index < 0 ? length : 0); }

template <std::int64_t width>
void pick_elements(const std::byte* table, const Folding shape, const Picks picks, std::int64_t begin, std::int64_t end,
                   std::byte* results) {
  const auto copy = [&](std::int64_t to, std::int64_t from) {
    std::memcpy(results + to * width, table + from * width, width);
  };
  for (std::int64_t block = begin / picks.count; begin < end; ++block) {
    const std::int64_t stop = std::min(end, (block + 1) * picks.count), corner = block * shape.length * shape.inner;
    const std::int64_t first = picks.each_element ? 0 : block * picks.count;
    if (shape.inner == 1) {
      _Pragma("GCC unroll 4") for (; begin < stop; ++begin)
          copy(begin, corner + from_start(picks.indices[begin - first], shape.length));
    }
    for (; begin < stop; ++begin) {
      for (std::int64_t i = 0; i < shape.inner; ++i) {
        const std::int64_t index = picks.indices[picks.each_element ? begin * shape.inner + i : begin - first];
        copy(begin * shape.inner + i, corner + from_start(index, shape.length) * shape.inner + i);
      }
    }
  }
}

/// The rows of a large table are each a miss.
void prefetch_row(const void* row, std::int64_t bytes) {
  for (std::int64_t at = 0; at < std::min<std::int64_t>(bytes + 63, 320); at += 64)
    prefetch(static_cast<const std::byte*>(row) + at);
}

void pick_rows(const std::byte* table, std::int64_t length, std::int64_t bytes, const Picks picks, std::int64_t begin,
               std::int64_t end, std::byte* results) {
  while (begin < end) {
    const std::int64_t block = begin / picks.count, stop = std::min(end, (block + 1) * picks.count);
    const auto row = [&](std::int64_t pick) {
      return table + (block * length + from_start(picks.indices[pick - block * picks.count], length)) * bytes;
    };
    for (; begin < stop; ++begin) {
      if (begin + 12 < stop) prefetch_row(row(begin + 12), bytes);
      std::memcpy(results + begin * bytes, row(begin), static_cast<std::size_t>(bytes));
    }
  }
}

template <class Sum, class T>
void start_sums(const T* base, T start, std::int64_t at, std::int64_t count, Sum* sums) {
  if (base != nullptr) {
    std::copy_n(base + at, count, sums);
  } else {
    std::fill_n(sums, count, start);
  }
}

/// Adds the columns from `left` to `right` of one block to `sums`, whose rows are just that wide.
template <class Sum, class T>
void add_elements(const Folding shape, const Addends<T> addend, std::int64_t block, std::int64_t left,
                  std::int64_t right, Sum* sums) {
  const auto [indices, count, each_element] = addend.picks;
  const T* values = addend.values + block * count * shape.inner;
  const std::int64_t* own = indices + (each_element ? block * count * shape.inner : 0);
  for (std::int64_t k = 0; shape.inner == 1 && k < count; ++k) sums[from_start(own[k], shape.length)] += values[k];
  for (std::int64_t k = 0; shape.inner > 1 && k < count; ++k) {
    for (std::int64_t i = left; i < right; ++i)
      sums[from_start(own[each_element ? k * shape.inner + i : k], shape.length) * (right - left) + i - left] +=
          values[k * shape.inner + i];
  }
}

/// In bands of columns, whose sums stay in cache.
template <class Sum, class T>
void scatter_elements(const T* base, T start, Folding shape, std::span<const Addends<T>> addends, std::int64_t count,
                      T* results) {
  const double nanoseconds = static_cast<double>(shape.outer * shape.inner * (4 * count + shape.length)) / 4;
  const bool fits_cache = shape.length * shape.inner * std::int64_t{sizeof(Sum)} <= 1 << 18;
  const std::int64_t bands = fits_cache && splits_for(shape.outer, nanoseconds) == 1 ? 1 : divide_up(shape.inner, 32);

  parallel_for(shape.outer * bands, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    const bool in_place = std::is_same_v<Sum, T> && bands == 1;
    const Scratch<Sum> own(in_place ? 0 : shape.length * divide_up(shape.inner, bands));
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t block = bands == 1 ? task : task / bands, band = task - block * bands;
      const std::int64_t left = band == 0 ? 0 : band * shape.inner / bands;
      const std::int64_t right = band == bands - 1 ? shape.inner : (band + 1) * shape.inner / bands;
      const std::int64_t corner = block * shape.length * shape.inner + left;
      const std::int64_t rows = bands == 1 ? 1 : shape.length;
      const std::int64_t run = bands == 1 ? shape.length * shape.inner : right - left;
      Sum* const sums = in_place ? reinterpret_cast<Sum*>(results + corner) : own.data();
      for (std::int64_t row = 0; row < rows; ++row)
        start_sums(base, start, corner + row * shape.inner, run, sums + row * run);
      for (const Addends<T>& addend : addends) add_elements(shape, addend, block, left, right, sums);
      for (std::int64_t row = 0; !in_place && row < rows; ++row)
        std::copy_n(sums + row * run, run, results + corner + row * shape.inner);
    }
  });
}

/// The rows to add, sorted by where they go, so that one thread finishes each row of the result while it is in cache.
template <class T>
class SortedRows {
 public:
  SortedRows(Folding shape, std::span<const Addends<T>> addends, std::int64_t count)
      : shape_(shape), ends_(shape.length + 2), rows_(count) {
    std::fill_n(ends_.data(), shape.length + 2, 0);
    for (const auto& [values, picks] : addends) {
      for (std::int64_t k = 0; k < picks.count; ++k) ++ends_[from_start(picks.indices[k], shape.length) + 2];
    }
    std::partial_sum(ends_.data(), ends_.data() + shape.length + 2, ends_.data());
    for (const auto& [values, picks] : addends) {
      for (std::int64_t k = 0; k < picks.count; ++k)
        rows_[ends_[from_start(picks.indices[k], shape.length) + 1]++] = {values + k * shape.inner,
                                                                          picks.count * shape.inner};
    }
  }

  /// The first row of the result that has this many rows and addends before it.
  std::int64_t row_after(std::int64_t work) const {
    const auto all = std::views::iota(std::int64_t{0}, shape_.length + 1);
    return *std::ranges::partition_point(all, [&](std::int64_t row) { return row + ends_[row] < work; });
  }

  void add_to(std::int64_t block, std::int64_t row, T* sums) const {
    add_range(block, ends_[row], ends_[row + 1], sums);
  }

 private:
  /// One index may repeat without limit, and a long running sum would stall. So long lists go by halves.
  void add_range(std::int64_t block, std::int64_t begin, std::int64_t end, T* sums) const {
    const std::int64_t inner = shape_.inner;
    if (end - begin > 256) {
      const Scratch<T> second(inner);
      std::fill_n(second.data(), inner, -T{0});
      add_range(block, begin, (begin + end) / 2, sums);
      add_range(block, (begin + end) / 2, end, second.data());
      for (std::int64_t i = 0; i < inner; ++i) sums[i] += second[i];
      return;
    }
    const auto row = [&](std::int64_t k) { return rows_[k].first + block * rows_[k].between_blocks; };
    for (; begin < end; begin += 2) {
      for (std::int64_t k = begin + 12; k < std::min(begin + 14, ends_[shape_.length]); ++k)
        prefetch_row(row(k), inner * std::int64_t{sizeof(T)});
      const T *const a = row(begin), *const b = begin + 1 < end ? row(begin + 1) : nullptr;
      for (std::int64_t i = 0; b == nullptr && i < inner; ++i) sums[i] += a[i];
      for (std::int64_t i = 0; b != nullptr && i < inner; ++i) sums[i] = sums[i] + a[i] + b[i];
    }
  }

  struct AddendRow {
    const T* first;
    std::int64_t between_blocks;
  };

  Folding shape_;
  Scratch<std::int64_t> ends_;  // From the second, where each row's list ends.
  Scratch<AddendRow> rows_;
};

template <class T>
void scatter_rows(const T* base, T start, Folding shape, std::span<const Addends<T>> addends, std::int64_t count,
                  T* results) {
  const SortedRows<T> sorted(shape, addends, count);
  const std::int64_t work = shape.length + count;
  parallel_for(shape.outer * work, static_cast<double>(shape.outer * work * (shape.inner + 16)) / 4,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t block = begin / work; block * work < end; ++block) {
                   const std::int64_t last = sorted.row_after(std::min(end - block * work, work));
                   for (std::int64_t row = sorted.row_after(begin - block * work); row < last; ++row) {
                     const std::int64_t at = (block * shape.length + row) * shape.inner;
                     start_sums(base, start, at, shape.inner, results + at);
                     sorted.add_to(block, row, results + at);
                   }
                 }
               });
}

}  // namespace

void pick(const void* table, Folding shape, std::int64_t width, const Picks& picks, void* results) {
  const std::int64_t count = shape.outer * picks.count, bytes = shape.inner * width;
  const bool by_rows = !picks.each_element && shape.inner > 4;
  constexpr std::array by_width{pick_elements<1>, pick_elements<2>, pick_elements<4>, pick_elements<8>};
  const auto by_elements = by_width[static_cast<std::size_t>(__builtin_ctzll(static_cast<std::uint64_t>(width)))];
  const auto* const from = static_cast<const std::byte*>(table);
  auto* const to = static_cast<std::byte*>(results);
  parallel_for(count, static_cast<double>(count * (by_rows ? 4 + bytes / 16 : shape.inner)),
               [&](std::int64_t begin, std::int64_t end) {
                 if (by_rows) {
                   pick_rows(from, shape.length, bytes, picks, begin, end, to);
                 } else {
                   by_elements(from, shape, picks, begin, end, to);
                 }
               });
}

template <class T>
void scatter(const T* base, T start, Folding shape, std::span<const Addends<T>> addends, T* results) {
  std::int64_t count = 0;
  for (const Addends<T>& addend : addends) count += addend.picks.count;
  if (!addends[0].picks.each_element && shape.inner >= 8)
    return scatter_rows(base, start, shape, addends, count, results);
  // One index may repeat without limit, and a long running sum in f32 would stall.
  if constexpr (std::is_same_v<T, float>) {
    if (count > 4096) return scatter_elements<double>(base, start, shape, addends, count, results);
  }
  scatter_elements<T>(base, start, shape, addends, count, results);
}

template void scatter(const float*, float, Folding, std::span<const Addends<float>>, float*);
template void scatter(const double*, double, Folding, std::span<const Addends<double>>, double*);
template void scatter(const std::uint64_t*, std::uint64_t, Folding, std::span<const Addends<std::uint64_t>>,
                      std::uint64_t*);

}  // namespace pullback::kernels
