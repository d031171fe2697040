// Works on a copy of each plane with its padding written out, so that no loop tests a bound.
#include <algorithm>
#include "kernels/memory_pool.hpp"
#include "kernels/simd_target.hpp"
#include "kernels/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/unfold.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Windows;

/// A plane with margins of zeros, and room after each row for a whole vector.
template <class T>
struct PaddedPlanes {
  using D = hn::ScalableTag<T>;

  PaddedPlanes(const Windows& w, std::int64_t channels)
      : stride(w.across.padded() + lanes_of<D>), plane(w.down.padded() * stride), values(channels * plane) {
    std::fill_n(values.data(), channels * plane, T{});
  }

  /// Calls `visit(padded row, row of the image)`.
  template <class Visit>
  HWY_INLINE void for_each_image_row(const Windows& w, std::int64_t channels, Visit visit) const {
    for (std::int64_t c = 0; c < channels; ++c) {
      T* row = values.data() + c * plane + w.down.padding * stride + w.across.padding;
      for (std::int64_t y = 0; y < w.down.input; ++y, row += stride)
        visit(row, (c * w.down.input + y) * w.across.input);
    }
  }

  /// Calls `visit(first padded element, start of the unfolded row)`. Channels go fastest, so that neighbouring calls
  /// never touch the same memory.
  template <class Visit>
  HWY_INLINE void for_each_unfolded_row(const Windows& w, std::int64_t channels, Visit visit) const {
    for (std::int64_t ky = 0; ky < w.down.kernel; ++ky) {
      for (std::int64_t kx = 0; kx < w.across.kernel; ++kx) {
        for (std::int64_t c = 0; c < channels; ++c) {
          visit(values.data() + c * plane + ky * w.down.dilation * stride + kx * w.across.dilation,
                ((c * w.down.kernel + ky) * w.across.kernel + kx) * kernels::unfolded_stride<T>(w));
        }
      }
    }
  }

  std::int64_t stride, plane;
  kernels::Scratch<T> values;
};

template <class T>
HWY_INLINE void copy_row(const T* from, std::int64_t length, T* to) {
  using D = hn::ScalableTag<T>;
  for (std::int64_t i = 0; i < length; i += lanes_of<D>) {
    const FirstLanes<D> lanes(std::min(lanes_of<D>, length - i));
    lanes.store(lanes.load(from + i), to + i);
  }
}

template <class T>
void unfold_image(const Windows& windows, std::int64_t channels, const T* image, T* rows) {
  using D = hn::ScalableTag<T>;
  const Windows w = windows;  // A copy that the stores cannot alias.
  const PaddedPlanes<T> planes(w, channels);
  planes.for_each_image_row(w, channels, [&](T* padded, std::int64_t row) {
    kernels::prefetch(image + row + 512);
    copy_row(image + row, w.across.input, padded);
  });
  const std::int64_t length = w.across.output, drop = w.down.stride * planes.stride;
  planes.for_each_unfolded_row(w, channels, [&](const T* from, std::int64_t row) {
    T* to = rows + row;
    T* const end = to + w.output_size();
    // What a store writes past the end of one run is covered by the next, or falls in the gap after the row.
    if (w.across.stride == 1 && length <= lanes_of<D>) {
      for (; to < end; to += length, from += drop) hn::StoreU(hn::LoadU(D{}, from), D{}, to);
    }
    for (; to < end; to += length, from += drop) {
      if (w.across.stride == 1) {
        for (std::int64_t x = 0; x < length; x += lanes_of<D>) hn::StoreU(hn::LoadU(D{}, from + x), D{}, to + x);
      } else {
        for (std::int64_t x = 0; x < length; ++x) to[x] = from[x * w.across.stride];
      }
    }
  });
}

template <class T>
void fold_image(const Windows& windows, std::int64_t channels, const T* rows, T* image) {
  using D = hn::ScalableTag<T>;
  const Windows w = windows;
  const PaddedPlanes<T> planes(w, channels);
  const std::int64_t length = w.across.output, drop = w.down.stride * planes.stride;
  const std::int64_t last = (length - 1) / lanes_of<D> * lanes_of<D>;
  const FirstLanes<D> edge(length - last);
  planes.for_each_unfolded_row(w, channels, [&](T* to, std::int64_t row) {
    for (const T *from = rows + row, *end = from + w.output_size(); from < end; from += length, to += drop) {
      if (w.across.stride == 1) {
        for (std::int64_t x = 0; x < last; x += lanes_of<D>)
          hn::StoreU(hn::Add(hn::LoadU(D{}, to + x), hn::LoadU(D{}, from + x)), D{}, to + x);
        hn::StoreU(hn::Add(hn::LoadU(D{}, to + last), edge.load_part(from + last)), D{}, to + last);
      } else {
        for (std::int64_t x = 0; x < length; ++x) to[x * w.across.stride] += from[x];
      }
    }
  });
  planes.for_each_image_row(w, channels, [&](const T* padded, std::int64_t row) {
    kernels::prefetch(image + row + 512);
    copy_row(padded, w.across.input, image + row);
  });
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void unfold(const Windows& windows, std::int64_t channels, const T* image, T* rows) {
  static constexpr PerTarget<void(const Windows&, std::int64_t, const T*, T*)> targets =
      PULLBACK_PER_TARGET(unfold_image<T>);
  for_this_processor(targets)(windows, channels, image, rows);
}

template <class T>
void fold_back(const Windows& windows, std::int64_t channels, const T* rows, T* image) {
  static constexpr PerTarget<void(const Windows&, std::int64_t, const T*, T*)> targets =
      PULLBACK_PER_TARGET(fold_image<T>);
  for_this_processor(targets)(windows, channels, rows, image);
}

template void unfold(const Windows&, std::int64_t, const float*, float*);
template void unfold(const Windows&, std::int64_t, const double*, double*);
template void fold_back(const Windows&, std::int64_t, const float*, float*);
template void fold_back(const Windows&, std::int64_t, const double*, double*);

}  // namespace pullback::kernels
#endif
