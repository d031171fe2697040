#include "core/settings.hpp"
#include "ops/normalisation.hpp"
#include "ops/views.hpp"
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
Shape channel_shape(const Node& x) {
  Shape column{x.extent(1)};
  while (column.size() + 1 < x.rank()) column.push_back(1);
  return column;
}

Tensor by_channel(const Tensor& given, const Node& x, std::string_view role) {
  return reshaped(checked_shape(given, {x.extent(1)}, "batch_norm", role), channel_shape(x));
}

Tensor with_weight_and_bias(const Tensor& deviations, const Tensor& spread, const Tensor& weight, const Tensor& bias) {
  const Node& x = node_of(deviations);
  const Tensor y = weight.defined() ? deviations * (by_channel(weight, x, "weight") / spread) : deviations / spread;
  return bias.defined() ? y + by_channel(bias, x, "bias") : y;
}

}  // namespace

Normalised detail::normalise_batch(const Tensor& x, const BatchTotal& total, const Tensor& weight, const Tensor& bias,
                                   double eps) {
  const Node& node = checked_channels(x, eps);
  if (total.count == 1) {
    fail("batch_norm", "a batch's statistics need more than one value a channel, but the input is ", node,
         ". If it is the short last batch of an epoch, use Batching::mini_batch(size).drop_last()");
  }
  const Shape column = channel_shape(node);
  const auto average = [&](const Tensor& values) {
    const Tensor own = sum_to(values, column);
    return (total.join ? total.join(own) : own) / total.count;
  };
  // The mean is rounded, so the mean of what is left is taken off too. Then equal values give exactly 0.
  const Tensor rough = average(x.detach());
  const Tensor nearly = x - rough, rest = average(nearly), deviations = nearly - rest;
  // Large deviations are scaled down before they are squared. The result does not depend on the scale.
  const Tensor scale = maximum(average(abs(deviations.detach())) * 0x1p-20, 1);
  const Tensor scaled = deviations / scale, variance = average(square(scaled));
  const Tensor y = with_weight_and_bias(scaled, sqrt(variance + eps / square(scale)), weight, bias);
  return {y, rough + rest.detach(), variance.detach() * square(scale)};
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Node& node = checked_channels(x, eps);
  if (mean.defined() != variance.defined()) fail("batch_norm", "needs both the mean and the variance, or neither");
  if (!mean.defined())
    return normalise_batch(x, {node.size / std::max<std::int64_t>(node.extent(1), 1)}, weight, bias, eps).y;
  return with_weight_and_bias(x - by_channel(mean, node, "mean"), sqrt(by_channel(variance, node, "variance") + eps),
                              weight, bias);
}

}  // namespace pullback
