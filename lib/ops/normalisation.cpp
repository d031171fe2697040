// Layer, RMS and batch normalisation.
#include <cmath>
#include "core/layout.hpp"
#include "core/settings.hpp"
#include "ops/promotion.hpp"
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

/// In chunks, so that a long row's rounding stays small.
template <class D, class Term>
HWY_INLINE hn::Vec<D> mean_along(std::int64_t length, Term term) {
  constexpr std::int64_t chunk = 64 * lanes_of<D>;
  double total = 0;
  for (std::int64_t first = 0; first < length; first += chunk) {
    auto sum = hn::Zero(D{});
    for_each_vector<D>(std::min(chunk, length - first), [&](const auto& lanes, std::int64_t i) {
      sum = hn::Add(sum, lanes.select(term(lanes, first + i), hn::Zero(D{})));
    });
    total += static_cast<double>(fold_lanes(D{}, sum, Plus{}));
  }
  return hn::Set(D{}, static_cast<hn::TFromD<D>>(total / static_cast<double>(length)));
}

/// Writes y = (x − centre) / spread or, given the gradient g of y, that of x: (g − mean g − y · mean(g y)) / spread.
template <class T>
void standardise_rows(const T* x, const T* g, T* results, std::int64_t rows, std::int64_t length, T eps, bool centres) {
  using D = hn::ScalableTag<T>;
  for (std::int64_t row = 0; row < rows * length; row += length) {
    const auto mean_of = [&](const T* values) {
      return centres ? mean_along<D>(length,
                                     [&](const auto& lanes, std::int64_t i) { return lanes.load(values + row + i); })
                     : hn::Zero(D{});
    };
    const auto centre = mean_of(x);
    const auto centred = [&](const auto& lanes, std::int64_t i) { return hn::Sub(lanes.load(x + row + i), centre); };
    const auto variance = mean_along<D>(
        length, [&](const auto& lanes, std::int64_t i) { return hn::Mul(centred(lanes, i), centred(lanes, i)); });
    const auto scale = hn::Set(D{}, 1 / std::sqrt(hn::GetLane(variance) + eps));
    if (g == nullptr) {
      for_each_vector<D>(length, [&](const auto& lanes, std::int64_t i) {
        lanes.store(hn::Mul(centred(lanes, i), scale), results + row + i);
      });
      continue;
    }
    const auto shift = mean_of(g);
    const auto tilt = hn::Mul(scale, mean_along<D>(length, [&](const auto& lanes, std::int64_t i) {
                                return hn::Mul(lanes.load(g + row + i), centred(lanes, i));
                              }));
    for_each_vector<D>(length, [&](const auto& lanes, std::int64_t i) {
      lanes.store(
          hn::Mul(hn::NegMulAdd(hn::Mul(centred(lanes, i), scale), tilt, hn::Sub(lanes.load(g + row + i), shift)),
                  scale),
          results + row + i);
    });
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
  const Adjacent x(*inputs[0]), g(*inputs.back());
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
    .notation = {.expansion =
                     [](const Node&, std::span<const Tensor> operands) {
                       const auto centred = [](const Tensor& x) { return centres ? x - mean(x, -1, true) : x; };
                       const Tensor x = centred(operands[0]);
                       const Tensor spread = sqrt(mean(square(x), -1, true) + operands[1]);
                       const Tensor y = x / spread;
                       return (centred(operands[2]) - y * mean(operands[2] * y, -1, true)) / spread;
                     }},
    .kernel = standardise<centres>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

template <bool centres>
constexpr Op standardise_op{
    .name = centres ? "layer_norm" : "rms_norm",
    .kernel = standardise<centres>,
    .derivative = [](const Rule& r) { return apply<standardise_slope_op<centres>>(r.x(0), r.x(1), r.g); },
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

const Tensor& checked_shape(const Tensor& given, const Shape& shape, std::string_view caller, std::string_view role) {
  if (given.shape() != shape) fail(caller, "the ", role, " must be ", shape, ", but is ", node_of(given));
  return given;
}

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
  const Tensor y = reshape(apply_promoted<op>({}, rows.empty() ? x : reshape(x, rows), eps), node.shape);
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

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Node& node = node_of(x, "batch_norm");
  check_not_negative("batch_norm", "eps", eps);
  if (node.rank() < 2) fail("batch_norm", "needs [batch, channels, ...], but got ", node);
  if (mean.defined() != variance.defined()) fail("batch_norm", "needs both the mean and the variance, or neither");
  if (!mean.defined() && node.size == node.extent(1) && node.size > 0)
    fail("batch_norm", "a batch's statistics need more than one value a channel, but the input is ", node);
  Shape column{node.extent(1)};
  while (column.size() + 1 < node.rank()) column.push_back(1);
  const auto by_channel = [&](const Tensor& given, std::string_view role) {
    return reshape(checked_shape(given, {node.extent(1)}, "batch_norm", role), column);
  };
  const auto average = [&](const Tensor& values) {
    return sum_to(values, column) / (node.size / std::max<std::int64_t>(node.extent(1), 1));
  };
  const Tensor centred = x - (mean.defined() ? by_channel(mean, "mean") : average(x));
  const Tensor spread = sqrt((mean.defined() ? by_channel(variance, "variance") : average(square(centred))) + eps);
  const Tensor y = weight.defined() ? centred * (by_channel(weight, "weight") / spread) : centred / spread;
  return bias.defined() ? y + by_channel(bias, "bias") : y;
}

}  // namespace pullback
#endif
