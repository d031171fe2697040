// Chooses the method for a convolution or one of its adjoints. The sizes decide between the direct, unfolded and
// depthwise methods. Winograd's also depends on the elements, since it spreads rounding over a whole tile. So where it
// would pay, a first pass checks that the input is evenly scaled.
#include "kernels/conv/convolution.hpp"

#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "base/memory_pool.hpp"
#include "kernels/array/reduce.hpp"

namespace pullback::kernels {
namespace {

/// The magnitude at each pixel of one image, summed over its channels by their weights.
template <class T>
struct Magnitudes {
  /// The least and the greatest. The last is NaN if any is.
  std::pair<T, T> range(const Interval& rows, const Interval& columns) const {
    T least = std::numeric_limits<T>::infinity(), most = 0, total = 0;
    const Interval down = rows.within({0, height}), across = columns.within({0, width});
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      for (const T value : std::span(values + y * width + across.begin, values + y * width + across.end)) {
        least = std::min(least, value);
        most = std::max(most, value);
        total += value;
      }
    }
    return {least, std::isnan(total) ? total : most};
  }

  const T* values;
  std::int64_t height, width;
};

/// In a tile of Winograd's, each output gets rounding in proportion to the largest input of the whole tile. So the
/// inputs must be finite, and no window's may be far smaller than its neighbours'. A window of zeros passes only in a
/// tile of zeros, and so gives exactly 0.
template <class T>
bool has_even_tiles(const Magnitudes<T>& image, std::int64_t top, std::int64_t left) {
  const auto is_even = [](T least, T most) { return most < T{1e21} && most <= 256 * least; };
  const auto is_even_within = [&](const Interval& rows, const Interval& columns) {
    const auto [least, most] = image.range(rows, columns);
    return is_even(least, most);
  };
  if (is_even_within({0, image.height}, {0, image.width})) return true;
  const std::int64_t bottom = image.height + top - 2, right = image.width + left - 2;  // Where the last windows start.
  for (std::int64_t y = -top; y < bottom; y += 4) {
    for (std::int64_t x = -left; x < right; x += 4) {
      if (is_even_within({y, y + 6}, {x, x + 6})) continue;
      const T most = image.range({y, y + 6}, {x, x + 6}).second;
      for (std::int64_t i = 0; i < 16; ++i) {
        if (y + i / 4 >= bottom || x + i % 4 >= right) continue;
        const T own = image.range({y + i / 4, y + i / 4 + 3}, {x + i % 4, x + i % 4 + 3}).second;
        if (!is_even(own, most)) return false;
      }
    }
  }
  return true;
}

/// How much each plane of x counts or, `backward`, each of y. A few kernels that read it stand for them all.
template <class T>
void find_plane_scales(const Convolution& c, const T* w, bool backward, T* scales) {
  constexpr T least = 1e-15F;  // So that a plane which is too large in itself always shows.
  const std::int64_t depth = backward ? c.filters : c.channels, readers = backward ? c.channels : c.filters;
  T most = least;
  for (std::int64_t plane = 0; plane < c.groups * depth; ++plane) {
    T total = w == nullptr ? 1 : 0;
    for (std::int64_t i = 0; w != nullptr && i < 2; ++i) {
      const std::int64_t reader = i * readers / 2;
      const std::int64_t filter = plane / depth * c.filters + (backward ? plane % depth : reader);
      for (const T weight : std::span(w + 9 * (filter * c.channels + (backward ? reader : plane % depth)), 9))
        total += std::abs(weight);
    }
    scales[plane] = total;
    most = std::max(most, total);
  }
  for (T& scale : std::span(scales, scales + c.groups * depth)) scale = scale == 0 ? most : std::max(scale, least);
}

/// Of x or, `backward`, of y. Without `w`, all planes count alike.
template <class T>
bool is_evenly_scaled(const Convolution& c, const T* planes, const T* w, bool backward) {
  const auto [down, across] = c.windows;
  const std::int64_t height = backward ? down.output : down.input, width = backward ? across.output : across.input;
  const std::int64_t count = c.images * c.groups, size = height * width, depth = backward ? c.filters : c.channels;
  const Scratch<T> scales(c.groups * depth);
  find_plane_scales(c, w, backward, scales.data());
  std::atomic<bool> is_even{true};
  parallel_for(
      count, 0.1 * static_cast<double>(count * size * (depth + 16)), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> sizes(size);
        for (std::int64_t i = begin; i < end && is_even.load(std::memory_order_relaxed); ++i) {
          add_magnitudes(planes + i * depth * size, scales.data() + i % c.groups * depth, depth, size, sizes.data());
          if (!has_even_tiles<T>({sizes.data(), height, width}, backward ? 2 - down.padding : down.padding,
                                 backward ? 2 - across.padding : across.padding))
            is_even.store(false, std::memory_order_relaxed);
        }
      });
  return is_even.load(std::memory_order_relaxed);
}

/// Compares the two costs in multiply-adds, with the transforms counted as the number that take as long.
bool winograd_pays(const Convolution& c) {
  const auto fits = [](const Slide& slide) {
    return slide.kernel == 3 && slide.stride == 1 && slide.dilation == 1 && slide.padding <= 2;
  };
  if (c.rounding == Convolution::Rounding::direct || !fits(c.windows.down) || !fits(c.windows.across)) return false;
  const auto tiles =
      static_cast<double>(c.images * divide_up(c.windows.down.output, 4) * divide_up(c.windows.across.output, 4));
  const auto channels = static_cast<double>(divide_up(c.channels, 8) * 8);
  const auto filters = static_cast<double>(divide_up(c.filters, 8) * 8);
  const double winograd = tiles * (40 * channels * filters + 600 * (channels + filters)) + 260 * channels * filters;
  return winograd <
         10 * static_cast<double>(c.images * c.windows.output_size()) * static_cast<double>(c.channels * c.filters);
}

/// The direct method makes a copy, or a whole pass backward, for each remainder of the stride.
bool unfolding_pays(const Convolution& c, bool backward) {
  const auto [down, across] = c.windows;
  if (across.dilation > 1 || across.kernel < 4 || c.channels == 0 || c.filters < 8 || c.windows.output_size() < 16)
    return false;
  if (!backward) return across.stride >= 8 && across.kernel >= 16;
  return down.stride * across.stride >= 16 || (c.channels <= 3 && c.filters >= 32);
}

/// Any method but Winograd's. It may reshape the windows of `c`, and the method must then be given those.
template <class T>
const ConvolutionMethod<T>& plain_method(Convolution& c, bool backward = false) {
  if (unfolding_pays(c, backward)) return unfolded_method<T>();
  if (c.channels == 1 && c.filters == 1 && c.images * c.groups >= 8) return depthwise_method<T>();
  // Where a window is one pixel, an image may as well be one long row.
  const auto is_pointwise = [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.padding == 0;
  };
  if (const std::int64_t size = c.windows.input_size(); is_pointwise(c.windows.down) && is_pointwise(c.windows.across))
    c.windows = {{1, 1, 1, 1, 0, 1}, {size, size, 1, 1, 0, 1}};
  return direct_method<T>();
}

}  // namespace

template <class T>
void convolve(Convolution c, const T* x, const T* w, const T* bias, T* y, const Epilogue* epilogue) {
  const auto& method = winograd_pays(c) && is_evenly_scaled(c, x, w, false) ? winograd_method<T>() : plain_method<T>(c);
  method.forward(c, x, w, bias, y, epilogue);
}

template <class T>
void convolve_back(Convolution c, const T* y, const T* w, T* x) {
  const auto& method =
      winograd_pays(c) && is_evenly_scaled(c, y, w, true) ? winograd_method<T>() : plain_method<T>(c, true);
  method.backward(c, y, w, x);
}

template <class T>
void correlate(Convolution c, const T* x, const T* y, T* w) {
  if (c.images == 0) {
    std::fill_n(w, c.weights(), T{0});
    return;
  }
  const bool is_winograd =
      winograd_pays(c) && is_evenly_scaled<T>(c, x, nullptr, false) && is_evenly_scaled<T>(c, y, nullptr, true);
  const auto& method = is_winograd ? winograd_method<T>() : plain_method<T>(c);
  // The batch is summed in chunks that the sizes fix. Many weights give threads enough to share without that.
  const std::int64_t places = c.images * c.windows.output_size();
  const std::int64_t most =
      std::min({std::int64_t{64}, c.images, places / 1024, (std::int64_t{1} << 19) / c.weights()});
  const auto chunks =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(most, 1))));
  const Scratch<T> sums(chunks == 1 ? 0 : chunks * c.weights());
  method.correlate(c, x, y, chunks, chunks == 1 ? w : sums.data());
  if (chunks > 1) fold(Fold::sum, sums.data(), {1, chunks, c.weights()}, w);
}

template void convolve(Convolution, const float*, const float*, const float*, float*, const Epilogue*);
template void convolve(Convolution, const double*, const double*, const double*, double*, const Epilogue*);
template void convolve_back(Convolution, const float*, const float*, float*);
template void convolve_back(Convolution, const double*, const double*, double*);
template void correlate(Convolution, const float*, const float*, float*);
template void correlate(Convolution, const double*, const double*, double*);

}  // namespace pullback::kernels
