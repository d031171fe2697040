// Ops that add, drop or reorder axes and elements, all made of views and lookups.
#include <numeric>

#include "ops/shapes/indexing.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

Shape without_axes(const Shape& shape, AxisSet axes) {
  Shape rest;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis)) rest.push_back(shape[axis]);
  }
  return rest;
}

/// Each of `outer` runs of elements, `count` times over, as a longer `axis`.
Tensor with_copies(const Tensor& x, std::size_t axis, std::int64_t outer, std::int64_t count, const char* caller) {
  if (count < 0) fail(caller, "a count must not be negative, but is ", count);
  Shape shape = x.shape();
  shape.set(axis, checked_size({shape[axis], count}, caller));
  const std::int64_t run = outer == 0 ? 0 : x.size() / outer;
  return reshape(broadcast_to(reshape(x, {outer, 1, run}), {outer, count, run}), shape);
}

void check_mask(const Tensor& x, const Tensor& mask, std::string_view caller) {
  const Node& node = node_of(mask, caller);
  if (node.dtype != boolean) fail(caller, "the mask must be boolean, but ", node, " is ", node.dtype);
  if (!broadcasts_to(node.shape, node_of(x, caller).shape))
    fail(caller, "the mask ", node, " does not broadcast to ", node_of(x));
}

/// In row-major order.
Tensor true_positions(const Tensor& mask, std::string_view caller) {
  const Node& node = value_of(mask, caller);
  const RowMajor flags(node);
  const kernels::Scratch<std::int64_t> positions(node.size + 1);
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < node.size; ++i) {
    positions[count] = i;
    count += static_cast<std::int64_t>(flags.elements<bool>()[i]);
  }
  Tensor found = tensor(std::span(positions.data(), static_cast<std::size_t>(count)));
  if (modes.recorder != nullptr) modes.recorder->selecting(found, node);
  return found;
}

}  // namespace

Tensor Tensor::operator[](Index index) const { return select(*this, 0, index); }

Tensor Tensor::operator[](const Tensor& picks) const {
  const Node &node = node_of(*this, "index"), &mask = node_of(picks, "index");
  if (mask.dtype != boolean) return take(*this, picks, 0);
  if (mask.rank() > node.rank() || !std::equal(mask.shape.begin(), mask.shape.end(), node.shape.begin()))
    fail("index", "the mask ", mask, " must have the shape of the first axes of ", node);
  const Tensor rows = mask.rank() == 0 ? unsqueeze(*this, 0) : flatten(*this, 0, mask.rank() - 1);
  return take_unchecked(rows, true_positions(picks, "index"), 0);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const Node& node = node_of(x, "squeeze");
  const AxisSet dropped = checked_axes(node, axes, "squeeze");
  for (const std::int64_t axis : axes) {
    if (node.shape[axis] != 1) fail("squeeze", "axis ", axis, " of ", node, " does not have extent 1");
  }
  return reshape(x, without_axes(node.shape, dropped));
}

Tensor squeeze(const Tensor& x) {
  Shape shape;
  for (const std::int64_t extent : node_of(x, "squeeze").shape) {
    if (extent != 1) shape.push_back(extent);
  }
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, Index axis) {
  return reshape(x, with_new_axis(node_of(x, "unsqueeze"), axis, "unsqueeze"));
}

Tensor flatten(const Tensor& x, Index first, Index last) {
  const Node& node = node_of(x, "flatten");
  if (node.rank() == 0) return flatten(reshape(x, {1}), first, last);
  const std::size_t begin = checked_axis(node, first, "flatten"), end = checked_axis(node, last, "flatten") + 1;
  if (begin >= end) fail("flatten", "axis ", first, " comes after axis ", last, " in ", node);
  Shape shape = without_axes(node.shape, all_axes(end) & ~all_axes(begin + 1));
  shape.set(begin, extent_product(node, begin, end));
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x, Index first, Index second) {
  const Node& node = node_of(x, "transpose");
  std::vector<std::size_t> order(node.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[checked_axis(node, first, "transpose")], order[checked_axis(node, second, "transpose")]);
  return permute(x, order);
}

Tensor select(const Tensor& x, Index axis, Index index) {
  const Node& node = node_of(x, "select");
  const std::size_t along = checked_axis(node, axis, "select");
  if (index < -node.extent(along) || index >= node.extent(along))
    fail("select", "index ", index, " is outside axis ", along, " of ", node);
  return reshape(narrow(x, along, index, 1), without_axes(node.shape, 1U << along));
}

std::vector<Tensor> unbind(const Tensor& x, Index axis) {
  const Node& node = node_of(x, "unbind");
  const std::int64_t count = node.extent(checked_axis(node, axis, "unbind"));
  std::vector<Tensor> parts;
  for (std::int64_t i = 0; i < count; ++i) parts.push_back(select(x, axis, i));
  return parts;
}

Tensor roll(const Tensor& x, Index shift, Index axis) {
  const Node& node = node_of(x, "roll");
  const std::int64_t extent = node.extent(checked_axis(node, axis, "roll"));
  const std::int64_t cut = extent == 0 ? 0 : (extent - shift % extent) % extent;
  return concat({slice(x, axis, cut, extent), slice(x, axis, 0, cut)}, axis);
}

Tensor tile(const Tensor& x, const Shape& counts) {
  Tensor result = unchanged(x);
  while (node_of(result).rank() < counts.size()) result = unsqueeze(result, 0);
  const std::size_t skipped = node_of(result).rank() - counts.size();
  for (std::size_t i = counts.size(); i-- > 0;)
    result = with_copies(result, skipped + i, extent_product(node_of(result), 0, skipped + i), counts[i], "tile");
  return result;
}

Tensor repeat(const Tensor& x, Index count, Index axis) {
  const Node& node = node_of(x, "repeat");
  const std::size_t along = checked_axis(node, axis, "repeat");
  return with_copies(x, along, extent_product(node, 0, along + 1), count, "repeat");
}

Tensor diff(const Tensor& x, Index order, Index axis) {
  const std::size_t along = checked_axis(node_of(x, "diff"), axis, "diff");
  if (order < 0) fail("diff", "the order must not be negative, but is ", order);
  Tensor result = unchanged(x);
  for (std::int64_t done = 0, length = x.shape()[along]; done < order && length > 0; ++done, --length) {
    const Tensor later = slice(result, along, 1, length), earlier = slice(result, along, 0, length - 1);
    result = x.dtype() == boolean ? later != earlier : later - earlier;
  }
  return result;
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Number value) {
  check_mask(x, mask, "masked_fill");
  return is_float(x.dtype()) ? where(mask, value.real, x) : where(mask, full({}, value, x.dtype()), x);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  check_mask(x, mask, "masked_select");
  return x[broadcast_to(mask, x.shape())];
}

std::vector<Tensor> nonzero(const Tensor& x) {
  const Node& node = node_of(x, "nonzero");
  if (node.rank() == 0) fail("nonzero", "needs at least one axis, but got ", node);
  std::vector<Tensor> indices(node.rank());
  indices[0] = true_positions(x.to(boolean), "nonzero");
  for (std::size_t axis = node.rank() - 1; axis > 0; --axis) {
    const std::int64_t extent = std::max<std::int64_t>(node.extent(axis), 1);
    const Tensor outer_index = floor_divide(indices[0], extent);
    indices[axis] = std::exchange(indices[0], outer_index) - outer_index * extent;
  }
  return indices;
}

}  // namespace pullback
