// Vector operations that Highway lacks. Like every "-inl" header, this is compiled once for each SIMD target.
#if defined(PULLBACK_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_VECTORS_INL
#undef PULLBACK_VECTORS_INL
#else
#define PULLBACK_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr std::int64_t lanes_of = static_cast<std::int64_t>(hn::MaxLanes(D{}));

/// A vector of the same type as `like`, with `value` in every lane.
template <class V>
HWY_INLINE V splat(V /*like*/, double value) {
  return hn::Set(hn::DFromV<V>{}, static_cast<hn::TFromV<V>>(value));
}

/// The first `count` lanes of a vector, from 1 to all. Memory past them is never touched.
template <class D>
class FirstLanes {
 public:
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  HWY_INLINE explicit FirstLanes(std::int64_t count)
      : mask_(hn::FirstN(D{}, static_cast<std::size_t>(count))), count_(count) {}

  /// The other lanes are zero. Masked loads do not train AMD's prefetchers, so a whole vector is read without a mask.
  HWY_INLINE V load(const T* from) const { return count_ == lanes_of<D> ? hn::LoadU(D{}, from) : load_part(from); }

  /// The same without a branch, for memory that is in cache.
  HWY_INLINE V load_part(const T* from) const {
#if HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(mask_, D{}, from);
#else
    std::array<T, lanes_of<D>> lanes{};
    for (std::int64_t i = 0; i < lanes_of<D>; ++i) lanes.data()[i] = i < count_ ? from[i] : T{};
    return hn::LoadU(D{}, lanes.data());
#endif
  }

  HWY_INLINE V select(V inside, V outside) const { return hn::IfThenElse(mask_, inside, outside); }

  HWY_INLINE void store(V value, T* to) const {
#if HWY_TARGET <= HWY_AVX3
    count_ == lanes_of<D> ? hn::StoreU(value, D{}, to) : hn::BlendedStore(value, mask_, D{}, to);
#else
    store_by_halves(D{}, value, to, count_);  // AVX2's masked store is microcoded on AMD.
#endif
  }

 private:
  template <class Part>
  static HWY_INLINE void store_by_halves(Part part, hn::Vec<Part> value, T* to, std::int64_t count) {
    if (count == lanes_of<Part>) return hn::StoreU(value, part, to);
#if HWY_TARGET != HWY_SCALAR
    if constexpr (lanes_of < Part >> 1) {
      const hn::Half<Part> half;
      constexpr std::int64_t middle = lanes_of<Part> / 2;
      if (count <= middle) return store_by_halves(half, hn::LowerHalf(half, value), to, count);
      hn::StoreU(hn::LowerHalf(half, value), half, to);
      store_by_halves(half, hn::UpperHalf(half, value), to + middle, count - middle);
    }
#endif
  }

  hn::Mask<D> mask_;
  std::int64_t count_;
};

/// The larger of each pair of lanes, or NaN if either is NaN.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

/// Folds the lanes of `value` by halves.
template <class D, class Combine>
HWY_INLINE hn::TFromD<D> fold_lanes(D /*tag*/, hn::Vec<D> value, [[maybe_unused]] Combine combine) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (lanes_of < D >> 1) {
    const hn::Half<D> half;
    return fold_lanes(half, combine(hn::LowerHalf(half, value), hn::UpperHalf(half, value)), combine);
  }
#endif
  return hn::GetLane(value);
}

struct Plus {
  static constexpr double identity = -0.0;  // So that a sum of selected zeros is one.
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};

struct Larger {
  static constexpr double identity = -std::numeric_limits<double>::infinity();
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return larger(a, b);
  }
};

/// Folds `count` adjacent values, with four accumulators to hide the latency.
template <class Combine, class T>
HWY_INLINE T fold_run(const T* values, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const D d;
  const Combine combine;
  const auto identity = hn::Set(d, static_cast<T>(Combine::identity));
  auto a = identity;
  std::int64_t i = 0;
  if (count >= 4 * lanes) {
    auto b = identity, c = identity, e = identity;
    for (; i + 4 * lanes <= count; i += 4 * lanes) {
      a = combine(a, hn::LoadU(d, values + i));
      b = combine(b, hn::LoadU(d, values + i + lanes));
      c = combine(c, hn::LoadU(d, values + i + 2 * lanes));
      e = combine(e, hn::LoadU(d, values + i + 3 * lanes));
    }
    a = combine(combine(a, b), combine(c, e));
  }
  for (; i + lanes <= count; i += lanes) a = combine(a, hn::LoadU(d, values + i));
  if (i < count) {
    const FirstLanes<D> rest(count - i);
    a = combine(a, rest.select(rest.load(values + i), identity));
  }
  return fold_lanes(d, a, combine);
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
