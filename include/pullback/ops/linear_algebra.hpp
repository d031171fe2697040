/// @file
/// Products of matrices.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback {

/// The matrix product, as in NumPy: [..., m, k] by [..., k, n] gives [..., m, n], and the leading axes broadcast.
/// A vector is a row on the left and a column on the right, and its axis is dropped from the result.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace pullback
