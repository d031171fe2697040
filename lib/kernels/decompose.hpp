// Orthogonal decompositions of a finite m by n matrix, where k is the lesser. Each writes its parts one below another.
#pragma once

#include "kernels/dense.hpp"

namespace pullback::kernels {

/// Q [m, k], then Rᵀ [n, k].
void decompose_qr(const Dense& a, const Dense& parts);

/// From the upper triangle: the vectors [n, n], then a row of values. These two return whether they converged.
bool decompose_symmetric(const Dense& a, const Dense& parts);

/// U [m, k], V [n, k], then a row of values.
bool decompose_singular(const Dense& a, const Dense& parts);

}  // namespace pullback::kernels
