// Convolution as a product of the weights, where they lie, with shifted copies of the input.
#include <algorithm>
#include <array>
#include <span>

#include "kernels/array/strided.hpp"
#include "kernels/conv/convolution.hpp"
#include "kernels/simd/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/direct_convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/interleave-inl.hpp"
#include "kernels/conv/shifted_copies-inl.hpp"
#include "kernels/matmul/matmul_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Convolution;
using kernels::divide_up;
using kernels::Interval;
using kernels::Scratch;
using kernels::Slide;

constexpr std::int64_t longest_chain = 512;

/// Where one term of a sum finds its two factors.
struct FactorOffsets {
  std::int64_t left, right;
};

/// c[r, i] = Σ rows[r][term.left] · right[term.right + i], for whole vectors of i.
template <class T>
struct Strip {
  std::array<const T*, tile_rows> rows;
  std::span<const FactorOffsets> terms;
  const T* right;
  std::int64_t length;
  T* c;
  std::int64_t c_stride;
  bool add;
};

template <int rows, int vectors, class T>
HWY_INLINE void strip_tile(const Strip<T>& strip, std::int64_t at) {
  using D = hn::ScalableTag<T>;
  const std::array<const T*, tile_rows> left = strip.rows;
  const FactorOffsets* const terms = strip.terms.data();
  const T* const right = strip.right + at;
  sum_tile<D, rows, vectors>(
      std::ssize(strip.terms), [&](std::int64_t k, int r) { return hn::Set(D{}, left[r][terms[k].left]); },
      [&](std::int64_t k, int v) { return hn::LoadU(D{}, right + terms[k].right + v * lanes_of<D>); },
      [&, corner = strip.c + at, stride = strip.c_stride, add = strip.add](int r, int v, auto sum) {
        T* const c = corner + r * stride + v * lanes_of<D>;
        hn::StoreU(add ? hn::Add(hn::LoadU(D{}, c), sum) : sum, D{}, c);
      });
}

template <int rows, class T>
HWY_NOINLINE void strip_of(const Strip<T>& strip) {
  constexpr int wide = rows <= 2 ? 8 / rows : tile_vectors;
  std::int64_t at = 0;
  for (; at + (wide - 1) * lanes_for<T> < strip.length; at += wide * lanes_for<T>) strip_tile<rows, wide>(strip, at);
  for (; at < strip.length; at += lanes_for<T>) strip_tile<rows, 1>(strip, at);
}

template <class T>
void multiply_strip(std::int64_t rows, const Strip<T>& strip) {
  if (rows == tile_rows) return strip_of<tile_rows>(strip);
  if (rows == 4) return strip_of<4>(strip);
  if (rows == 2) return strip_of<2>(strip);
  return strip_of<1>(strip);
}

Taps forward_taps(const Slide& slide) {
  Taps taps{slide.input, slide.output, slide.stride};
  for (std::int64_t k = 0; k < slide.kernel; ++k) taps.add(k, k * slide.dilation - slide.padding);
  return taps;
}

/// For the inputs that leave `phase` when divided by the stride.
Taps backward_taps(const Slide& slide, std::int64_t phase) {
  Taps taps{slide.output, divide_up(slide.input - phase, slide.stride), 1};
  for (std::int64_t k = slide.kernel; k-- > 0;) {
    if (const std::int64_t shift = phase + slide.padding - k * slide.dilation; shift % slide.stride == 0)
      taps.add(k, shift / slide.stride);
  }
  return taps;
}

/// Some planes of each group, each a sum over others. It serves the forward pass, and each phase of the backward one.
template <class T>
struct DirectPass {
  const Convolution& c;
  const Taps &down, &across;
  const T* source;
  std::int64_t sources;  ///< In a group.
  const T* w;
  std::int64_t w_source_stride, w_target_stride;
  T* target;  ///< Its first element that this pass writes.
  std::int64_t targets, plane_stride, row_stride, column_stride;
  const T* bias = nullptr;
  const kernels::Epilogue* epilogue = nullptr;
};

template <class T>
class PassRunner {
  using D = hn::ScalableTag<T>;

 public:
  explicit PassRunner(const DirectPass<T>& pass)
      : p_(pass),
        copies_(pass.down, pass.across, pass.c.images, wanted_outputs(pass)),
        terms_(pass.sources * std::ssize(pass.down.taps) * std::ssize(pass.across.taps)) {
    for (std::int64_t source = 0; source < p_.sources; ++source) {
      for (const Taps::Tap& y : p_.down.taps) {
        for (const Taps::Tap& x : p_.across.taps)
          terms_[depth_++] = {source * p_.w_source_stride + y.weight * p_.c.windows.across.kernel + x.weight,
                              source * copies_.channel_size + copies_.offset(y, x)};
      }
    }
  }

  void run() const {
    const double nanoseconds = static_cast<double>(p_.c.images * p_.c.groups * p_.down.outputs * p_.across.outputs) *
                               static_cast<double>((p_.targets + 8) * (depth_ + 16)) * sizeof(T) / 180;
    const std::int64_t tasks = p_.c.groups * copies_.blocks(), strips = divide_up(p_.targets, tile_rows);
    const std::int64_t splits = std::min(kernels::splits_for(tasks, nanoseconds), strips);
    kernels::parallel_for(tasks * splits, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t stride = in_vectors<T>(copies_.at_once * copies_.image_size) + 2 * lanes_of<D>;
      const Scratch<T> copies(p_.sources * copies_.channel_size + lanes_of<D>), sums(tile_rows * stride);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t group = task / splits % p_.c.groups, size = p_.sources * p_.down.inputs * p_.across.inputs;
        const Block block = copies_.block(task / splits / p_.c.groups);
        if (task == begin || task % splits == 0)
          copies_.fill(block, p_.source + group * size, p_.c.groups * size, p_.sources, copies.data());
        const Interval own = kernels::share_of(strips, task % splits, splits);
        const Interval targets{own.begin * tile_rows, std::min(own.end * tile_rows, p_.targets)};
        for (std::int64_t top = targets.begin, rows = 0; top < targets.end; top += rows) {
          rows = next_tile_rows(targets.end - top);
          sum_rows(block, p_.w + group * p_.c.weights() / p_.c.groups + top * p_.w_target_stride, rows, copies.data(),
                   sums.data(), stride);
          for (std::int64_t r = 0; r < rows; ++r) write(block, group * p_.targets + top + r, sums.data() + r * stride);
        }
        if (p_.epilogue != nullptr) finish(block, group * p_.targets + targets.begin, targets.size());
      }
    });
  }

 private:
  /// So that the copies stay in the second cache, and a strip of sums in the first.
  static std::int64_t wanted_outputs(const DirectPass<T>& pass) {
    const std::int64_t planes = pass.sources * std::ssize(pass.down.starts) * std::ssize(pass.across.starts);
    return std::clamp<std::int64_t>((std::int64_t{224} << 10) / std::max<std::int64_t>(planes, 1), 256, 3072) /
           sizeof(T);
  }

  void sum_rows(const Block& block, const T* weights, std::int64_t rows, const T* copies, T* sums,
                std::int64_t stride) const {
    // Images make one run, unless skipping the gaps between them saves a vector.
    const std::int64_t length = (block.rows.size() - 1) * copies_.pitch + block.columns.size();
    const bool is_one_run = in_vectors<T>(length) >= copies_.image_size;
    Strip<T> strip{{},   {},     copies, length + (is_one_run ? (block.images.size() - 1) * copies_.image_size : 0),
                   sums, stride, false};
    for (std::int64_t r = 0; r < rows; ++r) strip.rows.data()[r] = weights + r * p_.w_target_stride;
    const std::int64_t chain = depth_ == 0 ? 1 : divide_up(depth_, divide_up(depth_, longest_chain));
    for (std::int64_t front = 0; front == 0 || front < depth_; front += chain) {
      strip.terms = {terms_.data() + front, static_cast<std::size_t>(std::min(chain, depth_ - front))};
      strip.add = front > 0;
      for (std::int64_t run = 0; run < (is_one_run ? 1 : block.images.size()); ++run) {
        strip.right = copies + run * copies_.image_size;
        strip.c = sums + run * copies_.image_size;
        multiply_strip(rows, strip);
      }
    }
  }

  std::int64_t place_of(const Block& block, std::int64_t image, std::int64_t plane) const {
    return (image * p_.c.groups * p_.targets + plane) * p_.plane_stride + block.rows.begin * p_.row_stride +
           block.columns.begin * p_.column_stride;
  }

  HWY_INLINE void write(const Block& block, std::int64_t plane, const T* sums) const {
    const auto bias = hn::Set(D{}, p_.bias != nullptr ? p_.bias[plane] : T{0});
    const std::int64_t length = block.columns.size();
    const std::int64_t step = p_.column_stride;
    const std::int64_t pitch = copies_.pitch;
    const std::int64_t row_stride = p_.row_stride;
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image, sums += copies_.image_size) {
      T* to = p_.target + place_of(block, image, plane);
      for (const T *from = sums, *end = sums + block.rows.size() * pitch; from < end; from += pitch, to += row_stride) {
        const auto sum_at = [&](std::int64_t i) { return hn::Add(hn::LoadU(D{}, from + i), bias); };
        if (step > 1) {
          _Pragma("GCC unroll 4") for (std::int64_t i = 0; i < length; ++i) to[i * step] = from[i];
        } else if (length < lanes_of<D>) {
          FirstLanes<D>(length).store(sum_at(0), to);
        } else {
          for (std::int64_t i = 0; i + lanes_of<D> < length; i += lanes_of<D>) hn::StoreU(sum_at(i), D{}, to + i);
          hn::StoreU(sum_at(length - lanes_of<D>), D{}, to + length - lanes_of<D>);
        }
      }
    }
  }

  void finish(const Block& block, std::int64_t first, std::int64_t count) const {
    const bool is_one_run = block.columns.size() == p_.row_stride;
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
      for (std::int64_t row = 0; row < (is_one_run ? 1 : block.rows.size()); ++row)
        (*p_.epilogue)({place_of(block, image, first) + row * p_.row_stride,
                        (is_one_run ? block.rows.size() : 1) * block.columns.size(), count, p_.plane_stride});
    }
  }

  const DirectPass<T>& p_;
  ShiftedCopies<T> copies_;
  Scratch<FactorOffsets> terms_;
  std::int64_t depth_ = 0;
};

template <class T>
void forward(const Convolution& c, const T* x, const T* w, const T* bias, T* y, const kernels::Epilogue* epilogue) {
  const kernels::Windows& windows = c.windows;
  PassRunner<T>({c, forward_taps(windows.down), forward_taps(windows.across), x, c.channels, w, windows.kernel_size(),
                 c.channels * windows.kernel_size(), y, c.filters, windows.output_size(), windows.across.output, 1,
                 bias, epilogue})
      .run();
}

template <class T>
void backward(const Convolution& c, const T* y, const T* w, T* x) {
  const auto [down, across] = c.windows;
  for (std::int64_t top = 0; top < std::min(down.stride, down.input); ++top) {
    for (std::int64_t left = 0; left < std::min(across.stride, across.input); ++left) {
      PassRunner<T>({c, backward_taps(down, top), backward_taps(across, left), y, c.filters, w,
                     c.channels * c.windows.kernel_size(), c.windows.kernel_size(), x + top * across.input + left,
                     c.channels, c.windows.input_size(), down.stride * across.input, across.stride})
          .run();
    }
  }
}

/// The sums over one chunk of the batch, for some filters and channels of one group. Each term is an output pixel, and
/// the filters lie along the vectors.
template <class T>
void correlate_part(const Convolution& c, const T* x, const T* y, std::int64_t images, const Interval filters,
                    const Interval channels, T* w) {
  const Taps down = forward_taps(c.windows.down), across = forward_taps(c.windows.across);
  const ShiftedCopies<T> layout(down, across, images, 320);
  const std::int64_t taps = c.windows.kernel_size(), places = c.windows.output_size(), width = c.windows.across.output;
  const std::int64_t at_once = std::min(channels.size(), divide_up(taps == 1 ? 48 : 16, tile_rows) * tile_rows);
  const std::int64_t stride = in_vectors<T>(filters.size()) | 16;
  const std::int64_t most = layout.at_once * layout.image_size;
  const Scratch<T> copies(at_once * layout.channel_size), turned(most * stride), sums(at_once * taps * stride);
  const Scratch<FactorOffsets> terms(most);
  const Scratch<const T*> rows(at_once * taps);
  std::fill_n(turned.data(), most * stride, T{0});
  for (std::int64_t row = 0; row < at_once * taps; ++row)
    rows[row] = copies.data() + row / taps * layout.channel_size +
                layout.offset(down.taps.data()[row % taps / c.windows.across.kernel],
                              across.taps.data()[row % c.windows.across.kernel]);

  for (std::int64_t number = 0; number < layout.blocks(); ++number) {
    const Block block = layout.block(number);
    std::int64_t depth = 0;
    for (std::int64_t image = 0; image < block.images.size(); ++image) {
      const std::int64_t length = block.columns.size();
      const T* const corner = y + ((block.images.begin + image) * c.groups * c.filters + filters.begin) * places +
                              block.rows.begin * width + block.columns.begin;
      kernels::copy_box({{block.rows.size(), width, length * stride}, {length, 1, stride}, {filters.size(), places, 1}},
                        sizeof(T), corner, turned.data() + depth * stride);
      for (std::int64_t row = 0; row < block.rows.size(); ++row) {
        for (std::int64_t i = 0; i < length; ++i, ++depth)
          terms[depth] = {image * layout.image_size + row * layout.pitch + i, depth * stride};
      }
    }
    for (std::int64_t first = channels.begin; first < channels.end; first += at_once) {
      const std::int64_t count = std::min(at_once, channels.end - first);
      layout.fill(block, x + first * c.windows.input_size(), c.groups * c.channels * c.windows.input_size(), count,
                  copies.data());
      for (std::int64_t top = 0, tall = 0; top < count * taps; top += tall) {
        tall = next_tile_rows(count * taps - top);
        Strip<T> strip{{},
                       {terms.data(), static_cast<std::size_t>(depth)},
                       turned.data(),
                       filters.size(),
                       sums.data() + top * stride,
                       stride,
                       false};
        std::copy_n(rows.data() + top, tall, strip.rows.begin());
        multiply_strip(tall, strip);
      }
      put_transposed<T>({sums.data(), stride, 1}, count * taps, filters.size(),
                        w + (filters.begin * c.channels + first) * taps, c.channels * taps, number > 0);
    }
  }
}

template <class T>
void correlate(const Convolution& c, const T* x, const T* y, std::int64_t chunks, T* w) {
  constexpr std::int64_t most_filters = 512 / sizeof(T);
  const std::int64_t bands = divide_up(c.filters, most_filters), tasks = chunks * c.groups * bands;
  const std::int64_t splits = std::min(kernels::splits_for(chunks * c.groups, c.nanoseconds()), c.channels);
  kernels::parallel_for(tasks * splits, c.nanoseconds(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      // A short last band has less work, so each thread takes its own channels of every band.
      const std::int64_t band = task % bands;
      const std::int64_t split = task / bands % splits;
      const std::int64_t group = task / bands / splits % c.groups;
      const std::int64_t chunk = task / bands / splits / c.groups;
      const Interval images = kernels::share_of(c.images, chunk, chunks);
      const std::int64_t slice = images.begin * c.groups + group;
      correlate_part(
          c, x + slice * c.channels * c.windows.input_size(), y + slice * c.filters * c.windows.output_size(),
          images.size(), {band * most_filters, std::min((band + 1) * most_filters, c.filters)},
          kernels::share_of(c.channels, split, splits), w + (chunk * c.groups + group) * (c.weights() / c.groups));
    }
  });
}

template <class T>
constexpr kernels::ConvolutionMethod<T> direct{forward<T>, backward<T>, correlate<T>};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
const ConvolutionMethod<T>& direct_method() {
  static constexpr PerTarget<const ConvolutionMethod<T>> targets = PULLBACK_PER_TARGET(direct<T>);
  return for_this_processor(targets);
}

template const ConvolutionMethod<float>& direct_method();
template const ConvolutionMethod<double>& direct_method();

}  // namespace pullback::kernels
#endif
