// Stacking, splitting, replacing and padding, all made of slices and joins.
#include "core/failure.hpp"
#include "core/layout.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "ops/support/unit_axes.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

Tensor stack(const std::vector<Tensor>& parts, Index axis) {
  if (parts.empty()) fail("stack", "needs at least one tensor");
  const Node& first = node_of(parts[0], "stack");
  const Shape shape = with_new_axis(first, axis, "stack");
  std::vector<Tensor> widened;
  for (const Tensor& part : parts) {
    if (node_of(part, "stack").shape != first.shape) fail("stack", "shapes differ: ", first, " and ", node_of(part));
    widened.push_back(reshape(part, shape));
  }
  return concat(widened, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& cuts, Index axis) {
  const Node& node = node_of(x, "split");
  const std::size_t position = checked_axis(node, axis, "split");
  std::vector<Tensor> pieces;
  std::int64_t begin = 0;
  for (const std::int64_t cut : cuts) {
    if (cut < begin || cut > node.extent(position))
      fail("split", "the cut at ", cut, " is out of order, or outside axis ", position, " of ", node);
    pieces.push_back(slice(x, position, std::exchange(begin, cut), cut));
  }
  pieces.push_back(slice(x, position, begin, node.extent(position)));
  return pieces;
}

std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> cuts, Index axis) {
  return split(x, std::vector(cuts), axis);
}

std::vector<Tensor> split(const Tensor& x, Index count, Index axis) {
  const Node& node = node_of(x, "split");
  const std::int64_t extent = node.extent(checked_axis(node, axis, "split"));
  if (count < 1 || extent % count != 0)
    fail("split", "axis ", axis, " of ", node, " does not divide into ", count, " equal pieces");
  std::vector<std::int64_t> cuts;
  for (std::int64_t i = 1; i < count; ++i) cuts.push_back(i * (extent / count));
  return split(x, cuts, axis);
}

Tensor narrow(const Tensor& x, Index axis, Index begin, Index length) {
  const Node& node = node_of(x, "narrow");
  const std::int64_t extent = node.extent(checked_axis(node, axis, "narrow"));
  const std::int64_t first = begin < 0 ? begin + extent : begin.value;
  if (first < 0 || length < 0 || length > extent - first)
    fail("narrow", length, " indices from ", begin, " do not lie within axis ", axis, " of ", node);
  return slice(x, axis, first, first + length);
}

Tensor slice_scatter(Tensor x, const Tensor& values, Index axis, Index begin) {
  Node& node = node_of(x, "slice_scatter");
  const Node& given = node_of(values, "slice_scatter");
  const std::size_t along = checked_axis(node, axis, "slice_scatter");
  const std::int64_t extent = node.extent(along), first = begin < 0 ? begin + extent : begin.value;
  Shape fitting = node.shape;
  if (given.rank() == node.rank()) fitting.set(axis, given.extent(along));
  if (given.shape != fitting || first < 0 || given.extent(along) > extent - first)
    fail("slice_scatter", given, " does not fit into ", node, " from ", begin, " along axis ", along);
  if (given.dtype != node.dtype && !is_float(node.dtype) && given.dtype != boolean)
    fail("slice_scatter", "the ", given.dtype, " values ", given, " would lose digits in the ", node.dtype, " ", node);
  const bool is_weak = node.has(trait::weak) && (given.has(trait::weak) || !is_float(given.dtype));
  const Tensor part = convert(values, {node.dtype, is_weak});

  const bool is_own = is_overwritable(node) && node.label == nullptr && node.buffer != nullptr && node.traits == 0 &&
                      !is_selective(part) && &node != &given;
  if (!is_own || node.tracked || (modes.tracking && part.tracked()) || is_watched() || is_unknown(given))
    return concat({slice(x, along, 0, first), part, slice(x, along, first + given.extent(along), extent)}, along);
  const Node& source = value_of(part, "slice_scatter");
  const Strides from = strides_of(source), to = strides_of(node);
  kernels::Box box;
  for (std::size_t i = 0; i < node.rank(); ++i) box.append({source.extent(i), from[i], to[i]});
  kernels::copy_all(box, width_of(node.dtype), source.data,
                    node.elements<std::byte>() + first * to[along] * width_of(node.dtype));
  return x;
}

namespace {

using Widths = std::vector<std::pair<Index, Index>>;

/// The index from 0 to `last` whose element stands at `i`, which lies outside those.
std::int64_t source_of_margin(std::int64_t i, std::int64_t last, PadMode mode) {
  if (mode == PadMode::edge || last == 0) return std::clamp<std::int64_t>(i, 0, last);
  if (mode == PadMode::circular) return (i % (last + 1) + last + 1) % (last + 1);
  return last - std::abs(std::abs(i) % (2 * last) - last);
}

/// `margin(padded, axis, begin, end)` gives those indices, which lie outside the axis.
template <class Margin>
Tensor with_margins(const Tensor& x, const Widths& widths, const Margin& margin) {
  const Node& node = node_of(x, "pad");
  if (widths.size() != node.rank())
    fail("pad", "needs a {before, after} for each axis of ", node, ", but got ", widths.size());
  Tensor padded = x;
  for (std::size_t axis = 0; axis < widths.size(); ++axis) {
    const std::int64_t before = widths[axis].first, after = widths[axis].second, extent = node.extent(axis);
    if (before < 0 || after < 0) fail("pad", "a width must not be negative, but is ", std::min(before, after));
    if (after > INT64_MAX - extent) fail("pad", "the number of elements overflows");
    if (before != 0 || after != 0)
      padded = concat({margin(padded, axis, -before, 0), padded, margin(padded, axis, extent, extent + after)}, axis);
  }
  return Access::node(padded) == &node ? unchanged(x) : padded;
}

}  // namespace

Tensor pad(const Tensor& x, const Widths& widths, Number value) {
  return with_margins(x, widths, [&](const Tensor& padded, std::size_t axis, std::int64_t begin, std::int64_t end) {
    const Node& node = node_of(x);
    Shape shape = padded.shape();
    shape.set(axis, end - begin);
    return broadcast_to(node.has(trait::weak) ? convert(value.real, Promotion(node)) : full({}, value, node.dtype),
                        shape);
  });
}

Tensor pad(const Tensor& x, const Widths& widths, PadMode mode) {
  return with_margins(x, widths, [&](const Tensor& padded, std::size_t axis, std::int64_t begin, std::int64_t end) {
    const std::int64_t last = x.shape()[axis] - 1;
    if (last < 0) fail("pad", "axis ", axis, " of ", node_of(x), " has no elements to pad it with");
    std::vector<std::int64_t> sources = arange(begin, end).to_vector<std::int64_t>();
    for (std::int64_t& i : sources) i = source_of_margin(i, last, mode);
    // From a slice, so that the gradient is a small piece to add and not a second whole array.
    const std::int64_t first = sources.empty() ? 0 : std::ranges::min(sources);
    for (std::int64_t& i : sources) i -= first;
    return take(narrow(padded, axis, first, sources.empty() ? 0 : std::ranges::max(sources) + 1), tensor(sources),
                axis);
  });
}

}  // namespace pullback
