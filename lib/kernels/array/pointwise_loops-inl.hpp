// Turns an expression for one vector, or for one element, into a `kernels::Loop`.
#if defined(PULLBACK_POINTWISE_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_POINTWISE_LOOPS_INL
#undef PULLBACK_POINTWISE_LOOPS_INL
#else
#define PULLBACK_POINTWISE_LOOPS_INL
#endif

#include <algorithm>
#include <tuple>
#include <utility>

#include "kernels/array/pointwise.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

/// Walks one operand, `group` elements at a time. A uniform operand is copied into one group and never advances,
/// so a single loop serves every mix of operands.
template <class T, std::int64_t group>
struct Cursor {
  HWY_INLINE Cursor(const void* operand, bool uniform) : at(static_cast<const T*>(operand)), step(uniform ? 0 : group) {
    if (!uniform) return;
    const T value = *at;
    for (T& copy : copies) copy = value;
    at = copies.data();
  }
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() = default;

  HWY_INLINE const T* next() { return std::exchange(at, at + step); }

  const T* at;
  std::int64_t step;
  alignas(64) std::array<T, group> copies;
};

template <class Kernel, class T, class... Cursors>
HWY_INLINE void walk_vectors(T* result, std::int64_t count, Cursors... cursors) {
  using D = hn::ScalableTag<T>;
  for (; count >= lanes_of<D>; count -= lanes_of<D>, result += lanes_of<D>) {
    hn::StoreU(Kernel::vector(hn::LoadU(D{}, cursors.next())...), D{}, result);
  }
  if (count == 0) return;
  // The tail runs the same instructions as the rest, so a result does not depend on its position.
  // Its spare lanes repeat the first, since zeros could send a kernel down a slow path.
  const FirstLanes<D> rest(count);
  rest.store(Kernel::vector(rest.select(rest.load_part(cursors.at), hn::Set(D{}, *cursors.at))...), result);
}

/// The loop for `Kernel::vector`, whose operands and result all have type T.
template <class Kernel, class T, std::size_t... i>
void vector_loop(const void* const* operands, unsigned uniform, void* result, std::int64_t count) {
  using D = hn::ScalableTag<T>;
  if (count == 1) {
    *static_cast<T*>(result) = hn::GetLane(Kernel::vector(hn::Set(D{}, *static_cast<const T*>(operands[i]))...));
    return;
  }
  walk_vectors<Kernel>(static_cast<T*>(result), count,
                       Cursor<T, lanes_of<D>>(operands[i], (uniform >> i & 1U) != 0)...);
}

inline constexpr std::int64_t element_group = 64;

template <auto element, class Result, class... Cursors>
HWY_INLINE void walk_elements(Result* result, std::int64_t count, Cursors... cursors) {
  for (; count > 0; count -= element_group, result += element_group) {
    const std::int64_t length = std::min(count, element_group);
    for (std::int64_t j = 0; j < length; ++j) result[j] = element(cursors.at[j]...);
    if (count > element_group) (cursors.next(), ...);
  }
}

/// The loop for a plain function of elements, whose types may differ. The compiler vectorises it.
template <auto element, class Signature = decltype(element)>
struct ElementLoop;

template <auto element, class Result, class... Operands>
struct ElementLoop<element, Result (*)(Operands...)> {
  static void run(const void* const* operands, unsigned uniform, void* result, std::int64_t count) {
    run_indexed(operands, uniform, static_cast<Result*>(result), count, std::index_sequence_for<Operands...>{});
  }

  template <std::size_t... i>
  static HWY_INLINE void run_indexed(const void* const* operands, unsigned uniform, Result* result, std::int64_t count,
                                     std::index_sequence<i...> /*indices*/) {
    walk_elements<element>(result, count, Cursor<Operands, element_group>(operands[i], (uniform >> i & 1U) != 0)...);
  }
};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
