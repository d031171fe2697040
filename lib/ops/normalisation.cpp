// Layer and RMS normalisation.
#include "ops/normalisation.hpp"
#include <cmath>
#include "core/layout.hpp"
#include "core/settings.hpp"
#include "ops/batching.hpp"
#include "ops/pointwise.hpp"
#include "ops/promotion.hpp"
#include "ops/reductions.hpp"
#include "pullback/pullback.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/normalisation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

/// Calls `body(lanes, i)` for each vector of a row.
template <class D, class Body>
HWY_INLINE void for_each_vector(std::int64_t length, Body body) {
  for (std::int64_t i = 0; i < length; i += lanes_of<D>) body(FirstLanes<D>(std::min(lanes_of<D>, length - i)), i);
}

/// The means of the two vectors that `terms` gives. In chunks, so that a long row's rounding stays small.
template <class D, class Terms>
HWY_INLINE std::array<double, 2> means_along(std::int64_t length, Terms terms) {
  constexpr std::int64_t chunk = 64 * lanes_of<D>;
  std::array<double, 2> totals{};
  for (std::int64_t first = 0; first < length; first += chunk) {
    auto a = hn::Zero(D{}), b = a;
    for_each_vector<D>(std::min(chunk, length - first), [&](const auto& lanes, std::int64_t i) {
      const auto pair = terms(lanes, first + i);
      a = hn::Add(a, lanes.select(pair[0], hn::Zero(D{})));
      b = hn::Add(b, lanes.select(pair[1], hn::Zero(D{})));
    });
    totals[0] += static_cast<double>(fold_lanes(D{}, a, Plus{}));
    totals[1] += static_cast<double>(fold_lanes(D{}, b, Plus{}));
  }
  return {totals[0] / static_cast<double>(length), totals[1] / static_cast<double>(length)};
}

/// Writes y = (x − centre) / spread or, given the gradient g of y, that of x: (g − mean g − y · mean(g y)) / spread.
/// If the squares leave the range of T, it writes nothing and returns false, unless it `must`.
template <class T>
HWY_INLINE bool standardise_row(const T* x, const T* g, T* results, std::int64_t length, double eps, bool centres,
                                bool must) {
  using D = hn::ScalableTag<T>;
  const auto all = [](double value) { return hn::Set(D{}, static_cast<T>(value)); };
  const auto rough = all(!centres ? 0 : means_along<D>(length, [&](const auto& lanes, std::int64_t i) {
    return std::array{lanes.load(x + i), hn::Zero(D{})};
  })[0]);
  // The mean is rounded, so the mean of what is left is taken off too. Then equal values give exactly 0.
  const auto [left, squares] = means_along<D>(length, [&](const auto& lanes, std::int64_t i) {
    const auto deviation = hn::Sub(lanes.load(x + i), rough);
    return std::array{deviation, hn::Mul(deviation, deviation)};
  });
  const double variance = std::max(centres ? squares - left * left : squares, 0.0) + eps;
  if (!must && !(std::isfinite(squares) && variance > 0x1p30 * std::numeric_limits<T>::min())) return false;
  const auto rest = all(centres ? left : 0), scale = all(1 / std::sqrt(variance));
  const auto y = [&](const auto& lanes, std::int64_t i) {
    return hn::Mul(hn::Sub(hn::Sub(lanes.load(x + i), rough), rest), scale);
  };
  if (g == nullptr) {
    for_each_vector<D>(length, [&](const auto& lanes, std::int64_t i) { lanes.store(y(lanes, i), results + i); });
    return true;
  }
  const auto means = means_along<D>(length, [&](const auto& lanes, std::int64_t i) {
    return std::array{lanes.load(g + i), hn::Mul(lanes.load(g + i), y(lanes, i))};
  });
  const auto shift = all(centres ? means[0] : 0), tilt = all(means[1]);
  for_each_vector<D>(length, [&](const auto& lanes, std::int64_t i) {
    const auto slope = hn::Mul(hn::NegMulAdd(y(lanes, i), tilt, hn::Sub(lanes.load(g + i), shift)), scale);
    lanes.store(hn::Add(slope, hn::Zero(D{})), results + i);  // Any zero here was computed.
  });
  return true;
}

/// The same on a copy that is scaled by a power of two, so that its largest element is near 1.
template <class T>
HWY_NOINLINE void standardise_scaled(const T* x, const T* g, T* results, std::int64_t length, double eps,
                                     bool centres) {
  T largest = 0;
  for (std::int64_t i = 0; i < length; ++i) largest = std::max(largest, std::abs(x[i]));
  const bool is_constant = centres && std::all_of(x, x + length, [&](T value) { return value - x[0] == 0; });
  const int exponent = is_constant || largest == 0 || std::isinf(largest) ? 0 : std::ilogb(largest);
  const kernels::Scratch<T> scaled(length);
  for (std::int64_t i = 0; i < length; ++i) scaled[i] = is_constant ? 0 : std::ldexp(x[i], -exponent);
  standardise_row(scaled.data(), g, results, length, std::ldexp(eps, -2 * exponent), centres, true);
  for (std::int64_t i = 0; g != nullptr && i < length; ++i) results[i] = std::ldexp(results[i], -exponent) + 0;
}

template <class T>
void standardise_rows(const T* x, const T* g, T* results, std::int64_t rows, std::int64_t length, T eps, bool centres) {
  for (std::int64_t row = 0; row < rows * length; row += length) {
    const T* const own = g == nullptr ? nullptr : g + row;
    if (own != nullptr && std::all_of(own, own + length, detail::is_selected_zero<T>)) {
      std::copy_n(own, length, results + row);
    } else if (!standardise_row(x + row, own, results + row, length, eps, centres, false)) {
      standardise_scaled(x + row, own, results + row, length, eps, centres);
    }
  }
}

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {

/// The inputs are x and eps, and for the slope, g.
template <bool centres>
void standardise(const Node& result, Inputs inputs) {
  const RowMajor x(*inputs[0]), g(*inputs.back());
  const std::int64_t length = result.shape[-1];
  with_float_type(result.dtype, [&]<class T>(T) {
    static constexpr kernels::PerTarget<void(const T*, const T*, T*, std::int64_t, std::int64_t, T, bool)> targets =
        PULLBACK_PER_TARGET(standardise_rows<T>);
    kernels::parallel_for(result.size / length, 0.5 * static_cast<double>(result.size),
                          [&](std::int64_t begin, std::int64_t end) {
                            const std::int64_t first = begin * length;
                            kernels::for_this_processor(targets)(
                                x.elements<T>() + first, inputs.size() == 3 ? g.elements<T>() + first : nullptr,
                                result.elements<T>() + first, end - begin, length, *inputs[1]->elements<T>(), centres);
                          });
  });
}

template <bool centres>
constexpr Op standardise_slope_op{
    .name = centres ? "layer_norm_slope" : "rms_norm_slope",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node&, std::span<const Tensor> operands) {
          const Tensor& g = operands[2];
          const Tensor x = centres ? centred(operands[0], 1U << (operands[0].rank() - 1)) : operands[0];
          const Tensor spread = sqrt(mean(square(x), -1, true) + operands[1]);
          const Tensor y = x / spread;
          return ((centres ? g - mean(g, -1, true) : g) - y * mean(g * y, -1, true)) / spread;
        },
    .kernel = standardise<centres>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

template <bool centres>
constexpr Op standardise_op{
    .name = centres ? "layer_norm" : "rms_norm",
    .batch = batch_leading_axes,
    .kernel = standardise<centres>,
    .derivative = [](const RuleInputs& r) { return apply<standardise_slope_op<centres>>(r.x(0), r.x(1), r.g); },
    .reads = {reads_inputs},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto mean_of = [&](const OnnxWriter::Name& x) {
                     return w.add("ReduceMean", {x}, {{"axes", OnnxWriter::Integers{-1}}});
                   };
                   const auto x = centres ? w.add("Sub", {w.x(), mean_of(w.x())}) : w.x();
                   return w.add("Div", {x, w.add("Sqrt", {w.add("Add", {mean_of(w.add("Mul", {x, x})), w.x(1)})})});
                 }},
};

template <const Op& op>
Tensor over_last_axes(const Tensor& x, const Shape& shape, const Tensor& weight, double eps) {
  const Node& node = node_of(x, op.name);
  check_not_negative(op.name, "eps", eps);
  if (shape.empty() || shape.size() > node.rank() ||
      !std::equal(shape.begin(), shape.end(), node.shape.end() - shape.size())) {
    fail(op.name, "the last axes of ", node, " are not ", shape);
  }
  std::vector<std::int64_t> rows;
  if (shape.size() > 1) rows = {extent_product(node, 0, node.rank() - shape.size()), checked_size(shape, op.name)};
  const Tensor y = reshaped(apply_promoted<op>({}, rows.empty() ? x : reshape(x, rows), eps), node.shape);
  return weight.defined() ? y * checked_shape(weight, shape, op.name, "weight") : y;
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias, double eps) {
  const Tensor y = over_last_axes<standardise_op<true>>(x, shape, weight, eps);
  return bias.defined() ? y + checked_shape(bias, shape, "layer_norm", "bias") : y;
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight, std::optional<double> eps) {
  return over_last_axes<standardise_op<false>>(x, shape, weight,
                                               eps.value_or(node_of(x, "rms_norm").dtype == f64 ? 0x1p-52 : 0x1p-23));
}

}  // namespace pullback
#endif
