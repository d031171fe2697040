// Layer, group and RMS normalisation.
#include "ops/network/normalisation.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "core/option_checks.hpp"
#include "kernels/network/standardise.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/reductions/lowered_moments.hpp"
#include "ops/reductions/reductions.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/results.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The inputs are x and eps, and for the slope, g.
template <bool centres>
void standardise(const Node& result, Inputs inputs) {
  const RowMajor x(*inputs[0]), last(*inputs.back());
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::standardise_rows<T>({x.elements<T>(), nullptr, nullptr, *inputs[1]->elements<T>(), centres,
                                  result.elements<T>(), inputs.size() == 3 ? last.elements<T>() : nullptr},
                                 result.size / result.shape[-1], result.shape[-1]);
  });
}

template <bool centres>
hlo::Value lowered_standardising(const LoweredOp& op) {
  const LoweredMoments rows(op.x[0], op.x[1], {op.x[0].rank() - 1}, centres);
  return op.x.size() == 2 ? rows.y : rows.gradient(op.x[2], rows.sums_of(op.x[2]));
}

/// √(mean x² + eps). Large rows are scaled down before they are squared, which equations need not show.
Tensor spread_of_rows(const Tensor& x, const Tensor& eps) {
  if (is_for_equations()) return sqrt(mean(square(x), -1, true) + eps);
  const Tensor scale = maximum(mean(abs(x.detach()) * 0x1p-20, -1, true), 1);
  return scale * sqrt(mean(square(x / scale), -1, true) + eps / scale / scale);
}

template <bool centres>
constexpr Op standardise_slope_op{
    .name = centres ? "layer_norm_slope" : "rms_norm_slope",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node&, std::span<const Tensor> operands) {
          const Tensor& g = operands[2];
          const Tensor x = centres ? centred(operands[0], 1U << (operands[0].rank() - 1)) : operands[0];
          const Tensor spread = spread_of_rows(x, operands[1]);
          const Tensor y = x / spread;
          return ((centres ? g - mean(g, -1, true) : g) - y * mean(g * y, -1, true)) / spread;
        },
    .kernel = standardise<centres>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .stablehlo = {.write = lowered_standardising<centres>},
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
    .stablehlo = {.write = lowered_standardising<centres>},
};

/// The gradients of x, the weight and the bias, from x, eps, the weight and g. The first `batched` axes are not summed.
template <bool centres>
std::vector<Tensor> affine_slopes(std::span<const Tensor> x, std::size_t batched) {
  const Tensor& g = x[3];
  const Reduction rows{all_axes(node_of(g).rank() - 1) & ~all_axes(batched), 0};
  const auto over_rows = [&](const Tensor& terms) { return rows.axes == 0 ? terms : sum_over(terms, rows); };
  return {apply<standardise_slope_op<centres>>(x[0], x[1], chain(g, x[2])),
          over_rows(chain(g, apply<standardise_op<centres>>(x[0], x[1]))), over_rows(g)};
}

template <bool centres>
constexpr SeveralResults slopes_of_affine{
    .types = array_and_two_vectors,
    .batch =
        [](const BatchedOp& b) {
          Shape row = column_of(b.size, b.node.inputs()[0]->rank());
          row.push_back(b.node.inputs()[2]->size);
          const Tensor weight = b.is_batched(2) ? reshape(b.x[2], row) : b.x[2];
          return affine_slopes<centres>(std::array{b.full(0), b.x[1], weight, b.full(3)}, 1);
        },
    .expansion = [](const Attributes&, std::span<const Tensor> x) { return affine_slopes<centres>(x, 0); }};

template <bool centres>
constexpr Op affine_slopes_op{
    .name = centres ? "affine_layer_norm_slopes" : "affine_rms_norm_slopes",
    .several = &slopes_of_affine<centres>,
    .shape = tuple_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (inputs[2]->size == 0) return;  // Every result is then empty, though the tuple is not.
          const RowMajor x(*inputs[0]), weight(*inputs[2]), g(*inputs[3]);
          with_float_type(inputs[0]->dtype, [&]<class T>(T) {
            const auto [of_x, of_weight, of_bias] = result_arrays<T, 3>(result, inputs);
            kernels::standardise_rows<T>({x.elements<T>(), weight.elements<T>(), nullptr, *inputs[1]->elements<T>(),
                                          centres, of_x, g.elements<T>(), of_weight, of_bias},
                                         inputs[0]->size / inputs[2]->size, inputs[2]->size);
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

template <bool centres>
Tensor affine_expansion(std::span<const Tensor> x) {
  const Tensor scaled = apply<standardise_op<centres>>(x[0], x[1]) * x[2];
  return x.size() == 4 ? scaled + x[3] : scaled;
}

// The inputs are x, eps, the weight and any bias.
template <bool centres>
constexpr Op affine_op{
    .name = centres ? "affine_layer_norm" : "affine_rms_norm",
    .batch =
        [](const BatchedOp& b) {
          if (!b.is_batched(2) && !b.is_batched(b.x.size() - 1)) return b.apply(b.x, {}, b.shape());
          PoolVector<Tensor> inputs{b.full(0), b.x[1]};
          for (std::size_t i = 2; i < b.x.size(); ++i) inputs.push_back(b.aligned(i));
          return affine_expansion<centres>(inputs);
        },
    .expansion = [](const Node&, std::span<const Tensor> x) { return affine_expansion<centres>(x); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor x(*inputs[0]), weight(*inputs[2]), last(*inputs.back());
          with_float_type(result.dtype, [&]<class T>(T) {
            kernels::standardise_rows<T>(
                {x.elements<T>(), weight.elements<T>(), inputs.size() == 4 ? last.elements<T>() : nullptr,
                 *inputs[1]->elements<T>(), centres, result.elements<T>()},
                result.size / inputs[2]->size, inputs[2]->size);
          });
        },
    .derivative = normalisation_rule<affine_slopes_op<centres>>,
    .reads = {reads_first | reads_second | reads_third, 0, reads_first | reads_second | reads_third},
};

// For groups, x is [samples, groups, channels, length], and the weight and bias are [groups, channels, 1].

Tensor standardised_groups(const Tensor& x, const Tensor& eps) {
  return reshape(apply<standardise_op<true>>(flatten(x, -2), eps), x.shape());
}

Tensor group_expansion(std::span<const Tensor> x) { return standardised_groups(x[0], x[1]) * x[2] + x[3]; }

/// From x, eps, the weight and g. The gradients of the weight and bias are those of each sample.
std::vector<Tensor> group_slopes(std::span<const Tensor> x) {
  const Tensor& g = x[3];
  const Tensor of_x = apply<standardise_slope_op<true>>(flatten(x[0], -2), x[1], flatten(chain(g, x[2]), -2));
  return {reshape(of_x, g.shape()), sum(chain(g, standardised_groups(x[0], x[1])), -1, true), sum(g, -1, true)};
}

/// The inputs of either op, with the weight and any bias in shapes that broadcast against a batch of x.
std::array<Tensor, 4> batched_groups(const BatchedOp& b) {
  const auto aligned = [&](std::size_t i) {
    if (b.node.inputs()[i]->rank() == 4) return b.full(i);
    return b.is_batched(i) ? unsqueeze(b.x[i], 1) : b.x[i];
  };
  return {b.full(0), b.x[1], aligned(2), aligned(3)};
}

template <bool slopes>
void group_kernel(const Node& result, Inputs inputs) {
  const RowMajor x(*inputs[0]), weight(*inputs[2]), last(*inputs[3]);
  const Shape& shape = inputs[0]->shape;
  with_float_type(inputs[0]->dtype, [&]<class T>(T) {
    const std::array<T*, 3> results =
        slopes ? result_arrays<T, 3>(result, inputs) : std::array<T*, 3>{result.elements<T>()};
    const auto arrays = standardising_arrays<slopes>(x.elements<T>(), *inputs[1]->elements<T>(), weight.elements<T>(),
                                                     last.elements<T>(), results);
    kernels::standardise_groups<T>(arrays, shape[0], shape[1], shape[2], shape[3]);
  });
}

constexpr SeveralResults slopes_of_groups{
    .types =
        [](const Attributes&, Inputs x) {
          const DType dtype = x[0]->dtype;
          Shape sums = x[0]->shape;
          sums.set(-1, 1);
          return PoolVector<TensorType>{{x[0]->shape, dtype}, {sums, dtype}, {sums, dtype}};
        },
    .batch = [](const BatchedOp& b) { return group_slopes(batched_groups(b)); },
    .expansion = [](const Attributes&, std::span<const Tensor> x) { return group_slopes(x); }};

constexpr Op group_slopes_op{
    .name = "group_norm_slopes",
    .several = &slopes_of_groups,
    .shape = tuple_shape,
    .kernel = group_kernel<true>,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

constexpr Op group_op{
    .name = "group_norm",
    .batch = [](const BatchedOp& b) { return group_expansion(batched_groups(b)); },
    .expansion = [](const Node&, std::span<const Tensor> x) { return group_expansion(x); },
    .kernel = group_kernel<false>,
    .derivative = normalisation_rule<group_slopes_op>,
    .reads = {reads_first | reads_second | reads_third, 0, reads_first | reads_second | reads_third},
};

template <bool centres>
Tensor over_last_axes(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias, double eps) {
  const std::string_view name = standardise_op<centres>.name;
  const Node& node = node_of(x, name);
  check_not_negative(name, "eps", eps);
  if (shape.empty() || shape.size() > node.rank() ||
      !std::equal(shape.begin(), shape.end(), node.shape.end() - shape.size()))
    fail(name, "the last axes of ", node, " are not ", shape);
  const std::int64_t length = checked_size(shape, name);
  const Tensor rows = shape.size() == 1 ? x : reshape(x, {extent_product(node, 0, node.rank() - shape.size()), length});
  const auto as_row = [&](const Tensor& given, std::string_view role) {
    return reshaped(checked_shape(given, shape, name, role), {length});
  };
  if (!weight.defined()) {
    const Tensor y = apply_promoted<standardise_op<centres>>({}, rows, eps);
    return reshaped(bias.defined() ? y + as_row(bias, "bias") : y, node.shape);
  }
  const Tensor gain = as_row(weight, "weight");
  return reshaped(bias.defined() ? apply_promoted<affine_op<centres>>({}, rows, eps, gain, as_row(bias, "bias"))
                                 : apply_promoted<affine_op<centres>>({}, rows, eps, gain),
                  node.shape);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias, double eps) {
  return over_last_axes<true>(x, shape, weight, bias, eps);
}

Tensor group_norm(const Tensor& x, Index groups, const Tensor& weight, const Tensor& bias, double eps) {
  const Node& node = node_of(x, "group_norm");
  check_not_negative("group_norm", "eps", eps);
  if (node.rank() < 2 || groups < 1 || node.extent(1) % groups != 0)
    fail("group_norm", "needs [batch, channels, ...] with channels that divide into ", groups, " groups, but got ",
         node);
  const Shape column{groups, node.extent(1) / groups, 1};
  const Tensor runs = reshape(x, {node.extent(0), groups, column[1], extent_product(node, 2, node.rank())});
  const auto by_channel = [&](const Tensor& given, std::string_view role) {
    return reshaped(checked_shape(given, {node.extent(1)}, "group_norm", role), column);
  };
  // The fused kernel pays only where a channel fills a vector or two.
  if (weight.defined() && bias.defined() && runs.shape()[3] >= 12 && node.size > 0) {
    return reshape(apply_promoted<group_op>({}, runs, eps, by_channel(weight, "weight"), by_channel(bias, "bias")),
                   node.shape);
  }
  const Tensor y = reshape(apply_promoted<standardise_op<true>>({}, flatten(runs, -2), eps), runs.shape());
  const Tensor scaled = weight.defined() ? y * by_channel(weight, "weight") : y;
  return reshape(bias.defined() ? scaled + by_channel(bias, "bias") : scaled, node.shape);
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight, std::optional<double> eps) {
  const bool takes_weights_dtype = node_of(x, "rms_norm").has(trait::weak) && weight.defined();
  const DType dtype = takes_weights_dtype ? weight.dtype() : x.dtype();
  return over_last_axes<false>(x, shape, weight, {}, eps.value_or(dtype == f64 ? 0x1p-52 : 0x1p-23));
}

}  // namespace pullback
