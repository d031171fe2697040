// Normalisation and dropout as layers.
#include "core/op.hpp"
#include "core/option_checks.hpp"
#include "nn/team_share.hpp"
#include "nn/team_sum.hpp"
#include "nn/weights.hpp"
#include "ops/network/normalisation.hpp"
#include "ops/shapes/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback::nn {

using namespace detail;

LayerNorm::LayerNorm(const Shape& shape, const NormOptions& options)
    : weight(options.affine ? add_parameter("weight", ones(shape, options.dtype)) : Parameter()),
      bias(options.affine ? add_parameter("bias", zeros(shape, options.dtype)) : Parameter()),
      shape_(shape),
      eps_(options.eps.value_or(1e-5)) {
  check_positive("LayerNorm", "the number of elements", checked_size(shape, "LayerNorm"));
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(x, shape_, if_present(weight), if_present(bias), eps_);
}

RmsNorm::RmsNorm(Index width, const NormOptions& options)
    : weight(options.affine ? add_parameter("weight", ones({width}, options.dtype)) : Parameter()),
      shape_{positive("RmsNorm", "width", width)},
      eps_(options.eps) {}

Tensor RmsNorm::forward(const Tensor& x) const { return rms_norm(x, shape_, if_present(weight), eps_); }

GroupNorm::GroupNorm(Index groups, Index channels, const NormOptions& options)
    : weight(options.affine ? add_parameter("weight", ones({channels}, options.dtype)) : Parameter()),
      bias(options.affine ? add_parameter("bias", zeros({channels}, options.dtype)) : Parameter()),
      groups_(positive("GroupNorm", "groups", groups)),
      channels_(positive("GroupNorm", "channels", channels)),
      eps_(options.eps.value_or(1e-5)) {
  if (channels % groups != 0) fail("GroupNorm", groups, " groups do not divide ", channels, " channels");
}

Tensor GroupNorm::forward(const Tensor& x) const {
  const Node& node = node_of(x, "GroupNorm");
  if (node.rank() < 2 || node.extent(1) != channels_)
    fail("GroupNorm", "needs [batch, ", channels_, ", ...], but got ", node);
  return group_norm(x, groups_, if_present(weight), if_present(bias), eps_);
}

BatchNorm::BatchNorm(Index channels, const BatchNormOptions& options)
    : weight(options.affine ? add_parameter("weight", ones({channels}, options.dtype)) : Parameter()),
      bias(options.affine ? add_parameter("bias", zeros({channels}, options.dtype)) : Parameter()),
      running_mean(
          add_buffer("running_mean", zeros({positive("BatchNorm", "channels", channels)}, widened(options.dtype)))),
      running_var(add_buffer("running_var", ones({channels}, widened(options.dtype)))),
      num_batches_tracked(add_buffer("num_batches_tracked", zeros({}, i64))),
      options_(options) {
  check_share("BatchNorm", "momentum", options.momentum);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  const Node& node = node_of(x, "BatchNorm");
  const std::int64_t channels = running_mean.value().size();
  if (node.rank() < 2 || node.extent(1) != channels)
    fail("BatchNorm", "needs [batch, ", channels, ", ...], but got ", node);
  if (!training() || modes.is_noiseless)
    return batch_norm(x, running_mean, running_var, if_present(weight), if_present(bias), options_.eps);
  if (modes.sample != nullptr)
    fail("BatchNorm", "in training it needs a whole batch, not one graph for each sample. Use LayerNorm, or eval()");
  BatchTotal total{node.size / channels};
  if (modes.share != nullptr)
    total = {std::llround(team_sum(scalar(static_cast<double>(total.count))).item()), team_sum};
  const Normalised batch = normalise_batch(x, total, if_present(weight), if_present(bias), options_.eps);
  if (modes.checking) return batch.y;
  const NoGrad no_grad;
  const DType dtype = running_mean.value().dtype();
  const auto count = static_cast<double>(total.count);
  const Tensor variance = (batch.variance * (count / (count - 1))).to(dtype);
  const Tensor is_usable = sum(variance) < HUGE_VAL;
  const auto blend = [&](const Tensor& running, const Tensor& latest) {
    return where(is_usable, (1 - options_.momentum) * running + options_.momentum * reshaped(latest, {channels}),
                 running);
  };
  // All three are made before any is assigned, in case memory runs out.
  const Tensor next_mean = blend(running_mean, batch.mean.to(dtype)), next_var = blend(running_var, variance);
  num_batches_tracked.assign(num_batches_tracked.value() + is_usable);
  running_mean.assign(next_mean);
  running_var.assign(next_var);
  return batch.y;
}

Dropout::Dropout(double p, Rng& rng) : p_(p) {
  check_share("Dropout", "p", p);
  if (p > 0) generator_ = add_generator("generator", rng);
}

Tensor Dropout::forward(const Tensor& x) const {
  if (!is_active()) return unchanged(x);
  Rng rng = generator_.next();
  return dropout(x, p_, rng);
}

Tensor Dropout2d::forward(const Tensor& x) const {
  Shape shape = node_of(x, "Dropout2d").shape;
  if (shape.size() < 3) fail("Dropout2d", "needs [batch, channels, ...], but got ", node_of(x));
  if (!is_active()) return unchanged(x);
  for (std::size_t axis = 2; axis < shape.size(); ++axis) shape.set(axis, 1);
  const Tensor factors = Dropout::forward(ones(shape, x.dtype() == f64 ? f64 : f32));
  return where(factors == 0, 0, x * factors);
}

}  // namespace pullback::nn
