/// @file
/// Products of matrices.
#pragma once

#include <pullback/tensor.hpp>
#include <string_view>
#include <vector>

namespace pullback {

/// The matrix product, as in NumPy: [..., m, k] by [..., k, n] gives [..., m, n], and the leading axes broadcast.
/// A vector is a row on the left and a column on the right, and its axis is dropped from the result.
Tensor matmul(const Tensor& a, const Tensor& b);

/// Sums of products in Einstein's notation, as in NumPy: "bij,bjk->bik". It takes "...", repeated letters and an
/// implicit output, and multiplies first the pair whose product adds least to memory. Axes that share a letter must be
/// equal.
Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands);

template <std::convertible_to<Tensor>... Rest>
Tensor einsum(std::string_view subscripts, const Tensor& first, const Rest&... rest) {
  return einsum(subscripts, std::vector<Tensor>{first, rest...});
}

/// The x of a x = b, for `a` [..., n, n] and `b` [..., n, k] or [n]. Leading axes broadcast. Throws if `a` is singular
/// to working precision. This and `cholesky` are plain n³ loops, meant for n up to a few hundred.
Tensor solve(const Tensor& a, const Tensor& b);

/// The lower triangular L of a = L Lᵀ. Throws unless `a` [..., n, n] is finite, symmetric, and positive definite to
/// working precision. The gradient is symmetric.
Tensor cholesky(const Tensor& a);

}  // namespace pullback
