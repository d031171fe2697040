#include "core/layout.hpp"

#include <optional>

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

namespace {

/// The axes that have more than one index, from the greatest stride to the least.
struct MemoryOrder {
  MemoryOrder(const Shape& shape, const Strides& strides) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      std::size_t place = count++;
      for (; place > 0 && strides[axes[place - 1]] < strides[axis]; --place) axes[place] = axes[place - 1];
      axes[place] = axis;
    }
  }

  std::size_t innermost() const { return axes[count - 1]; }

  std::array<std::size_t, max_rank> axes{};
  std::size_t count = 0;
};

}  // namespace

void follow_layout_of_operands(Node& result, Inputs inputs) {
  if (std::ranges::count(inputs, Layout::strided, &Node::layout) == 0) return;
  std::optional<MemoryOrder> shared;
  for (const Node* input : inputs) {
    const Strides strides = broadcast_strides(*input, result.shape);
    const MemoryOrder own(result.shape, strides);
    if (strides[own.innermost()] == 0) continue;  // It is broadcast, so any order serves.
    if (shared && shared->innermost() != own.innermost()) return;
    if (!shared) shared = own;
  }
  if (!shared || shared->innermost() == std::ranges::max(shared->axes)) return;
  result.strides.fill(0);
  std::int64_t stride = 1;
  for (std::size_t place = shared->count; place-- > 0;) {
    result.strides[shared->axes[place]] = stride;
    stride *= result.extent(shared->axes[place]);
  }
  result.layout = Layout::strided;
}

kernels::Strided in_order_of(const Node& result, const Node& operand) {
  const Strides strides = broadcast_strides(operand, result.shape);
  if (result.layout == Layout::contiguous) return collapse(result.shape, strides);
  const MemoryOrder order(result.shape, result.strides);
  kernels::Strided layout;
  for (const std::size_t axis : std::span(order.axes).first(order.count))
    layout.append(result.extent(axis), strides[axis]);
  return layout;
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

namespace {

/// A view of one element along each axis that is broadcast.
Tensor without_repeats(const Node& whole) {
  Tensor part = sharing(whole);
  Node& node = node_of(part);
  for (std::size_t axis = 0; axis < node.rank(); ++axis) {
    if (node.strides[axis] == 0) node.shape.set(axis, 1);
  }
  node.size = extent_product(node, 0, node.rank());
  classify_layout(node);
  return part;
}

bool have_same_bytes(const Node& a, const Node& b) {
  return std::memcmp(RowMajor(a).elements<void>(), RowMajor(b).elements<void>(),
                     static_cast<std::size_t>(a.size * width_of(a.dtype))) == 0;
}

}  // namespace

bool have_same_elements(const Node& a, const Node& b) {
  if (a.data == b.data || a.size == 0) return true;
  if (a.layout == Layout::contiguous || !have_same_layout(a, b)) return have_same_bytes(a, b);
  return have_same_bytes(node_of(without_repeats(a)), node_of(without_repeats(b)));
}

}  // namespace pullback::detail
