// Puts pieces into an array of zeros: the adjoint of slicing and of `take`.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// Adds up `pieces`, in order, in an array of `shape`. They must all have one kind, axis and step. The array starts as
/// `base`, or else as zeros, which with `marks` are selected ones.
Tensor placed(std::span<const Piece> pieces, const Shape& shape, bool marks, const Tensor& base = {});

}  // namespace pullback::detail
