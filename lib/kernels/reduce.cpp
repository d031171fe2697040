#include "kernels/reduce.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include "kernels/memory_pool.hpp"
#include "kernels/parallel.hpp"
#include "kernels/pointwise.hpp"
#include "kernels/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// Folds `length` rows of `columns` values, which lie `stride` apart, into one row.
template <class Combine, class T>
void fold_columns(const T* values, std::int64_t length, std::int64_t stride, std::int64_t columns, T* results) {
  using D = hn::ScalableTag<T>;
  const Combine combine;
  for (std::int64_t column = 0; column < columns; column += lanes_of<D>) {
    const FirstLanes<D> lanes(std::min(lanes_of<D>, columns - column));
    const T* top = values + column;
    auto a = hn::Set(D{}, static_cast<T>(Combine::identity));
    auto b = a, c = a, e = a;
    std::int64_t row = 0;
    for (; row + 4 <= length; row += 4) {
      a = combine(a, lanes.load(top + row * stride));
      b = combine(b, lanes.load(top + (row + 1) * stride));
      c = combine(c, lanes.load(top + (row + 2) * stride));
      e = combine(e, lanes.load(top + (row + 3) * stride));
    }
    for (; row < length; ++row) a = combine(a, lanes.load(top + row * stride));
    lanes.store(combine(combine(a, b), combine(c, e)), results + column);
  }
}

template <class T>
void fold_chunk(kernels::Fold kind, const T* values, std::int64_t length, std::int64_t inner, T* results) {
  const bool sum = kind == kernels::Fold::sum;
  if (inner == 1) {
    *results = sum ? fold_run<Plus>(values, length) : fold_run<Larger>(values, length);
  } else if (sum) {
    fold_columns<Plus>(values, length, inner, inner, results);
  } else {
    fold_columns<Larger>(values, length, inner, inner, results);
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

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void fold(Fold kind, const T* values, Folding shape, T* results) {
  static constexpr PerTarget<void(Fold, const T*, std::int64_t, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(fold_chunk<T>);
  const auto& fold_chunk = for_this_processor(targets);
  if (shape.length == 0) {
    std::fill_n(results, shape.outer * shape.inner, kind == Fold::sum ? T{0} : -std::numeric_limits<T>::infinity());
    return;
  }
  // Wide rows take short chunks, so that a chunk stays in the first cache while its columns are walked.
  const std::int64_t chunk = shape.inner == 1 ? block_elements : shape.inner <= 32 ? 256 : 16;
  const std::int64_t chunks = divide_up(shape.length, chunk);
  if (shape.outer == 1 && chunks == 1) return fold_chunk(kind, values, shape.length, shape.inner, results);

  const Scratch<T> partials(chunks == 1 ? 0 : shape.outer * chunks * shape.inner);
  T* folded = chunks == 1 ? results : partials.data();
  const double nanoseconds =
      static_cast<double>(shape.outer) * (4 + 0.1 * static_cast<double>(shape.length * shape.inner));
  parallel_for(shape.outer * chunks, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t first = task % chunks * chunk;
      fold_chunk(kind, values + (task / chunks * shape.length + first) * shape.inner,
                 std::min(chunk, shape.length - first), shape.inner, folded + task * shape.inner);
    }
  });
  if (chunks > 1) fold(kind, folded, {shape.outer, chunks, shape.inner}, results);
}

template <class T>
bool all_finite(const T* values, std::int64_t count, bool and_no_plain_zero) {
  static constexpr PerTarget<bool(const T*, std::int64_t, bool)> targets = PULLBACK_PER_TARGET(check_run<T>);
  if (count <= block_elements) return for_this_processor(targets)(values, count, and_no_plain_zero);
  std::atomic<bool> finite{true};
  parallel_for(count, 0.1 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    if (!for_this_processor(targets)(values + begin, end - begin, and_no_plain_zero))
      finite.store(false, std::memory_order_relaxed);
  });
  return finite.load(std::memory_order_relaxed);
}

template void fold(Fold, const float*, Folding, float*);
template void fold(Fold, const double*, Folding, double*);
template bool all_finite(const float*, std::int64_t, bool);
template bool all_finite(const double*, std::int64_t, bool);

}  // namespace pullback::kernels
#endif
