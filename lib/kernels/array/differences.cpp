// Each lane follows one point, so that points with few coordinates fill the vectors too.
#include "kernels/array/differences.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/array/long_sums.hpp"
#include "kernels/simd/simd_target.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// From one point to another whose coordinates are `stride` apart. The differences are divided by the largest, so that
/// their squares stay in range.
template <class T>
HWY_NOINLINE T scaled_distance(const T* point, const T* other, std::int64_t width, std::int64_t stride) {
  T largest = 0;
  for (std::int64_t k = 0; k < width; ++k) largest = std::max(largest, std::abs(point[k] - other[k * stride]));
  if (largest == 0 || std::isinf(largest)) return largest;
  double sum = 0;
  for (std::int64_t k = 0; k < width; ++k) {
    const double share = double{point[k] - other[k * stride]} / largest;
    sum += share * share;
  }
  return static_cast<T>(largest * std::sqrt(sum));
}

/// The differences themselves are squared, so that near points keep their digits.
template <int vectors, class T, class Lanes>
HWY_INLINE auto sums_of_squares(const T* point, const T* others, std::int64_t width, std::int64_t stride,
                                const Lanes& lanes) {
  using D = hn::ScalableTag<T>;
  std::array<hn::Vec<D>, vectors> sums{};
  PULLBACK_UNROLLED for (auto& sum : sums) sum = hn::Zero(D{});
  for (std::int64_t k = 0; k < width; ++k) {
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) {
      const auto difference = hn::Sub(hn::Set(D{}, point[k]), lanes.load(others + k * stride + v * lanes_of<D>));
      sums[v] = hn::MulAdd(difference, difference, sums[v]);
    }
  }
  return sums;
}

/// By halves, since a long running sum would stall.
template <int vectors, class T, class Lanes>
HWY_NOINLINE void long_sums_of_squares(const T* point, const T* others, std::int64_t width, std::int64_t stride,
                                       const Lanes& lanes, T* sums) {
  using D = hn::ScalableTag<T>;
  if (width <= kernels::terms_in_a_chain) {
    const auto found = sums_of_squares<vectors>(point, others, width, stride, lanes);
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) hn::StoreU(found[v], D{}, sums + v * lanes_of<D>);
    return;
  }
  const std::int64_t half = width / 2;
  std::array<T, vectors * lanes_of<D>> second;
  long_sums_of_squares<vectors>(point, others, half, stride, lanes, sums);
  long_sums_of_squares<vectors>(point + half, others + half * stride, width - half, stride, lanes, second.data());
  for (std::size_t i = 0; i < second.size(); i += lanes_of<D>)
    hn::StoreU(hn::Add(hn::LoadU(D{}, sums + i), hn::LoadU(D{}, &second[i])), D{}, sums + i);
}

/// A distance whose squares may have left the range of T is found again. `count` is the number of distances.
template <int vectors, class T, class Lanes>
HWY_INLINE void distances_from(const T* point, const T* others, std::int64_t width, std::int64_t stride,
                               const Lanes& lanes, std::int64_t count, T* distances) {
  using D = hn::ScalableTag<T>;
  constexpr auto least = static_cast<T>(std::is_same_v<T, float> ? 0x1p-40 : 0x1p-480);
  constexpr T most = std::numeric_limits<T>::max();
  std::array<hn::Vec<D>, vectors> sums{};
  if (width <= kernels::terms_in_a_chain) {
    sums = sums_of_squares<vectors>(point, others, width, stride, lanes);
  } else {
    std::array<T, vectors * lanes_of<D>> totals;
    long_sums_of_squares<vectors>(point, others, width, stride, lanes, totals.data());
    PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) sums[v] = hn::LoadU(D{}, totals.data() + v * lanes_of<D>);
  }
  auto are_doubtful = hn::FirstN(D{}, 0);
  PULLBACK_UNROLLED for (int v = 0; v < vectors; ++v) {
    const auto found = lanes.select(hn::Sqrt(sums[v]), hn::Set(D{}, 1));
    lanes.store(found, distances + v * lanes_of<D>);
    are_doubtful = hn::Or(are_doubtful, hn::Or(hn::Lt(found, hn::Set(D{}, least)), hn::Gt(found, hn::Set(D{}, most))));
  }
  if (hn::AllFalse(D{}, are_doubtful)) return;
  for (std::int64_t j = 0; j < count; ++j) {
    if (distances[j] < least || distances[j] > most) distances[j] = scaled_distance(point, others + j, width, stride);
  }
}

template <class T>
void distances_between(const T* points, const T* others, std::int64_t width, const kernels::Dense<T>& distances) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t band = 8 * lanes_of<D>;
  const std::int64_t count = distances.columns;
  for (std::int64_t left = 0; left < count; left += band) {
    // The last band overlaps the one before it.
    const std::int64_t first = std::max<std::int64_t>(std::min(left, count - band), 0);
    for (std::int64_t i = 0; i < distances.rows; ++i) {
      const T* const point = points + i * width;
      if (count >= band) {
        distances_from<8>(point, others + first, width, count, AllLanes<D>{}, band, &distances(i, first));
        continue;
      }
      for (std::int64_t j = 0; j < count; j += lanes_of<D>) {
        const std::int64_t own = std::min(count - j, lanes_of<D>);
        distances_from<1>(point, others + j, width, count, FirstLanes<D>(own), own, &distances(i, j));
      }
    }
  }
}

/// The sums for a few coordinates of one vector of points.
template <int coordinates, class T>
HWY_INLINE void sum_differences_along(const kernels::Dense<T>& weights, const T* others, std::int64_t width,
                                      const T* own, T* results) {
  using D = hn::ScalableTag<T>;
  std::array<hn::Vec<D>, coordinates> points{}, sums{};
  PULLBACK_UNROLLED for (int k = 0; k < coordinates; ++k) {
    points[k] = hn::LoadU(D{}, own + k * weights.stride);
    sums[k] = hn::Zero(D{});
  }
  for (std::int64_t j = 0; j < weights.rows; ++j) {
    const auto weight = hn::LoadU(D{}, &weights(j, 0));
    PULLBACK_UNROLLED for (int k = 0; k < coordinates; ++k) {
      sums[k] = hn::MulAdd(weight, hn::Sub(points[k], hn::Set(D{}, others[j * width + k])), sums[k]);
    }
  }
  PULLBACK_UNROLLED for (int k = 0; k < coordinates; ++k) hn::StoreU(sums[k], D{}, results + k * weights.stride);
}

/// The matrices have a column for each point, in whole vectors.
template <class T>
void sum_band_of_differences(const kernels::Dense<T>& weights, const T* others, const kernels::Dense<T>& points,
                             const kernels::Dense<T>& sums) {
  const std::int64_t width = points.rows;
  for (std::int64_t i = 0; i < points.columns; i += lanes_of<hn::ScalableTag<T>>) {
    const kernels::Dense<T> own = weights.from(0, i);
    std::int64_t k = 0;
    for (; k + 6 <= width; k += 6) sum_differences_along<6>(own, others + k, width, &points(k, i), &sums(k, i));
    for (; k + 2 <= width; k += 2) sum_differences_along<2>(own, others + k, width, &points(k, i), &sums(k, i));
    if (k < width) sum_differences_along<1>(own, others + k, width, &points(k, i), &sums(k, i));
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void find_distances(const T* points, const T* others, std::int64_t width, const Dense<T>& distances) {
  static constexpr PerTarget<decltype(find_distances<T>)> targets = PULLBACK_PER_TARGET(distances_between<T>);
  for_this_processor(targets)(points, others, width, distances);
}

template <class T>
void sum_differences(Matrix<T> weights, Matrix<T> points, const T* others, std::int64_t count, const Dense<T>& sums) {
  static constexpr PerTarget<void(const Dense<T>&, const T*, const Dense<T>&, const Dense<T>&)> targets =
      PULLBACK_PER_TARGET(sum_band_of_differences<T>);
  constexpr std::int64_t band = 64 / sizeof(T);  // Whole vectors of any target.
  const OwnDense<T> own_weights(std::min(count, terms_in_a_chain), band);
  const OwnDense<T> own_points(sums.columns, band);
  const OwnDense<T> own_sums(sums.columns, band);
  LongSums<T> long_sums(sums.columns * band);
  for (std::int64_t first = 0; first < sums.rows; first += band) {
    const std::int64_t rows = std::min(band, sums.rows - first);
    if (rows < band) {
      std::fill_n(own_weights.data, own_weights.rows * band, T{});
      std::fill_n(own_points.data, sums.columns * band, T{});
    }
    copy(points.from(first, 0).transposed(), own_points.block(0, 0, sums.columns, rows));
    for (std::int64_t chain = 0; chain < count; chain += terms_in_a_chain) {
      if (chain > 0) long_sums.set_aside(own_sums.data);
      const std::int64_t terms = std::min(terms_in_a_chain, count - chain);
      copy(weights.from(first, chain).transposed(), own_weights.block(0, 0, terms, rows));
      for_this_processor(targets)(own_weights.block(0, 0, terms, band), others + chain * sums.columns, own_points,
                                  own_sums);
    }
    long_sums.finish();
    copy(own_sums.transposed(), sums.block(first, 0, rows, sums.columns));
  }
}

template void find_distances(const float*, const float*, std::int64_t, const Dense<float>&);
template void find_distances(const double*, const double*, std::int64_t, const Dense<double>&);
template void sum_differences(Matrix<float>, Matrix<float>, const float*, std::int64_t, const Dense<float>&);
template void sum_differences(Matrix<double>, Matrix<double>, const double*, std::int64_t, const Dense<double>&);

}  // namespace pullback::kernels
#endif
