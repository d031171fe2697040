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
#include <utility>

#include "kernels/codegen/symbolic_vector.hpp"
#include "stablehlo/lanes.hpp"

// Arrays of vectors stay in registers only if every loop over them is unrolled. With a check on each access, that
// would only lengthen the build.
#if HWY_IS_ASAN
#define PULLBACK_UNROLLED
#else
#define PULLBACK_UNROLLED _Pragma("GCC unroll 32")
#endif

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

namespace hn {
using namespace hwy::HWY_NAMESPACE;
using namespace kernels::symbolic;
using namespace hlo::lanes;
}  // namespace hn

template <class V>
struct LaneOf {
  using Type = hn::TFromV<V>;
};
template <class T>
struct LaneOf<hn::SymbolicVector<T>> {
  using Type = T;
};
template <class T>
struct LaneOf<hn::Lowered<T>> {
  using Type = T;
};
template <class V>
using Lane = typename LaneOf<V>::Type;

template <class D>
inline constexpr std::int64_t lanes_of = static_cast<std::int64_t>(hn::MaxLanes(D{}));

/// In a whole vector of T.
template <class T>
inline constexpr std::int64_t lanes_for = lanes_of<hn::ScalableTag<T>>;

/// Rounds up to whole vectors.
template <class T>
constexpr std::int64_t in_vectors(std::int64_t count) {
  return (count + lanes_for<T> - 1) / lanes_for<T> * lanes_for<T>;
}

/// A vector of the same type as `like`, with `value` in every lane.
template <class V>
HWY_INLINE V splat(V /*like*/, double value) {
  return hn::Set(hn::DFromV<V>{}, static_cast<hn::TFromV<V>>(value));
}

/// Unlike `Eq`, it tells −0 from +0.
template <class V>
HWY_INLINE auto same_bits(V a, V b) {
  const hn::DFromV<V> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  return hn::RebindMask(d, hn::Eq(hn::BitCast(bits, a), hn::BitCast(bits, b)));
}

/// Of each lane's bits.
template <int places, class V>
HWY_INLINE V shifted_left(V x) {
  const hn::DFromV<V> d;
  return hn::BitCast(d, hn::ShiftLeft<places>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>{}, x)));
}

/// Whether a mask is `expected` in every lane, as it nearly always is. Machine code takes that for granted, and leaves
/// the other case to the loops. A device works out both cases.
template <bool expected, class V, class Mask>
HWY_INLINE bool is_as_usual(Mask mask) {
  if constexpr (kernels::is_symbolic_vector<V>) {
    kernels::write_guard(mask, expected);
    return true;
  } else if constexpr (hn::is_lowered<V>) {
    return false;
  } else {
    return HWY_LIKELY(expected ? hn::AllTrue(hn::DFromV<V>{}, mask) : hn::AllFalse(hn::DFromV<V>{}, mask));
  }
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
    if (count_ == lanes_of<D>) {
      hn::StoreU(value, D{}, to);
    } else {
      hn::BlendedStore(value, mask_, D{}, to);
    }
#else
    store_by_halves(D{}, value, to, count_);  // AVX2's masked store is microcoded on AMD.
#endif
  }

 private:
  template <class Part>
  static HWY_INLINE void store_by_halves(Part part, hn::Vec<Part> value, T* to, std::int64_t count) {
    if (count == lanes_of<Part>) return hn::StoreU(value, part, to);
#if HWY_TARGET != HWY_SCALAR
    if constexpr (1 < lanes_of<Part>) {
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

/// The same for a whole vector.
template <class D>
struct AllLanes {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  HWY_INLINE V load(const T* from) const { return hn::LoadU(D{}, from); }
  HWY_INLINE V select(V inside, V /*outside*/) const { return inside; }
  HWY_INLINE void store(V value, T* to) const { hn::StoreU(value, D{}, to); }
};

/// Calls `body(lanes, i)` for each vector of a run.
template <class D, class Body>
HWY_INLINE void for_each_vector(std::int64_t length, Body body) {
  std::int64_t i = 0;
  for (; i + lanes_of<D> <= length; i += lanes_of<D>) body(AllLanes<D>{}, i);
  if (i < length) body(FirstLanes<D>(length - i), i);
}

/// The larger of each pair of lanes, or NaN if either is NaN.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

/// Folds the lanes of `value` by halves.
template <class D, class Combine>
HWY_INLINE hn::TFromD<D> fold_lanes(D /*tag*/, hn::Vec<D> value, [[maybe_unused]] Combine combine) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (1 < lanes_of<D>) {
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

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
