// The largest and smallest elements, and where they are.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/support/batching.hpp"

namespace pullback {

using namespace detail;

namespace {

using kernels::Fold;

void nonempty_reduction_shape(Node& result, Inputs inputs) {
  if (reduced_count(*inputs[0], result.attributes.as<Reduction>().axes) == 0)
    fail(result.op->name, "an empty axis has no largest or smallest element: ", *inputs[0]);
  reduction_shape(result, inputs);
}

template <Fold kind, class T>
const T* extreme_integer(const T* row, std::int64_t length) {
  return kind == Fold::max ? std::max_element(row, row + length) : std::min_element(row, row + length);
}

template <Fold kind>
OnnxWriter::Name export_extreme(OnnxWriter& w) {
  return with_nans_kept(w, export_reduction(w, kind == Fold::max ? "ReduceMax" : "ReduceMin", w.x()));
}

/// ONNX's own may pass over a NaN, so the first of those is looked for too.
template <Fold kind>
OnnxWriter::Name export_position(OnnxWriter& w) {
  const auto axes = reduced_axes(w.node());
  const auto position_of = [&](std::string_view type, const OnnxWriter::Name& x) {
    if (axes.size() == 1) return w.in_own_shape(w.add(type, {x}, {{"axis", axes[0]}}));
    return w.in_own_shape(w.add(type, {w.add("Reshape", {x, w.integer(-1)})}));
  };
  auto position = position_of(kind == Fold::max ? "ArgMax" : "ArgMin", w.x());
  if (!is_float(w.node().inputs()[0]->dtype)) return position;
  const auto nans = w.cast(w.add("IsNaN", {w.x()}), f32);
  const auto has_nan = w.cast(export_reduction(w, "ReduceMax", nans), boolean);
  return w.add("Where", {has_nan, position_of("ArgMax", nans), position});
}

template <Fold kind>
constexpr Op extreme_op{
    .name = kind == Fold::max ? "max" : "min",
    .batch = batch_reduction,
    .notation = {.text = kind == Fold::max ? "max_@(#0)" : "min_@(#0)",
                 .latex = kind == Fold::max ? "\\max_@(#0)" : "\\min_@(#0)",
                 .settings = reduction_settings},
    .shape = nonempty_reduction_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (is_float(result.dtype)) return fold_into(kind, result, *inputs[0]);
          with_type(result.dtype, [&]<class T>(T) {
            for_each_row<T>(result, *inputs[0], [&](std::int64_t i, const T* row, std::int64_t length) {
              result.elements<T>()[i] = *extreme_integer<kind>(row, length);
            });
          });
        },
    // Ties share the gradient equally, which does not depend on the order of the elements.
    .derivative =
        [](const RuleInputs& r) {
          const Tensor winners = indicator_of_extreme(r.x(), aligned(r.y(), r.node));
          const AxisSet axes = r.node.attributes.as<Reduction>().axes;
          return chain_constant(chain_divide(aligned(r.g, r.node), sum_over(winners, {axes, axes})), winners);
        },
    .reads = {reads_first | reads_result},
    .onnx = {.write = export_extreme<kind>, .needs_numbers = true},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const auto extreme = kind == Fold::max ? hlo::largest : hlo::smallest;
                        return hlo::reshape(extreme(op.x[0], reduced_axes(op.node)), op.dims());
                      }},
};

template <Fold kind>
hlo::Value lowered_position(const LoweredOp& op) {
  const hlo::Value x = op.x[0];
  const hlo::Dims axes = reduced_axes(op.node);
  const hlo::Type type{hlo::Scalar::i64, x.dims()};
  hlo::Value places = hlo::zeros(op.function(), type);
  for (const std::int64_t axis : axes)
    places = places * static_cast<double>(x.extent(axis)) + hlo::iota(op.function(), type, axis);
  const hlo::Values starts{kind == Fold::max ? hlo::least_of(x) : hlo::most_of(x), hlo::most_of(places)};
  return hlo::reshape(hlo::reduce({x, places}, starts, axes, hlo::first_extreme(kind == Fold::max))[1], op.dims());
}

template <Fold kind>
constexpr Op position_op{
    .name = kind == Fold::max ? "argmax" : "argmin",
    .batch = batch_reduction,
    .notation = {.text = kind == Fold::max ? "argmax_@(#0)" : "argmin_@(#0)",
                 .latex = kind == Fold::max ? "\\operatorname*{argmax}_@(#0)" : "\\operatorname*{argmin}_@(#0)",
                 .settings = reduction_settings},
    .shape =
        [](Node& result, Inputs inputs) {
          nonempty_reduction_shape(result, inputs);
          result.dtype = i64;
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Node& x = *inputs[0];
          auto* const positions = result.elements<std::int64_t>();
          with_type(x.dtype, [&]<class T>(T) {
            if constexpr (std::floating_point<T>) {
              const RowMajor rows(x, with_axes_last(x, result.attributes.as<Reduction>().axes));
              kernels::find_extremes(kind, rows.elements<T>(), result.size, x.size / result.size, positions);
            } else {
              for_each_row<T>(result, x, [&](std::int64_t i, const T* row, std::int64_t length) {
                positions[i] = extreme_integer<kind>(row, length) - row;
              });
            }
          });
        },
    .onnx = {.write = export_position<kind>, .needs_numbers = true},
    .stablehlo = {.write = lowered_position<kind>},
};

template <const Op& op>
Tensor over_all(const Tensor& x) {
  return apply_promoted<op, Domain::any>(Attributes::of(reduction_of(x, op.name)), x);
}

template <const Op& op>
Tensor over(const Tensor& x, const Axes& axes, bool keepdims) {
  return apply_promoted<op, Domain::any>(Attributes::of(reduction_of(x, axes, keepdims, op.name)), x);
}

}  // namespace

Tensor max(const Tensor& x) { return over_all<extreme_op<Fold::max>>(x); }
Tensor max(const Tensor& x, const Axes& axes, Flag keepdims) { return over<extreme_op<Fold::max>>(x, axes, keepdims); }
Tensor min(const Tensor& x) { return over_all<extreme_op<Fold::min>>(x); }
Tensor min(const Tensor& x, const Axes& axes, Flag keepdims) { return over<extreme_op<Fold::min>>(x, axes, keepdims); }
Tensor argmax(const Tensor& x) { return over_all<position_op<Fold::max>>(x); }
Tensor argmax(const Tensor& x, Index axis, Flag keepdims) {
  return over<position_op<Fold::max>>(x, axis.value, keepdims);
}
Tensor argmin(const Tensor& x) { return over_all<position_op<Fold::min>>(x); }
Tensor argmin(const Tensor& x, Index axis, Flag keepdims) {
  return over<position_op<Fold::min>>(x, axis.value, keepdims);
}

Tensor any(const Tensor& x) { return sum(x.to(boolean)) > 0; }
Tensor any(const Tensor& x, const Axes& axes, Flag keepdims) { return sum(x.to(boolean), axes, keepdims) > 0; }
Tensor all(const Tensor& x) { return !any(!x.to(boolean)); }
Tensor all(const Tensor& x, const Axes& axes, Flag keepdims) { return !any(!x.to(boolean), axes, keepdims); }

}  // namespace pullback
