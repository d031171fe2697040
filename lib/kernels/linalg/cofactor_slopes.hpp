// The higher derivatives of a determinant, which are polynomials, and so as finite at a singular matrix as at any
// other.
#pragma once

#include <span>

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// The mixed derivative of the cofactors of `a` along each of the directions. With k of those, it takes about
/// n³ + (k + 1)! nᵏ⁺¹ steps.
template <class T>
void cofactor_slopes(Matrix<T> a, std::span<const Matrix<T>> directions, const Dense<T>& result);

}  // namespace pullback::kernels
