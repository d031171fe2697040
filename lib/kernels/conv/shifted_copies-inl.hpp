// Copies of an image in which each weight meets one run of adjacent elements, so that a convolution is a product.
//
// The rows of a padded image lie end to end, and output (y, x) is at y · pitch + x, whichever weight reads it. A
// stride needs a copy for each remainder. So an element is copied once, and not once for each weight.
#if defined(PULLBACK_SHIFTED_COPIES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_SHIFTED_COPIES_INL
#undef PULLBACK_SHIFTED_COPIES_INL
#else
#define PULLBACK_SHIFTED_COPIES_INL
#endif

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/conv/windows.hpp"
#include "kernels/simd/vectors-inl.hpp"
#include "pullback/detail/pool_allocator.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

/// Along one axis: output i reads input i · stride + shift, for the shift of each tap.
struct Taps {
  struct Tap {
    std::int64_t weight;        ///< Its index in the kernel.
    std::int64_t copy, offset;  ///< It reads element i + offset of that copy.
  };

  /// Shifts must rise. One that is far from the others gets its own copy, since every output pays for the largest
  /// offset.
  void add(std::int64_t weight, std::int64_t shift) {
    const std::int64_t furthest = std::max<std::int64_t>(std::ssize(taps), outputs / 8);
    auto copy = std::ssize(starts) - 1;
    const auto serves = [&](std::int64_t start) {
      return (shift - start) % stride == 0 && (shift - start) / stride <= furthest;
    };
    while (copy >= 0 && !serves(starts.data()[copy])) --copy;
    if (copy < 0) {
      copy = std::ssize(starts);
      starts.push_back(shift);
    }
    taps.push_back({weight, copy, (shift - starts.data()[copy]) / stride});
    halo = std::max(halo, taps.back().offset);
  }

  std::int64_t inputs, outputs, stride;
  detail::PoolVector<Tap> taps{};
  detail::PoolVector<std::int64_t> starts{};  ///< Element i of a copy is input i · stride + its start.
  std::int64_t halo = 0;
};

/// Some outputs of some images.
struct Block {
  kernels::Interval images, rows, columns;
};

/// Cuts a batch into equal blocks of about `wanted` outputs, and lays out the copies for one.
template <class T>
class ShiftedCopies {
  using D = hn::ScalableTag<T>;

 public:
  ShiftedCopies(const Taps& down, const Taps& across, std::int64_t images, std::int64_t wanted)
      : down_(down), across_(across), images_(images) {
    const auto parts = [](std::int64_t count, std::int64_t most) {
      return kernels::divide_up(count, std::max<std::int64_t>(most, 1));
    };
    // A band is some times deeper than its halo.
    const std::int64_t least_rows = std::min(down.outputs, 2 * down.halo + 1);
    columns_ =
        kernels::divide_up(across.outputs, parts(across.outputs, std::max(wanted / least_rows, 8 * across.halo + 128)));
    if (columns_ < across.outputs) columns_ = kernels::divide_up(columns_ + across.halo, 16) * 16 - across.halo;
    pitch = columns_ + across.halo;
    rows_ = kernels::divide_up(down.outputs, parts(down.outputs, std::max(wanted / pitch, least_rows)));
    image_size = (rows_ + down.halo) * pitch;
    at_once = kernels::divide_up(images, parts(images, wanted / (rows_ * pitch)));
    // An odd number of cache lines spreads the copies over all the cache's sets. The last is room for whole vectors.
    constexpr std::int64_t line = 64 / sizeof(T);
    copy_size_ = (kernels::divide_up(at_once * image_size + line, line) | 1) * line;
    channel_size = std::ssize(down.starts) * std::ssize(across.starts) * copy_size_;
  }

  std::int64_t blocks() const { return kernels::divide_up(images_, at_once) * bands() * strips(); }
  Block block(std::int64_t number) const {
    const auto piece = [](std::int64_t i, std::int64_t size, std::int64_t end) {
      return kernels::Interval{i * size, std::min((i + 1) * size, end)};
    };
    return {piece(number / strips() / bands(), at_once, images_),
            piece(number / strips() % bands(), rows_, down_.outputs),
            piece(number % strips(), columns_, across_.outputs)};
  }

  /// Where the first output's input lies, among the copies of one channel.
  std::int64_t offset(const Taps::Tap& y, const Taps::Tap& x) const {
    return (y.copy * std::ssize(across_.starts) + x.copy) * copy_size_ + y.offset * pitch + x.offset;
  }

  /// `planes` is the first channel that is wanted of the batch's first image, and images lie `image_stride` apart.
  HWY_NOINLINE void fill(const Block& block, const T* planes, std::int64_t image_stride, std::int64_t channels,
                         T* copies) const {
    const std::int64_t width = across_.inputs, stride = across_.stride, size = down_.inputs * width;
    for (const std::int64_t top : down_.starts) {
      for (const std::int64_t start : across_.starts) {
        const std::int64_t left = block.columns.begin * stride + start;
        const auto count_below = [&](std::int64_t end) {
          return std::clamp<std::int64_t>(kernels::divide_up(end - left, stride), 0, pitch);
        };
        const kernels::Interval inside{count_below(0), count_below(width)};
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          T* to = copies + channel * channel_size;
          for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
            const T* const plane = planes + image * image_stride + channel * size;
            for (std::int64_t row = 0, y = block.rows.begin * down_.stride + top; row < rows_ + down_.halo;
                 ++row, y += down_.stride, to += pitch) {
              const bool is_inside = y >= 0 && y < down_.inputs && inside.size() > 0;
              copy_row(plane + (is_inside ? y * width + left + inside.begin * stride : 0),
                       is_inside ? inside : kernels::Interval{0, 0}, size, to);
            }
          }
          hn::StoreU(hn::Zero(D{}), D{}, to);
        }
        copies += copy_size_;
      }
    }
  }

  std::int64_t pitch, image_size, channel_size;
  std::int64_t at_once;  ///< Images in a block.

 private:
  std::int64_t bands() const { return kernels::divide_up(down_.outputs, rows_); }
  std::int64_t strips() const { return kernels::divide_up(across_.outputs, columns_); }

  /// Whole vectors are written in rising order, so each covers what the last spilled. It fetches the same row of the
  /// next plane.
  HWY_INLINE void copy_row(const T* from, const kernels::Interval inside, std::int64_t plane_size, T* to) const {
    constexpr std::int64_t lanes = lanes_of<D>;
    const std::int64_t stride = across_.stride, end = pitch;
    std::int64_t i = 0;
    for (; i < inside.begin; i += lanes) hn::StoreU(hn::Zero(D{}), D{}, to + i);
    i = inside.begin;
    if (stride == 1) {
      for (; i + lanes <= inside.end; i += lanes, from += lanes) {
        kernels::prefetch(from + plane_size);
        hn::StoreU(hn::LoadU(D{}, from), D{}, to + i);
      }
      if (i < inside.end) {
        hn::StoreU(FirstLanes<D>(inside.end - i).load_part(from), D{}, to + i);
        i += lanes;
      }
#if HWY_TARGET != HWY_SCALAR
    } else if (stride == 2) {
      for (; i + lanes < inside.end; i += lanes, from += 2 * lanes) {
        kernels::prefetch(from + plane_size);
        hn::StoreU(hn::ConcatEven(D{}, hn::LoadU(D{}, from + lanes), hn::LoadU(D{}, from)), D{}, to + i);
      }
      if (const std::int64_t left = 2 * (inside.end - i) - 1; left > 0) {
        const auto upper = left > lanes ? FirstLanes<D>(left - lanes).load_part(from + lanes) : hn::Zero(D{});
        hn::StoreU(hn::ConcatEven(D{}, upper, FirstLanes<D>(std::min(left, lanes)).load_part(from)), D{}, to + i);
        i += lanes;
      }
#endif
    } else {
      for (; i < inside.end; ++i) to[i] = from[(i - inside.begin) * stride];
    }
    for (; i < end; i += lanes) hn::StoreU(hn::Zero(D{}), D{}, to + i);
  }

  const Taps& down_;
  const Taps& across_;
  std::int64_t images_, rows_, columns_, copy_size_;
};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
