// Brings every transform down to short ones that fill the lanes of a vector.
//
// Many short signals do so as they are. A long or a lone one is seen as a matrix, whose columns are transformed and
// then its rows (Bailey, 1990). A length with a large prime factor becomes a convolution of another length (Bluestein,
// 1970).
#include "kernels/fourier/fourier.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/array/strided.hpp"
#include "kernels/fourier/lane_transforms.hpp"
#include "kernels/fourier/tables.hpp"

namespace pullback::kernels {

namespace {

/// Longer lines would push their buffers out of the second cache.
constexpr std::int64_t most_points_in_lanes = 2048;

template <class T>
double fourier_nanoseconds(std::int64_t lines, std::int64_t points) {
  const auto passes = static_cast<double>(std::bit_width(static_cast<std::uint64_t>(points)));
  return static_cast<double>(lines * points) * (4 + passes) * sizeof(T) / 64;
}

/// Signals in an array of their own, which starts unset.
template <class T>
class OwnSignals : Scratch<T>, public Signals<T> {
 public:
  OwnSignals(std::int64_t lines, std::int64_t each)
      : Scratch<T>(2 * lines * each), Signals<T>{this->data(), this->data() + lines * each, each} {}
  Signals<const T> read_only() const { return {this->re, this->im, this->length}; }
};

/// For `groups` sets of lines, which start `from_gap` and `to_gap` apart.
template <class T>
void run_lane_transforms(LaneTransforms<T> job, std::int64_t groups = 1, std::int64_t from_gap = 0,
                         std::int64_t to_gap = 0) {
  const auto roots = fourier_table<T>(FourierTable::roots, job.points);
  job.roots = roots->data();
  const std::int64_t bands = divide_up(job.count, lines_in_band<T>);
  const double nanoseconds = fourier_nanoseconds<T>(groups * bands * lines_in_band<T>, job.points);
  parallel_for(groups * bands, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t group = begin / bands; group * bands < end; ++group) {
      LaneTransforms<T> own = job;
      own.from = job.from.moved(group * from_gap);
      own.to = job.to.moved(group * to_gap);
      transform_bands(own, Interval{begin - group * bands, end - group * bands}.within({0, bands}));
    }
  });
}

/// The lanes go along the last axis, or along the first if the signals lie along the last.
template <class T>
LaneTransforms<T> in_lanes(const FourierTransform<T>& t) {
  const bool is_last = t.inner == 1;
  return {.count = is_last ? t.outer : t.inner,
          .points = t.points,
          .from = {t.from.re, t.from.im, t.from.length, t.inner, is_last ? t.from.length : 1},
          .to = {t.to.re, t.to.im, t.to.length, t.inner, is_last ? t.to.length : 1},
          .sign = t.sign,
          .scale = t.scale};
}

/// Of one signal with all its points. Element j₁·columns + j₂ goes to element k₁ + rows·k₂.
template <class T>
void transform_as_matrix(const FourierTransform<T>& t, const Lines<const T>& from, const Lines<T>& to) {
  const std::int64_t rows = rows_of_split(t.points), columns = t.points / rows;
  const std::int64_t pitch = rows + lines_in_band<T>;  // No power of two, for the sake of the cache.
  const OwnSignals<T> turned(columns, pitch);
  const auto twiddles = fourier_table<T>(FourierTable::twiddles, t.points);
  run_lane_transforms<T>({.count = columns,
                          .points = rows,
                          .from = {from.re, from.im, rows, columns, 1},
                          .to = {turned.re, turned.im, rows, 1, pitch},
                          .sign = t.sign,
                          .scale = 1,
                          .twiddles = twiddles->data()});
  run_lane_transforms<T>({.count = rows,
                          .points = columns,
                          .from = {turned.re, turned.im, columns, pitch, 1},
                          .to = {to.re, to.im, columns, rows, 1},
                          .sign = t.sign,
                          .scale = t.scale});
}

/// One that has gaps or lacks some of its points goes through a copy.
template <class T>
void transform_one_line(const FourierTransform<T>& t, std::int64_t line) {
  const auto start = [&](std::int64_t length) { return line / t.inner * length * t.inner + line % t.inner; };
  const Lines<const T> from = in_lanes(t).from.moved(start(t.from.length));
  const Lines<T> to = in_lanes(t).to.moved(start(t.to.length));
  const bool copies_in = t.inner > 1 || from.length < t.points;
  const bool copies_out = t.inner > 1 || to.length < t.points;
  const OwnSignals<T> before(copies_in ? 1 : 0, t.points), after(copies_out ? 1 : 0, t.points);
  Lines<const T> source = from;
  Lines<T> target = to;
  const auto padded = [&](const T* part, T* copy) -> const T* {
    if (part == nullptr) return nullptr;
    copy_box({{from.length, from.step, 1}}, sizeof(T), part, copy);
    std::fill(copy + from.length, copy + t.points, T{});
    return copy;
  };
  if (copies_in) source = {padded(from.re, before.re), padded(from.im, before.im), t.points, 1, 0};
  if (copies_out) target = {after.re, to.im != nullptr ? after.im : nullptr, t.points, 1, 0};
  transform_as_matrix(t, source, target);
  if (!copies_out) return;
  copy_box({{to.length, 1, to.step}}, sizeof(T), after.re, to.re);
  if (to.im != nullptr) copy_box({{to.length, 1, to.step}}, sizeof(T), after.im, to.im);
}

/// to[k] = from[k] · factors[k], or times its conjugate if the transform's sign is negative. It may be in place.
template <class T>
void multiply_signals(const FourierTransform<T>& t, const Signals<const T>& from, const std::vector<T>& factors,
                      const Signals<T>& to) {
  constexpr std::int64_t longest_run = 512;
  const std::int64_t size = to.length * t.inner, runs = divide_up(size, longest_run);
  parallel_for(t.outer * runs, 0.4 * static_cast<double>(t.outer * size), [&](std::int64_t task, std::int64_t end) {
    const std::array<T, longest_run> zeros{};
    std::array<T, longest_run> re, im;
    std::array<T, 2 * longest_run> repeated;
    for (; task < end; ++task) {
      const std::int64_t first = task % runs * longest_run, count = std::min(longest_run, size - first);
      const std::int64_t start = task / runs * size + first;
      for (std::int64_t i = 0, k = first / t.inner, column = first % t.inner; t.inner > 1 && i < count; ++i) {
        std::copy_n(factors.data() + 2 * k, 2, repeated.data() + 2 * i);
        if (++column < t.inner) continue;
        column = 0;
        ++k;
      }
      const T* const pairs = t.inner > 1 ? repeated.data() : factors.data() + 2 * first;
      const T* const a = from.re + start;
      const T* const b = from.im != nullptr ? from.im + start : zeros.data();
      for (std::int64_t i = 0; i < count; ++i) {
        const T cosine = pairs[2 * i], sine = t.sign * pairs[2 * i + 1];
        re[i] = a[i] * cosine - b[i] * sine + T{};  // The last term leaves no −0.
        im[i] = a[i] * sine + b[i] * cosine + T{};
      }
      std::copy_n(re.data(), count, to.re + start);
      if (to.im != nullptr) std::copy_n(im.data(), count, to.im + start);
    }
  });
}

/// Since 2jk = j² + k² − (k − j)², it is a product with a chirp, a convolution with the conjugate, and a product again.
template <class T>
void transform_by_chirp(const FourierTransform<T>& t) {
  const std::int64_t points = points_for_chirp(t.points), lines = t.outer * t.inner;
  const auto chirp = fourier_table<T>(FourierTable::chirp, t.points);
  const OwnSignals<T> before(lines, t.from.length), spectrum(lines, points), after(lines, t.to.length);
  multiply_signals<T>(t, t.from, *chirp, before);
  transform_signals<T>({t.outer, t.inner, points, before.read_only(), spectrum, -1, 1});
  multiply_signals<T>(t, spectrum.read_only(), *fourier_table<T>(FourierTable::filter, t.points), spectrum);
  transform_signals<T>({t.outer, t.inner, points, spectrum.read_only(), after, 1, t.scale});
  multiply_signals<T>(t, after.read_only(), *chirp, t.to);
}

}  // namespace

template <class T>
void transform_signals(const FourierTransform<T>& t) {
  if (!has_small_factors(t.points)) return transform_by_chirp(t);
  const LaneTransforms<T> job = in_lanes(t);
  const std::int64_t length = job.is_halved() ? t.points / 2 : t.points;
  // Columns would have to be copied out one by one, which is worse than a buffer in a slower cache.
  const std::int64_t longest = t.inner >= 8 ? 32 * most_points_in_lanes : most_points_in_lanes;
  if (length < 128 || (length <= longest && 4 * job.count > lines_in_band<T>))
    return run_lane_transforms(job, t.inner == 1 ? 1 : t.outer, t.from.length * t.inner, t.to.length * t.inner);

  const std::int64_t lines = t.outer * t.inner;
  const auto transform_range = [&](std::int64_t line, std::int64_t end) {
    for (; line < end; ++line) transform_one_line(t, line);
  };
  // A few long ones share out their own bands.
  if (lines < 8 && t.points > most_points_in_lanes) return transform_range(0, lines);
  parallel_for(lines, fourier_nanoseconds<T>(lines, t.points), transform_range);
}

template void transform_signals(const FourierTransform<float>&);
template void transform_signals(const FourierTransform<double>&);

}  // namespace pullback::kernels
