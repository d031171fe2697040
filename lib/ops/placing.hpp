// Puts pieces into an array of zeros: the adjoint of slicing and of `take`.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// Adds up `pieces`, in order, in an array of `shape`. They must all have one axis and step. With `marks`, a place that
/// nothing is added to holds a selected zero.
Tensor placed(std::span<const Piece> pieces, const Shape& shape, bool marks);

}  // namespace pullback::detail
