// Operators that make tensors, or rearrange their elements. Shapes are ordinary i64 tensors, worked out in each call.
#include <numeric>

#include "core/layout.hpp"
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

/// A position that may count from the end, brought within [least, most].
std::int64_t clamped(std::int64_t position, std::int64_t extent, std::int64_t least, std::int64_t most) {
  return std::max(least, std::min(position < 0 ? position + extent : position, most));
}

Kernel bind_constant(NodeSettings& a) {
  if (a.attributes.size() != 1) reject("it needs just one attribute");
  Value value = a.take<Value>("value").value_or(Value{});
  if (const auto one = a.take<double>("value_float")) value = {scalar(*one).to(f32), ElementType::float32};
  if (const auto all = a.take<std::vector<double>>("value_floats"))
    value = {tensor(*all).to(f32), ElementType::float32};
  if (const auto one = a.take<std::int64_t>("value_int")) value = as_int64(full({}, *one, i64));
  if (const auto all = a.take<Integers>("value_ints")) value = as_int64(tensor(*all));
  return [value](const NodeInputs&) { return value; };
}

Kernel bind_constant_of_shape(NodeSettings& a) {
  const Value fill = a.take<Value>("value").value_or(Value{zeros({}, f32), ElementType::float32});
  return [one = reshape(fill.tensor, {}), type = fill.type](const NodeInputs& x) {
    return Value{broadcast_to(one, x.integers(0)), type};
  };
}

Results counted_range(const NodeInputs& x) {
  if (x[0].dtype() == i64) return arange(x.integer(0), x.integer(1), x.integer(2));
  // As in ONNX Runtime, the span has the operator's own type and the quotient is an f64. In f32 it could round down
  // to a whole number, which would lose the last element.
  const Tensor steps = (x[1] - x[0]).to(f64) / x[2].to(f64);
  const std::int64_t count = count_in(maximum(ceil(steps), 0), "the length");
  return x[0] + arange(count) * x[2];
}

Kernel bind_eye_like(NodeSettings& a) {
  const auto number = a.take<std::int64_t>("dtype");
  return [given = number ? element_type_numbered(*number) : ElementType::undefined,
          offset = a.integer("k", 0)](const NodeInputs& x) {
    if (x[0].rank() != 2) reject("it needs a matrix, but got ", x[0].shape());
    const ElementType type = given != ElementType::undefined ? given : x.type(0);
    return Value{cast_to(arange(x[0].shape()[1]) - unsqueeze(arange(x[0].shape()[0]), 1) == offset, type), type};
  };
}

Kernel bind_shape(NodeSettings& a) {
  return [start = a.integer("start", 0), end = a.integer("end", max_rank)](const NodeInputs& x) {
    const std::int64_t rank = x[0].rank();
    return as_int64(tensor(extents_of(x[0], clamped(start, rank, 0, rank), clamped(end, rank, 0, rank))));
  };
}

Results element_count(const NodeInputs& x) { return as_int64(full({}, x[0].size(), i64)); }

Kernel bind_reshape(NodeSettings& a) {
  return [allows_zero = a.flag("allowzero")](const NodeInputs& x) {
    Shape shape = x.integers(1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0 && !allows_zero) shape.set(axis, x[0].shape()[axis]);
    }
    return reshape(x[0], shape);
  };
}

Kernel bind_flatten(NodeSettings& a) {
  return [axis = a.integer("axis", 1)](const NodeInputs& x) {
    return as_matrix(x[0], axis == x[0].rank() ? axis : x.axis(axis));
  };
}

Kernel bind_squeeze(NodeSettings& a) {
  return [listed = a.moved("axes", 1)](const NodeInputs& x) {
    const std::optional<Integers> axes = listed(x);
    return axes ? squeeze(x[0], *axes) : squeeze(x[0]);
  };
}

Kernel bind_unsqueeze(NodeSettings& a) {
  return [listed = a.moved("axes", 1)](const NodeInputs& x) {
    std::optional<Integers> axes = listed(x);
    if (!axes) reject("the axes are missing");
    const std::int64_t rank = x[0].rank() + std::ssize(*axes);
    for (std::int64_t& axis : *axes) axis += axis < 0 ? rank : 0;
    std::ranges::sort(*axes);
    Integers extents = extents_of(x[0]);
    for (std::int64_t last = -1; const std::int64_t axis : *axes) {
      if (axis <= last || axis > std::ssize(extents))
        reject("a new axis of ", x[0].shape(), " is repeated or out of range");
      extents.insert(extents.begin() + axis, 1);
      last = axis;
    }
    return reshape(x[0], extents);
  };
}

Kernel bind_transpose(NodeSettings& a) {
  if (const std::optional<Integers> given = a.take<Integers>("perm"))
    return [order = Axes(*given)](const NodeInputs& x) { return permute(x[0], order); };
  return [](const NodeInputs& x) {
    Integers reversed(x[0].shape().size());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    return permute(x[0], reversed);
  };
}

Results expanded(const NodeInputs& x) {
  const Shape wanted = x.integers(1);
  Shape shape = x[0].shape();
  if (!broadcast_into(shape, wanted)) reject(x[0].shape(), " does not broadcast with ", wanted);
  return broadcast_to(x[0], shape);
}

Results tiled(const NodeInputs& x) {
  if (x[1].size() != x[0].rank()) reject("it needs a count for each axis of ", x[0].shape());
  return tile(x[0], x.integers(1));
}

Kernel bind_concat(NodeSettings& a) {
  return [axis = a.required<std::int64_t>("axis")](const NodeInputs& x) { return concat(x.all(), axis); };
}

Kernel bind_split(NodeSettings& a) {
  const auto count = static_cast<std::int64_t>(a.outputs);
  a.only("num_outputs", count);
  return [count, axis = a.integer("axis", 0), listed = a.moved("split", 1)](const NodeInputs& x) {
    const std::int64_t extent = x[0].shape()[x.axis(axis)];
    const std::optional<Integers> sizes = listed(x);
    if (sizes && std::ssize(*sizes) != count) reject("it has ", count, " outputs, but ", sizes->size(), " sizes");
    std::vector<Value> pieces;
    std::int64_t begin = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t size = sizes ? sizes->data()[i] : std::min((extent + count - 1) / count, extent - begin);
      if (size < 0 || size > extent - begin) reject("a piece of ", size, " does not fit in the axis of ", extent);
      pieces.push_back({narrow(x[0], axis, begin, size)});
      begin += size;
    }
    if (begin != extent) reject("the sizes add up to ", begin, ", but the axis has ", extent);
    return pieces;
  };
}

Tensor sliced_along(const Tensor& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  const std::int64_t extent = x.shape()[axis], last = extent - 1;
  if (step >= 0 || extent == 0) {
    start = clamped(start, extent, 0, extent);
    return slice(x, axis, start, clamped(end, extent, start, extent), step < 0 ? 1 : step);
  }
  start = clamped(start, extent, 0, last);
  return slice(flip(x, axis), axis, last - start, last - clamped(end, extent, -1, start), -std::max(step, -extent));
}

Kernel bind_slice(NodeSettings& a) {
  return [listed = std::array{a.moved("starts", 1), a.moved("ends", 2), a.moved("axes", 3)}](const NodeInputs& x) {
    const std::optional<Integers> starts = listed[0](x), ends = listed[1](x);
    if (!starts || !ends) reject("the starts or the ends are missing");
    Integers leading(starts->size());
    std::iota(leading.begin(), leading.end(), 0);
    const Integers axes = listed[2](x).value_or(leading), steps = x.has(4) ? x.integers(4) : Integers(axes.size(), 1);
    if (ends->size() != starts->size() || axes.size() != starts->size() || steps.size() != starts->size())
      reject("the starts, ends, axes and steps differ in length");
    checked_axes(node_of(x[0]), axes, "axes");
    Tensor part = x[0];
    for (std::size_t i = 0; i < axes.size(); ++i)
      part = sliced_along(part, axes[i], (*starts)[i], (*ends)[i], steps[i]);
    return part;
  };
}

/// Before each axis, and then after each.
Integers pad_widths(const NodeInputs& x, const std::optional<Integers>& pads) {
  const Integers axes = x.has(3) ? x.integers(3) : axes_from(0, x[0]);
  Integers widths(2 * x[0].shape().size());
  if (!pads || pads->size() != 2 * axes.size()) reject("it needs two pads for each of ", axes.size(), " axes");
  for (std::size_t i = 0; i < pads->size(); ++i)
    widths.data()[x.axis(axes[i % axes.size()]) + (i < axes.size() ? 0 : x[0].rank())] = (*pads)[i];
  return widths;
}

Kernel bind_pad(NodeSettings& a) {
  enum class Mode { constant, reflect, edge, wrap };
  return [mode = a.choice<Mode>("mode", {"constant", "reflect", "edge", "wrap"}), listed = a.moved("pads", 1),
          fill = a.number("value", 0)](const NodeInputs& x) {
    Integers widths = pad_widths(x, listed(x));
    if (mode == Mode::constant && !x.has(2)) return padded_or_cut(x[0], widths, fill);
    if (mode == Mode::constant) {
      if (fixed_number(x[2]) == 0) return padded_or_cut(x[0], widths);
      const Tensor is_inside = padded_or_cut(broadcast_to(ones({}, boolean), x[0].shape()), widths, false);
      return where(is_inside, padded_or_cut(x[0], widths), reshape(x[2], {}));
    }
    // Negative pads cut first, and what is left is then reflected or repeated.
    std::vector<std::pair<Index, Index>> margins;
    for (std::size_t axis = 0, rank = widths.size() / 2; axis < rank; ++axis)
      margins.emplace_back(std::max<std::int64_t>(widths[axis], 0), std::max<std::int64_t>(widths[rank + axis], 0));
    for (std::int64_t& width : widths) width = std::min<std::int64_t>(width, 0);
    const Tensor kept = widths == Integers(widths.size()) ? x[0] : padded_or_cut(x[0], widths);
    if (mode == Mode::wrap) return pad(kept, margins, PadMode::circular);
    return pad(kept, margins, mode == Mode::edge ? PadMode::edge : PadMode::reflect);
  };
}

Kernel bind_trilu(NodeSettings& a) {
  return [is_upper = a.flag("upper", true)](const NodeInputs& x) {
    return (is_upper ? triu : tril)(x[0], x.has(1) ? x.integer(1) : 0);
  };
}

template <bool to_space>
Kernel bind_blocks(NodeSettings& a) {
  const auto side = a.required<std::int64_t>("blocksize");
  if (side < 1 || side > UINT16_MAX) reject("blocksize must be from 1 to 65535, but is ", side);
  return [side, is_depth_first = a.choice<bool>("mode", {"DCR", "CRD"})](const NodeInputs& x) {
    if (x[0].rank() != 4) reject("it needs [batch, channels, height, width], but got ", x[0].shape());
    const Shape s = x[0].shape();
    if (!to_space) {
      const Tensor blocks = reshape(x[0], {s[0], s[1], s[2] / side, side, s[3] / side, side});
      return flatten(permute(blocks, is_depth_first ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4}), 1, 3);
    }
    const std::int64_t depth = s[1] / side / side;
    const Tensor blocks = is_depth_first
                              ? permute(reshape(x[0], {s[0], depth, side, side, s[2], s[3]}), {0, 1, 4, 2, 5, 3})
                              : permute(reshape(x[0], {s[0], side, side, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2});
    return flatten(flatten(blocks, 4, 5), 2, 3);
  };
}

/// An odd element is cut from the end, or added there.
Kernel bind_center_crop_pad(NodeSettings& a) {
  return [axes = a.take<Integers>("axes")](const NodeInputs& x) {
    const Integers sizes = x.integers(1);
    const std::size_t rank = x[0].shape().size();
    if (sizes.size() != (axes ? axes->size() : rank)) reject("it needs a size for each axis");
    Integers widths(2 * rank);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] < 0) reject("a size must not be negative, but is ", sizes[i]);
      const std::size_t axis = axes ? static_cast<std::size_t>(x.axis((*axes)[i])) : i;
      const std::int64_t added = sizes[i] - x[0].shape()[axis];
      widths[axis] = added / 2;
      widths[rank + axis] = added - added / 2;
    }
    return padded_or_cut(x[0], widths);
  };
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", 0, 0, bind_constant},
      {"ConstantOfShape", 1, 1, bind_constant_of_shape},
      {.name = "Range", .least_inputs = 3, .most_inputs = 3, .bind = plain<counted_range>, .constant_inputs = 0b111},
      {"EyeLike", 1, 1, bind_eye_like},
      {"Shape", 1, 1, bind_shape},
      {"Size", 1, 1, plain<element_count>},
      {"Reshape", 2, 2, bind_reshape},
      {"Flatten", 1, 1, bind_flatten},
      {"Squeeze", 1, 2, bind_squeeze},
      {"Unsqueeze", 1, 2, bind_unsqueeze},
      {"Transpose", 1, 1, bind_transpose},
      {"Expand", 2, 2, plain<expanded>},
      {"Tile", 2, 2, plain<tiled>},
      {"Concat", 1, many, bind_concat},
      {"Split", 1, 2, bind_split, many},
      {"Slice", 1, 5, bind_slice},
      {.name = "Pad", .least_inputs = 1, .most_inputs = 4, .bind = bind_pad, .constant_inputs = 0b100},
      {"CenterCropPad", 2, 2, bind_center_crop_pad},
      {"Trilu", 1, 2, bind_trilu},
      {"DepthToSpace", 1, 1, bind_blocks<true>},
      {"SpaceToDepth", 1, 1, bind_blocks<false>},
  };
}

}  // namespace pullback::detail::importing
