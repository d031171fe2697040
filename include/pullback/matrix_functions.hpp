/// @file
/// @ingroup topic_solvers
/// Functions of whole matrices, which are the last two axes. Their derivatives hold to any order at equal eigenvalues,
/// where those of the same function through `eigh` or `svd` are NaN. They work in f64, and give the input's dtype.
#pragma once

#include <optional>
#include <pullback/tensor.hpp>

namespace pullback {

/// The exponential of square matrices: I + A + A²/2 + …
Tensor matrix_exp(const Tensor& a);

/// The square root of square matrices whose eigenvalues have positive real parts. `a` need not be symmetric. Throws if
/// it is singular, or has a negative eigenvalue.
Tensor matrix_sqrt(const Tensor& a);

/// The principal logarithm of square matrices. Throws if one is singular, or has a negative eigenvalue.
Tensor matrix_log(const Tensor& a);

/// What `polar_decomposition` returns for [..., m, n]: a = u p.
struct Polar {
  Tensor u;  ///< [..., m, n]: the matrix with orthonormal columns, or rows if it is wide, that is nearest to `a`.
  Tensor p;  ///< [..., n, n], symmetric and positive semidefinite.
};
/// Splits matrices into a rotation or reflection, and a stretch. Throws unless they have full rank.
Polar polar_decomposition(const Tensor& a);

/// The Moore–Penrose inverse of [..., m, n], which is [..., n, m]. Singular values up to `rtol` times the largest count
/// as 0, and the default is max(m, n) times the dtype's epsilon. The derivative is that for changes which keep the
/// rank.
Tensor pinv(const Tensor& a, std::optional<double> rtol = {});

}  // namespace pullback
