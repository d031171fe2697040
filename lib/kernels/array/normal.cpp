// Box and Muller, 1958.
#include "kernels/array/normal.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include "base/float_traps.hpp"
#include "base/parallel.hpp"
#include "kernels/array/philox.hpp"
#include "kernels/simd/elementary-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

constexpr std::int64_t pairs_at_once = 256;

template <class T>
void draw_pairs(std::uint64_t key, std::int64_t begin, std::int64_t end, std::int64_t count, T* results) {
  using D = hn::ScalableTag<double>;
  alignas(64) std::array<double, pairs_at_once> first, second;
  for (; begin < end; begin += pairs_at_once) {
    const std::int64_t pairs = std::min(pairs_at_once, end - begin);
    for (std::int64_t i = 0; i < in_vectors<double>(pairs); ++i) {
      const kernels::RandomBits bits = kernels::philox(key, 0, static_cast<std::uint64_t>(begin + i));
      first.data()[i] = 1 - kernels::unit<double>(bits[0]);
      second.data()[i] = 2 * std::numbers::pi * kernels::unit<double>(bits[1]);
    }
    for (std::int64_t i = 0; i < pairs; i += lanes_of<D>)
      hn::Store(hn::Sqrt(hn::Mul(hn::Set(D{}, -2), simd::usual_log(hn::Load(D{}, first.data() + i)))), D{},
                first.data() + i);
    for (std::int64_t i = 0; i < pairs; i += lanes_of<D>) {
      const auto radius = hn::Load(D{}, first.data() + i), angle = hn::Load(D{}, second.data() + i);
      hn::Store(hn::Mul(radius, hn::Cos(D{}, angle)), D{}, first.data() + i);
      hn::Store(hn::Mul(radius, hn::Sin(D{}, angle)), D{}, second.data() + i);
    }
    const std::int64_t whole = std::min(pairs, count / 2 - begin);
    for (std::int64_t i = 0; i < whole; ++i) {
      results[2 * (begin + i)] = static_cast<T>(first.data()[i]);
      results[2 * (begin + i) + 1] = static_cast<T>(second.data()[i]);
    }
    if (whole < pairs) results[count - 1] = static_cast<T>(first.data()[whole]);
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void draw_normal(std::uint64_t key, std::int64_t count, T* results) {
  static constexpr PerTarget<void(std::uint64_t, std::int64_t, std::int64_t, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(draw_pairs<T>);
  const NoFloatTraps quiet;
  parallel_for(divide_up(count, 2), 5 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    for_this_processor(targets)(key, begin, end, count, results);
  });
}

template void draw_normal(std::uint64_t, std::int64_t, float*);
template void draw_normal(std::uint64_t, std::int64_t, double*);

}  // namespace pullback::kernels
#endif
