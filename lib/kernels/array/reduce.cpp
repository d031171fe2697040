// Folds along axes, and the scans that look for an extreme, a fault or an index out of range.
//
// One SIMD loop does every fold: of adjacent elements across the lanes, or of rows with a column in each lane. A long
// axis is cut into chunks, whose results are folded in turn. Any other layout has its axes sorted by stride, and is
// folded one axis at a time, from the innermost.
#include "kernels/array/reduce.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/simd/simd_target.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Fold;

struct Smaller {
  static constexpr double identity = std::numeric_limits<double>::infinity();
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  }
};

struct Times {
  static constexpr double identity = 1;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    using Limits = std::numeric_limits<hn::TFromV<V>>;
    const V product = hn::Mul(a, b), size = hn::Abs(product);
    const auto is_lost = hn::Or(hn::Lt(size, splat(a, Limits::min())), hn::Gt(size, splat(a, Limits::max())));
    return hn::Or(product, hn::VecFromMask(hn::DFromV<V>{}, is_lost));
  }
};

template <Fold kind>
using Combine = std::conditional_t<
    kind == Fold::sum || kind == Fold::squares, Plus,
    std::conditional_t<kind == Fold::min, Smaller, std::conditional_t<kind == Fold::product, Times, Larger>>>;

template <Fold kind, class V>
HWY_INLINE V term(V x) {
  if constexpr (kind == Fold::squares) return hn::Mul(x, x);
  if constexpr (kind == Fold::magnitude) return hn::Abs(x);
  return x;
}

/// Folds `count` vectors, with four accumulators to hide the latency.
template <Fold kind, class D, class Load>
HWY_INLINE hn::Vec<D> fold_vectors(std::int64_t count, Load load) {
  const Combine<kind> combine;
  auto a = hn::Set(D{}, static_cast<hn::TFromD<D>>(Combine<kind>::identity));
  std::int64_t i = 0;
  if (count >= 4) {
    auto b = a, c = a, e = a;
    for (; i + 4 <= count; i += 4) {
      a = combine(a, term<kind>(load(i)));
      b = combine(b, term<kind>(load(i + 1)));
      c = combine(c, term<kind>(load(i + 2)));
      e = combine(e, term<kind>(load(i + 3)));
    }
    a = combine(combine(a, b), combine(c, e));
  }
  for (; i < count; ++i) a = combine(a, term<kind>(load(i)));
  return a;
}

template <Fold kind, class T>
HWY_INLINE T fold_run(const T* values, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  const std::int64_t whole = count / lanes_of<D>;
  const auto part_from = [&](std::int64_t first) {
    return fold_vectors<kind, D>(std::min(whole - first, kernels::most_folded_vectors),
                                 [&](std::int64_t i) { return hn::LoadU(D{}, values + (first + i) * lanes_of<D>); });
  };
  auto all = part_from(0);
  for (std::int64_t first = kernels::most_folded_vectors; first < whole; first += kernels::most_folded_vectors)
    all = Combine<kind>{}(all, part_from(first));
  if (count % lanes_of<D> != 0) {
    const FirstLanes<D> rest(count % lanes_of<D>);
    const auto last = term<kind>(rest.load_part(values + whole * lanes_of<D>));
    all = Combine<kind>{}(all, rest.select(last, splat(last, Combine<kind>::identity)));
  }
  return fold_lanes(D{}, all, Combine<kind>{});
}

/// `length` by `inner` values from each of `count` starts, which are `hop` apart. With one column they are adjacent.
template <Fold kind, class T>
void fold_blocks(const T* values, std::int64_t count, std::int64_t hop, std::int64_t length, std::int64_t step,
                 std::int64_t inner, T* results) {
  using D = hn::ScalableTag<T>;
  if (inner == 1) {
    for (std::int64_t i = 0; i < count; ++i) results[i] = fold_run<kind>(values + i * hop, length);
    return;
  }
  for (; count > 0; --count, values += hop, results += inner) {
    for_each_vector<D>(inner, [&](const auto& lanes, std::int64_t column) {
      lanes.store(
          fold_vectors<kind, D>(length, [&](std::int64_t row) { return lanes.load(values + row * step + column); }),
          results + column);
    });
  }
}

template <class T>
constexpr std::array folds{fold_blocks<Fold::sum, T>,       fold_blocks<Fold::max, T>,
                           fold_blocks<Fold::min, T>,       fold_blocks<Fold::squares, T>,
                           fold_blocks<Fold::magnitude, T>, fold_blocks<Fold::product, T>};

template <>
constexpr std::array<decltype(&fold_blocks<Fold::sum, std::uint64_t>), 6> folds<std::uint64_t>{
    fold_blocks<Fold::sum, std::uint64_t>};

template <class T>
void find_in_rows(Fold kind, const T* row, std::int64_t rows, std::int64_t length, std::int64_t* positions) {
  using D = hn::ScalableTag<T>;
  for (; rows > 0; --rows, row += length) {
    const auto wanted =
        hn::Set(D{}, kind == Fold::max ? fold_run<Fold::max>(row, length) : fold_run<Fold::min>(row, length));
    std::int64_t i = 0, lane = -1;
    for (; lane < 0; i += lanes_of<D>) {
      const auto x = FirstLanes<D>(std::min(lanes_of<D>, length - i)).load(row + i);
      lane = hn::FindFirstTrue(D{}, hn::Or(hn::Eq(x, wanted), hn::IsNaN(x)));
    }
    *positions++ = i - lanes_of<D> + lane;
  }
}

template <class T, bool and_no_plain_zero>
bool finite_run(const T* values, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  const hn::RebindToUnsigned<D> bits;
  // In integers, which raise no floating-point exception. Adding 1 to a full exponent carries into the sign.
  const auto exponent = hn::BitCast(bits, hn::Set(D{}, std::numeric_limits<T>::infinity()));
  const auto one = hn::BitCast(bits, hn::Set(D{}, std::numeric_limits<T>::min()));
  const auto fault_in = [&](auto x) {
    const auto carried = hn::Add(hn::And(hn::BitCast(bits, x), exponent), one);
    if constexpr (!and_no_plain_zero) return carried;
    return hn::Or(carried, hn::VecFromMask(bits, hn::Eq(hn::BitCast(bits, x), hn::Zero(bits))));
  };
  auto faults = hn::Zero(bits);
  std::int64_t i = 0;
  for (; i + lanes_of<D> <= count; i += lanes_of<D>) faults = hn::Or(faults, fault_in(hn::LoadU(D{}, values + i)));
  if (i < count) {
    const FirstLanes<D> rest(count - i);
    faults = hn::Or(faults, fault_in(rest.select(rest.load(values + i), hn::Set(D{}, 1))));
  }
  return hn::AllFalse(bits, hn::TestBit(faults, hn::BitCast(bits, hn::Set(D{}, -T{0}))));
}

template <class T>
bool check_run(const T* values, std::int64_t count, bool and_no_plain_zero) {
  return and_no_plain_zero ? finite_run<T, true>(values, count) : finite_run<T, false>(values, count);
}

template <class T>
void sum_weighted_magnitudes(const T* values, const T* weights, std::int64_t rows, std::int64_t columns, T* sums) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t at_once = 8;
  for (std::int64_t top = 0; top < rows; top += at_once) {
    for_each_vector<D>(columns, [&](const auto& lanes, std::int64_t i) {
      auto sum = top == 0 ? hn::Zero(D{}) : lanes.load(sums + i);
      for (std::int64_t row = top; row < std::min(rows, top + at_once); ++row)
        sum = hn::MulAdd(hn::Set(D{}, weights[row]), hn::Abs(lanes.load(values + row * columns + i)), sum);
      lanes.store(sum, sums + i);
    });
  }
}

/// An index is outside if it lies below either end of the range, counted inward. Then a difference has its sign bit.
bool are_inside(const std::int64_t* indices, std::int64_t count, std::int64_t least, std::int64_t end) {
  const auto first = static_cast<std::uint64_t>(least), last = static_cast<std::uint64_t>(end - 1);
  std::uint64_t signs = 0;
  for (std::int64_t i = 0; i < count; ++i)
    signs |= (static_cast<std::uint64_t>(indices[i]) - first) | (last - static_cast<std::uint64_t>(indices[i]));
  return signs >> 63 == 0;
}

template <class T>
bool lacks_minus_zero(const T* values, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  const hn::RebindToUnsigned<D> bits;
  const auto wanted = hn::BitCast(bits, hn::Set(D{}, -T{0}));
  for (std::int64_t begin = 0; begin < count; begin += kernels::block_elements) {
    auto found = hn::Zero(bits);
    for_each_vector<D>(std::min(kernels::block_elements, count - begin), [&](const auto& lanes, std::int64_t i) {
      found = hn::Or(found, hn::VecFromMask(bits, hn::Eq(hn::BitCast(bits, lanes.load(values + begin + i)), wanted)));
    });
    if (!hn::AllFalse(bits, hn::MaskFromVec(found))) return false;
  }
  return true;
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

/// Whether `holds(begin, count)` of each part of an array.
template <class Holds>
bool in_all_parts(std::int64_t count, Holds holds) {
  if (count <= block_elements) return holds(0, count);
  std::atomic<bool> all{true};
  parallel_for(count, 0.1 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    if (!holds(begin, end - begin)) all.store(false, std::memory_order_relaxed);
  });
  return all.load(std::memory_order_relaxed);
}

/// What folds the partial results.
Fold continued(Fold kind) {
  if (kind == Fold::squares) return Fold::sum;
  return kind == Fold::magnitude ? Fold::max : kind;
}

template <class T>
auto kernel_for(Fold kind) {
  using Kernel = void (*)(const T*, std::int64_t, std::int64_t, std::int64_t, std::int64_t, std::int64_t, T*);
  static constexpr PerTarget<const std::array<Kernel, 6>> targets = PULLBACK_PER_TARGET(folds<T>);
  return for_this_processor(targets)[static_cast<std::size_t>(kind)];
}

/// `starts` has the beginning of each block of `length` rows, which lie `step` apart.
template <class T>
void fold_rows(Fold kind, const T* values, const Strided& starts, std::int64_t length, std::int64_t step,
               std::int64_t inner, T* results) {
  const auto kernel = kernel_for<T>(kind);
  const std::int64_t outer = starts.size(), chunk = chunk_for(inner), chunks = divide_up(length, chunk);
  const double nanoseconds = static_cast<double>(outer) * (3 + 0.02 * static_cast<double>(length * inner) * sizeof(T));
  if (chunks <= 1) {
    const std::int64_t run = starts.rank == 0 ? 1 : starts.extents[starts.rank - 1];
    const std::int64_t hop = starts.rank == 0 ? 0 : starts.strides[starts.rank - 1];
    return parallel_for(outer, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t count = std::min(end - begin, run - begin % run);
        kernel(values + starts.offset_of(begin), count, hop, length, step, inner, results + begin * inner);
        begin += count;
      }
    });
  }
  const Scratch<T> partials(outer * chunks * inner);
  parallel_for(outer * chunks, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const std::int64_t first = begin % chunks * chunk, whole = std::min(end - begin, (length - first) / chunk);
      kernel(values + starts.offset_of(begin / chunks) + first * step, std::max<std::int64_t>(whole, 1), chunk * step,
             std::min(chunk, length - first), step, inner, partials.data() + begin * inner);
      begin += std::max<std::int64_t>(whole, 1);
    }
  });
  fold(continued(kind), partials.data(), {outer, chunks, inner}, results);
}

/// The axes of an array in the order in which it lies, the slowest first. A result stride of 0 marks a folded one.
Box in_memory_order(std::span<const FoldAxis> axes) {
  std::array<Box::Axis, max_rank> all;
  std::int64_t result_stride = 1;
  for (std::size_t i = axes.size(); i-- > 0;) {
    all[i] = {axes[i].extent, axes[i].stride, axes[i].is_folded ? 0 : result_stride};
    if (!axes[i].is_folded) result_stride *= axes[i].extent;
  }
  const auto slowness = [](const Box::Axis& axis) { return axis.from == 0 ? INT64_MAX : axis.from; };
  for (std::size_t i = 1; i < axes.size(); ++i) {
    for (std::size_t k = i; k > 0 && slowness(all[k - 1]) < slowness(all[k]); --k) std::swap(all[k - 1], all[k]);
  }
  Box box;
  for (std::size_t i = 0; i < axes.size(); ++i) box.append(all[i]);
  return box;
}

/// The same axes with a row-major source, and without number `dropped`.
Box packed(const Box& box, std::size_t dropped) {
  Box rest;
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < box.rank; ++i) stride *= i == dropped ? 1 : box.axes[i].extent;
  for (std::size_t i = 0; i < box.rank; ++i) {
    if (i == dropped) continue;
    stride /= box.axes[i].extent;
    rest.append({box.axes[i].extent, stride, box.axes[i].to});
  }
  return rest;
}

/// Folds the innermost folded axis, and then the rest.
template <class T>
void fold_box(Fold kind, const T* values, const Box& box, T* results) {
  std::size_t along = box.rank;
  for (std::size_t i = 0; i < box.rank; ++i) along = box.axes[i].to == 0 ? i : along;
  const bool has_columns = box.rank > 0 && along != box.rank - 1;
  Strided all, starts;
  for (std::size_t i = 0; i < box.rank; ++i) {
    all.append(box.axes[i].extent, box.axes[i].from);
    if (i != along && i + 1 < box.rank) starts.append(box.axes[i].extent, box.axes[i].from);
  }
  if (box.rank > 0 && box.axes[box.rank - 1].from != 1) {  // No two elements are adjacent.
    const Scratch<T> copy(all.size());
    gather_all({reinterpret_cast<const std::byte*>(values), sizeof(T), all}, copy.data());
    return fold_box(kind, copy.data(), packed(box, box.rank), results);
  }
  const Box rest = packed(box, along);
  const bool is_last = rest.rank == 0 || (rest.rank == 1 && rest.axes[0].to == 1);
  const std::int64_t inner = has_columns ? box.axes[box.rank - 1].extent : 1;
  const Box::Axis axis = along < box.rank ? box.axes[along] : Box::Axis{1, 0, 0};
  const Scratch<T> partial(is_last ? 0 : starts.size() * inner);
  fold_rows(kind, values, starts, axis.extent, axis.from, inner, is_last ? results : partial.data());
  if (is_last) return;
  const bool has_more = std::any_of(rest.axes.begin(), rest.axes.begin() + static_cast<std::ptrdiff_t>(rest.rank),
                                    [](const Box::Axis& other) { return other.to == 0; });
  if (has_more) {
    fold_box(continued(kind), partial.data(), rest, results);
  } else {
    copy_all(rest, sizeof(T), partial.data(), results);
  }
}

}  // namespace

template <class T>
void fold(Fold kind, const T* values, Folding shape, T* results) {
  if (shape.length == 0 && kind != Fold::product) {
    std::fill_n(results, shape.outer * shape.inner, T{0});
    return;
  }
  if (shape.outer == 1 && shape.length <= chunk_for(shape.inner) && shape.inner <= 16 * block_elements)
    return kernel_for<T>(kind)(values, 1, 0, shape.length, shape.inner, shape.inner, results);
  if (shape.outer == 1 && shape.length <= chunk_for(shape.inner)) {
    return parallel_for(shape.inner / 16, 0.02 * static_cast<double>(shape.length * shape.inner) * sizeof(T),
                        [&](std::int64_t begin, std::int64_t end) {
                          kernel_for<T>(kind)(values + 16 * begin, 1, 0, shape.length, shape.inner,
                                              (end == shape.inner / 16 ? shape.inner : 16 * end) - 16 * begin,
                                              results + 16 * begin);
                        });
  }
  Strided starts;
  starts.append(shape.outer, shape.length * shape.inner);
  fold_rows(kind, values, starts, shape.length, shape.inner, shape.inner, results);
}

std::optional<Folding> plain_folding(std::span<const FoldAxis> axes) {
  Folding shape{1, 1, 1};
  bool is_plain = true;
  for (std::size_t i = axes.size(); i-- > 0;) {
    const auto [extent, stride, is_folded] = axes[i];
    if (extent == 1) continue;
    is_plain = is_plain && stride == shape.outer * shape.length * shape.inner && (!is_folded || shape.outer == 1);
    std::int64_t& kept = shape.length != 1 ? shape.outer : shape.inner;
    (is_folded ? shape.length : kept) *= extent;
  }
  return is_plain || shape.length == 0 ? std::optional(shape) : std::nullopt;
}

template <class T>
void fold_axes(Fold kind, const T* values, std::span<const FoldAxis> axes, T* results) {
  const std::optional<Folding> shape = plain_folding(axes);
  if (shape) {
    fold(kind, values, *shape, results);
  } else {
    fold_box(kind, values, in_memory_order(axes), results);
  }
}

template <class T>
void find_extremes(Fold kind, const T* values, std::int64_t rows, std::int64_t length, std::int64_t* positions) {
  static constexpr PerTarget<void(Fold, const T*, std::int64_t, std::int64_t, std::int64_t*)> targets =
      PULLBACK_PER_TARGET(find_in_rows<T>);
  parallel_for(rows, static_cast<double>(rows) * (8 + 0.2 * static_cast<double>(length)),
               [&](std::int64_t begin, std::int64_t end) {
                 for_this_processor(targets)(kind, values + begin * length, end - begin, length, positions + begin);
               });
}

template <class T>
bool all_finite(const T* values, std::int64_t count, bool and_no_plain_zero) {
  static constexpr PerTarget<bool(const T*, std::int64_t, bool)> targets = PULLBACK_PER_TARGET(check_run<T>);
  return in_all_parts(count, [&](std::int64_t begin, std::int64_t length) {
    return for_this_processor(targets)(values + begin, length, and_no_plain_zero);
  });
}

template <class T>
bool has_minus_zero(const T* values, std::int64_t count) {
  static constexpr PerTarget<bool(const T*, std::int64_t)> targets = PULLBACK_PER_TARGET(lacks_minus_zero<T>);
  return !in_all_parts(count, [&](std::int64_t begin, std::int64_t length) {
    return for_this_processor(targets)(values + begin, length);
  });
}

template <class T>
void add_magnitudes(const T* values, const T* weights, std::int64_t rows, std::int64_t columns, T* sums) {
  static constexpr PerTarget<void(const T*, const T*, std::int64_t, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(sum_weighted_magnitudes<T>);
  for_this_processor(targets)(values, weights, rows, columns, sums);
}

std::int64_t first_outside(const std::int64_t* indices, std::int64_t count, std::int64_t least, std::int64_t end) {
  static constexpr PerTarget<bool(const std::int64_t*, std::int64_t, std::int64_t, std::int64_t)> targets =
      PULLBACK_PER_TARGET(are_inside);
  if (in_all_parts(count, [&](std::int64_t begin, std::int64_t length) {
        return for_this_processor(targets)(indices + begin, length, least, end);
      }))
    return count;
  return std::find_if(indices, indices + count, [&](std::int64_t index) { return index < least || index >= end; }) -
         indices;
}

template void fold(Fold, const std::uint64_t*, Folding, std::uint64_t*);
template void fold_axes(Fold, const std::uint64_t*, std::span<const FoldAxis>, std::uint64_t*);
template void add_magnitudes(const float*, const float*, std::int64_t, std::int64_t, float*);
template void add_magnitudes(const double*, const double*, std::int64_t, std::int64_t, double*);
template bool has_minus_zero(const float*, std::int64_t);
template bool has_minus_zero(const double*, std::int64_t);
template void fold(Fold, const float*, Folding, float*);
template void fold(Fold, const double*, Folding, double*);
template void fold_axes(Fold, const float*, std::span<const FoldAxis>, float*);
template void fold_axes(Fold, const double*, std::span<const FoldAxis>, double*);
template void find_extremes(Fold, const float*, std::int64_t, std::int64_t, std::int64_t*);
template void find_extremes(Fold, const double*, std::int64_t, std::int64_t, std::int64_t*);
template bool all_finite(const float*, std::int64_t, bool);
template bool all_finite(const double*, std::int64_t, bool);

}  // namespace pullback::kernels
#endif
