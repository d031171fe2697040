// Vectors of floats from halves, and back.
#if defined(PULLBACK_HALVES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_HALVES_INL
#undef PULLBACK_HALVES_INL
#else
#define PULLBACK_HALVES_INL
#endif

#include <array>

#include "kernels/simd/halves.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

/// A vector from elements that may be stored at half its width.
template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (lanes_of<D> == 1) {
    return hn::Set(d, *from);
  } else if constexpr (std::is_same_v<Stored, kernels::BrainFloat>) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>{}, reinterpret_cast<const std::uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>{}, bits)));
  } else if constexpr (HWY_TARGET == HWY_SSE4) {  // Highway's emulation loses infinity and NaN.
    const std::array<float, 4> wide{from[0], from[1], from[2], from[3]};
    return hn::LoadU(d, wide.data());
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>{}, reinterpret_cast<const hwy::float16_t*>(from)));
  }
}

/// The same for fewer than fill it. The other lanes are zero.
template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from, std::int64_t count) {
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    return FirstLanes<D>(count).load_part(from);
  } else {
    std::array<Stored, lanes_of<D>> few{};
    for (std::int64_t i = 0; i < lanes_of<D> && i < count; ++i) few.data()[i] = from[i];
    return load_widened(d, few.data());
  }
}

/// Rounds each float to the nearest half, and a tie to the even one.
template <class D, kernels::HalfWidth Stored>
HWY_INLINE void store_narrowed(D d, hn::Vec<D> value, Stored* to) {
  if constexpr (lanes_of<D> == 1 || (HWY_TARGET == HWY_SSE4 && std::is_same_v<Stored, kernels::Half>)) {
    std::array<float, lanes_of<D>> wide;  // Highway's emulation does not round.
    hn::StoreU(value, d, wide.data());
    for (const float element : wide) *to++ = Stored(element);
  } else if constexpr (std::is_same_v<Stored, kernels::Half>) {
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::RebindToUnsigned<D> words;
    const hn::Rebind<std::uint16_t, D> halves;
    const auto all = hn::BitCast(words, value);
    const auto last_kept = hn::And(hn::ShiftRight<16>(all), hn::Set(words, 1));
    const auto rounded = hn::Add(hn::Add(all, hn::Set(words, 0x7FFF)), last_kept);
    const auto is_number = hn::RebindMask(words, hn::Eq(value, value));
    const auto upper = hn::ShiftRight<16>(hn::IfThenElse(is_number, rounded, hn::Or(all, hn::Set(words, 0x400000))));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>{}, upper)), halves,
               reinterpret_cast<std::uint16_t*>(to));
  }
}

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
