// Losses of a choice among classes.
#include "core/option_checks.hpp"
#include "kernels/network/softmax.hpp"
#include "ops/network/losses.hpp"
#include "ops/network/lowered_softmax.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The inputs are the logits, the labels, and for the slope the gradient of each row.
void likelihood_kernel(const Node& result, Inputs inputs) {
  const RowMajor logits(*inputs[0]), labels(*inputs[1]), g(*inputs.back());
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::normalise<T>(
        inputs.size() == 2 ? kernels::Normalise::cross_entropy : kernels::Normalise::cross_entropy_slope,
        {logits.elements<T>(), g.elements<T>(), labels.elements<std::int64_t>(), result.elements<T>()},
        {inputs[1]->size, inputs[0]->shape[-1], 1});
  });
}

/// A single label or gradient may stand for a C++ number, but each sample needs its own.
Tensor batch_rows(const BatchedOp& b) {
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < b.x.size(); ++i) inputs.push_back(b.full(i));
  return b.apply(inputs, {}, b.shape());
}

hlo::Value lowered_cross_entropy_slope(const LoweredOp& op) {
  const hlo::Value logits = op.x[0];
  const hlo::Dims last{logits.rank() - 1};
  const LoweredExponentials sum(logits, last);
  const hlo::Value divisor = hlo::restored(sum.divisor, logits, last);
  const hlo::Value slopes = (sum.terms - hlo::select(is_at_label(op.x[1], logits.dims()), divisor, 0)) / divisor;
  const hlo::Value g = hlo::restored(op.x[2], logits, last);
  return hlo::select(hlo::is_minus_zero(g), -0.0, hlo::plain_zeros(g * slopes));
}

constexpr Op cross_entropy_slope_op{
    .name = "cross_entropy_slope",
    .batch = batch_rows,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          Shape column = node.shape;
          column.set(-1, 1);
          return chain(reshape(x[2], column), softmax(x[0], -1) - one_hot_unchecked(x[1], node.shape[-1], node.dtype));
        },
    .kernel = likelihood_kernel,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .stablehlo = {.write = lowered_cross_entropy_slope},
};

// −log softmax(logits)[label] for each row.
constexpr Op cross_entropy_op{
    .name = "cross_entropy",
    .batch = batch_rows,
    .notation = {.compares = true},
    .shape = [](Node& result, Inputs inputs) { result.shape = inputs[1]->shape; },
    .kernel = likelihood_kernel,
    .derivative = [](const RuleInputs& r) { return apply<cross_entropy_slope_op>(r.x(0), r.x(1), r.g); },
    .reads = {reads_inputs},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto picked = w.add(
                       "GatherElements", {w.add("LogSoftmax", {w.x()}), w.add("Unsqueeze", {w.x(1), w.integer(-1)})},
                       {{"axis", -1}});
                   return w.in_own_shape(w.add("Neg", {picked}));
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const hlo::Value logits = op.x[0];
                        const hlo::Dims last{logits.rank() - 1};
                        const LoweredExponentials sum(logits, last);
                        const hlo::Value picked =
                            hlo::sum(hlo::select(is_at_label(op.x[1], logits.dims()), logits, 0), last);
                        return (sum.shift - picked) + hlo::log(sum.divisor);
                      }},
};

Tensor class_loss(const Tensor& given, const Tensor& targets, const ClassLossOptions& options, bool are_logits) {
  const char* const caller = are_logits ? "cross_entropy" : "nll_loss";
  const Node &node = node_of(given, caller), &wanted = node_of(targets, caller);
  const std::size_t axis = node.rank() > 1 ? 1 : 0;
  const bool is_soft = is_float(wanted.dtype) && wanted.shape == node.shape && node.rank() > 0;
  if (!is_soft && (node.rank() != wanted.rank() + 1 || (axis == 1 && node.extent(0) != wanted.extent(0)) ||
                   !std::equal(wanted.shape.begin() + axis, wanted.shape.end(), node.shape.begin() + axis + 1))) {
    fail(caller,
         "needs logits [rows, classes, ...] and labels [rows, ...], or chances in the shape of the logits, but got ",
         node, " and ", wanted);
  }
  const std::int64_t classes = node.extent(axis);
  const Tensor& weight = options.weight;
  if (weight.defined() && weight.shape() != Shape{classes})
    fail(caller, "needs a weight for each of ", classes, " classes, but got ", node_of(weight));
  const double smoothing = options.label_smoothing, spread = smoothing / static_cast<double>(classes);
  check_share(caller, "label_smoothing", smoothing);

  const auto classes_last = [&](const Tensor& x) { return node.rank() > 2 ? moved_axis(x, 1, node.rank() - 1) : x; };
  const Tensor scores = classes_last(promote(given, Domain::floats, caller));
  const auto against = [&](const Tensor& chances) {
    const Tensor logs = are_logits ? log_softmax(scores, -1) : scores;
    return -sum(weighted(weight.defined() ? chances * weight : chances, logs), -1);
  };
  if (is_soft) {
    if (options.ignore_index) fail(caller, "ignore_index is for labels, but the targets ", wanted, " are chances");
    const Tensor chances = classes_last(targets);
    return reduced_loss(against(smoothing == 0 ? chances : (1 - smoothing) * chances + spread), options.reduction);
  }

  const Tensor counts = options.ignore_index ? targets != *options.ignore_index : Tensor();
  const Tensor labels = counts.defined() ? where(counts, targets, 0) : targets;
  check_indices(labels, classes, IndexRole::label, caller);
  const Tensor shares = weight.defined() ? take_unchecked(weight, labels, 0) : Tensor();
  Tensor losses = are_logits ? apply<cross_entropy_op>(scores, labels)
                             : -squeeze(gather_unchecked(scores, unsqueeze(labels, -1), wanted.rank()), -1);
  if (shares.defined()) losses = weighted(shares, losses);
  if (smoothing > 0) losses = (1 - smoothing) * losses + against(constant_like(scores, {classes}, spread));
  if (counts.defined()) losses = where(counts, losses, 0);
  if (options.reduction != Reduce::mean || (!counts.defined() && !shares.defined()))
    return reduced_loss(losses, options.reduction);
  Tensor weights = shares.defined() ? shares : counts;
  if (shares.defined() && counts.defined()) weights = where(counts, shares, 0);
  return loss_total(losses) / loss_total(weights);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const ClassLossOptions& options) {
  return class_loss(logits, targets, options, true);
}

Tensor nll_loss(const Tensor& log_chances, const Tensor& targets, const ClassLossOptions& options) {
  return class_loss(log_chances, targets, options, false);
}

Tensor accuracy(const Tensor& scores, const Tensor& labels) {
  const Tensor values = promote(scores, Domain::floats, "accuracy").detach();
  const Tensor chosen = values.rank() >= 2 ? argmax(values, 1) : Tensor();
  if (!chosen.defined() || chosen.shape() != node_of(labels, "accuracy").shape) {
    fail("accuracy", "needs scores [B, classes, ...] and labels [B, ...], but got ", node_of(scores), " and ",
         node_of(labels, "accuracy"));
  }
  check_indices(labels, values.shape()[1], IndexRole::label, "accuracy");
  return mean(where(isnan(max(values, 1)), std::nan(""), (chosen == labels).to(f64)));
}

}  // namespace pullback
