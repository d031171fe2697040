// Views and copies that only the library makes.
#pragma once

#include <pullback/ops/shapes.hpp>

#include "core/op.hpp"

namespace pullback::detail {

/// `x` if it is row-major with no gaps, else a copy that is.
Tensor contiguous(const Tensor& x);

/// The value of `x`, counted as depending on `other` with a derivative of 0.
Tensor depend(const Tensor& x, const Tensor& other);

}  // namespace pullback::detail
