// Ops that read their input's elements in another order, without a copy.
#include "ops/views.hpp"

#include <algorithm>
#include <numeric>
#include <pullback/ops/reductions.hpp>

#include "core/layout.hpp"
#include "ops/selected_zeros.hpp"

namespace pullback {

using namespace detail;

namespace {

std::int64_t same_view(Node& result, const Node& input) {
  copy_strides(result.strides, input);
  return 0;
}

Tensor pass_gradient(const Rule& r) { return r.wanted == 0 ? r.g : Tensor{}; }

std::string shape_settings(const Node& node) { return to_string(node.shape); }

OnnxWriter::Name export_as_input(OnnxWriter& w) { return w.x(); }

constexpr Op identity_op{
    .name = "identity",
    .notation = {.form = Form::identity},
    .view = same_view,
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
};

constexpr Op depend_op{
    .name = "depend",
    .notation = {.form = Form::identity},
    .view = same_view,
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
};

// It has no rule, so its result is never tracked.
constexpr Op detach_op{
    .name = "detach",
    .notation = {.form = Form::identity},
    .view = same_view,
    .onnx = {.write = export_as_input},
};

constexpr Op copy_op{
    .name = "copy",
    .notation = {.form = Form::identity},
    .kernel = [](const Node& result,
                 Inputs inputs) { kernels::gather_all(source_of(*inputs[0], result.shape), result.data); },
    .derivative = pass_gradient,
    .onnx = {.write = export_as_input},
};

constexpr Op reshape_op{
    .name = "reshape",
    .notation = {.form = Form::linear,
                 .text = "reshape(#0, @)",
                 .latex = "\\operatorname{reshape}(#0, @)",
                 .settings = shape_settings},
    .view = [](Node& result, const Node& input) -> std::int64_t {
      input.layout == Layout::uniform ? result.strides.fill(0) : set_row_major(result.strides, result.shape);
      return 0;
    },
    .derivative = [](const Rule& r) { return reshape(r.g, r.wanted_shape()); },
    .onnx = {.write = [](OnnxWriter& w) { return w.in_own_shape(w.x()); }},
};

constexpr Op broadcast_op{
    .name = "broadcast_to",
    .notation = {.form = Form::broadcast,
                 .text = "broadcast(#0, @)",
                 .latex = "\\operatorname{broadcast}(#0, @)",
                 .settings = shape_settings},
    .view = [](Node& result, const Node& input) -> std::int64_t {
      result.strides = broadcast_strides(input, result.shape);
      return 0;
    },
    .derivative = [](const Rule& r) { return sum_to(r.g, r.wanted_shape()); },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   return w.add("Expand", {w.x(), w.shape()});
                 }},
};

constexpr Op transpose_op{
    .name = "transpose",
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
    .derivative = [](const Rule& r) { return transpose(r.g); },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   OnnxWriter::Integers order(w.node().rank());
                   std::iota(order.begin(), order.end(), 0);
                   std::iter_swap(order.end() - 1, order.end() - 2);
                   return w.add("Transpose", {w.x()}, {{"perm", order}});
                 }},
};

using Order = std::array<std::uint8_t, max_rank>;

Tensor permute_by(const Tensor& x, const Order& order);

constexpr Op permute_op{
    .name = "permute",
    .notation = {.form = Form::linear,
                 .text = "permute(#0, @)",
                 .latex = "\\operatorname{permute}(#0, @)",
                 .settings =
                     [](const Node& node) {
                       const auto order = node.attributes.as<Order>();
                       return to_string(std::vector<int>(order.begin(), order.begin() + node.rank()));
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
    .derivative =
        [](const Rule& r) {
          const auto order = r.node.attributes.as<Order>();
          Order inverse{};
          for (std::size_t axis = 0; axis < r.node.rank(); ++axis)
            inverse[order[axis]] = static_cast<std::uint8_t>(axis);
          return permute_by(r.g, inverse);
        },
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto order = w.node().attributes.as<Order>();
                   return w.add("Transpose", {w.x()},
                                {{"perm", OnnxWriter::Integers(order.begin(), order.begin() + w.node().rank())}});
                 }},
};

Tensor permute_by(const Tensor& x, const Order& order) { return apply<permute_op>(Attributes::of(order), x); }

/// Which indices along an axis. The shapes on either side say how many.
struct Slice {
  std::uint32_t axis;
  std::uint32_t marks;  ///< When it is put back: whether the zeros around it must be selected ones.
  std::int64_t begin;
  std::int64_t step;
};

/// Narrows `strides` to a slice, and returns where it starts.
std::int64_t narrow_strides(Strides& strides, const Slice& part) {
  const std::int64_t offset = part.begin * strides[part.axis];
  strides[part.axis] *= part.step;
  return offset;
}

/// As in NumPy: ":, 2:5".
std::string slice_text(const Slice& part, const Node& sliced) {
  std::string text;
  for (std::size_t axis = 0; axis < part.axis; ++axis) text += ":, ";
  const std::int64_t count = sliced.extent(part.axis);
  text += sentence(part.begin, ":", count == 0 ? part.begin : part.begin + (count - 1) * part.step + 1);
  return part.step == 1 ? text : sentence(text, ":", part.step);
}

Tensor unslice(const Rule& r);

constexpr Op slice_op{
    .name = "slice",
    .notation = {.form = Form::power,
                 .text = "#0[@]",
                 .latex = "{#0}[@]",
                 .settings = [](const Node& node) { return slice_text(node.attributes.as<Slice>(), node); }},
    .view =
        [](Node& result, const Node& input) {
          copy_strides(result.strides, input);
          return narrow_strides(result.strides, result.attributes.as<Slice>());
        },
    .derivative = unslice,
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto bound = [&](bool is_end) {
                     return w.integers([=](const Node& node) {
                       const auto [axis, marks, begin, step] = node.attributes.as<Slice>();
                       return OnnxWriter::Integers{is_end ? begin + node.extent(axis) * step : begin};
                     });
                   };
                   const auto part = w.node().attributes.as<Slice>();
                   return w.add("Slice", {w.x(), bound(false), bound(true),
                                          w.integer(static_cast<std::int64_t>(part.axis)), w.integer(part.step)});
                 }},
};

// Puts a slice back in its place, among zeros.
constexpr Op unslice_op{
    .name = "unslice",
    .notation = {.form = Form::linear,
                 .text = "place(#0, @)",
                 .latex = "\\operatorname{place}(#0, @)",
                 .settings =
                     [](const Node& node) {
                       return sentence("[", slice_text(node.attributes.as<Slice>(), *node.inputs()[0]), "] of ",
                                       node.shape);
                     }},
    .kernel =
        [](const Node& result, Inputs inputs) {
          const Node& x = *inputs[0];
          const std::int64_t width = width_of(result.dtype);
          with_float_type(result.dtype, [&]<class T>(T) {
            std::fill_n(result.elements<T>(), result.size, result.attributes.as<Slice>().marks != 0 ? -T{0} : T{0});
          });
          if (x.size == 0) return;
          Strides strides = strides_of(result);
          const std::int64_t offset = narrow_strides(strides, result.attributes.as<Slice>());
          kernels::scatter_all(Adjacent(x).elements<void>(), width, collapse(x.shape, strides),
                               result.elements<std::byte>() + offset * width);
        },
    .derivative = [](const Rule& r) { return apply_as<slice_op>(r.wanted_shape(), r.node.attributes, r.g); },
};

Tensor unslice(const Rule& r) {
  auto part = r.node.attributes.as<Slice>();
  part.marks = r.wants_selection() ? 1 : 0;
  return set_selective(apply_as<unslice_op>(r.wanted_shape(), Attributes::of(part), r.g),
                       part.marks != 0 || is_selective(r.g));
}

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

Tensor detail::contiguous(const Tensor& x) { return node_of(x).layout == Layout::contiguous ? x : apply<copy_op>(x); }

Tensor detail::unchanged(const Tensor& x) { return node_of(x).tracked ? apply<identity_op>(x) : x; }

Tensor detail::depend(const Tensor& x, const Tensor& other) { return apply<depend_op>(x, other); }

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
  return apply_as<reshape_op>(target, {}, node.layout == Layout::strided ? contiguous(x) : x);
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
  return apply_as<slice_op>(
      shape, Attributes::of(Slice{static_cast<std::uint32_t>(position), 0, first, count > 1 ? step.value : 1}), x);
}

}  // namespace pullback
