// Batch normalisation.
//
// With the batch's own statistics it is one op, whose results are the output, the mean and the variance. Where several
// processes share a batch, their sums must be joined part of the way through, so it is written in simpler ops. Those
// are also the fused op's expansion. With given statistics it is one pointwise op.
#include "core/option_checks.hpp"
#include "kernels/network/standardise.hpp"
#include "ops/network/normalisation.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/lowered_moments.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

const Node& checked_channels(const Tensor& x, double eps) {
  const Node& node = node_of(x, "batch_norm");
  check_not_negative("batch_norm", "eps", eps);
  if (node.rank() < 2) fail("batch_norm", "needs [batch, channels, ...], but got ", node);
  return node;
}

/// That of one value a channel, so that it broadcasts against `x`.
Shape channel_shape(const Node& x) { return column_of(x.extent(1), x.rank() - 1); }

Tensor by_channel(const Tensor& given, const Node& x, std::string_view role) {
  return reshaped(checked_shape(given, {x.extent(1)}, "batch_norm", role), channel_shape(x));
}

/// A batch in simpler ops, whose sums a team can join.
struct PlainBatch {
  PlainBatch(const Tensor& x, BatchTotal whole, const Operand& eps)
      : total(std::move(whole)), column(channel_shape(node_of(x))) {
    // The mean is rounded, so the mean of what is left is taken off too. Then equal values give exactly 0.
    const Tensor rough = average(x.detach());
    const Tensor nearly = x - rough;
    const Tensor rest = average(nearly);
    const Tensor deviations = nearly - rest;
    // Large deviations are scaled down before they are squared. The result does not depend on the scale.
    const Tensor scale = maximum(average(abs(deviations.detach())) * 0x1p-20, 1);
    const Tensor scaled = deviations / scale;
    const Tensor squares = average(square(scaled));
    const Tensor root = sqrt(squares + eps / square(scale));
    y = scaled / root;
    spread = root * scale;
    mean = rough + rest;
    variance = squares * square(scale);
  }

  Tensor average(const Tensor& values) const {
    const Tensor own = sum_to(values, column);
    return (total.join ? total.join(own) : own) / total.count;
  }
  Tensor in_column(const Tensor& vector) const { return reshaped(vector, column); }
  Tensor as_vector(const Tensor& each) const { return reshaped(each, {column[0]}); }
  std::vector<Tensor> results(const Tensor& weight, const Tensor& bias) const {
    return {y * in_column(weight) + in_column(bias), as_vector(mean), as_vector(variance)};
  }

  BatchTotal total;
  Shape column;
  Tensor y, spread, mean, variance;
};

BatchTotal own_total(const Tensor& x) { return {x.size() / std::max<std::int64_t>(x.shape()[1], 1)}; }

/// The inputs are x, eps, the weight, and the bias or for the slopes g.
template <bool slopes>
void batch_norm_kernel(const Node& result, Inputs inputs) {
  const RowMajor x(*inputs[0]), weight(*inputs[2]), last(*inputs[3]);
  with_float_type(inputs[0]->dtype, [&]<class T>(T) {
    const std::array<T*, 3> results = result_arrays<T, 3>(result, inputs);
    const auto arrays = standardising_arrays<slopes>(x.elements<T>(), *inputs[1]->elements<T>(), weight.elements<T>(),
                                                     last.elements<T>(), results);
    kernels::standardise_channels<T>(arrays, around(*inputs[0], 1));
  });
}

template <bool slopes>
hlo::Values lowered_batch_norm(const LoweredOp& op) {
  hlo::Dims axes = hlo::counted(1, op.x[0].rank());
  axes[0] = 0;
  const LoweredMoments channels(op.x[0], op.x[1], axes, true);
  if (slopes) {
    const LoweredMoments::Sums sums = channels.sums_of(op.x[3]);
    return {channels.gradient(op.x[3], sums, op.x[2]), hlo::plain_zeros(sums.along_y), sums.plain};
  }
  return {channels.y * channels.for_each_element(op.x[2]) + channels.for_each_element(op.x[3]),
          hlo::convert(channels.mean, op.x[0].scalar()), hlo::convert(channels.variance, op.x[0].scalar())};
}

constexpr SeveralResults slopes_of_batch{
    .types = array_and_two_vectors,
    .expansion =
        [](const Attributes&, std::span<const Tensor> x) {
          const PlainBatch batch(x[0], own_total(x[0]), x[1]);
          const Tensor& g = x[3];
          const Tensor of_weight = sum_to(chain(g, batch.y), batch.column);
          const Tensor of_bias = sum_to(g, batch.column);
          const Tensor of_x = chain(g - (of_bias + chain(of_weight, batch.y)) / batch.total.count,
                                    batch.in_column(x[2]) / batch.spread);
          return std::vector{of_x, batch.as_vector(of_weight), batch.as_vector(of_bias)};
        },
    .stablehlo = lowered_batch_norm<true>};

constexpr Op batch_norm_slopes_op{
    .name = "batch_norm_slopes",
    .several = &slopes_of_batch,
    .shape = tuple_shape,
    .kernel = batch_norm_kernel<true>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

constexpr SeveralResults batch_and_statistics{
    .types = array_and_two_vectors,
    .expansion = [](const Attributes&,
                    std::span<const Tensor> x) { return PlainBatch(x[0], own_total(x[0]), x[1]).results(x[2], x[3]); },
    .stablehlo = lowered_batch_norm<false>};

// Its last two results, the mean and the variance, are always detached.
constexpr Op batch_norm_op{
    .name = "batch_norm",
    .several = &batch_and_statistics,
    .shape = tuple_shape,
    .kernel = batch_norm_kernel<false>,
    .derivative = normalisation_rule<batch_norm_slopes_op>,
    .reads = {reads_first | reads_second | reads_third, 0, reads_first | reads_second | reads_third},
};

}  // namespace

Normalised detail::normalise_batch(const Tensor& x, const BatchTotal& total, const Tensor& weight, const Tensor& bias,
                                   double eps) {
  const Node& node = checked_channels(x, eps);
  if (total.count == 1) {
    fail("batch_norm", "a batch's statistics need more than one value a channel, but the input is ", node,
         ". If it is the short last batch of an epoch, use Batching::mini_batch(size).drop_last()");
  }
  const Shape channels{node.extent(1)};
  const auto given_or = [&](const Tensor& given, std::string_view role, int otherwise) {
    return given.defined() ? checked_shape(given, channels, "batch_norm", role)
                           : broadcast_to(convert(otherwise, {f64, true}), channels);
  };
  const std::array given{x, given_or(weight, "weight", 1), given_or(bias, "bias", 0)};
  const Promotion dtype = common_dtype(given, Domain::floats, "batch_norm");
  const std::array inputs{convert(x, dtype), convert(eps, dtype), convert(given[1], dtype), convert(given[2], dtype)};
  const auto detached = [](const auto& results) {
    return Normalised{results[0], results[1].detach(), results[2].detach()};
  };
  if (total.join || node.size == 0) return detached(PlainBatch(inputs[0], total, eps).results(inputs[2], inputs[3]));
  return detached(
      run_several(use<batch_norm_op>(),
                  std::array{&node_of(inputs[0]), &node_of(inputs[1]), &node_of(inputs[2]), &node_of(inputs[3])}, {}));
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Node& node = checked_channels(x, eps);
  if (mean.defined() != variance.defined()) fail("batch_norm", "needs both the mean and the variance, or neither");
  if (!mean.defined()) return normalise_batch(x, own_total(x), weight, bias, eps).y;
  const Tensor centre = by_channel(mean, node, "mean");
  const Tensor spread = sqrt(by_channel(variance, node, "variance") + eps);
  const Tensor scale = weight.defined() ? by_channel(weight, node, "weight") / spread : 1 / spread;
  return bias.defined() ? rescaled(x, centre, scale, by_channel(bias, node, "bias")) : rescaled(x, centre, scale, 0);
}

}  // namespace pullback
