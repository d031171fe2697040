// Convolution by 3 by 3 kernels in tiles of 4 by 4 outputs, with a quarter of the multiplications.
//
// Each tile and each kernel is transformed to 36 points. At each point, the sum over channels is a matrix product.
// Kernels are transformed as they are needed, since reading them ready-made would take longer.
#include <algorithm>
#include <array>

#include "base/grid.hpp"
#include "kernels/conv/convolution.hpp"
#include "kernels/simd/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/interleave-inl.hpp"
#include "kernels/conv/winograd_transforms-inl.hpp"
#include "kernels/matmul/matmul_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Convolution;
using kernels::divide_up;
using kernels::Interval;
using kernels::Scratch;

constexpr std::int64_t points = 36;
constexpr std::int64_t chunk = 32;  // The planes that one product sums over.
constexpr std::int64_t most_tiles = 64;

template <class T>
constexpr std::int64_t panel = tile_vectors* lanes_for<T>;

/// A matrix for each point. They lie an odd number of cache lines apart, so that a transform's stores do not collide.
template <class T>
struct AtPoints {
  AtPoints(std::int64_t rows, std::int64_t width, std::int64_t count = 1)
      : columns(width), stride((divide_up(rows * width, line) | 1) * line), values(count * points * stride) {}

  T* at(std::int64_t row, std::int64_t column, std::int64_t number = 0) const {
    return values.data() + number * points * stride + row * columns + column;
  }
  kernels::Matrix<T> matrix(std::int64_t point, std::int64_t number = 0) const {
    return {at(0, 0, number) + point * stride, columns, 1};
  }

  static constexpr std::int64_t line = 64 / sizeof(T);
  const std::int64_t columns, stride;
  const Scratch<T> values;
};

/// The planes of one group of each image.
template <class T>
struct ImageBatch {
  Planes<T> planes(std::int64_t image, std::int64_t first, std::int64_t end) const {
    return {data + image * image_stride + first * height * width,
            std::min(lanes_for<std::remove_const_t<T>>, end - first), height, width};
  }

  T* data;
  std::int64_t image_stride, count, height, width;
};

/// Some rows of tiles, counted through the batch.
struct Tiles {
  /// Calls `visit(image, its rows of tiles, the number here of the first tile)`.
  template <class Visit>
  HWY_INLINE void for_each_image(Visit visit) const {
    for (std::int64_t row = rows.begin; row < rows.end; row += down - row % down)
      visit(row / down, Interval{row % down, std::min(down, row % down + rows.end - row)}, (row - rows.begin) * across);
  }
  std::int64_t count() const { return rows.size() * across; }
  /// Of the most that `for_each_image` covers in one image.
  std::int64_t pixels() const { return (4 * std::min(rows.size(), down) + 2) * (4 * across + 2); }

  std::int64_t down, across;  ///< In an image.
  Interval rows;
};

/// Transforms the tiles of the planes in `range`, into matrices of [tiles, planes].
template <class Transform, class T>
HWY_NOINLINE void transform_tiles(const ImageBatch<const T>& batch, const Interval range, const Tiles tiles,
                                  std::int64_t top, std::int64_t left, const AtPoints<T>& to) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>, halo = Transform::from - 4;
  const std::int64_t pitch = (4 * tiles.across + halo) * lanes, stride = to.stride;
  const Scratch<T> pixels(tiles.pixels() * lanes);
  tiles.for_each_image([&](std::int64_t image, const Interval rows, std::int64_t tile) {
    for (std::int64_t i = 0; i < range.size(); i += lanes) {
      interleave(batch.planes(image, range.begin + i, range.end), {4 * rows.begin - top, 4 * rows.end - top + halo},
                 {-left, 4 * tiles.across - left + halo}, pixels.data());
      T* made = to.at(tile, i % to.columns, i / to.columns);
      for (std::int64_t y = 0; y < rows.size(); ++y) {
        const T* from = pixels.data() + 4 * y * pitch;
        for (std::int64_t x = 0; x < tiles.across; ++x, from += 4 * lanes, made += to.columns) {
          T* next = made;
          winograd::transform<Transform, D>(
              [&](int row, int column) { return hn::Load(D{}, from + row * pitch + column * lanes); },
              [&](int, int, auto value) { hn::Store(value, D{}, std::exchange(next, next + stride)); });
        }
      }
    }
  });
}

/// One group's kernels, as the forward or the backward pass sees them.
template <class T>
struct Kernels {
  const T* data;
  std::int64_t source_stride, target_stride;
  bool is_flipped;
};

/// Into matrices of [sources, targets].
template <class T>
HWY_NOINLINE void transform_kernels(const Kernels<T> w, const Interval sources, const Interval targets,
                                    const AtPoints<T>& to) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const std::int64_t stride = to.stride;
  alignas(64) std::array<T, chunk * 9 * lanes> nine;
  for (std::int64_t first = targets.begin; first < targets.end; first += lanes) {
    const std::int64_t count = std::min(lanes, targets.end - first);
    const T* const corner = w.data + sources.begin * w.source_stride + first * w.target_stride;
    if (count < lanes) nine.fill(0);
    const std::int64_t runs = w.source_stride == 9 ? 1 : sources.size();
    for (std::int64_t run = 0; run < runs; ++run)
      pack(kernels::Matrix<T>{corner + run * w.source_stride, 1, w.target_stride}, 9 * sources.size() / runs, count,
           nine.data() + run * 9 * lanes, lanes);
    for (std::int64_t i = 0; i < sources.size(); ++i) {
      // The next chunk's kernels are fetched meanwhile.
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        kernels::prefetch(corner + (i + chunk) * w.source_stride + lane * w.target_stride + 8);
      const T* const from = nine.data() + (i * 9 + (w.is_flipped ? 8 : 0)) * lanes;
      const std::int64_t step = w.is_flipped ? -lanes : lanes;
      T* next = to.at(i, first - targets.begin);
      winograd::transform<winograd::Kernel, D>(
          [&](int row, int column) { return hn::Load(D{}, from + (3 * row + column) * step); },
          [&](int, int, auto value) { hn::Store(value, D{}, std::exchange(next, next + stride)); });
    }
  }
}

/// Turns the sums of [tiles, targets] into the targets' planes.
template <class T>
HWY_NOINLINE void write_tiles(const AtPoints<T>& sums, const Tiles tiles, const Interval targets, const T* bias,
                              const ImageBatch<T>& batch) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const std::int64_t pitch = batch.width * lanes, stride = sums.stride;
  const Scratch<T> pixels(tiles.pixels() * lanes);
  tiles.for_each_image([&](std::int64_t image, const Interval rows, std::int64_t tile) {
    for (std::int64_t first = targets.begin; first < targets.end; first += lanes) {
      const auto shift =
          bias != nullptr ? FirstLanes<D>(std::min(lanes, targets.end - first)).load(bias + first) : hn::Zero(D{});
      for (std::int64_t y = 0; y < rows.size(); ++y) {
        for (std::int64_t x = 0; x < tiles.across; ++x) {
          const T* const from = sums.at(tile + y * tiles.across + x, first - targets.begin);
          T* const to = pixels.data() + 4 * (y * pitch + x * lanes);
          const std::int64_t columns = batch.width - 4 * x;
          winograd::transform<winograd::Output, D>(
              [&](int row, int column) { return hn::Load(D{}, from + (6 * row + column) * stride); },
              [&](int row, int column, auto value) {
                if (column < columns) hn::Store(hn::Add(value, shift), D{}, to + row * pitch + column * lanes);
              });
        }
      }
      separate(pixels.data(), batch.width, batch.planes(image, first, targets.end),
               {4 * rows.begin, std::min(4 * rows.end, batch.height)});
    }
  });
}

/// The forward pass or, with the roles of channels and filters swapped, the backward one.
template <class T>
struct WinogradPass {
  ImageBatch<const T> source;
  Kernels<T> w;
  ImageBatch<T> target;
  std::int64_t top, left;  ///< The padding.
  const T* bias = nullptr;
  const kernels::Epilogue* epilogue = nullptr;
  std::int64_t origin = 0;  ///< Of the target, in the whole result.
};

template <class T>
void run_block(const WinogradPass<T>& p, const Tiles tiles, const Interval targets) {
  const std::int64_t chunks = divide_up(p.source.count, chunk), plane = p.target.height * p.target.width;
  const AtPoints<T> inputs(tiles.count(), chunk, chunks), weights(chunk, panel<T>), sums(tiles.count(), panel<T>);
  transform_tiles<winograd::Input>(p.source, {0, p.source.count}, tiles, p.top, p.left, inputs);
  for (std::int64_t first = targets.begin; first < targets.end; first += panel<T>) {
    const Interval own{first, std::min(first + panel<T>, targets.end)};
    for (std::int64_t number = 0; number < chunks; ++number) {
      const Interval sources{number * chunk, std::min((number + 1) * chunk, p.source.count)};
      transform_kernels(p.w, sources, own, weights);
      for (std::int64_t point = 0; point < points; ++point)
        outer_panel<T>({tiles.count(), in_vectors<T>(own.size()), sources.size(), inputs.matrix(point, number),
                        weights.matrix(point), sums.at(0, 0) + point * sums.stride, panel<T>},
                       number > 0);
    }
    write_tiles(sums, tiles, own, p.bias, p.target);
    if (p.epilogue == nullptr) continue;
    tiles.for_each_image([&](std::int64_t image, const Interval rows, std::int64_t) {
      const std::int64_t begin = 4 * rows.begin * p.target.width, end = std::min(4 * rows.end * p.target.width, plane);
      (*p.epilogue)({p.origin + image * p.target.image_stride + first * plane + begin, end - begin, own.size(), plane});
    });
  }
}

/// A part transforms the tiles of all its sources, and the kernels of all its targets. As a count of tiles or of
/// planes, those take as long as this many more would in the products.
constexpr std::int64_t tiles_like_kernels = 7, planes_like_tiles = 15;

/// Blocks of the `rows` rows of tiles, by parts of the targets.
template <class T>
kernels::Grid grid_of_pass(std::int64_t rows, std::int64_t across, std::int64_t panels, std::int64_t groups,
                           double nanoseconds) {
  std::int64_t blocks = divide_up(rows, std::max<std::int64_t>(most_tiles / across, 1));
  const std::int64_t parts = kernels::parts_for(nanoseconds);
  if (parts > 2)
    return kernels::best_grid({rows, across, tiles_like_kernels, blocks}, {panels, panel<T>, planes_like_tiles}, parts,
                              groups);
  // Two threads share tiles if each gets enough to pay for transforming every kernel. Otherwise they share the targets.
  const std::int64_t even = divide_up(blocks, parts) * parts;
  if (even <= rows && rows * across >= even * 36 && 8 * divide_up(rows, parts) * parts <= 9 * rows) blocks = even;
  return {blocks, std::min(kernels::splits_for(groups * blocks, nanoseconds), panels)};
}

template <class T>
void run_pass(const Convolution& c, const WinogradPass<T>& pass) {
  const std::int64_t down = divide_up(pass.target.height, 4);
  const std::int64_t across = divide_up(pass.target.width, 4);
  const std::int64_t rows = c.images * down;
  const double nanoseconds = c.nanoseconds() / 3;
  const std::int64_t panels = divide_up(pass.target.count, panel<T>);
  const kernels::Grid grid = grid_of_pass<T>(rows, across, panels, c.groups, nanoseconds);
  const std::int64_t blocks = grid.down, splits = grid.across;
  kernels::parallel_for(c.groups * blocks * splits, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin, last = 0; task < end; task = last) {
      last = std::min(end, (task / splits + 1) * splits);
      const std::int64_t group = task / splits / blocks;
      WinogradPass<T> own = pass;
      own.origin = group * pass.target.image_stride / c.groups;
      own.source.data += group * pass.source.image_stride / c.groups;
      own.target.data += own.origin;
      own.w.data += group * c.weights() / c.groups;
      if (own.bias != nullptr) own.bias += group * c.filters;
      const std::int64_t first = kernels::share_of(panels, task % splits, splits).begin;
      const std::int64_t stop = kernels::share_of(panels, (last - 1) % splits, splits).end;
      run_block(own, {down, across, kernels::share_of(rows, task / splits % blocks, blocks)},
                {first * panel<T>, std::min(stop * panel<T>, pass.target.count)});
    }
  });
}

template <class T>
ImageBatch<T> inputs_of(const Convolution& c, T* x) {
  return {x, c.groups * c.channels * c.windows.input_size(), c.channels, c.windows.down.input, c.windows.across.input};
}

template <class T>
ImageBatch<T> outputs_of(const Convolution& c, T* y) {
  return {y, c.groups * c.filters * c.windows.output_size(), c.filters, c.windows.down.output, c.windows.across.output};
}

template <class T>
void forward(const Convolution& c, const T* x, const T* w, const T* bias, T* y, const kernels::Epilogue* epilogue) {
  run_pass<T>(c, {inputs_of(c, x),
                  {w, 9, 9 * c.channels, false},
                  outputs_of(c, y),
                  c.windows.down.padding,
                  c.windows.across.padding,
                  bias,
                  epilogue});
}

template <class T>
void backward(const Convolution& c, const T* y, const T* w, T* x) {
  run_pass<T>(c, {outputs_of(c, y),
                  {w, 9 * c.channels, 9, true},
                  inputs_of(c, x),
                  2 - c.windows.down.padding,
                  2 - c.windows.across.padding});
}

/// Turns the sums of [channels, filters] into kernels, which it writes or adds to rows `stride` apart.
template <class T>
HWY_NOINLINE void write_kernels(const AtPoints<T>& sums, std::int64_t channels, std::int64_t filters, T* w,
                                std::int64_t stride, bool add) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  alignas(64) std::array<T, chunk * 9 * lanes> nine;
  for (std::int64_t first = 0; first < filters; first += lanes) {
    for (std::int64_t i = 0; i < channels; ++i) {
      for (std::int64_t lane = 0; lane < lanes; ++lane) kernels::prefetch(w + (first + lane) * stride + 9 * i + 8);
      winograd::transform<winograd::KernelAdjoint, D>(
          [&, from = sums.at(i, first), step = sums.stride](int row, int column) {
            return hn::Load(D{}, from + (6 * row + column) * step);
          },
          [&](int row, int column, auto value) {
            hn::Store(value, D{}, nine.data() + (3 * (3 * i + row) + column) * lanes);
          });
    }
    put_transposed<T>({nine.data(), lanes, 1}, 9 * channels, std::min(lanes, filters - first), w + first * stride,
                      stride, add);
  }
}

/// The sums over some images, for some filters and channels of one group.
template <class T>
void correlate_part(const Convolution& c, const ImageBatch<const T>& x, const ImageBatch<const T>& y,
                    std::int64_t images, const Interval filters, const Interval channels, T* w) {
  const std::int64_t down = divide_up(y.height, 4), across = divide_up(y.width, 4), rows = images * down;
  const std::int64_t blocks = divide_up(rows, std::max<std::int64_t>(2 * most_tiles / across, 1));
  const std::int64_t chunks = divide_up(channels.size(), chunk);
  for (std::int64_t block = 0; block < blocks; ++block) {
    const Tiles tiles{down, across, kernels::share_of(rows, block, blocks)};
    const AtPoints<T> inputs(tiles.count(), chunk, chunks), outputs(tiles.count(), panel<T>), sums(chunk, panel<T>);
    transform_tiles<winograd::Input>(x, channels, tiles, c.windows.down.padding, c.windows.across.padding, inputs);
    for (std::int64_t first = filters.begin; first < filters.end; first += panel<T>) {
      const Interval own{first, std::min(first + panel<T>, filters.end)};
      transform_tiles<winograd::OutputAdjoint>(y, own, tiles, 0, 0, outputs);
      for (std::int64_t number = 0; number < chunks; ++number) {
        const std::int64_t top = channels.begin + number * chunk, count = std::min(chunk, channels.end - top);
        for (std::int64_t point = 0; point < points; ++point)
          outer_panel<T>({count, in_vectors<T>(own.size()), tiles.count(), inputs.matrix(point, number).transposed(),
                          outputs.matrix(point), sums.at(0, 0) + point * sums.stride, panel<T>},
                         false);
        write_kernels(sums, count, own.size(), w + 9 * (first * c.channels + top), 9 * c.channels, block > 0);
      }
    }
  }
}

template <class T>
void correlate(const Convolution& c, const T* x, const T* y, std::int64_t chunks, T* w) {
  const double nanoseconds = c.nanoseconds() / 3;
  const kernels::Grid grid = kernels::best_grid({divide_up(c.channels, chunk), chunk, planes_like_tiles},
                                                {divide_up(c.filters, panel<T>), panel<T>, planes_like_tiles},
                                                kernels::parts_for(nanoseconds), chunks * c.groups);
  kernels::parallel_for(chunks * c.groups * grid.size(), nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t sum = task / grid.size(), part = task % grid.size();
      const Interval images = kernels::share_of(c.images, sum / c.groups, chunks);
      const std::int64_t slice = images.begin * c.groups + sum % c.groups;
      correlate_part(c, inputs_of(c, x + slice * c.channels * c.windows.input_size()),
                     outputs_of(c, y + slice * c.filters * c.windows.output_size()), images.size(),
                     kernels::share_in_units(c.filters, panel<T>, part % grid.across, grid.across),
                     kernels::share_in_units(c.channels, chunk, part / grid.across, grid.down),
                     w + sum * (c.weights() / c.groups));
    }
  });
}

template <class T>
constexpr kernels::ConvolutionMethod<T> by_tiles{forward<T>, backward<T>, correlate<T>};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
const ConvolutionMethod<T>& winograd_method() {
  static constexpr PerTarget<const ConvolutionMethod<T>> targets = PULLBACK_PER_TARGET(by_tiles<T>);
  return for_this_processor(targets);
}

template const ConvolutionMethod<float>& winograd_method();
template const ConvolutionMethod<double>& winograd_method();

}  // namespace pullback::kernels
#endif
