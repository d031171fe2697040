// Softmax and its logarithms.
#include "kernels/network/softmax.hpp"
#include <bit>
#include <cmath>
#include "core/failure.hpp"
#include "ops/network/lowered_softmax.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/support/batching.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The inputs are the values or, for a slope, the result and its gradient.
template <kernels::Normalise kind>
void normalise_kernel(const Node& result, Inputs inputs) {
  const Node& x = *inputs[0];
  const AxisSet axes = result.attributes.as<Reduction>().axes;
  const auto end = static_cast<std::size_t>(std::bit_width(axes));
  // Axes that are not side by side are moved to the end, and back.
  const bool is_run = std::has_single_bit(axes + (axes & -axes)) && x.size > 0;
  const bool reduces = kind == kernels::Normalise::logsumexp;
  const std::int64_t length = reduced_count(x, axes), inner = is_run ? extent_product(x, end, x.rank()) : 1;
  const RowMajor values(x, with_axes_last(x, is_run ? 0 : axes));
  std::optional<RowMajor> g;
  if (inputs.size() == 2) g.emplace(*inputs[1], with_axes_last(*inputs[1], is_run ? 0 : axes));
  with_float_type(result.dtype, [&]<class T>(T) {
    const kernels::Scratch<T> moved(is_run || reduces ? 0 : result.size);
    kernels::normalise<T>(kind,
                          {values.elements<T>(), (g ? *g : values).template elements<T>(), nullptr,
                           moved.data() != nullptr ? moved.data() : result.elements<T>()},
                          {result.size / (reduces ? 1 : length) / inner, length, inner});
    if (moved.data() != nullptr)
      kernels::scatter_all(moved.data(), sizeof(T), with_axes_last(result, axes), result.data);
  });
}

/// The last axis goes without saying.
std::string softmax_settings(const Node& node) {
  const AxisSet axes = node.attributes.as<Reduction>().axes;
  return node.rank() == 0 || axes == 1U << (node.rank() - 1) ? "" : axis_list("axes", axes);
}

/// ONNX gives NaN where the whole axis is −∞.
OnnxWriter::Name export_softmax(OnnxWriter& w, std::string_view type, double when_masked) {
  const OnnxWriter::Integers axes = reduced_axes(w.node());
  if (axes.size() != 1) fail("onnx", "a softmax over several axes cannot be exported");
  // Not by the maximum, which may pass over a NaN.
  const auto are_masked = w.cast(w.add("Equal", {w.x(), w.number(-HUGE_VAL)}), f32);
  const auto is_masked = w.cast(w.add("ReduceMin", {are_masked}, {{"axes", axes}}), boolean);
  return w.add("Where", {is_masked, w.number(when_masked), w.add(type, {w.x()}, {{"axis", axes[0]}})});
}

template <kernels::Normalise kind>
hlo::Value lowered_normalisation(const LoweredOp& op) {
  const hlo::Dims axes = reduced_axes(op.node);
  const LoweredExponentials sum(op.x[0], axes);
  if (kind == kernels::Normalise::logsumexp) return hlo::reshape(sum.shift + hlo::log(sum.total), op.dims());
  if (kind == kernels::Normalise::softmax) return hlo::opaque(sum.terms / hlo::restored(sum.divisor, op.x[0], axes));
  return sum.shifted - hlo::restored(hlo::log(sum.divisor), op.x[0], axes);
}

/// Sums along the axes of `node`, and keeps them.
Tensor total(const Tensor& x, const Node& node) { return sum_over(x, node.attributes.as<Reduction>()); }

// (g − Σ g ⊙ y) ⊙ y, from y and g.
constexpr Op softmax_slope_op{
    .name = "softmax_slope",
    .batch = batch_reduction,
    .expansion = [](const Node& node,
                    std::span<const Tensor> x) { return chain(x[1] - total(chain(x[1], x[0]), node), x[0]); },
    .kernel = normalise_kernel<kernels::Normalise::softmax_slope>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs},
};

constexpr Op log_softmax_slope_op{
    .name = "log_softmax_slope",
    .batch = batch_reduction,
    .expansion = [](const Node& node, std::span<const Tensor> x) { return x[1] - chain(total(x[1], node), exp(x[0])); },
    .kernel = normalise_kernel<kernels::Normalise::log_softmax_slope>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs},
};

constexpr Op softmax_op{
    .name = "softmax",
    .batch = batch_reduction,
    .notation = {.text = "softmax_@(#0)", .latex = "\\operatorname{softmax}_@(#0)", .settings = softmax_settings},
    .kernel = normalise_kernel<kernels::Normalise::softmax>,
    .derivative = [](const RuleInputs& r) { return apply<softmax_slope_op>(r.node.attributes, r.y(), r.g); },
    .reads = {reads_result},
    .onnx = {.write = [](OnnxWriter& w) { return export_softmax(w, "Softmax", 0); }},
    .stablehlo = {.write = lowered_normalisation<kernels::Normalise::softmax>},
};

constexpr Op log_softmax_op{
    .name = "log_softmax",
    .batch = batch_reduction,
    .notation = {.text = "log_softmax_@(#0)",
                 .latex = "\\operatorname{log\\_softmax}_@(#0)",
                 .settings = softmax_settings},
    .kernel = normalise_kernel<kernels::Normalise::log_softmax>,
    .derivative = [](const RuleInputs& r) { return apply<log_softmax_slope_op>(r.node.attributes, r.y(), r.g); },
    .reads = {reads_result},
    .onnx = {.write = [](OnnxWriter& w) { return export_softmax(w, "LogSoftmax", -HUGE_VAL); }},
    .stablehlo = {.write = lowered_normalisation<kernels::Normalise::log_softmax>},
};

// The slope is softmax(x). As exp(x − y) it would be wrong for large x, where y has rounded.
constexpr Op logsumexp_op{
    .name = "logsumexp",
    .batch = batch_reduction,
    .notation = {.text = "logsumexp_@(#0)", .latex = "\\operatorname{logsumexp}_@(#0)", .settings = reduction_settings},
    .shape = reduction_shape,
    .kernel = normalise_kernel<kernels::Normalise::logsumexp>,
    .derivative =
        [](const RuleInputs& r) {
          const AxisSet axes = r.node.attributes.as<Reduction>().axes;
          return chain(aligned(r.g, r.node), apply<softmax_op>(Attributes::of(Reduction{axes, axes}), r.x()));
        },
    .reads = {reads_first},
    .onnx = {.write = [](OnnxWriter& w) { return with_nans_kept(w, export_reduction(w, "ReduceLogSumExp", w.x())); }},
    .stablehlo = {.write = lowered_normalisation<kernels::Normalise::logsumexp>},
};

}  // namespace

Tensor softmax(const Tensor& x, Index axis) {
  return apply_promoted<softmax_op>(Attributes::of(reduction_of(x, axis.value, true, "softmax")), x);
}

Tensor log_softmax(const Tensor& x, Index axis) {
  return apply_promoted<log_softmax_op>(Attributes::of(reduction_of(x, axis.value, true, "log_softmax")), x);
}

Tensor logsumexp(const Tensor& x) {
  return apply_promoted<logsumexp_op>(Attributes::of(reduction_of(x, "logsumexp")), x);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, Flag keepdims) {
  return apply_promoted<logsumexp_op>(Attributes::of(reduction_of(x, axes, keepdims, "logsumexp")), x);
}

}  // namespace pullback
