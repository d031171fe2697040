// Each lane follows one point, so that points with few coordinates fill the vectors too.
#include "kernels/array/differences.hpp"

#include <algorithm>
#include <array>

#include "kernels/simd/simd_target.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// Replaces a few coordinates of one vector of points by their sums.
template <int coordinates, class T>
HWY_INLINE void sum_differences_along(const kernels::Dense<T>& weights, const T* others, std::int64_t width, T* own) {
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
  PULLBACK_UNROLLED for (int k = 0; k < coordinates; ++k) hn::StoreU(sums[k], D{}, own + k * weights.stride);
}

/// Both matrices have a column for each point, in whole vectors. The sums take the place of the points.
template <class T>
void sum_band_of_differences(const kernels::Dense<T>& weights, const T* others, const kernels::Dense<T>& points) {
  const std::int64_t width = points.rows;
  for (std::int64_t i = 0; i < points.columns; i += lanes_of<hn::ScalableTag<T>>) {
    const kernels::Dense<T> own = weights.from(0, i);
    std::int64_t k = 0;
    for (; k + 6 <= width; k += 6) sum_differences_along<6>(own, others + k, width, &points(k, i));
    for (; k + 2 <= width; k += 2) sum_differences_along<2>(own, others + k, width, &points(k, i));
    if (k < width) sum_differences_along<1>(own, others + k, width, &points(k, i));
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void sum_differences(Matrix<T> weights, Matrix<T> points, const T* others, std::int64_t count, const Dense<T>& sums) {
  static constexpr PerTarget<void(const Dense<T>&, const T*, const Dense<T>&)> targets =
      PULLBACK_PER_TARGET(sum_band_of_differences<T>);
  constexpr std::int64_t band = 64 / sizeof(T);  // Whole vectors of any target.
  const OwnDense<T> own_weights(count, band);
  const OwnDense<T> own_points(sums.columns, band);
  for (std::int64_t first = 0; first < sums.rows; first += band) {
    const std::int64_t rows = std::min(band, sums.rows - first);
    if (rows < band) {
      std::fill_n(own_weights.data, count * band, T{});
      std::fill_n(own_points.data, sums.columns * band, T{});
    }
    copy(weights.from(first, 0).transposed(), own_weights.block(0, 0, count, rows));
    copy(points.from(first, 0).transposed(), own_points.block(0, 0, sums.columns, rows));
    for_this_processor(targets)(own_weights, others, own_points);
    copy(own_points.transposed(), sums.block(first, 0, rows, sums.columns));
  }
}

template void sum_differences(Matrix<float>, Matrix<float>, const float*, std::int64_t, const Dense<float>&);
template void sum_differences(Matrix<double>, Matrix<double>, const double*, std::int64_t, const Dense<double>&);

}  // namespace pullback::kernels
#endif
