// The arithmetic of a gradient whose −0 are selected zeros. See ops/support/selected_zeros.hpp.
#if defined(PULLBACK_SELECTED_ZEROS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_SELECTED_ZEROS_INL
#undef PULLBACK_SELECTED_ZEROS_INL
#else
#define PULLBACK_SELECTED_ZEROS_INL
#endif

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

template <class V>
HWY_INLINE auto is_selected(V g) {
  return same_bits(g, splat(g, -0.0));
}

/// A selected zero where `mask` holds, else `value` with any zero made a computed one.
template <class Mask, class V>
HWY_INLINE V selected_where(Mask mask, V value) {
  return hn::IfThenElse(mask, splat(value, -0.0), hn::Add(value, splat(value, 0)));
}

/// The kernel of `chain`.
template <class V>
HWY_INLINE V chained(V g, V slope) {
  return selected_where(is_selected(g), hn::Mul(g, slope));
}

template <class V>
HWY_INLINE V negated(V g) {
  return selected_where(is_selected(g), hn::Neg(g));
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
