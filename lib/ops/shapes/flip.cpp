// Reversing the order along some axes, in one pass. The attribute is the set of those axes.
#include "core/layout.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/batching.hpp"
#include "pullback/creation.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor flipped_along(const Tensor& x, AxisSet axes);

void flip_kernel(const Node& result, Inputs inputs) {
  const Strides from = strides_of(*inputs[0]), to = strides_of(result);
  kernels::Box box;
  std::int64_t first = 0;
  for (std::size_t axis = 0; axis < result.rank(); ++axis) {
    const bool is_flipped = has_axis(result.attributes.as<AxisSet>(), axis);
    if (is_flipped) first += (result.extent(axis) - 1) * from[axis];
    box.append({result.extent(axis), is_flipped ? -from[axis] : from[axis], to[axis]});
  }
  const std::int64_t width = width_of(result.dtype);
  kernels::copy_all(box, width, inputs[0]->elements<std::byte>() + first * width, result.data);
}

Tensor flipped_by_lookups(const Node& node, std::span<const Tensor> x) {
  Tensor result = x[0];
  for (std::size_t axis = 0; axis < node.rank(); ++axis) {
    if (has_axis(node.attributes.as<AxisSet>(), axis))
      result = take_unchecked(result, arange(node.extent(axis) - 1, -1, -1), axis);
  }
  return result;
}

hlo::Value lowered_flip(const LoweredOp& op) {
  hlo::Dims axes;
  for (std::size_t axis = 0; axis < op.node.rank(); ++axis) {
    if (has_axis(op.node.attributes.as<AxisSet>(), axis)) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return hlo::reverse(op.x[0], axes);
}

constexpr Op flip_op{
    .name = "flip",
    .kind = OpKind::linear,
    .batch = [](const BatchedOp& b) { return flipped_along(b.x[0], b.node.attributes.as<AxisSet>() << 1U); },
    .expansion = flipped_by_lookups,
    .kernel = flip_kernel,
    .derivative = [](const RuleInputs& r) { return flipped_along(r.g, r.node.attributes.as<AxisSet>()); },
    .stablehlo = {.write = lowered_flip},
};

Tensor flipped_along(const Tensor& x, AxisSet axes) { return apply<flip_op>(Attributes::of(axes), x); }

}  // namespace

Tensor flip(const Tensor& x, const Axes& axes) {
  const AxisSet flipped = checked_axes(node_of(x, "flip"), axes, "flip");
  return flipped == 0 ? unchanged(x) : flipped_along(x, flipped);
}

}  // namespace pullback
