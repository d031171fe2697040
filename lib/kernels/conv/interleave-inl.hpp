// Turns planes into pixels that hold one plane in each lane, and back. A window of any size, stride and dilation then
// reads whole, aligned vectors.
#if defined(PULLBACK_INTERLEAVE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_INTERLEAVE_INL
#undef PULLBACK_INTERLEAVE_INL
#else
#define PULLBACK_INTERLEAVE_INL
#endif

#include "base/memory_pool.hpp"
#include "kernels/conv/windows.hpp"
#include "kernels/matmul/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {

/// Up to a vector's worth of planes, which lie end to end.
template <class T>
struct Planes {
  T* data;
  std::int64_t count, height, width;
};

/// Writes the pixels of a rectangle, row by row. Those outside the planes are zeros, and so are spare lanes.
template <class T>
HWY_NOINLINE void interleave(const Planes<const T> planes, const kernels::Interval rows,
                             const kernels::Interval columns, T* pixels) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>;
  const kernels::Interval down = rows.within({0, planes.height}), across = columns.within({0, planes.width});
  const std::int64_t pitch = columns.size();
  const auto clear = [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; ++begin) hn::Store(hn::Zero(D{}), D{}, pixels + begin * lanes);
  };
  if (down.size() == 0 || across.size() == 0) return clear(0, rows.size() * pitch);
  const bool is_one_run = across.size() == planes.width && pitch == planes.width;
  const std::int64_t runs = is_one_run ? 1 : down.size(), length = is_one_run ? down.size() * pitch : across.size();
  std::int64_t done = 0;
  for (std::int64_t run = 0; run < runs; ++run) {
    const std::int64_t at = (down.begin + run - rows.begin) * pitch + across.begin - columns.begin;
    clear(done, planes.count < lanes ? at + length : at);
    pack(kernels::Matrix<T>{planes.data + (down.begin + run) * planes.width + across.begin, 1,
                            planes.height * planes.width},
         length, planes.count, pixels + at * lanes, lanes);
    done = at + length;
  }
  clear(done, rows.size() * pitch);
}

/// Writes whole rows of the planes from pixels that lie `pitch` to a row.
template <class T>
HWY_NOINLINE void separate(const T* pixels, std::int64_t pitch, const Planes<T> planes, const kernels::Interval rows) {
  const bool is_one_run = pitch == planes.width;
  for (std::int64_t run = 0; run < (is_one_run ? 1 : rows.size()); ++run) {
    pack(kernels::Matrix<T>{pixels + run * pitch * lanes_for<T>, 1, lanes_for<T>}, planes.count,
         (is_one_run ? rows.size() : 1) * planes.width, planes.data + (rows.begin + run) * planes.width,
         planes.height * planes.width);
  }
}

/// Writes or adds the transpose of `sums[rows, columns]` to rows that lie `stride` apart.
template <class T>
HWY_NOINLINE void put_transposed(const kernels::Matrix<T> sums, std::int64_t rows, std::int64_t columns, T* to,
                                 std::int64_t stride, bool add) {
  using D = hn::ScalableTag<T>;
  if (!add) return pack(sums.transposed(), columns, rows, to, stride);
  const kernels::Scratch<T> turned(rows * columns);
  put_transposed(sums, rows, columns, turned.data(), rows, false);
  for (std::int64_t column = 0; column < columns; ++column, to += stride) {
    for_each_vector<D>(rows, [&](const auto& lanes, std::int64_t i) {
      lanes.store(hn::Add(lanes.load(to + i), lanes.load(turned.data() + column * rows + i)), to + i);
    });
  }
}

/// Cuts an image into bands of rows whose pixels stay in cache.
template <class T>
class Bands {
 public:
  /// A band has some rows of the output and all that they read. Or, `of_input`, some rows of the input and every
  /// window that reads those.
  Bands(const kernels::Windows& windows, bool of_input) : down_(windows.down), of_input_(of_input) {
    const std::int64_t row_bytes = windows.across.reach({0, windows.across.output}).size() * 64;
    const std::int64_t rows = std::max(4 * down_.reach({0, 1}).size(), (std::int64_t{64} << 10) / row_bytes);
    count = std::min((down_.input + rows - 1) / rows, of_input ? down_.input : down_.output);
  }

  kernels::Interval own(std::int64_t band) const {
    return kernels::share_of(of_input_ ? down_.input : down_.output, band, count);
  }
  kernels::Interval windows(std::int64_t band) const {
    const kernels::Interval rows = own(band);
    if (!of_input_) return rows;
    const auto first_that = [&](auto holds) {
      std::int64_t low = 0, high = down_.output;
      while (low < high) {
        const std::int64_t middle = (low + high) / 2;
        if (holds(down_.reach({middle, middle + 1}))) {
          high = middle;
        } else {
          low = middle + 1;
        }
      }
      return low;
    };
    return {first_that([&](kernels::Interval read) { return read.end > rows.begin; }),
            first_that([&](kernels::Interval read) { return read.begin >= rows.end; })};
  }
  /// The rows of the input that its windows read, and any others that are its own.
  kernels::Interval inputs(std::int64_t band) const {
    const kernels::Interval rows = own(band);
    const kernels::Interval those = windows(band);
    const kernels::Interval read = those.size() > 0 ? down_.reach(those) : rows;
    return of_input_ ? kernels::Interval{std::min(read.begin, rows.begin), std::max(read.end, rows.end)} : read;
  }

  std::int64_t count;

 private:
  kernels::Slide down_;
  bool of_input_;
};

}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
