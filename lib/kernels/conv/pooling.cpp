// Any window is pooled with a plane in each lane. The usual one, 2 by 2 without overlap, needs no such copy.
#include "kernels/conv/pooling.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/conv/interleave-inl.hpp"
#include "kernels/simd/simd_target.hpp"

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
      const std::int64_t count = std::min(lanes_of<D>, width - column);
      const std::int64_t top = 2 * pair * width + column;
      const std::int64_t pooled = (pair * width + column) / 2;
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
      const auto gradient = hn::TableLookupLanes(half.load(g + pooled), each_twice);
      lanes.store(hn::IfThenElse(hn::AndNot(hn::And(is_odd, left_or_right), wins(upper)), gradient, lost),
                  results + top);
      lanes.store(hn::IfThenElse(hn::AndNot(before_lower, wins(lower)), gradient, lost), results + top + width);
    }
  }
  return true;
#endif
}

using kernels::Interval;
using kernels::Pooling;

/// The pixels that one window covers, without its padding.
struct Window {
  /// Calls `visit(i)` for each, in row-major order.
  template <class Visit>
  HWY_INLINE void for_each(Visit visit) const {
    for (std::int64_t row = corner, end = corner + rows * pitch; row < end; row += pitch) {
      for (std::int64_t i = row; i < row + length; i += step) visit(i);
    }
  }

  std::int64_t corner, rows, pitch, length, step;
};

/// Calls `visit(i, mask)` for each pixel, with the lanes in which it is the first maximum.
template <class T, class Visit>
HWY_INLINE void for_first_maxima(const Window& window, const T* guide, Visit visit) {
  using D = hn::ScalableTag<T>;
  auto most = hn::Load(D{}, guide + window.corner);
  window.for_each([&](std::int64_t i) { most = larger(most, hn::Load(D{}, guide + i)); });
  auto is_taken = hn::FirstN(D{}, 0);
  window.for_each([&](std::int64_t i) {
    const auto value = hn::Load(D{}, guide + i);
    const auto wins = hn::Or(hn::Eq(value, most), hn::IsNaN(value));
    visit(i, hn::AndNot(is_taken, wins));
    is_taken = hn::Or(is_taken, wins);
  });
}

/// `large` has the pixels of the input or of its gradient, and `small` is that of the window.
template <Pooling kind, class T>
HWY_INLINE void pool_window(const Window& window, T area, const T* guide, T* large, T* small) {
  using D = hn::ScalableTag<T>;
  const auto none = hn::Set(D{}, -T{0});  // A selected zero.
  const auto add = [&](std::int64_t i, auto value) {
    hn::Store(hn::Add(hn::Load(D{}, large + i), value), D{}, large + i);
  };
  if constexpr (kind == Pooling::pick) {
    auto picked = hn::Load(D{}, large + window.corner);
    if (guide == large) {
      auto is_nan = hn::FirstN(D{}, 0);
      window.for_each([&](std::int64_t i) {
        const auto value = hn::Load(D{}, large + i);
        picked = hn::Max(value, picked);
        is_nan = hn::Or(is_nan, hn::IsNaN(value));
      });
      picked = hn::Or(picked, hn::VecFromMask(D{}, is_nan));
    } else {
      for_first_maxima(window, guide, [&](std::int64_t i, auto wins) {
        picked = hn::IfThenElse(wins, hn::Load(D{}, large + i), picked);
      });
    }
    hn::Store(picked, D{}, small);
  } else if constexpr (kind == Pooling::place) {
    const auto g = hn::Load(D{}, small);
    for_first_maxima(window, guide, [&](std::int64_t i, auto wins) { add(i, hn::IfThenElse(wins, g, none)); });
  } else if constexpr (kind == Pooling::mean) {
    // In short runs, so that a large window's rounding stays small.
    auto total = none;
    for (std::int64_t row = 0; row < window.rows; ++row) {
      for (std::int64_t left = 0; left < window.length; left += 256 * window.step) {
        auto sum = none;
        Window{window.corner + row * window.pitch + left, 1, 1, std::min(256 * window.step, window.length - left),
               window.step}
            .for_each([&](std::int64_t i) { sum = hn::Add(sum, hn::Load(D{}, large + i)); });
        total = hn::Add(total, sum);
      }
    }
    hn::Store(hn::Div(total, hn::Set(D{}, area)), D{}, small);
  } else {
    const auto share = hn::Div(hn::Load(D{}, small), hn::Set(D{}, area));
    window.for_each([&](std::int64_t i) { add(i, share); });
  }
}

/// Where one window lies along an axis.
struct WindowSpan {
  WindowSpan() = default;
  WindowSpan(const kernels::Slide& slide, std::int64_t window) {
    const Interval all = slide.reach({window, window + 1});
    first = all.begin + kernels::divide_up(std::max<std::int64_t>(-all.begin, 0), slide.dilation) * slide.dilation;
    count = kernels::divide_up(std::min(all.end, slide.input) - first, slide.dilation);
    with_padding = all.within({-slide.padding, slide.input + slide.padding}).size();
  }

  std::int64_t first, count, with_padding;
};

template <Pooling kind, class T>
void pool_planes(const kernels::Windows w, std::int64_t planes, const T* values, const T* guide, T* results) {
  constexpr std::int64_t lanes = lanes_for<T>;
  constexpr bool grows = kind == Pooling::place || kind == Pooling::spread_mean;
  const Bands<T> bands(w, grows);
  const std::int64_t width = w.across.input, length = w.across.output;
  const kernels::Scratch<WindowSpan> columns(length), lines(w.down.output);
  for (std::int64_t x = 0; x < length; ++x) columns[x] = {w.across, x};
  for (std::int64_t y = 0; y < w.down.output; ++y) lines[y] = {w.down, y};

  for (std::int64_t first = 0; first < planes; first += lanes) {
    const std::int64_t count = std::min(lanes, planes - first);
    const auto inputs = [&]<class U>(U* data) {
      return Planes<U>{data + first * w.input_size(), count, w.down.input, width};
    };
    const auto outputs = [&]<class U>(U* data) {
      return Planes<U>{data + first * w.output_size(), count, w.down.output, length};
    };
    for (std::int64_t band = 0; band < bands.count; ++band) {
      const Interval own = bands.own(band);
      const Interval windows = bands.windows(band);
      const Interval rows = bands.inputs(band).within({0, w.down.input});
      const std::int64_t size = rows.size() * width * lanes;
      const bool has_guide = kind == Pooling::place || (kind == Pooling::pick && guide != values);
      const kernels::Scratch<T> large(size), guides(has_guide ? size : 0), small(windows.size() * length * lanes);
      if (has_guide) interleave(inputs(guide), rows, {0, width}, guides.data());
      if (grows) {
        std::fill_n(large.data(), size, -T{0});
        interleave(outputs(values), windows, {0, length}, small.data());
      } else {
        interleave(inputs(values), rows, {0, width}, large.data());
      }
      T* pixel = small.data();
      for (std::int64_t y = windows.begin; y < windows.end; ++y) {
        const WindowSpan down = lines[y];
        for (std::int64_t x = 0; x < length; ++x, pixel += lanes) {
          const std::int64_t step = w.across.dilation * lanes;
          const Window window{((down.first - rows.begin) * width + columns[x].first) * lanes, down.count,
                              w.down.dilation * width * lanes, columns[x].count * step, step};
          const auto area = static_cast<T>(down.with_padding * columns[x].with_padding);
          pool_window<kind>(window, area, has_guide ? guides.data() : large.data(), large.data(), pixel);
        }
      }
      if (grows) {
        separate(large.data() + (own.begin - rows.begin) * width * lanes, width, inputs(results), own);
      } else {
        separate(small.data(), length, outputs(results), own);
      }
    }
  }
}

template <class T>
constexpr std::array poolings{pool_planes<Pooling::pick, T>, pool_planes<Pooling::place, T>,
                              pool_planes<Pooling::mean, T>, pool_planes<Pooling::spread_mean, T>};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

bool is_halving(const Slide& slide) {
  return slide.kernel == 2 && slide.stride == 2 && slide.padding == 0 && slide.dilation == 1 && slide.input % 2 == 0;
}

}  // namespace

template <class T>
void pool(Pooling kind, const Windows& windows, std::int64_t planes, const T* values, const T* guide, T* results) {
  static constexpr PerTarget<bool(const T*, const T*, std::int64_t, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(pool_quads<T>);
  const bool is_max_pool = kind == Pooling::place || (kind == Pooling::pick && values == guide);
  if (is_max_pool && is_halving(windows.down) && is_halving(windows.across)) {
    const T* const g = kind == Pooling::place ? values : nullptr;
    const std::int64_t pairs = planes * windows.down.output;
    const bool is_done = for_this_processor(targets)(guide, g, pairs, windows.across.input, results);
    if (is_done) return;  // The scalar target has no such kernel.
  }
  using Kernel = void (*)(Windows, std::int64_t, const T*, const T*, T*);
  static constexpr PerTarget<const std::array<Kernel, 4>> any_window = PULLBACK_PER_TARGET(poolings<T>);
  for_this_processor(any_window)[static_cast<std::size_t>(kind)](windows, planes, values, guide, results);
}

template void pool(Pooling, const Windows&, std::int64_t, const float*, const float*, float*);
template void pool(Pooling, const Windows&, std::int64_t, const double*, const double*, double*);

}  // namespace pullback::kernels
#endif
