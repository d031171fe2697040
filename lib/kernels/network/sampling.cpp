// Each lane follows one sample. The corners around it are found once, and then serve every channel.
#include "kernels/network/sampling.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "kernels/simd/simd_target.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// For a vector of one image's samples. Bit a of a corner's number says whether it is the upper neighbour along axis a.
template <class T, int axes>
class SampleCorners {
 public:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Whole = hn::RebindToSigned<D>;
  static constexpr int count = 1 << axes;

  HWY_INLINE SampleCorners(const kernels::Sampling<T>& s, std::int64_t image, std::int64_t first)
      : lanes(std::min(lanes_of<D>, s.samples - first)) {
    const V one = hn::Set(D{}, 1);
    offsets[0] = hn::Zero(Whole{});
    weights[0] = one;
    is_inside[0] = hn::FirstN(D{}, lanes_of<D>);
    std::int64_t stride = s.plane_size();
    PULLBACK_UNROLLED for (int axis = 0; axis < axes; ++axis) {
      stride /= s.extents[axis];
      const V end = hn::Set(D{}, static_cast<T>(s.extents[axis]));
      const V place = within_reach(lanes.load(s.places[axis] + image * s.samples + first), end);
      const V below = hn::Floor(place);
      fractions_[axis] = hn::Sub(place, below);
      for (const int upper : {1, 0}) {
        const V index = upper == 1 ? hn::Add(below, one) : below;
        const auto fits = hn::And(hn::Ge(index, hn::Zero(D{})), hn::Lt(index, end));
        const auto step = steps(hn::IfThenElseZero(fits, index), stride);
        PULLBACK_UNROLLED for (int known = 0; known < 1 << axis; ++known) {
          const int corner = known | upper << axis;
          offsets[corner] = hn::Add(offsets[known], step);
          is_inside[corner] = hn::And(is_inside[known], fits);
          weights[corner] = hn::Mul(weights[known], share(axis, corner));
        }
      }
    }
  }

  HWY_INLINE V values_in(const T* plane, int corner) const {
    return hn::IfThenElseZero(is_inside[corner], hn::GatherIndex(D{}, plane, offsets[corner]));
  }

  /// Of a corner's weight.
  HWY_INLINE V slope_along(int axis, int corner) const {
    V slope = hn::Set(D{}, (corner >> axis & 1) != 0 ? 1 : -1);
    for (int other = 0; other < axes; ++other) slope = other == axis ? slope : hn::Mul(slope, share(other, corner));
    return slope;
  }

  FirstLanes<D> lanes;
  std::array<hn::Vec<Whole>, count> offsets;  ///< They are within the plane even for a corner that is not.
  std::array<hn::Mask<D>, count> is_inside;
  std::array<V, count> weights;

 private:
  /// Further out nothing changes, but an infinite place would have no fraction.
  static HWY_INLINE V within_reach(V place, V end) {
    const V start = hn::Set(D{}, -2);
    return hn::IfThenElse(hn::Lt(place, start), start, hn::IfThenElse(hn::Gt(place, end), end, place));
  }

  static HWY_INLINE hn::Vec<Whole> steps(V index, std::int64_t stride) {
    if constexpr (sizeof(T) == 4) {
      return hn::Mul(hn::ConvertTo(Whole{}, index), hn::Set(Whole{}, static_cast<std::int32_t>(stride)));
    } else {
      return hn::ConvertTo(Whole{}, hn::Mul(index, hn::Set(D{}, static_cast<T>(stride))));
    }
  }

  HWY_INLINE V share(int axis, int corner) const {
    return (corner >> axis & 1) != 0 ? fractions_[axis] : hn::Sub(hn::Set(D{}, 1), fractions_[axis]);
  }

  std::array<V, axes> fractions_;
};

/// The lanes in which `g` is not a selected zero. Unless it `selects`, that is all of them.
template <class V>
HWY_INLINE auto goes_on(V g, bool selects) {
  const auto is_stopped = same_bits(g, splat(g, -0.0));
  return selects ? hn::Not(is_stopped) : hn::Or(is_stopped, hn::Not(is_stopped));
}

template <class T, int axes>
void sample_vector(const kernels::Sampling<T>& s, const kernels::SamplingWork<T>& work, std::int64_t first) {
  const SampleCorners<T, axes> corners(s, work.image, first);
  for (std::int64_t plane = work.planes.begin; plane < work.planes.end; ++plane) {
    auto sum = hn::Zero(hn::ScalableTag<T>{});
    PULLBACK_UNROLLED for (int corner = 0; corner < 1 << axes; ++corner) {
      sum = hn::MulAdd(corners.weights[corner], corners.values_in(work.x + plane * s.plane_size(), corner), sum);
    }
    corners.lanes.store(sum, work.result + plane * s.samples + first);
  }
}

/// Lanes may meet at one element, so they add in turn. One that has nothing to add has −0.
template <class T, int axes>
void spread_vector(const kernels::Sampling<T>& s, const kernels::SamplingWork<T>& work, std::int64_t first) {
  using Corners = SampleCorners<T, axes>;
  using D = typename Corners::D;
  const Corners corners(s, work.image, first);
  std::array<std::array<hn::TFromD<typename Corners::Whole>, lanes_of<D>>, Corners::count> offsets;
  std::array<std::array<T, lanes_of<D>>, Corners::count> terms;
  for (int corner = 0; corner < Corners::count; ++corner)
    hn::StoreU(corners.offsets[corner], typename Corners::Whole{}, offsets[corner].data());
  const std::int64_t count = std::min(lanes_of<D>, s.samples - first);
  for (std::int64_t plane = work.planes.begin; plane < work.planes.end; ++plane) {
    const auto g = corners.lanes.load(work.g + plane * s.samples + first);
    const auto is_live = goes_on(g, work.selects);
    PULLBACK_UNROLLED for (int corner = 0; corner < Corners::count; ++corner) {
      const auto term = hn::Add(hn::Mul(g, corners.weights[corner]), hn::Zero(D{}));
      hn::StoreU(hn::IfThenElse(hn::And(is_live, corners.is_inside[corner]), term, splat(g, -0.0)), D{},
                 terms[corner].data());
    }
    T* const to = work.result + plane * s.plane_size();
    for (std::int64_t lane = 0; lane < count; ++lane) {
      PULLBACK_UNROLLED for (int corner = 0; corner < Corners::count; ++corner) to[offsets[corner][lane]] +=
          terms[corner][lane];
    }
  }
}

template <class T, int axes>
void slopes_of_vector(const kernels::Sampling<T>& s, const kernels::SamplingWork<T>& work, std::int64_t first) {
  using D = hn::ScalableTag<T>;
  const SampleCorners<T, axes> corners(s, work.image, first);
  std::array<hn::Vec<D>, 1 << axes> of_weights;
  of_weights.fill(hn::Zero(D{}));
  auto is_reached = hn::FirstN(D{}, 0);
  for (std::int64_t plane = work.planes.begin; plane < work.planes.end; ++plane) {
    const auto g = corners.lanes.load(work.g + plane * s.samples + first);
    const auto is_live = goes_on(g, work.selects);
    is_reached = hn::Or(is_reached, is_live);
    PULLBACK_UNROLLED for (int corner = 0; corner < 1 << axes; ++corner) {
      const auto values = hn::IfThenElseZero(is_live, corners.values_in(work.x + plane * s.plane_size(), corner));
      of_weights[corner] = hn::MulAdd(g, values, of_weights[corner]);
    }
  }
  for (int axis = 0; axis < axes; ++axis) {
    auto sum = hn::Zero(D{});
    for (int corner = 0; corner < 1 << axes; ++corner)
      sum = hn::MulAdd(of_weights[corner], corners.slope_along(axis, corner), sum);
    corners.lanes.store(hn::IfThenElse(is_reached, sum, splat(sum, -0.0)),
                        work.result + (axis * s.batch + work.image) * s.samples + first);
  }
}

template <class T>
void do_sampling(const kernels::Sampling<T>& s, const kernels::SamplingWork<T>& work) {
  auto of_vector = s.axes == 2 ? slopes_of_vector<T, 2> : slopes_of_vector<T, 3>;
  if (work.g == nullptr) of_vector = s.axes == 2 ? sample_vector<T, 2> : sample_vector<T, 3>;
  if (work.x == nullptr) of_vector = s.axes == 2 ? spread_vector<T, 2> : spread_vector<T, 3>;
  for (std::int64_t first = work.samples.begin; first < work.samples.end; first += lanes_for<T>)
    of_vector(s, work, first);
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

namespace {

template <class T>
void run_sampling(const Sampling<T>& s, const SamplingWork<T>& work) {
  static constexpr PerTarget<void(const Sampling<T>&, const SamplingWork<T>&)> targets =
      PULLBACK_PER_TARGET(do_sampling<T>);
  for_this_processor(targets)(s, work);
}

template <class T>
double sampling_nanoseconds(const Sampling<T>& s) {
  return static_cast<double>(s.batch * s.samples * (s.channels + 1) << s.axes) / 3;
}

/// Threads take blocks of samples, with all their channels.
template <class T>
void run_by_samples(const Sampling<T>& s, const SamplingWork<T>& all) {
  constexpr std::int64_t block = 256;
  const std::int64_t blocks = divide_up(s.samples, block);
  parallel_for(s.batch * blocks, sampling_nanoseconds(s), [&](std::int64_t task, std::int64_t end) {
    for (SamplingWork<T> work = all; task < end; ++task) {
      work.image = task / blocks;
      work.planes = {work.image * s.channels, (work.image + 1) * s.channels};
      work.samples = {task % blocks * block, std::min(task % blocks * block + block, s.samples)};
      run_sampling(s, work);
    }
  });
}

}  // namespace

template <class T>
void sample_linearly(const Sampling<T>& s, const T* x, T* y) {
  run_by_samples(s, {.x = x, .result = y});
}

// A plane has one owner, which takes its samples in order.
template <class T>
void spread_samples(const Sampling<T>& s, const T* g, bool selects, T* of_x) {
  parallel_for(s.batch * s.channels, sampling_nanoseconds(s), [&](std::int64_t begin, std::int64_t end) {
    SamplingWork<T> work{.g = g, .selects = selects, .result = of_x, .samples = {0, s.samples}};
    for (work.image = begin / s.channels; work.image * s.channels < end; ++work.image) {
      work.planes = Interval{begin, end}.within({work.image * s.channels, (work.image + 1) * s.channels});
      std::fill(of_x + work.planes.begin * s.plane_size(), of_x + work.planes.end * s.plane_size(), -T{});
      run_sampling(s, work);
    }
  });
}

template <class T>
void slopes_of_samples(const Sampling<T>& s, const T* x, const T* g, bool selects, T* of_places) {
  run_by_samples(s, {.x = x, .g = g, .selects = selects, .result = of_places});
}

template void sample_linearly(const Sampling<float>&, const float*, float*);
template void sample_linearly(const Sampling<double>&, const double*, double*);
template void spread_samples(const Sampling<float>&, const float*, bool, float*);
template void spread_samples(const Sampling<double>&, const double*, bool, double*);
template void slopes_of_samples(const Sampling<float>&, const float*, const float*, bool, float*);
template void slopes_of_samples(const Sampling<double>&, const double*, const double*, bool, double*);

}  // namespace pullback::kernels
#endif
