// Each direction takes two passes over a line: one for its sums, and one to write.
#include "kernels/network/standardise.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/array/strided.hpp"
#include "kernels/simd/selected_zeros-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Scratch;
using kernels::Standardising;

/// `runs` runs of `length` adjacent elements.
struct ElementRuns {
  std::int64_t size() const { return runs * length; }

  /// Calls `body(lanes, i)` for each vector.
  template <class D, class Body>
  HWY_INLINE void for_each(Body body) const {
    for (std::int64_t run = 0, at = 0; run < runs; ++run, at += stride)
      for_each_vector<D>(length, [&](const auto& lanes, std::int64_t i) { body(lanes, at + i); });
  }

  std::int64_t runs, length, stride;
};

/// Σ over a line of each of the `count` vectors that `terms` gives. In chunks, so that the rounding stays small.
template <class D, std::size_t count, class Terms>
HWY_INLINE std::array<double, count> sums_along(const ElementRuns line, Terms terms) {
  constexpr std::int64_t chunk = 128 * lanes_of<D>;
  const auto nothing = hn::Set(D{}, -hn::TFromD<D>{0});
  std::array<double, count> totals;
  totals.fill(-0.0);
  const std::int64_t runs_at_once = std::max<std::int64_t>(chunk / in_vectors<hn::TFromD<D>>(line.length), 1);
  for (std::int64_t run = 0; run < line.runs; run += runs_at_once) {
    for (std::int64_t first = 0; first < line.length; first += chunk) {
      std::array<hn::Vec<D>, count> sums{};
      PULLBACK_UNROLLED for (auto& sum : sums) sum = nothing;
      ElementRuns{std::min(runs_at_once, line.runs - run), std::min(chunk, line.length - first), line.stride}
          .for_each<D>([&](const auto& lanes, std::int64_t i) {
            const auto each = terms(lanes, run * line.stride + first + i);
            PULLBACK_UNROLLED for (std::size_t k = 0; k < count; ++k) sums[k] =
                hn::Add(sums[k], lanes.select(each[k], nothing));
          });
      PULLBACK_UNROLLED for (std::size_t k = 0; k < count; ++k) totals[k] +=
          static_cast<double>(fold_lanes(D{}, sums[k], Plus{}));
    }
  }
  return totals;
}

/// The mean of eight elements. It is exact if they are equal.
template <class T>
T rough_mean(const T* x, const ElementRuns line) {
  std::array<T, 8> some;
  for (std::int64_t i = 0; i < 8; ++i)
    some.data()[i] = x[i * line.runs / 8 * line.stride + (2 * i + 1) * line.length / 16] / 8;
  return ((some[0] + some[1]) + (some[2] + some[3])) + ((some[4] + some[5]) + (some[6] + some[7]));
}

/// One line, whose first element, weight, bias and sums the arrays point at. `by_column` says that the last three run
/// along it.
template <bool by_column, class T>
class LineStandardiser {
 public:
  HWY_INLINE LineStandardiser(const Standardising<T>& arrays, const ElementRuns line)
      : a_(arrays),
        line_(line),
        is_by_run_(!by_column && arrays.is_by_run),
        parts_(is_by_run_ ? line.runs : 1),
        part_{is_by_run_ ? 1 : line.runs, line.length, line.stride} {}

  /// Deviations are from a guess at the mean. If that was more than a deviation out, the squares are summed again.
  HWY_INLINE void find_moments() {
    guess_ = a_.centres ? rough_mean(a_.x, line_) : 0;
    for (int attempt = 0; attempt < 2; ++attempt) {
      guess_ += static_cast<T>(left_);
      if (a_.g == nullptr) {
        sum_deviations();
      } else {
        sum_with_gradient();
      }
      left_ = a_.centres ? sums_[0] / count() : 0;
      variance_ = sums_[1] / count() - left_ * left_;
      if (!(left_ * left_ > variance_)) break;
    }
    variance_ = std::max(variance_, 0.0);
  }

  /// Whether the squares stayed in the range of T.
  HWY_INLINE bool is_in_range() const {
    return std::isfinite(sums_[1]) && std::isfinite(sums_[3]) &&
           variance_ + a_.eps > 0x1p30 * std::numeric_limits<T>::min();
  }

  HWY_INLINE void write_values() const {
    const auto y = standardised(scale());
    for (std::int64_t p = 0, at = 0; p < parts_; ++p, at += line_.stride) {
      const auto weight = all(gain(p));
      const auto bias = all(!by_column && a_.bias != nullptr ? a_.bias[p] : -0.0);
      part_.template for_each<D>([&](const auto& lanes, std::int64_t i) {
        const auto own_weight = by_column && a_.weight != nullptr ? lanes.load(a_.weight + i) : weight;
        const auto own_bias = by_column && a_.bias != nullptr ? lanes.load(a_.bias + i) : bias;
        lanes.store(hn::MulAdd(y(lanes, at + i), own_weight, own_bias), a_.results + at + i);
      });
    }
    if (a_.first_sums == nullptr) return;
    *a_.first_sums = static_cast<T>(guess_ + left_);
    *a_.second_sums = static_cast<T>(variance_);
  }

  /// (g − mean g − y · mean(g y)) / spread
  HWY_INLINE void write_gradient() const {
    const double inverse_spread = scale();
    const auto y = standardised(inverse_spread);
    const double along_y = (sums_[3] - left_ * sums_[2]) * inverse_spread;
    const auto shift = all(a_.centres ? sums_[2] / count() : 0);
    const auto tilt = all(along_y / count());
    const auto factor = all(is_by_run_ ? inverse_spread : inverse_spread * gain(0));
    for (std::int64_t p = 0, at = 0; p < parts_; ++p, at += line_.stride) {
      const auto weight = all(is_by_run_ ? gain(p) : 1);
      part_.template for_each<D>([&](const auto& lanes, std::int64_t i) {
        const auto own = y(lanes, at + i);
        const auto g = by_column ? weighted(lanes, i) : hn::Mul(weighted(lanes, at + i), weight);
        const auto gradient = hn::Mul(hn::NegMulAdd(own, tilt, hn::Sub(g, shift)), factor);
        if (by_column && a_.first_sums != nullptr) {
          lanes.store(hn::Add(lanes.load(a_.first_sums + i), chained(lanes.load(a_.g + i), own)), a_.first_sums + i);
          lanes.store(hn::Add(lanes.load(a_.second_sums + i), lanes.load(a_.g + i)), a_.second_sums + i);
        }
        lanes.store(hn::Add(gradient, hn::Zero(D{})), a_.results + at + i);  // Any zero here was computed.
      });
      if (is_by_run_)
        a_.first_sums[p] = static_cast<T>((a_.first_sums[p] - left_ * a_.second_sums[p]) * inverse_spread) + 0;
    }
    if (by_column || is_by_run_) return;
    *a_.first_sums = static_cast<T>(along_y) + 0;
    *a_.second_sums = static_cast<T>(sums_[2]);
  }

 private:
  using D = hn::ScalableTag<T>;

  static HWY_INLINE hn::Vec<D> all(double value) { return hn::Set(D{}, static_cast<T>(value)); }
  HWY_INLINE double count() const { return static_cast<double>(line_.size()); }
  HWY_INLINE double scale() const { return 1 / std::sqrt(variance_ + a_.eps); }
  HWY_INLINE double gain(std::int64_t part) const { return !by_column && a_.weight != nullptr ? a_.weight[part] : 1; }

  HWY_INLINE hn::Vec<D> weighted(const auto& lanes, std::int64_t i) const {
    const auto g = lanes.load(a_.g + i);
    return by_column && a_.weight != nullptr ? hn::Mul(g, lanes.load(a_.weight + i)) : g;
  }

  /// Gives the vector at any place.
  HWY_INLINE auto standardised(double inverse_spread) const {
    return [x = a_.x, rough = hn::Set(D{}, guess_), rest = all(left_), factor = all(inverse_spread)](const auto& lanes,
                                                                                                     std::int64_t i) {
      return hn::Mul(hn::Sub(hn::Sub(lanes.load(x + i), rough), rest), factor);
    };
  }

  HWY_INLINE void sum_deviations() {
    const auto rough = hn::Set(D{}, guess_);
    const auto terms = [&](const auto& lanes, std::int64_t i) {
      const auto d = hn::Sub(lanes.load(a_.x + i), rough);
      return std::array{d, hn::Mul(d, d)};
    };
    std::ranges::copy(sums_along<D, 2>(is_by_run_ ? ElementRuns{1, line_.size(), 0} : line_, terms), sums_.begin());
  }

  HWY_INLINE void sum_with_gradient() {
    const auto rough = hn::Set(D{}, guess_);
    sums_.fill(-0.0);
    for (std::int64_t p = 0, at = 0; p < parts_; ++p, at += line_.stride) {
      const auto own = sums_along<D, 4>(part_, [&](const auto& lanes, std::int64_t i) {
        const auto d = hn::Sub(lanes.load(a_.x + at + i), rough);
        const auto g = weighted(lanes, at + i);
        return std::array{d, hn::Mul(d, d), g, hn::Mul(g, d)};
      });
      for (std::size_t k = 0; k < 4; ++k) sums_[k] += is_by_run_ && k >= 2 ? own[k] * a_.weight[p] : own[k];
      if (!is_by_run_) continue;
      a_.first_sums[p] = static_cast<T>(own[3]);
      a_.second_sums[p] = static_cast<T>(own[2]);
    }
  }

  const Standardising<T> a_;
  const ElementRuns line_;
  const bool is_by_run_;
  const std::int64_t parts_;  // Of the line, which each have one weight.
  const ElementRuns part_;

  T guess_ = 0;
  double left_ = 0;  // The mean less the guess.
  double variance_ = 0;
  std::array<double, 4> sums_{};  // Of d, d², g and g d, where d is the deviation from the guess.
};

/// If the squares leave the range of T, it writes no results and returns false, unless it `must`.
template <bool by_column, class T>
HWY_INLINE bool standardise_line(const Standardising<T> a, const ElementRuns line, bool must) {
  LineStandardiser<by_column, T> standardiser(a, line);
  standardiser.find_moments();
  if (!must && !standardiser.is_in_range()) return false;
  if (a.g == nullptr) {
    standardiser.write_values();
  } else {
    standardiser.write_gradient();
  }
  return true;
}

template <class T>
bool is_minus_zero(T g) {
  return g == 0 && std::signbit(g);
}

template <class Visit>
void for_each_element(const ElementRuns line, Visit visit) {
  for (std::int64_t i = 0; i < line.size(); ++i) visit(i / line.length * line.stride + i % line.length, i);
}

/// The same on a copy that is scaled by a power of two, so that its largest element is near 1.
template <bool by_column, class T>
HWY_NOINLINE void standardise_scaled(const Standardising<T> a, const ElementRuns line) {
  const T first = a.x[0];  // The results may be written over x.
  T largest = 0;
  bool is_constant = a.centres;
  for_each_element(line, [&](std::int64_t at, std::int64_t) {
    largest = std::max(largest, std::abs(a.x[at]));
    is_constant = is_constant && a.x[at] - first == 0;
  });
  const int exponent = is_constant || largest == 0 || std::isinf(largest) ? 0 : std::ilogb(largest);
  const Scratch<T> x(line.size()), g(a.g != nullptr ? line.size() : 0), results(line.size());
  for_each_element(line, [&](std::int64_t at, std::int64_t i) {
    x[i] = is_constant ? 0 : std::ldexp(a.x[at], -exponent);
    if (a.g != nullptr) g[i] = a.g[at];
  });
  // A weight that is not finite must not reach the rest of the line through selected zeros.
  const std::int64_t weight_count = by_column ? line.size() : line.runs;
  const bool hides_weights = a.g != nullptr && a.weight != nullptr && (by_column || a.is_by_run);
  const Scratch<T> weights(hides_weights ? weight_count : 0);
  for (std::int64_t i = 0; hides_weights && i < weight_count; ++i) {
    const std::int64_t share = line.size() / weight_count;
    const T* const own = g.data() + i * share;
    weights[i] = std::all_of(own, own + share, is_minus_zero<T>) ? 0 : a.weight[i];
  }
  standardise_line<by_column, T>(
      {x.data(), hides_weights ? weights.data() : a.weight, a.bias, std::ldexp(a.eps, -2 * exponent), a.centres,
       results.data(), g.data(), a.first_sums, a.second_sums, a.is_by_run},
      a.is_by_run ? line : ElementRuns{1, line.size(), 0}, true);
  for_each_element(line, [&](std::int64_t at, std::int64_t i) {
    a.results[at] = a.g != nullptr ? std::ldexp(results[i], -exponent) + 0 : results[i];
  });
  if (a.g != nullptr || a.first_sums == nullptr) return;
  *a.first_sums = is_constant ? first : std::ldexp(*a.first_sums, exponent);
  *a.second_sums = std::ldexp(*a.second_sums, 2 * exponent);
}

/// `count` lines, whose first elements lie `hop` apart.
template <bool by_column, class T>
void standardise_lines(Standardising<T> a, std::int64_t count, std::int64_t hop, std::int64_t runs, std::int64_t length,
                       std::int64_t stride) {
  const ElementRuns line{runs, length, stride};
  const auto is_idle = [&] {
    for (std::int64_t run = 0; run < runs; ++run) {
      if (!std::all_of(a.g + run * stride, a.g + run * stride + length, is_minus_zero<T>)) return false;
    }
    return true;
  };
  for (; count > 0; --count) {
    if (a.g != nullptr && is_idle()) {
      for (std::int64_t run = 0; run < runs; ++run) std::fill_n(a.results + run * stride, length, -T{0});
      for (std::int64_t p = 0; !by_column && p < (a.is_by_run ? runs : 1); ++p)
        a.first_sums[p] = a.second_sums[p] = -T{0};
    } else if (!standardise_line<by_column>(a, line, false)) {
      standardise_scaled<by_column>(a, line);
    }
    const std::int64_t sums_of_line = a.is_by_run ? runs : 1;
    a = a.from(hop, by_column ? 0 : sums_of_line);
  }
}

template <class T>
constexpr std::array by_channel_or_column{standardise_lines<false, T>, standardise_lines<true, T>};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

template <class T>
auto kernel_for_lines(bool by_column) {
  using Kernel = void (*)(Standardising<T>, std::int64_t, std::int64_t, std::int64_t, std::int64_t, std::int64_t);
  static constexpr PerTarget<const std::array<Kernel, 2>> targets = PULLBACK_PER_TARGET(by_channel_or_column<T>);
  return for_this_processor(targets)[by_column ? 1 : 0];
}

}  // namespace

template <class T>
void standardise_rows(const Standardising<T>& arrays, std::int64_t rows, std::int64_t length) {
  const auto kernel = kernel_for_lines<T>(true);
  const double nanoseconds =
      static_cast<double>(rows) * (30 + (arrays.g != nullptr ? 0.12 : 0.07) * static_cast<double>(length) * sizeof(T));
  if (arrays.first_sums == nullptr) {
    return parallel_for(rows, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
      kernel(arrays.from(begin * length, 0), end - begin, length, 1, length, 0);
    });
  }
  // Each chunk of rows has sums of its own.
  const std::int64_t chunks = divide_up(rows, std::clamp<std::int64_t>(rows / 16, 8, 128));
  const Scratch<T> sums(2 * chunks * length);
  parallel_for(chunks, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      const Interval own_rows = share_of(rows, chunk, chunks);
      Standardising<T> own = arrays.from(own_rows.begin * length, 0);
      own.first_sums = sums.data() + chunk * length;
      own.second_sums = own.first_sums + chunks * length;
      std::fill_n(own.first_sums, length, -T{0});
      std::fill_n(own.second_sums, length, -T{0});
      kernel(own, own_rows.size(), length, 1, length, 0);
    }
  });
  fold(Fold::sum, sums.data(), {1, chunks, length}, arrays.first_sums);
  fold(Fold::sum, sums.data() + chunks * length, {1, chunks, length}, arrays.second_sums);
}

template <class T>
void standardise_channels(const Standardising<T>& arrays, Folding shape) {
  const auto kernel = kernel_for_lines<T>(false);
  const std::int64_t images = shape.outer, channels = shape.length, inner = shape.inner, size = images * inner;
  const double nanoseconds = static_cast<double>(channels) * (40 + 0.1 * static_cast<double>(size) * sizeof(T));
  if (inner >= 24 || images == 1) {
    return parallel_for(channels, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
      kernel(arrays.from(begin * inner, begin), end - begin, inner, images, inner, channels * inner);
    });
  }
  // Short runs would leave lanes empty, so a few channels at a time are copied into lines.
  constexpr std::int64_t at_once = 16;
  parallel_for(divide_up(channels, at_once), 2 * nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t hop = size + at_once;
    const Scratch<T> x(at_once * hop), g(arrays.g != nullptr ? at_once * hop : 0);
    for (std::int64_t first = begin * at_once; first < end * at_once; first += at_once) {
      const std::int64_t count = std::min(at_once, channels - first);
      const Box in{{count, inner, hop}, {images, channels * inner, inner}, {inner, 1, 1}};
      Standardising<T> own = arrays.from(first * inner, first);
      copy_box(in, sizeof(T), own.x, x.data());
      if (own.g != nullptr) copy_box(in, sizeof(T), own.g, g.data());
      own.x = x.data();
      own.g = g.data();  // Null if there is no gradient.
      T* const results = std::exchange(own.results, x.data());
      kernel(own, count, hop, 1, size, 0);
      copy_box({{images, inner, channels * inner}, {count, hop, inner}, {inner, 1, 1}}, sizeof(T), x.data(), results);
    }
  });
}

template <class T>
void standardise_groups(Standardising<T> arrays, std::int64_t samples, std::int64_t groups, std::int64_t channels,
                        std::int64_t length) {
  const auto kernel = kernel_for_lines<T>(false);
  arrays.is_by_run = true;
  const double nanoseconds =
      static_cast<double>(samples * groups * channels) * (10 + 0.1 * static_cast<double>(length) * sizeof(T));
  parallel_for(samples * groups, nanoseconds, [&](std::int64_t line, std::int64_t end) {
    for (; line < end; ++line) {
      Standardising<T> own = arrays.from(line * channels * length, line % groups * channels);
      if (own.g != nullptr) {
        own.first_sums = arrays.first_sums + line * channels;
        own.second_sums = arrays.second_sums + line * channels;
      }
      kernel(own, 1, 0, channels, length, length);
    }
  });
}

template void standardise_groups(Standardising<float>, std::int64_t, std::int64_t, std::int64_t, std::int64_t);
template void standardise_groups(Standardising<double>, std::int64_t, std::int64_t, std::int64_t, std::int64_t);
template void standardise_rows(const Standardising<float>&, std::int64_t, std::int64_t);
template void standardise_rows(const Standardising<double>&, std::int64_t, std::int64_t);
template void standardise_channels(const Standardising<float>&, Folding);
template void standardise_channels(const Standardising<double>&, Folding);

}  // namespace pullback::kernels
#endif
