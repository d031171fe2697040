// Convolution of each plane by itself, with a plane in each lane.
#include <algorithm>
#include <array>

#include "kernels/array/reduce.hpp"
#include "kernels/conv/convolution.hpp"
#include "kernels/simd/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/interleave-inl.hpp"
#include "kernels/matmul/matmul_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Convolution;
using kernels::Interval;
using kernels::Scratch;

/// One band of one vector's worth of planes. `large` has the input's pixels, padding and all, and `small` the output's.
template <class T>
struct Band {
  static constexpr std::int64_t lanes = lanes_for<T>;
  static constexpr std::int64_t at_once = 8;  ///< Outputs along a row. The last may run on into the next row.

  Band(const Convolution& c, const Bands<T>& bands, std::int64_t first_plane, std::int64_t band)
      : w(c.windows),
        first(first_plane),
        count(std::min(lanes, c.images * c.groups - first)),
        windows(bands.windows(band)),
        rows(bands.inputs(band)),
        columns{-w.across.padding, std::max(w.across.input, w.across.reach({0, w.across.output}).end)},
        large((rows.size() * columns.size() + at_once * w.across.stride) * lanes),
        small((windows.size() * w.across.output + at_once) * lanes),
        taps(w.kernel_size()) {
    for (std::int64_t y = 0, k = 0; y < w.down.kernel; ++y) {
      for (std::int64_t x = 0; x < w.across.kernel; ++x)
        taps[k++] = (y * w.down.dilation * columns.size() + x * w.across.dilation) * lanes;
    }
    std::fill_n(large.data() + rows.size() * columns.size() * lanes, at_once * w.across.stride * lanes, T{0});
  }

  template <class U>
  Planes<U> inputs(U* x) const {
    return {x + first * w.input_size(), count, w.down.input, w.across.input};
  }
  template <class U>
  Planes<U> outputs(U* y) const {
    return {y + first * w.output_size(), count, w.down.output, w.across.output};
  }
  /// The corner of the first window in a row of them.
  T* corner(std::int64_t y) const {
    return large.data() + (w.down.reach({y, y + 1}).begin - rows.begin) * columns.size() * lanes;
  }
  T* output_row(std::int64_t y) const { return small.data() + (y - windows.begin) * w.across.output * lanes; }

  /// A vector for each of the `size` numbers that a group has.
  void by_lane(const T* values, std::int64_t groups, std::int64_t size, T* vectors) const {
    for (std::int64_t lane = 0, group = first % groups; lane < lanes;
         ++lane, group = group + 1 == groups ? 0 : group + 1) {
      for (std::int64_t k = 0; k < size; ++k) vectors[k * lanes + lane] = values[group * size + k];
    }
  }

  const kernels::Windows w;
  const std::int64_t first, count;
  const Interval windows, rows, columns;
  const Scratch<T> large, small;
  const Scratch<std::int64_t> taps;  ///< Where each weight's pixel lies in `large`, from a window's corner.
};

/// Calls `work(band)` for each, on threads.
template <class T, class Work>
void for_each_band(const Convolution& c, bool of_input, Work work) {
  const Bands<T> bands(c.windows, of_input);
  kernels::parallel_for(kernels::divide_up(c.images * c.groups, lanes_for<T>) * bands.count, 2 * c.nanoseconds(),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t task = begin; task < end; ++task)
                            work(Band<T>(c, bands, task / bands.count * lanes_for<T>, task % bands.count),
                                 bands.own(task % bands.count));
                        });
}

/// With a `stride` of 0, that is the band's. A known one keeps addresses out of registers, which allows wider tiles.
template <int stride, class T>
HWY_NOINLINE void convolve_row(const Band<T>& band, std::int64_t y, const T* weights, const T* bias) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>, narrow = Band<T>::at_once, wide = 12;
  const std::int64_t step = (stride != 0 ? stride : band.w.across.stride) * lanes, depth = band.w.kernel_size();
  const std::int64_t* const taps = band.taps.data();
  const T* from = band.corner(y);
  T* to = band.output_row(y);
  const auto tile = [&]<std::int64_t count>(std::integral_constant<std::int64_t, count>) {
    sum_tile<D, 1, count>(
        depth, [&](std::int64_t k, int) { return hn::Load(D{}, weights + k * lanes); },
        [&](std::int64_t k, int v) { return hn::Load(D{}, from + taps[k] + v * step); },
        [&](int, int v, auto sum) { hn::Store(hn::Add(sum, hn::Load(D{}, bias)), D{}, to + v * lanes); });
    from += count * step;
    to += count * lanes;
    return count;
  };
  for (std::int64_t left = band.w.across.output; left > 0;) {
    const bool is_wide = stride != 0 && left > narrow && (left <= wide || left > 2 * narrow);
    left -= is_wide ? tile(std::integral_constant<std::int64_t, wide>{})
                    : tile(std::integral_constant<std::int64_t, narrow>{});
  }
}

template <class T>
void forward(const Convolution& c, const T* x, const T* w, const T* bias, T* y, const kernels::Epilogue* epilogue) {
  for_each_band<T>(c, false, [&](const Band<T>& band, const Interval& own) {
    const std::int64_t size = c.windows.kernel_size(), width = c.windows.across.output;
    const Scratch<T> weights((size + 1) * band.lanes);
    T* const shift = weights.data() + size * band.lanes;
    band.by_lane(w, c.groups, size, weights.data());
    if (bias != nullptr) {
      band.by_lane(bias, c.groups, 1, shift);
    } else {
      std::fill_n(shift, band.lanes, T{0});
    }
    interleave(band.inputs(x), band.rows, band.columns, band.large.data());
    const std::int64_t stride = c.windows.across.stride;
    auto convolve = stride == 1 ? convolve_row<1, T> : convolve_row<0, T>;
    if (stride == 2) convolve = convolve_row<2, T>;
    for (std::int64_t row = own.begin; row < own.end; ++row) convolve(band, row, weights.data(), shift);
    separate(band.small.data(), width, band.outputs(y), own);
    if (epilogue != nullptr)
      (*epilogue)({band.first * c.windows.output_size() + own.begin * width, own.size() * width, band.count,
                   c.windows.output_size()});
  });
}

template <class T>
void backward(const Convolution& c, const T* y, const T* w, T* x) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  // Without a stride, it is a convolution by the flipped kernel, whose sums stay in registers.
  const auto reversed = [](const kernels::Slide& s) {
    return kernels::Slide{s.output, s.input, s.kernel, s.stride, (s.kernel - 1) * s.dilation - s.padding, s.dilation};
  };
  if (const kernels::Windows back{reversed(c.windows.down), reversed(c.windows.across)};
      back.down.stride == 1 && back.across.stride == 1 && back.down.padding >= 0 && back.across.padding >= 0) {
    const std::int64_t size = back.kernel_size();
    const Scratch<T> flipped(c.weights());
    for (std::int64_t at = 0; at < c.weights(); at += size)
      std::reverse_copy(w + at, w + at + size, flipped.data() + at);
    return forward<T>({back, c.images, c.groups, 1, 1, c.rounding}, y, flipped.data(), nullptr, x, nullptr);
  }
  for_each_band<T>(c, true, [&](const Band<T>& band, const Interval& own) {
    const std::int64_t size = c.windows.kernel_size();
    const std::int64_t width = c.windows.across.output;
    const std::int64_t step = c.windows.across.stride * lanes;
    const Scratch<T> weights(size * lanes);
    band.by_lane(w, c.groups, size, weights.data());
    interleave(band.outputs(y), band.windows, {0, width}, band.small.data());
    std::fill_n(band.large.data(), band.rows.size() * band.columns.size() * lanes, T{0});
    for (std::int64_t row = band.windows.begin; row < band.windows.end; ++row) {
      const T* const from = band.output_row(row);
      T* const corner = band.corner(row);
      for (std::int64_t k = 0; k < size; ++k) {
        const auto weight = hn::Load(D{}, weights.data() + k * lanes);
        T* const to = corner + band.taps[k];
        _Pragma("GCC unroll 4") for (std::int64_t i = 0; i < width; ++i) hn::Store(
            hn::MulAdd(weight, hn::Load(D{}, from + i * lanes), hn::Load(D{}, to + i * step)), D{}, to + i * step);
      }
    }
    separate(band.large.data() + ((own.begin - band.rows.begin) * band.columns.size() - band.columns.begin) * lanes,
             band.columns.size(), band.inputs(x), own);
  });
}

/// Adds a band's part to the sums of each weight, a few weights at a time.
template <class T>
HWY_NOINLINE void correlate_band(const Band<T>& band, T* sums) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>, at_once = 9, longest_chain = 512;
  const std::int64_t size = band.w.kernel_size(), width = band.w.across.output, step = band.w.across.stride * lanes;
  for (std::int64_t first = 0; first < size; first += at_once) {
    std::array<std::int64_t, at_once> taps;
    for (std::int64_t k = 0; k < at_once; ++k) taps.data()[k] = band.taps[std::min(first + k, size - 1)];
    for (std::int64_t y = band.windows.begin; y < band.windows.end; ++y) {
      for (std::int64_t x = 0; x < width; x += longest_chain) {
        const T *const g = band.output_row(y) + x * lanes, *const from = band.corner(y) + x * step;
        sum_tile<D, 1, at_once>(
            std::min(longest_chain, width - x), [&](std::int64_t i, int) { return hn::Load(D{}, g + i * lanes); },
            [&](std::int64_t i, int k) { return hn::Load(D{}, from + i * step + taps[k]); },
            [&](int, int k, auto sum) {
              hn::Store(hn::Add(sum, hn::Load(D{}, sums + (first + k) * lanes)), D{}, sums + (first + k) * lanes);
            });
      }
    }
  }
}

template <class T>
void correlate(const Convolution& c, const T* x, const T* y, std::int64_t chunks, T* w) {
  constexpr std::int64_t lanes = lanes_for<T>;
  const std::int64_t size = c.windows.kernel_size(), planes = c.images * c.groups;
  const Bands<T> bands(c.windows, false);
  const Scratch<T> by_plane(planes * size);
  kernels::parallel_for(
      kernels::divide_up(planes, lanes), 2 * c.nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> sums((size + 8) * lanes);
        for (std::int64_t first = begin * lanes; first < end * lanes; first += lanes) {
          for (std::int64_t number = 0; number < bands.count; ++number) {
            const Band<T> band(c, bands, first, number);
            interleave(band.inputs(x), band.rows, band.columns, band.large.data());
            interleave(band.outputs(y), band.windows, {0, c.windows.across.output}, band.small.data());
            std::fill_n(sums.data(), (size + 8) * lanes, T{0});
            correlate_band(band, sums.data());
            put_transposed<T>({sums.data(), lanes, 1}, size, band.count, by_plane.data() + first * size, size,
                              number > 0);
          }
        }
      });
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Interval images = kernels::share_of(c.images, chunk, chunks);
    kernels::fold(kernels::Fold::sum, by_plane.data() + images.begin * c.weights(), {1, images.size(), c.weights()},
                  w + chunk * c.weights());
  }
}

template <class T>
constexpr kernels::ConvolutionMethod<T> depthwise{forward<T>, backward<T>, correlate<T>};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
const ConvolutionMethod<T>& depthwise_method() {
  static constexpr PerTarget<const ConvolutionMethod<T>> targets = PULLBACK_PER_TARGET(depthwise<T>);
  return for_this_processor(targets);
}

template const ConvolutionMethod<float>& depthwise_method();
template const ConvolutionMethod<double>& depthwise_method();

}  // namespace pullback::kernels
#endif
