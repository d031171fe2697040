// Softmax and its logarithms.
#include <cmath>
#include "core/failure.hpp"
#include "kernels/reduce.hpp"
#include "ops/pointwise.hpp"
#include "ops/reductions.hpp"

namespace pullback {

using namespace detail;

namespace {

template <kernels::Normalise kind>
void normalise_kernel(const Node& result, Inputs inputs) {
  const Node& x = *inputs[0];
  const AxisSet axes = result.attributes.as<Reduction>().axes;
  const RowMajor rows(x, with_axes_last(x, axes));
  const std::int64_t length = reduced_count(x, axes);
  with_float_type(result.dtype, [&]<class T>(T) {
    if (kind == kernels::Normalise::logsumexp) {
      return kernels::normalise(kind, rows.elements<T>(), result.size, length, result.elements<T>());
    }
    const kernels::Strided places = with_axes_last(result, axes);
    const kernels::Scratch<T> moved(places.is_contiguous() ? 0 : result.size);
    kernels::normalise(kind, rows.elements<T>(), result.size / length, length,
                       places.is_contiguous() ? result.elements<T>() : moved.data());
    if (!places.is_contiguous()) kernels::scatter_all(moved.data(), sizeof(T), places, result.data);
  });
}

/// The last axis goes without saying.
std::string softmax_settings(const Node& node) {
  const AxisSet axes = node.attributes.as<Reduction>().axes;
  return node.rank() == 0 || axes == 1U << (node.rank() - 1) ? "" : axis_list("axes", axes);
}

/// ONNX gives NaN where the whole axis is −∞.
OnnxWriter::Name export_softmax(OnnxWriter& w, std::string_view type, double when_masked) {
  const OnnxWriter::Integers axes = onnx_axes(w);
  if (axes.size() != 1) fail("onnx", "a softmax over several axes cannot be exported");
  const auto is_masked = w.add("Equal", {w.add("ReduceMax", {w.x()}, {{"axes", axes}}), w.number(-HUGE_VAL)});
  return w.add("Where", {is_masked, w.number(when_masked), w.add(type, {w.x()}, {{"axis", axes[0]}})});
}

/// Sums along the axes of `node`, and keeps them.
Tensor total(const Tensor& x, const Node& node) { return sum_over(x, node.attributes.as<Reduction>()); }

// (g − Σ g ⊙ y) ⊙ y
constexpr Op softmax_op{
    .name = "softmax",
    .batch = batch_reduction,
    .notation = {.text = "softmax_@(#0)", .latex = "\\operatorname{softmax}_@(#0)", .settings = softmax_settings},
    .kernel = normalise_kernel<kernels::Normalise::softmax>,
    .derivative = [](const RuleInputs& r) { return chain(r.g - total(chain(r.g, r.y()), r.node), r.y()); },
    .reads = {reads_result},
    .onnx = {.write = [](OnnxWriter& w) { return export_softmax(w, "Softmax", 0); }},
};

constexpr Op log_softmax_op{
    .name = "log_softmax",
    .batch = batch_reduction,
    .notation = {.text = "log_softmax_@(#0)",
                 .latex = "\\operatorname{log\\_softmax}_@(#0)",
                 .settings = softmax_settings},
    .kernel = normalise_kernel<kernels::Normalise::log_softmax>,
    .derivative = [](const RuleInputs& r) { return r.g - chain(total(r.g, r.node), exp(r.y())); },
    .reads = {reads_result},
    .onnx = {.write = [](OnnxWriter& w) { return export_softmax(w, "LogSoftmax", -HUGE_VAL); }},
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
    .onnx = {.write = [](OnnxWriter& w) { return export_reduction(w, "ReduceLogSumExp", w.x()); }},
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
