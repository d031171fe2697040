// Ops that read their input's elements in another order, without a copy.
#include "ops/shapes/views.hpp"

#include <algorithm>
#include <numeric>
#include <pullback/ops/reductions.hpp>

#include "core/code_writer.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "ops/support/batching.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor pass_gradient(const RuleInputs& r) { return r.wanted == 0 ? r.g : Tensor{}; }

std::string shape_settings(const Node& node) { return to_string(node.shape); }

constexpr Op identity_op{
    .name = "identity",
    .kind = OpKind::linear,
    .batch = batch_leading_axes,
    .notation = {.form = Form::identity},
    .view = same_view,
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
    .stablehlo = {.write = lower_as_input},
};

constexpr Op depend_op{
    .name = "depend",
    .kind = OpKind::linear,
    .batch = [](const BatchedOp& b) { return depend(b.full(0), b.x[1]); },
    .notation = {.form = Form::identity},
    .view = same_view,
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
    .stablehlo = {.write = lower_as_input},
};

// It has no rule, so its result is never tracked.
constexpr Op detach_op{
    .name = "detach",
    .batch = batch_leading_axes,
    .notation = {.form = Form::identity},
    .view = same_view,
    .onnx = {.write = export_as_input},
    .stablehlo = {.write = lower_as_input},
};

constexpr Op copy_op{
    .name = "copy",
    .kind = OpKind::linear,
    .batch = [](const BatchedOp& b) { return contiguous(b.x[0]); },
    .notation = {.form = Form::identity},
    .kernel = [](const Node& result,
                 Inputs inputs) { kernels::gather_all(source_of(*inputs[0], result.shape), result.data); },
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
    .code =
        [](CodeWriter& w, const Node& result, Inputs) {
          if (!is_coded(result.dtype)) return false;
          w.write(w.read(0, result.shape));
          return true;
        },
    .stablehlo = {.write = lower_as_input},
};

/// None unless it only adds or drops axes of extent 1.
std::optional<AxisFates> reshaped_axes(const Node& node) {
  const Node& x = *node.inputs()[0];
  AxisFates fates{};
  for (std::size_t axis = 0, next = 0; axis < x.rank(); ++axis) {
    while (next < node.rank() && node.extent(next) == 1) ++next;
    if (x.extent(axis) != 1 && (next == node.rank() || node.extent(next) != x.extent(axis) || x.size == 0))
      return std::nullopt;
    fates[axis] = x.extent(axis) == 1 ? summed_axis : next++;
  }
  return fates;
}

/// For shapes of one size.
bool only_adds_unit_axes(const Shape& from, const Shape& to) {
  std::size_t matched = 0;
  for (const std::int64_t extent : to) {
    if (matched < from.size() && extent == from[matched]) ++matched;
  }
  return matched == from.size();
}

// Its input is strided only if it adds axes of extent 1.
constexpr Op reshape_op{
    .name = "reshape",
    .kind = OpKind::linear,
    .batch = [](const BatchedOp& b) { return reshape(b.x[0], b.shape()); },
    .notation = {.form = Form::linear,
                 .text = "reshape(#0, @)",
                 .latex = "\\operatorname{reshape}(#0, @)",
                 .settings = shape_settings,
                 .axes = reshaped_axes},
    .view = [](Node& result, const Node& input) -> std::int64_t {
      if (input.layout == Layout::contiguous) {
        set_row_major(result.strides, result.shape);
      } else {
        result.strides.fill(0);
      }
      for (std::size_t axis = 0, next = 0; input.layout == Layout::strided && axis < input.rank(); ++axis) {
        if (input.extent(axis) == 1) continue;
        while (result.extent(next) == 1) ++next;
        result.strides[next++] = input.strides[axis];
      }
      return 0;
    },
    .derivative = [](const RuleInputs& r) { return reshape(r.g, r.wanted_shape()); },
    .onnx = {.write = [](OnnxWriter& w) { return w.in_own_shape(w.x()); }},
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::reshape(op.x[0], op.dims()); }},
};

constexpr Op broadcast_op{
    .name = "broadcast_to",
    .kind = OpKind::linear,
    .batch = [](const BatchedOp& b) { return broadcast_to(b.aligned(0), b.shape()); },
    .notation = {.form = Form::broadcast,
                 .text = "broadcast(#0, @)",
                 .latex = "\\operatorname{broadcast}(#0, @)",
                 .settings = shape_settings},
    .view = [](Node& result, const Node& input) -> std::int64_t {
      result.strides = broadcast_strides(input, result.shape);
      return 0;
    },
    .derivative = [](const RuleInputs& r) { return sum_to(r.g, r.wanted_shape()); },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   return w.add("Expand", {w.x(), w.shape()});
                 }},
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::broadcast(op.x[0], op.dims()); }},
};

constexpr Op transpose_op{
    .name = "transpose",
    .kind = OpKind::linear,
    .batch = batch_leading_axes,
    .notation = {.form = Form::transpose},
    .shape =
        [](Node& result, Inputs inputs) {
          const Node& x = *inputs[0];
          if (x.rank() < 2) fail("transpose", "needs at least two axes, but the tensor is ", x);
          result.shape.set(-1, x.shape[-2]);
          result.shape.set(-2, x.shape[-1]);
        },
    .view = [](Node& result, const Node& input) -> std::int64_t {
      transpose_strides(result, input);
      return 0;
    },
    .derivative = [](const RuleInputs& r) { return transpose(r.g); },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   OnnxWriter::Integers order(w.node().rank());
                   std::iota(order.begin(), order.end(), 0);
                   std::iter_swap(order.end() - 1, order.end() - 2);
                   return w.add("Transpose", {w.x()}, {{"perm", order}});
                 }},
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::transpose(op.x[0]); }},
};

using Order = std::array<std::uint8_t, max_rank>;

Tensor permute_by(const Tensor& x, const Order& order);

Order inverse_order(const Node& node) {
  const auto order = node.attributes.as<Order>();
  Order inverse{};
  for (std::size_t axis = 0; axis < node.rank(); ++axis) inverse[order[axis]] = static_cast<std::uint8_t>(axis);
  return inverse;
}

Tensor batch_permute(const BatchedOp& b) {
  const auto order = b.node.attributes.as<Order>();
  Order after_batch{};
  for (std::size_t axis = 0; axis < b.node.rank(); ++axis)
    after_batch[axis + 1] = static_cast<std::uint8_t>(order[axis] + 1);
  return permute_by(b.x[0], after_batch);
}

constexpr Op permute_op{
    .name = "permute",
    .kind = OpKind::linear,
    .batch = batch_permute,
    .notation = {.form = Form::linear,
                 .text = "permute(#0, @)",
                 .latex = "\\operatorname{permute}(#0, @)",
                 .settings =
                     [](const Node& node) {
                       const auto order = node.attributes.as<Order>();
                       return to_string(std::vector<int>(order.begin(), order.begin() + node.rank()));
                     },
                 .axes =
                     [](const Node& node) {
                       AxisFates fates{};
                       std::ranges::copy(inverse_order(node), fates.begin());
                       return std::optional(fates);
                     }},
    .shape =
        [](Node& result, Inputs inputs) {
          const auto order = result.attributes.as<Order>();
          for (std::size_t axis = 0; axis < result.rank(); ++axis)
            result.shape.set(axis, inputs[0]->extent(order[axis]));
        },
    .view = [](Node& result, const Node& input) -> std::int64_t {
      const auto order = result.attributes.as<Order>();
      const Strides strides = strides_of(input);
      for (std::size_t axis = 0; axis < result.rank(); ++axis) result.strides[axis] = strides[order[axis]];
      return 0;
    },
    .derivative = [](const RuleInputs& r) { return permute_by(r.g, inverse_order(r.node)); },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto order = w.node().attributes.as<Order>();
                   return w.add("Transpose", {w.x()},
                                {{"perm", OnnxWriter::Integers(order.begin(), order.begin() + w.node().rank())}});
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const auto order = op.node.attributes.as<Order>();
                        return hlo::permute(op.x[0], {order.begin(), order.begin() + op.node.rank()});
                      }},
};

Tensor permute_by(const Tensor& x, const Order& order) { return apply<permute_op>(Attributes::of(order), x); }

/// Which indices along an axis. The result's shape says how many.
struct Slice {
  std::size_t axis;
  std::int64_t begin;
  std::int64_t step;
};

constexpr Op slice_op{
    .name = "slice",
    .kind = OpKind::linear,
    .batch = batch_next_axis<Slice>,
    .notation = {.form = Form::power,
                 .text = "#0[@]",
                 .latex = "{#0}[@]",
                 .settings =
                     [](const Node& node) {
                       const auto [axis, begin, step] = node.attributes.as<Slice>();
                       return slice_text(axis, begin, node.extent(axis), step);
                     }},
    .view =
        [](Node& result, const Node& input) {
          const auto [axis, begin, step] = result.attributes.as<Slice>();
          copy_strides(result.strides, input);
          return begin * std::exchange(result.strides[axis], result.strides[axis] * step);
        },
    .derivative =
        [](const RuleInputs& r) {
          const auto [axis, begin, step] = r.node.attributes.as<Slice>();
          return r.only({PieceKind::slice, r.g, literal(begin, i64), static_cast<std::uint32_t>(axis), step});
        },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto bound = [&](bool is_end) {
                     return w.integers([=](const Node& node) {
                       const auto [axis, begin, step] = node.attributes.as<Slice>();
                       const std::int64_t end = begin + node.extent(axis) * step;
                       // Along a free axis, the end of a strided slice has no formula.
                       const bool runs_out = step > 1 && end >= node.inputs()[0]->extent(axis);
                       if (is_end && runs_out) return OnnxWriter::Integers{INT64_MAX};
                       return OnnxWriter::Integers{is_end ? end : begin};
                     });
                   };
                   const auto part = w.node().attributes.as<Slice>();
                   return w.add("Slice", {w.x(), bound(false), bound(true),
                                          w.integer(static_cast<std::int64_t>(part.axis)), w.integer(part.step)});
                 }},
    .stablehlo = {.write =
                      [](const LoweredOp& op) {
                        const auto [axis, begin, step] = op.node.attributes.as<Slice>();
                        return hlo::slice(op.x[0], static_cast<std::int64_t>(axis), begin, op.node.extent(axis), step);
                      }},
};

/// Works out an extent of −1.
Shape resolved(const Shape& requested, const Node& x) {
  Shape shape = requested;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != -1) continue;
    shape.set(axis, 1);
    for (const std::int64_t extent : shape) {
      if (extent <= 0) fail("reshape", "cannot work out the -1 in ", requested, " for ", x);
    }
    shape.set(axis, x.size / checked_size(shape, "reshape"));
  }
  if (checked_size(shape, "reshape") != x.size)
    fail("reshape", "the numbers of elements differ: ", x, " to ", requested);
  return shape;
}

}  // namespace

std::string detail::slice_text(std::size_t axis, std::int64_t begin, std::int64_t count, std::int64_t step) {
  std::string text;
  for (std::size_t before = 0; before < axis; ++before) text += ":, ";
  text += sentence(begin, ":", count == 0 ? begin : begin + (count - 1) * step + 1);
  return step == 1 ? text : sentence(text, ":", step);
}

std::int64_t detail::same_view(Node& result, const Node& input) {
  copy_strides(result.strides, input);
  return 0;
}

Tensor detail::contiguous(const Tensor& x) { return node_of(x).layout == Layout::contiguous ? x : apply<copy_op>(x); }

Tensor detail::reshaped_in_order(const Tensor& x, const Shape& shape) { return apply_as<reshape_op>(shape, {}, x); }

std::int64_t detail::start_of_slice(const Node& node) {
  return node.op == &slice_op ? node.attributes.as<Slice>().begin : 0;
}

Tensor detail::unchanged(const Tensor& x) { return node_of(x).tracked ? apply<identity_op>(x) : x; }

Tensor detail::depend(const Tensor& x, const Tensor& other) { return apply<depend_op>(x, other); }

Tensor detail::barrier_like(const Node& original) {
  Tensor view = node_like(original);
  node_of(view).op = &use<identity_op>();
  node_of(view).attributes = Attributes::of(true);
  return view;
}

Tensor Tensor::detach() const { return node_of(*this, "detach").tracked ? apply<detach_op>(*this) : *this; }

Tensor Tensor::named(std::string_view name) const {
  Tensor result = apply<identity_op>(*this);
  node_of(result).label = new_label(name);
  return result;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Node& node = node_of(x, "reshape");
  const Shape target = resolved(shape, node);
  if (target == node.shape) return unchanged(x);
  const bool copies = node.layout == Layout::strided && (node.size == 0 || !only_adds_unit_axes(node.shape, target));
  return reshaped_in_order(copies ? contiguous(x) : x, target);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const Node& node = node_of(x, "broadcast_to");
  if (node.shape == shape) return unchanged(x);
  if (!broadcasts_to(node.shape, shape)) fail("broadcast_to", node, " does not broadcast to ", shape);
  return apply_as<broadcast_op>(shape, {}, x);
}

Tensor transpose(const Tensor& x) { return apply<transpose_op>(x); }

Tensor permute(const Tensor& x, const Axes& order) {
  const Node& node = node_of(x, "permute");
  if (checked_axes(node, order, "permute") != all_axes(node.rank())) {
    fail("permute", "needs each axis once, but got ", order.size(), " axes for ", node);
  }
  Order positions{};
  for (std::size_t i = 0; i < order.size(); ++i)
    positions[i] = static_cast<std::uint8_t>(checked_axis(node, order.begin()[i], "permute"));
  return permute_by(x, positions);
}

Tensor slice(const Tensor& x, Index axis, Index begin, Index end, Index step) {
  const Node& node = node_of(x, "slice");
  const std::size_t position = checked_axis(node, axis, "slice");
  const std::int64_t extent = node.extent(position);
  const std::int64_t first = begin < 0 ? begin + extent : begin.value;
  const std::int64_t last = end < 0 ? end + extent : end.value;
  if (first < 0 || last > extent || first > last) {
    fail("slice", "the range [", begin, ", ", end, ") does not lie within axis ", position, " of ", node);
  }
  if (step < 1) fail("slice", "the step must be positive, but is ", step);
  const std::int64_t count = first == last ? 0 : (last - first - 1) / step + 1;
  Shape shape = node.shape;
  shape.set(position, count);
  return apply_as<slice_op>(shape, Attributes::of(Slice{position, first, count > 1 ? step.value : 1}), x);
}

}  // namespace pullback
