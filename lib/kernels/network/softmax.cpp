// Each formula is written once, for a *line*: the elements that are normalised together. A line either lies along the
// lanes, so that its sums cross them, or has one lane to itself beside other lines. The largest element is subtracted
// before any exponential is taken.
#include "kernels/network/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "base/memory_pool.hpp"
#include "base/parallel.hpp"
#include "kernels/matmul/pack-inl.hpp"
#include "kernels/simd/elementary-inl.hpp"
#include "kernels/simd/selected_zeros-inl.hpp"
#include "kernels/simd/simd_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

using kernels::Normalise;

/// One line of adjacent elements. What is known of the line is held in every lane.
template <class D>
struct AdjacentLine {
  using V = hn::Vec<D>;
  static constexpr std::int64_t chunk = 64 * lanes_of<D>;

  template <class Body>
  HWY_INLINE void for_each(std::int64_t begin, std::int64_t end, Body body) const {
    for_each_vector<D>(end - begin, [&](const auto& lanes, std::int64_t i) { body(lanes, begin + i); });
  }
  HWY_INLINE V sum_across(V x) const { return hn::SumOfLanes(D{}, x); }
  HWY_INLINE V max_across(V x) const { return hn::MaxOfLanes(D{}, x); }
  HWY_INLINE void store_one(V x, hn::TFromD<D>* to) const { *to = hn::GetLane(x); }
  HWY_INLINE V load_one(const hn::TFromD<D>* from) const { return hn::Set(D{}, *from); }
  /// Calls `visit(lane, i)` with the place of each line's label.
  template <class Visit>
  HWY_INLINE void for_each_label(const std::int64_t* labels, Visit visit) const {
    visit(0, *labels);
  }

  std::int64_t length;
};

/// A line in each lane.
template <class D>
struct LinePerLane {
  using V = hn::Vec<D>;
  static constexpr std::int64_t chunk = 64;

  template <class Body>
  HWY_INLINE void for_each(std::int64_t begin, std::int64_t end, Body body) const {
    for (std::int64_t i = begin; i < end; ++i) body(lanes, i * stride);
  }
  HWY_INLINE V sum_across(V x) const { return x; }
  HWY_INLINE V max_across(V x) const { return x; }
  HWY_INLINE void store_one(V x, hn::TFromD<D>* to) const { lanes.store(x, to); }
  HWY_INLINE V load_one(const hn::TFromD<D>* from) const { return lanes.load(from); }
  template <class Visit>
  HWY_INLINE void for_each_label(const std::int64_t* labels, Visit visit) const {
    for (std::int64_t lane = 0; lane < count; ++lane) visit(lane, labels[lane] * stride + lane);
  }

  std::int64_t count, length, stride;
  FirstLanes<D> lanes{count};
};

/// In three levels, so that a long line's rounding stays small.
template <template <class> class Line, class D, class Term>
HWY_INLINE hn::Vec<D> sum_along(const Line<D>& line, Term term) {
  constexpr std::int64_t chunk = Line<D>::chunk;
  const auto nothing = hn::Set(D{}, -hn::TFromD<D>{0});
  auto total = nothing, part = nothing;
  for (std::int64_t begin = 0; begin < line.length; begin += chunk) {
    auto sum = nothing;
    line.for_each(begin, std::min(line.length, begin + chunk), [&](const auto& lanes, std::int64_t i) {
      sum = hn::Add(sum, lanes.select(term(lanes, i), nothing));
    });
    part = hn::Add(part, sum);
    if (begin % (128 * chunk) != 127 * chunk) continue;
    total = hn::Add(total, part);
    part = nothing;
  }
  return line.sum_across(hn::Add(total, part));
}

/// Σ exp(x) = exp(shift) · total. The two stay apart, because shift + log(total) would round the logarithm away.
template <class V>
struct Exponentials {
  /// These two leave a line that is all −∞ as it is.
  HWY_INLINE V divisor() const { return hn::IfThenElse(hn::Eq(total, splat(total, 0)), splat(total, 1), total); }
  HWY_INLINE V log_total() const { return simd::log(divisor()); }

  V shift, total;
};

/// Also stores each exp(x − shift) in `terms`, if it `keeps` them.
template <bool keeps, template <class> class Line, class D, class T>
HWY_INLINE Exponentials<hn::Vec<D>> exponentials(const Line<D>& line, const T* x, T* terms) {
  const auto lowest = hn::Set(D{}, -std::numeric_limits<T>::infinity());
  auto largest = lowest;  // A NaN may be lost here, but not from the total.
  line.for_each(0, line.length, [&](const auto& lanes, std::int64_t i) {
    kernels::prefetch(x + i + 4 * lanes_of<D>);
    largest = hn::Max(largest, lanes.select(lanes.load(x + i), lowest));
  });
  largest = line.max_across(largest);
  const auto shift = hn::IfThenElseZero(hn::IsFinite(largest), largest);
  return {shift, sum_along(line, [&](const auto& lanes, std::int64_t i) {
            const auto term = simd::exp(lanes.select(hn::Sub(lanes.load(x + i), shift), hn::Zero(D{})));
            if constexpr (keeps) lanes.store(term, terms + i);
            return term;
          })};
}

bool gives_one_for_each_line(Normalise kind) {
  return kind == Normalise::logsumexp || kind == Normalise::cross_entropy;
}

template <template <class> class Line, class D, class T>
HWY_INLINE void normalise_line(Normalise kind, const Line<D>& line, const T* x, const T* g, const std::int64_t* labels,
                               T* results) {
  const auto write = [&](auto value) {
    line.for_each(0, line.length,
                  [&](const auto& lanes, std::int64_t i) { lanes.store(value(lanes, i), results + i); });
  };
  const auto by_lane = [](auto value) {
    std::array<T, lanes_of<D>> lanes;
    hn::StoreU(value, D{}, lanes.data());
    return lanes;
  };
  if (kind == Normalise::softmax || kind == Normalise::cross_entropy_slope) {
    const auto divisor = exponentials<true>(line, x, results).divisor();
    const auto share = [&](const auto& lanes, std::int64_t i) { return hn::Div(lanes.load(results + i), divisor); };
    if (kind == Normalise::softmax) return write(share);
    line.for_each_label(labels, [&, totals = by_lane(divisor)](std::int64_t lane, std::int64_t i) {
      results[i] -= totals.data()[lane];
    });
    write([&, gradient = line.load_one(g)](const auto& lanes, std::int64_t i) {
      return chained(gradient, share(lanes, i));
    });
  } else if (kind == Normalise::softmax_slope) {
    const auto less = negated(sum_along(
        line, [&](const auto& lanes, std::int64_t i) { return chained(lanes.load(g + i), lanes.load(x + i)); }));
    write([&](const auto& lanes, std::int64_t i) {
      return chained(hn::Add(lanes.load(g + i), less), lanes.load(x + i));
    });
  } else if (kind == Normalise::log_softmax_slope) {
    const auto less = negated(sum_along(line, [&](const auto& lanes, std::int64_t i) { return lanes.load(g + i); }));
    write([&](const auto& lanes, std::int64_t i) {
      return hn::Add(lanes.load(g + i), chained(less, simd::exp(lanes.load(x + i))));
    });
  } else {
    const auto sum = exponentials<false>(line, x, results);
    if (kind == Normalise::logsumexp) return line.store_one(hn::Add(sum.shift, simd::log(sum.total)), results);
    const auto logarithm = sum.log_total();
    if (kind == Normalise::cross_entropy) {
      return line.for_each_label(
          labels, [&, shifts = by_lane(sum.shift), logarithms = by_lane(logarithm)](std::int64_t lane, std::int64_t i) {
            results[lane] = (shifts.data()[lane] - x[i]) + logarithms.data()[lane];
          });
    }

    write([&](const auto& lanes, std::int64_t i) { return hn::Sub(hn::Sub(lanes.load(x + i), sum.shift), logarithm); });
  }
}

template <class T>
HWY_NOINLINE void normalise_columns(Normalise kind, std::int64_t count, std::int64_t length, std::int64_t stride,
                                    const kernels::SoftmaxArrays<T>& arrays) {
  const auto [x, g, labels, results] = arrays;
  normalise_line(kind, LinePerLane<hn::ScalableTag<T>>{count, length, stride}, x, g, labels, results);
}

/// The lines from `begin` to `end`, in the order of their first elements.
template <class T>
void normalise_lines(Normalise kind, const kernels::SoftmaxArrays<T>& arrays, const kernels::Folding& shape,
                     std::int64_t begin, std::int64_t end) {
  using D = hn::ScalableTag<T>;
  constexpr std::int64_t lanes = lanes_of<D>, longest_turned = 6 * lanes;
  const auto [outer, length, inner] = shape;
  const bool reduces = gives_one_for_each_line(kind);
  const bool has_labels = kind == Normalise::cross_entropy || kind == Normalise::cross_entropy_slope;
  // Short rows are turned into columns, so that no sum crosses lanes and one logarithm serves them all.
  const bool turns = inner == 1 && outer >= lanes && length <= longest_turned && kind != Normalise::softmax_slope &&
                     kind != Normalise::log_softmax_slope;
  for (std::int64_t line = begin, count = 1; line < end; line += count) {
    const std::int64_t at = inner == 1 ? line * length : line / inner * length * inner + line % inner;
    const auto [x, g, labels, results] =
        kernels::SoftmaxArrays<T>{arrays.values + at, arrays.gradient + (has_labels ? line : at),
                                  arrays.labels + (has_labels ? line : 0), arrays.results + (reduces ? line : at)};
    if (turns) {
      count = std::min(lanes, end - line);
      alignas(64) std::array<T, longest_turned * lanes> turned, made;
      pack(kernels::Matrix<T>{x, 1, length}, length, count, turned.data(), lanes);
      normalise_columns<T>(kind, count, length, lanes, {turned.data(), g, labels, reduces ? results : made.data()});
      if (!reduces) pack(kernels::Matrix<T>{made.data(), 1, lanes}, count, length, results, length);
    } else if (inner == 1) {
      normalise_line(kind, AdjacentLine<D>{length}, x, g, labels, results);
    } else {
      count = std::min({lanes, end - line, inner - line % inner});
      normalise_columns<T>(kind, count, length, inner, {x, g, labels, results});
    }
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

template <class T>
void normalise(Normalise kind, const SoftmaxArrays<T>& arrays, Folding shape) {
  static constexpr PerTarget<void(Normalise, const SoftmaxArrays<T>&, const Folding&, std::int64_t, std::int64_t)>
      targets = PULLBACK_PER_TARGET(normalise_lines<T>);
  const std::int64_t lines = shape.outer * shape.inner;
  if (constexpr std::int64_t piece = 8192; kind == Normalise::logsumexp && lines == 1 && shape.length > 4 * piece) {
    const std::int64_t whole = shape.length / piece;
    const Scratch<T> parts(whole + 1);
    const T* const rest = arrays.values + whole * piece;
    normalise<T>(kind, {arrays.values, arrays.values, nullptr, parts.data()}, {whole, piece, 1});
    normalise<T>(kind, {rest, rest, nullptr, parts.data() + whole}, {1, shape.length % piece, 1});
    return normalise<T>(kind, {parts.data(), parts.data(), nullptr, arrays.results}, {1, whole + 1, 1});
  }
  const double each = (shape.inner == 1 ? 20 : 3) + 0.12 * static_cast<double>(shape.length) * sizeof(T);
  parallel_for(lines, static_cast<double>(lines) * each, [&](std::int64_t begin, std::int64_t end) {
    for_this_processor(targets)(kind, arrays, shape, begin, end);
  });
}

template void normalise(Normalise, const SoftmaxArrays<float>&, Folding);
template void normalise(Normalise, const SoftmaxArrays<double>&, Folding);

}  // namespace pullback::kernels
#endif
