// Shapes with added axes of extent 1.
#pragma once

#include <vector>

#include "core/failure.hpp"
#include "core/node.hpp"

namespace pullback::detail {

/// [extent, 1, 1, ...], of `rank` axes. It broadcasts along the first of a tensor's last `rank` axes.
inline Shape column_of(std::int64_t extent, std::size_t rank) {
  Shape column{extent};
  while (column.size() < rank) column.push_back(1);
  return column;
}

/// The shape of `node` with one more axis, which is number `axis` of the result.
inline Shape with_new_axis(const Node& node, std::int64_t axis, std::string_view caller) {
  std::vector extents(node.shape.begin(), node.shape.end());
  const std::int64_t position = axis < 0 ? axis + std::ssize(extents) + 1 : axis;
  if (position < 0 || position > std::ssize(extents)) fail(caller, "a new axis cannot go at ", axis, " in ", node);
  extents.insert(extents.begin() + position, 1);
  return extents;
}

}  // namespace pullback::detail
