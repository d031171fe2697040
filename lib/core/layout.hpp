// Axes, strides and broadcasting.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/node.hpp"
#include "kernels/array/strided.hpp"

namespace pullback::detail {

/// A set of axes: bit i stands for axis i.
using AxisSet = std::uint32_t;

constexpr bool has_axis(AxisSet axes, std::size_t axis) { return (axes >> axis & 1U) != 0; }
constexpr AxisSet all_axes(std::size_t rank) { return (1U << rank) - 1; }

/// Counts a negative axis from the end. Throws if the tensor has no such axis.
std::size_t checked_axis(const Node& node, std::int64_t axis, std::string_view caller);

/// Also throws if an axis is given twice.
AxisSet checked_axes(const Node& node, const Axes& axes, std::string_view caller);

/// The product of the extents of axes [begin, end).
inline std::int64_t extent_product(const Node& node, std::size_t begin, std::size_t end) {
  std::int64_t product = 1;
  for (std::size_t axis = begin; axis < end; ++axis) product *= node.extent(axis);
  return product;
}

/// `shape` with the extents `last` in place of its last `replaced` ones, or of all that it has if those are fewer.
inline Shape with_last_axes(const Shape& shape, std::size_t replaced, std::initializer_list<std::int64_t> last) {
  Shape result;
  for (std::size_t axis = 0; axis + replaced < shape.size(); ++axis) result.push_back(shape[axis]);
  for (const std::int64_t extent : last) result.push_back(extent);
  return result;
}

/// This and `copy_strides` write in place, since reading a whole array that was just written word by word stalls the
/// processor.
inline void set_row_major(Strides& strides, const Shape& shape) {
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape.begin()[axis]) strides[axis] = stride;
}

inline void copy_strides(Strides& strides, const Node& from) {
  if (from.layout == Layout::contiguous) return set_row_major(strides, from.shape);
  for (std::size_t axis = 0; axis < from.rank(); ++axis) strides[axis] = from.strides[axis];
}

inline void transpose_strides(Node& view, const Node& of) {
  copy_strides(view.strides, of);
  std::swap(view.strides[of.rank() - 1], view.strides[of.rank() - 2]);
}

inline Strides row_major_strides(const Shape& shape) {
  Strides strides;
  set_row_major(strides, shape);
  return strides;
}

inline Strides strides_of(const Node& node) {
  return node.layout == Layout::contiguous ? row_major_strides(node.shape) : node.strides;
}

/// Sets `layout` from `strides`.
void classify_layout(Node& node);

/// Stretches `shape` so that `other` broadcasts to it. False if they clash.
bool broadcast_into(Shape& shape, const Shape& other);

/// Whether `from` broadcasts to exactly `to`.
bool broadcasts_to(const Shape& from, const Shape& to);

/// The strides that read `node` as if it had been broadcast to `shape`.
Strides broadcast_strides(const Node& node, const Shape& shape);

inline kernels::Strided collapse(const Shape& shape, const Strides& strides) {
  kernels::Strided layout;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) layout.append(shape.begin()[axis], strides[axis]);
  return layout;
}

/// The elements of `node`, broadcast to `shape`.
inline kernels::Source source_of(const Node& node, const Shape& shape) {
  return {node.elements<std::byte>(), width_of(node.dtype), collapse(shape, broadcast_strides(node, shape))};
}

/// Lays the result of a pointwise op out as its operands lie, if they agree on another last axis than the row-major
/// one. It still has no gaps.
void follow_layout_of_operands(Node& result, Inputs inputs);

/// The way through `operand` that meets the elements of a pointwise `result` in the order in which those lie.
kernels::Strided in_order_of(const Node& result, const Node& operand);

/// For nodes of one shape.
inline bool have_same_layout(const Node& a, const Node& b) {
  if (a.layout != b.layout) return false;
  return a.layout != Layout::strided || std::equal(a.strides.begin(), a.strides.begin() + a.rank(), b.strides.begin());
}

/// The layout of `node` with `axes` moved innermost, all else in order.
kernels::Strided with_axes_last(const Node& node, AxisSet axes);

/// A node's elements in row-major order, copied only if they do not lie so already.
class RowMajor {
 public:
  explicit RowMajor(const Node& node)
      : copy_(node.layout == Layout::contiguous ? 0 : node.size * width_of(node.dtype)), data_(node.data) {
    if (copy_.data() != nullptr) copy_from(node, collapse(node.shape, node.strides));
  }
  /// In the order that `layout` walks them.
  RowMajor(const Node& node, const kernels::Strided& layout)
      : copy_(layout.is_contiguous() ? 0 : node.size * width_of(node.dtype)), data_(node.data) {
    if (copy_.data() != nullptr) copy_from(node, layout);
  }

  template <class T>
  const T* elements() const {
    return static_cast<const T*>(data_);
  }

 private:
  void copy_from(const Node& node, const kernels::Strided& layout) {
    kernels::gather_all({node.elements<std::byte>(), width_of(node.dtype), layout}, copy_.data());
    data_ = copy_.data();
  }

  kernels::Scratch<std::byte> copy_;
  const void* data_;
};

/// Whether two nodes of one dtype, shape and layout have the same bits.
bool have_same_elements(const Node& a, const Node& b);

}  // namespace pullback::detail
