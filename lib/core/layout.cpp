#include "core/layout.hpp"

#include "core/failure.hpp"

namespace pullback::detail {

std::size_t checked_axis(const Node& node, std::int64_t axis, std::string_view caller) {
  const auto rank = static_cast<std::int64_t>(node.rank());
  if (axis < -rank || axis >= rank) fail(caller, "there is no axis ", axis, " in ", node);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

AxisSet checked_axes(const Node& node, const Axes& axes, std::string_view caller) {
  AxisSet set = 0;
  for (const std::int64_t axis : axes) {
    const std::size_t position = checked_axis(node, axis, caller);
    if (has_axis(set, position)) fail(caller, "axis ", position, " of ", node, " is given twice");
    set |= 1U << position;
  }
  return set;
}

void classify_layout(Node& node) {
  bool is_contiguous = true, is_uniform = true;
  std::int64_t row_major = 1;
  for (std::size_t axis = node.rank(); axis-- > 0; row_major *= node.extent(axis)) {
    if (node.extent(axis) == 1) continue;
    is_contiguous = is_contiguous && node.strides[axis] == row_major;
    is_uniform = is_uniform && node.strides[axis] == 0;
  }
  node.layout = is_uniform ? Layout::uniform : Layout::strided;
  if (is_contiguous || node.size == 0) node.layout = Layout::contiguous;
}

bool broadcast_into(Shape& shape, const Shape& other) {
  if (other.size() > shape.size()) {
    const Shape shorter = std::exchange(shape, other);
    return broadcast_into(shape, shorter);
  }
  const std::size_t lead = shape.size() - other.size();
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    const std::int64_t extent = other.begin()[axis];
    if (extent == 1 || extent == shape.begin()[lead + axis]) continue;
    if (shape.begin()[lead + axis] != 1) return false;
    shape.set(lead + axis, extent);
  }
  return true;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  Shape joint = to;
  return broadcast_into(joint, from) && joint == to;
}

Strides broadcast_strides(const Node& node, const Shape& shape) {
  Strides strides{};
  const std::size_t lead = shape.size() - node.rank();
  std::int64_t row_major = 1;
  for (std::size_t axis = node.rank(); axis-- > 0; row_major *= node.extent(axis)) {
    if (node.extent(axis) != 1)
      strides[lead + axis] = node.layout == Layout::contiguous ? row_major : node.strides[axis];
  }
  return strides;
}

kernels::Strided with_axes_last(const Node& node, AxisSet axes) {
  const Strides strides = strides_of(node);
  kernels::Strided layout;
  for (const bool last : {false, true}) {
    for (std::size_t axis = 0; axis < node.rank(); ++axis) {
      if (has_axis(axes, axis) == last) layout.append(node.extent(axis), strides[axis]);
    }
  }
  return layout;
}

bool have_same_elements(const Node& a, const Node& b) {
  return a.data == b.data || a.size == 0 ||
         std::memcmp(RowMajor(a).elements<void>(), RowMajor(b).elements<void>(),
                     static_cast<std::size_t>(a.size * width_of(a.dtype))) == 0;
}

}  // namespace pullback::detail
