#include <algorithm>
#include <cmath>

#include "kernels/parallel.hpp"
#include "kernels/reduce.hpp"
#include "kernels/simd_target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// Σ exp(x) = exp(shift) · total. The two stay apart, because shift + log(total) would round the logarithm away.
template <class T>
struct Exponentials {
  T shift;
  T total;

  /// What to take from x − shift for its log-probability. A row that is all −∞ stays so.
  T log_total() const { return total == 0 ? 0 : std::log(total); }
};

/// Also stores each exp(x − shift) in `terms`, unless that is null.
template <class T>
HWY_INLINE Exponentials<T> exponentials(const T* row, std::int64_t length, T* terms) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t chunk = 64 * lanes_of<D>;
  const T largest = fold_run<Larger>(row, length);
  const T shift = std::isinf(largest) ? 0 : largest;
  double total = 0;
  for (std::int64_t first = 0; first < length; first += chunk) {
    auto sum = hn::Zero(D{});
    for (std::int64_t i = first; i < std::min(length, first + chunk); i += lanes_of<D>) {
      const FirstLanes<D> lanes(std::min(lanes_of<D>, length - i));
      const auto term = simd::exp(hn::Sub(lanes.load(row + i), hn::Set(D{}, shift)));
      if (terms != nullptr) lanes.store(term, terms + i);
      sum = hn::Add(sum, lanes.select(term, hn::Zero(D{})));
    }
    total += static_cast<double>(fold_lanes(D{}, sum, Plus{}));
  }
  return {shift, static_cast<T>(total)};
}

template <class T>
void normalise_row(kernels::Normalise kind, const T* row, std::int64_t length, T* results) {
  using D = hn::ScalableTag<T>;
  const bool softmax = kind == kernels::Normalise::softmax;
  const Exponentials<T> sum = exponentials(row, length, softmax ? results : nullptr);
  if (kind == kernels::Normalise::logsumexp) {
    *results = sum.shift + std::log(sum.total);
    return;
  }
  const auto shift = hn::Set(D{}, sum.shift);
  const auto scale = hn::Set(D{}, softmax ? (sum.total == 0 ? T{1} : sum.total) : sum.log_total());
  for (std::int64_t i = 0; i < length; i += lanes_of<D>) {
    const FirstLanes<D> lanes(std::min(lanes_of<D>, length - i));
    lanes.store(softmax ? hn::Div(lanes.load(results + i), scale) : hn::Sub(hn::Sub(lanes.load(row + i), shift), scale),
                results + i);
  }
}

template <class T>
T row_likelihood(const T* row, std::int64_t length, std::int64_t label) {
  const Exponentials<T> sum = exponentials<T>(row, length, nullptr);
  return (sum.shift - row[label]) + sum.log_total();
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

double softmax_nanoseconds(std::int64_t rows, std::int64_t length) {
  return static_cast<double>(rows) * (25 + 0.7 * static_cast<double>(length));
}

}  // namespace

template <class T>
void normalise(Normalise kind, const T* values, std::int64_t rows, std::int64_t length, T* results) {
  static constexpr PerTarget<void(Normalise, const T*, std::int64_t, T*)> targets =
      PULLBACK_PER_TARGET(normalise_row<T>);
  const std::int64_t written = kind == Normalise::logsumexp ? 1 : length;
  parallel_for(rows, softmax_nanoseconds(rows, length), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      for_this_processor(targets)(kind, values + row * length, length, results + row * written);
    }
  });
}

template <class T>
void negative_log_likelihoods(const T* logits, const std::int64_t* labels, std::int64_t rows, std::int64_t length,
                              T* results) {
  static constexpr PerTarget<T(const T*, std::int64_t, std::int64_t)> targets = PULLBACK_PER_TARGET(row_likelihood<T>);
  parallel_for(rows, softmax_nanoseconds(rows, length), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      results[row] = for_this_processor(targets)(logits + row * length, length, labels[row]);
    }
  });
}

template void normalise(Normalise, const float*, std::int64_t, std::int64_t, float*);
template void normalise(Normalise, const double*, std::int64_t, std::int64_t, double*);
template void negative_log_likelihoods(const float*, const std::int64_t*, std::int64_t, std::int64_t, float*);
template void negative_log_likelihoods(const double*, const std::int64_t*, std::int64_t, std::int64_t, double*);

}  // namespace pullback::kernels
#endif
