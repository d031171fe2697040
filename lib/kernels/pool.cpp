// Pooling: plain loops for any window, and vectors for the usual one, 2 by 2 without overlap.
#include <algorithm>
#include <cmath>
#include "kernels/memory_pool.hpp"
#include "kernels/simd_target.hpp"
#include "kernels/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// `pairs` pairs of rows of an even `width`. Each lane keeps its place in the input, and is compared with its
/// neighbour's. Without `g` this writes the maxima; with it, it puts each element of g where the first maximum is.
template <class T>
bool pool_quads([[maybe_unused]] const T* x, [[maybe_unused]] const T* g, [[maybe_unused]] std::int64_t pairs,
                [[maybe_unused]] std::int64_t width, [[maybe_unused]] T* results) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  using D = hn::ScalableTag<T>;
  const D d;
  const auto is_odd = hn::Gt(hn::OddEven(hn::Set(d, 1), hn::Zero(d)), hn::Zero(d));
  const auto lost = hn::Set(d, -T{0});  // A selected zero.
  const auto each_twice = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(hn::RebindToSigned<D>{}, 0)));
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    for (std::int64_t column = 0; column < width; column += lanes_of<D>) {
      const std::int64_t count = std::min(lanes_of<D>, width - column), top = 2 * pair * width + column,
                         pooled = (pair * width + column) / 2;
      const FirstLanes<D> lanes(count), half(count / 2);
      // Short rows are read through masks, which the processor does not fetch ahead of.
      for (const std::int64_t ahead : {top + 512, top + width + 512}) {
        kernels::prefetch(x + ahead);
        kernels::prefetch(results + (g == nullptr ? pooled + 256 : ahead));
      }
      if (g != nullptr) kernels::prefetch(g + pooled + 256);
      const auto upper = lanes.load(x + top), lower = lanes.load(x + top + width);
      const auto in_column = larger(upper, lower);
      const auto most = larger(in_column, hn::Reverse2(d, in_column));
      if (g == nullptr) {
        half.store(hn::ConcatEven(d, most, most), results + pooled);
        continue;
      }
      const auto wins = [&](auto value) { return hn::Or(hn::Eq(value, most), hn::IsNaN(value)); };
      const auto left_or_right = wins(hn::Reverse2(d, upper));
      const auto before_lower =
          hn::Or(hn::Or(wins(upper), left_or_right), hn::And(is_odd, wins(hn::Reverse2(d, lower))));
      const auto slope = hn::TableLookupLanes(half.load(g + pooled), each_twice);
      lanes.store(hn::IfThenElse(hn::AndNot(hn::And(is_odd, left_or_right), wins(upper)), slope, lost), results + top);
      lanes.store(hn::IfThenElse(hn::AndNot(before_lower, wins(lower)), slope, lost), results + top + width);
    }
  }
  return true;
#endif
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

bool is_halving(const Slide& slide) {
  return slide.kernel == 2 && slide.stride == 2 && slide.padding == 0 && slide.input % 2 == 0;
}

/// Calls `visit(i)` for each element of the plane that window (y, x) covers, in row-major order.
template <class Visit>
void for_each_in_window(const Windows& w, std::int64_t y, std::int64_t x, Visit visit) {
  const std::int64_t top = y * w.down.stride - w.down.padding, left = x * w.across.stride - w.across.padding;
  for (std::int64_t row = std::max<std::int64_t>(top, 0); row < std::min(top + w.down.kernel, w.down.input); ++row) {
    for (std::int64_t column = std::max<std::int64_t>(left, 0);
         column < std::min(left + w.across.kernel, w.across.input); ++column)
      visit(row * w.across.input + column);
  }
}

}  // namespace

template <class T>
void pool(Pooling kind, const Windows& windows, std::int64_t planes, const T* values, const T* guide, T* results) {
  static constexpr PerTarget<bool(const T*, const T*, std::int64_t, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(pool_quads<T>);
  if (is_halving(windows.down) && is_halving(windows.across) &&
      (kind == Pooling::place || (kind == Pooling::pick && values == guide)) &&
      for_this_processor(targets)(guide, kind == Pooling::place ? values : nullptr, planes * windows.down.output,
                                  windows.across.input, results)) {
    return;
  }
  if (kind == Pooling::place || kind == Pooling::spread_mean)
    std::fill_n(results, planes * windows.input_size(), -T{0});
  const auto area = static_cast<T>(windows.kernel_size());
  for (std::int64_t plane = 0, window = 0; plane < planes * windows.input_size(); plane += windows.input_size()) {
    for (std::int64_t y = 0; y < windows.down.output; ++y) {
      for (std::int64_t x = 0; x < windows.across.output; ++x, ++window) {
        if (kind == Pooling::mean) {
          double total = -0.0;
          for_each_in_window(windows, y, x, [&](std::int64_t i) { total += values[plane + i]; });
          results[window] = static_cast<T>(total / area);
        } else if (kind == Pooling::spread_mean) {
          for_each_in_window(windows, y, x,
                             [&, share = values[window] / area](std::int64_t i) { results[plane + i] += share; });
        } else {
          std::int64_t best = -1;
          for_each_in_window(windows, y, x, [&](std::int64_t i) {
            if (best < 0 || (!(guide[plane + i] <= guide[best]) && !std::isnan(guide[best]))) best = plane + i;
          });
          kind == Pooling::pick ? results[window] = values[best] : results[best] += values[window];
        }
      }
    }
  }
}

template void pool(Pooling, const Windows&, std::int64_t, const float*, const float*, float*);
template void pool(Pooling, const Windows&, std::int64_t, const double*, const double*, double*);

}  // namespace pullback::kernels
#endif
