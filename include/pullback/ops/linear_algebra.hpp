/// @file
/// @ingroup topic_linear_algebra
/// Products, systems and decompositions of matrices, which are the last two axes. Leading axes broadcast.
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

/// A sum of products by Einstein's notation, as in NumPy, with the operands listed one by one.
template <std::convertible_to<Tensor>... Rest>
Tensor einsum(std::string_view subscripts, const Tensor& first, const Rest&... rest) {
  return einsum(subscripts, std::vector<Tensor>{first, rest...});
}

/// The outer product of a vector [m] and a vector [n], as [m, n].
Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product of vectors of 3, along the last axis.
Tensor cross(const Tensor& a, const Tensor& b);
/// The distance in the p-norm from each row of `a` [..., m, d] to each of `b` [..., n, d], as [..., m, n].
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);

/// The elements [..., i, i + offset] of each matrix.
Tensor diagonal(const Tensor& a, Index offset = 0);
/// The sum of the elements [..., i, i + offset] of each matrix.
Tensor trace(const Tensor& a, Index offset = 0);
/// The matrix that has the vector `x` at [i, i + offset] and zeros elsewhere, or those elements of the matrix `x`.
Tensor diag(const Tensor& x, Index offset = 0);
/// Each matrix with zeros above the diagonal [i, i + offset].
Tensor tril(const Tensor& a, Index offset = 0);
/// Each matrix with zeros below the diagonal [i, i + offset].
Tensor triu(const Tensor& a, Index offset = 0);

/// The x of a x = b, for `a` [..., n, n] and `b` [..., n, k] or [n]. Throws if `a` is singular to working precision.
Tensor solve(const Tensor& a, const Tensor& b);
/// The inverse of each matrix of `a` [..., n, n]. Throws if one is singular to working precision.
Tensor inv(const Tensor& a);

/// Which half of a matrix is read, with its diagonal.
enum class Triangle {
  lower,  ///< The diagonal and what lies below it.
  upper   ///< The diagonal and what lies above it.
};
/// The x of a x = b, reading only one triangle of `a` [..., n, n]. With `unit_diagonal` it takes the diagonal to be
/// ones, and otherwise throws at a 0 there.
Tensor solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle, Flag unit_diagonal = false);

/// The lower triangular L of a = L Lᵀ. Throws unless `a` [..., n, n] is finite, symmetric, and positive definite to
/// working precision. The gradient is symmetric.
Tensor cholesky(const Tensor& a);
/// The x of L Lᵀ x = b. The factor comes second, as in PyTorch.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor);

/// The determinant of each matrix of `a` [..., n, n]. Its gradient is the matrix of cofactors.
Tensor det(const Tensor& a);
/// What `slogdet` returns: det = sign · exp(logabsdet).
struct SignedLog {
  Tensor sign,    ///< The sign of each determinant: −1, 0 or 1.
      logabsdet;  ///< The natural logarithm of its absolute value.
};
/// The sign of the determinant of each matrix of `a` [..., n, n], and the logarithm of its size.
SignedLog slogdet(const Tensor& a);

/// What `qr` returns for [..., m, n]: a = q r. Here k is the lesser of m and n.
struct Qr {
  Tensor q,  ///< [..., m, k], with orthonormal columns.
      r;     ///< [..., k, n], upper triangular.
};
/// The reduced QR factors of each matrix of `a` [..., m, n], so that a = q r. With k the lesser of m and n, q is
/// [..., m, k] with orthonormal columns, and r is [..., k, n] and upper triangular.
Qr qr(const Tensor& a);

/// The x that makes ‖a x − b‖ least, and for a wide `a` the shortest such. Throws unless `a` has full rank.
Tensor lstsq(const Tensor& a, const Tensor& b);

/// What `eigh` returns for [..., n, n].
struct Eigensystem {
  Tensor values,  ///< The eigenvalues [..., n], rising.
      vectors;    ///< Their vectors, as the columns of [..., n, n], each with its largest element positive.
};
/// The eigenvalues and eigenvectors of each symmetric matrix of `a` [..., n, n]. Throws unless `a` is finite and
/// symmetric. A gradient through vectors whose values are equal within rounding is NaN.
Eigensystem eigh(const Tensor& a);

/// What `svd` returns for [..., m, n]: a = u diag(s) vh. Here k is the lesser of m and n.
struct Svd {
  Tensor u,  ///< The left singular vectors, as the columns of [..., m, k].
      s,     ///< The singular values [..., k], falling.
      vh;    ///< The right singular vectors, as the rows of [..., k, n].
};
/// The reduced singular value decomposition of each matrix of `a` [..., m, n]. Throws unless `a` is finite. The signs
/// of `u` and the gradients are as for `eigh`.
Svd svd(const Tensor& a);

}  // namespace pullback
