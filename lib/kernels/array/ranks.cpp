// Every key meets every other, a vector at a time. That is more comparisons than a sort makes, but no branch waits on
// one.
#include "kernels/array/ranks.hpp"

#include <algorithm>

#include "kernels/simd/simd_target.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

std::int64_t longest_row_to_rank() { return 12 * lanes_of<hn::ScalableTag<std::int64_t>>; }

template <class V>
HWY_INLINE V minus_one_if_less(V a, V b) {
  return hn::VecFromMask(hn::DFromV<V>{}, hn::Lt(a, b));
}

void rank_keys(const std::int64_t* keys, std::int64_t length, std::int64_t* ranks) {
  using D = hn::ScalableTag<std::int64_t>;
  constexpr D d;
  for (std::int64_t first = 0; first < length; first += lanes_of<D>) {
    const auto own = hn::LoadU(d, keys + first);
    const auto positions = hn::Iota(d, first);
    const std::int64_t end = std::min(first + lanes_of<D>, length);
    // A key at an earlier position counts unless it is greater, and one at a later position only if it is less.
    auto count = hn::Set(d, first);
    for (std::int64_t i = 0; i < first; ++i) count = hn::Add(count, minus_one_if_less(own, hn::Set(d, keys[i])));
    for (std::int64_t i = first; i < length; ++i) count = hn::Sub(count, minus_one_if_less(hn::Set(d, keys[i]), own));
    for (std::int64_t i = first; i < end; ++i) {
      const auto is_equal = hn::VecFromMask(d, hn::Eq(hn::Set(d, keys[i]), own));
      count = hn::Sub(count, hn::And(is_equal, minus_one_if_less(hn::Set(d, i), positions)));
    }
    hn::StoreU(count, d, ranks + first);
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

std::int64_t most_ranked_keys() {
  static constexpr PerTarget<std::int64_t()> targets = PULLBACK_PER_TARGET(longest_row_to_rank);
  return for_this_processor(targets)();
}

void find_ranks(const FewKeys& keys, std::int64_t length, FewKeys& ranks) {
  static constexpr PerTarget<void(const std::int64_t*, std::int64_t, std::int64_t*)> targets =
      PULLBACK_PER_TARGET(rank_keys);
  for_this_processor(targets)(keys.data(), length, ranks.data());
}

}  // namespace pullback::kernels
#endif
