// Sums and means, and what all reductions share.
#include "ops/reductions/reductions.hpp"

#include <bit>
#include <cmath>
#include <pullback/ops/shapes.hpp>

#include "core/code_writer.hpp"
#include "core/finite.hpp"
#include "core/leaf.hpp"
#include "kernels/array/reduce.hpp"
#include "kernels/codegen/ordered_code.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"

namespace pullback {

using namespace detail;

namespace {

using FoldAxes = std::array<kernels::FoldAxis, max_rank>;

std::span<const kernels::FoldAxis> fold_axes_of(const Node& result, const Node& x, FoldAxes& storage) {
  const AxisSet folded = result.attributes.as<Reduction>().axes;
  Strides strides;
  copy_strides(strides, x);
  for (std::size_t axis = 0; axis < x.rank(); ++axis)
    storage[axis] = {x.extent(axis), strides[axis], has_axis(folded, axis)};
  return std::span(storage).first(x.rank());
}

// For a mean too. With a divisor that it holds exactly, an f32 rounds as the kernel's f64 does.
bool sum_code(CodeWriter& w, const Node& result, Inputs inputs) {
  const Node& x = *inputs[0];
  FoldAxes storage;
  const std::optional<kernels::Folding> shape = kernels::plain_folding(fold_axes_of(result, x, storage));
  const std::int64_t divisor = result.attributes.as<Reduction>().divisor;
  if (!is_coded(x.dtype) || x.size == 0 || !shape || divisor > 1 << 24 ||
      shape->length > std::min(kernels::most_coded_terms, kernels::chunk_for(shape->inner)))
    return false;
  const bool is_double = x.dtype == f64;
  const std::array sums{kernels::write_sums(w.code, is_double, w.read(0, x.shape), *shape)};
  w.write(divisor == 0 ? sums[0] : kernels::mapped(w.code, is_double, sums, [&](std::span<kernels::Bundle> total) {
    return kernels::write(kernels::Operation::divide, total[0],
                          kernels::write_number(total[0], static_cast<double>(divisor)));
  }));
  return true;
}

void sum_kernel(const Node& result, Inputs inputs) { fold_into(kernels::Fold::sum, result, *inputs[0]); }

void add_block_sums(const Node& result, const void* sums, std::int64_t count) {
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::fold(kernels::Fold::sum, static_cast<const T*>(sums), {1, count, 1}, result.elements<T>());
  });
}

std::optional<AxisFates> summed_axes(const Node& node) {
  const auto [axes, kept, divisor] = node.attributes.as<Reduction>();
  AxisFates fates{};
  for (std::size_t axis = 0; axis < max_rank; ++axis)
    fates[axis] = has_axis(axes, axis) ? summed_axis
                                       : axis - static_cast<std::size_t>(std::popcount(axes & ~kept & all_axes(axis)));
  return fates;
}

hlo::Value lowered_sum(const LoweredOp& op) {
  return hlo::reshape(hlo::sum(op.x[0], reduced_axes(op.node)), op.dims());
}

constexpr Op sum_op{
    .name = "sum",
    .kind = OpKind::linear,
    .batch = batch_reduction,
    .notation = {.form = Form::summation,
                 .text = "Σ_@ #0",
                 .latex = "\\sum_@ #0",
                 .settings = reduction_settings,
                 .axes = summed_axes},
    .shape = reduction_shape,
    .kernel = sum_kernel,
    .derivative = [](const RuleInputs& r) { return stretched(aligned(r.g, r.node), r.wanted_shape()); },
    .from_block_sums = add_block_sums,
    .needs_no_trap_guard = true,
    .onnx = {.write = [](OnnxWriter& w) { return export_reduction(w, "ReduceSum", w.x()); }},
    .code = sum_code,
    .stablehlo = {.write = lowered_sum},
};

std::int64_t divisor_of(const Node& node) { return node.attributes.as<Reduction>().divisor; }

void divide_sums(const Node& result) {
  const auto divisor = static_cast<double>(divisor_of(result));
  with_float_type(result.dtype, [&]<class T>(T) {
    for (T& total : std::span(result.elements<T>(), static_cast<std::size_t>(result.size)))
      total = static_cast<T>(total / divisor);
  });
}

/// Most losses end in a mean, whose gradient is then a plain number. Dividing that needs no op, unless one is watched
/// for.
Tensor divided(const Tensor& g, std::int64_t divisor) {
  const Node& node = node_of(g);
  if (!node.literal || node.has(trait::selective) || divisor == 0 || is_watched()) return g / divisor;
  return with_float_type(
      node.dtype, [&]<class T>(T) { return literal(*node.elements<T>() / static_cast<T>(divisor), node.dtype); });
}

constexpr Op mean_op{
    .name = "mean",
    .kind = OpKind::linear,
    .batch = batch_reduction,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          const auto [axes, kept, divisor] = node.attributes.as<Reduction>();
          return sum_over(x[0], {axes, kept}) / divisor;
        },
    .shape = reduction_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          sum_kernel(result, inputs);
          divide_sums(result);
        },
    .derivative =
        [](const RuleInputs& r) {
          return stretched(aligned(divided(r.g, divisor_of(r.node)), r.node), r.wanted_shape());
        },
    .from_block_sums =
        [](const Node& result, const void* sums, std::int64_t count) {
          add_block_sums(result, sums, count);
          divide_sums(result);
        },
    .needs_no_trap_guard = true,
    .code = sum_code,
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        return hlo::opaque(lowered_sum(op) /
                                           hlo::hidden(op.number(static_cast<double>(divisor_of(op.node)))));
                      }},
};

/// Where a sum has overflowed, its terms are divided first.
template <class T>
void recompute_overflowed_means(const Node& result, const Node& x) {
  const auto divisor = static_cast<double>(divisor_of(result));
  for_each_row<T>(result, x, [&](std::int64_t i, const T* row, std::int64_t length) {
    if (length == 0 || std::isfinite(result.elements<T>()[i])) return;
    double total = 0;
    for (const T term : std::span(row, row + length)) total += term / divisor;
    result.elements<T>()[i] = static_cast<T>(total);
  });
}

// The same mean, but finite wherever its terms are. It may read them twice, so it cannot be fused with their making.
constexpr Op centre_op = [] {
  Op op = mean_op;
  op.kernel = [](const Node& result, Inputs inputs) {
    mean_op.kernel(result, inputs);
    if (all_finite(result)) return;
    with_float_type(result.dtype, [&]<class T>(T) { recompute_overflowed_means<T>(result, *inputs[0]); });
  };
  op.from_block_sums = nullptr;
  op.needs_no_trap_guard = false;
  op.code = nullptr;
  op.stablehlo.write = [](const LoweredOp& lowered) {
    const hlo::Value shares = hlo::widest(lowered.x[0]) / static_cast<double>(divisor_of(lowered.node));
    const hlo::Value means = hlo::convert(hlo::sum(shares, reduced_axes(lowered.node)), lowered.scalar());
    return hlo::opaque(hlo::reshape(means, lowered.dims()));
  };
  return op;
}();

Tensor mean_over(const Tensor& x, Reduction reduction) {
  reduction.divisor = reduced_count(node_of(x), reduction.axes);
  return apply<mean_op>(Attributes::of(reduction), promote(x, Domain::floats, "mean"));
}

}  // namespace

std::int64_t detail::reduced_count(const Node& x, AxisSet axes) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) count *= has_axis(axes, axis) ? x.extent(axis) : 1;
  return count;
}

void detail::fold_into(kernels::Fold kind, const Node& result, const Node& x) {
  const auto fold = [&]<class T>(T) {
    if (result.size == 1 && x.layout == Layout::contiguous)
      return kernels::fold(kind, x.elements<T>(), {1, x.size, 1}, result.elements<T>());
    FoldAxes storage;
    kernels::fold_axes(kind, x.elements<T>(), fold_axes_of(result, x, storage), result.elements<T>());
  };
  if (result.dtype == i64) {
    fold(std::uint64_t{});
  } else {
    with_float_type(result.dtype, fold);
  }
}

void detail::reduction_shape(Node& result, Inputs inputs) {
  const auto reduction = result.attributes.as<Reduction>();
  result.shape = {};
  for (std::size_t axis = 0; axis < inputs[0]->rank(); ++axis) {
    if (!has_axis(reduction.axes, axis)) result.shape.push_back(inputs[0]->extent(axis));
    if (has_axis(reduction.kept, axis)) result.shape.push_back(1);
  }
}

Tensor detail::batch_reduction(const BatchedOp& b) {
  const auto [axes, kept, divisor] = b.node.attributes.as<Reduction>();
  return b.apply_to_all(Attributes::of(Reduction{axes << 1, kept << 1, divisor}));
}

std::string detail::reduction_settings(const Node& node) {
  const auto [axes, kept, divisor] = node.attributes.as<Reduction>();
  const Node& x = *node.inputs()[0];

  if (axes == all_axes(x.rank()) && kept == 0) return "";
  if (x.rank() == 2 && axes == 1 && kept == 0) return "rows";
  if (x.rank() == 2 && axes == 2 && kept == 2) return "columns";
  return axes == 0 ? "none" : axis_list("axes", axes & ~kept) + axis_list("kept", kept);
}

std::string detail::axis_list(std::string_view word, AxisSet axes) {
  std::string numbers;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    if (has_axis(axes, axis)) numbers += (numbers.empty() ? "" : ",") + std::to_string(axis);
  }
  return axes == 0 ? "" : sentence(word, "[", numbers, "]");
}

std::vector<std::int64_t> detail::reduced_axes(const Node& node) {
  std::vector<std::int64_t> axes;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    if (has_axis(node.attributes.as<Reduction>().axes, axis)) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return axes;
}

// To ONNX no axes means all, and only its sum takes them as an input.
OnnxWriter::Name detail::export_reduction(OnnxWriter& w, std::string_view type, OnnxWriter::Name x) {
  OnnxWriter::Integers axes = reduced_axes(w.node());
  if (axes.empty()) x = w.add("Unsqueeze", {x, w.integer(axes.emplace_back(0))});
  return w.in_own_shape(type == "ReduceSum" ? w.add(type, {x, w.integers([&](const Node&) { return axes; })})
                                            : w.add(type, {x}, {{"axes", axes}}));
}

OnnxWriter::Name detail::with_nans_kept(OnnxWriter& w, const OnnxWriter::Name& reduced) {
  if (!is_float(w.node().dtype)) return reduced;
  const auto nans = w.add("Where", {w.add("Equal", {w.x(), w.x()}), w.number(0), w.x()});
  return w.add("Add", {reduced, export_reduction(w, "ReduceSum", nans)});
}

Tensor detail::aligned(const Tensor& reduced, const Node& node) {
  const auto reduction = node.attributes.as<Reduction>();
  const AxisSet dropped = reduction.axes & ~reduction.kept;
  if ((dropped & (dropped + 1)) == 0) return reduced;  // Only leading axes are gone, and broadcasting restores those.
  Shape shape = node.inputs()[0]->shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(reduction.axes, axis)) shape.set(axis, 1);
  }
  return reshape(reduced, shape);
}

Tensor detail::sum_over(const Tensor& x, const Reduction& reduction) {
  return apply_promoted<sum_op, Domain::numbers>(Attributes::of(reduction), x);
}

// The mean is rounded, so the mean of what is left is taken off too. Then equal values give exactly 0.
Tensor detail::centred(const Tensor& x, AxisSet axes) {
  const Attributes reduction = Attributes::of(Reduction{axes, axes, reduced_count(node_of(x), axes)});
  const Tensor rough = x - apply_promoted<centre_op>(reduction, x.detach());
  return rough - apply_promoted<centre_op>(reduction, rough);
}

Tensor detail::sum_divided(const Tensor& x, std::int64_t divisor) {
  return apply<mean_op>(Attributes::of(Reduction{all_axes(node_of(x).rank()), 0, divisor}), x);
}

Tensor sum(const Tensor& x) { return sum_over(x, reduction_of(x, "sum")); }
Tensor sum(const Tensor& x, const Axes& axes, Flag keepdims) {
  return sum_over(x, reduction_of(x, axes, keepdims, "sum"));
}

Tensor mean(const Tensor& x) { return mean_over(x, reduction_of(x, "mean")); }
Tensor mean(const Tensor& x, const Axes& axes, Flag keepdims) {
  return mean_over(x, reduction_of(x, axes, keepdims, "mean"));
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  const Node& node = node_of(x, "sum_to");
  if (node.shape == shape) return unchanged(x);
  if (shape.size() > node.rank()) fail("sum_to", shape, " does not broadcast to ", node);
  const std::size_t lead = node.rank() - shape.size();
  Reduction reduction{all_axes(lead), 0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == node.extent(lead + axis)) continue;
    if (shape[axis] != 1) fail("sum_to", shape, " does not broadcast to ", node);
    reduction.kept |= 1U << (lead + axis);
  }
  reduction.axes |= reduction.kept;
  // A batch of one needs no sum, unless something is to show it.
  if (reduced_count(node, reduction.axes) == 1 && !node.tracked && is_float(node.dtype) && !is_half(node.dtype) &&
      node.layout == Layout::contiguous && !is_watched())
    return reshaped_in_order(x, shape);

  return sum_over(x, reduction);
}

}  // namespace pullback
