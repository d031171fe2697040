// The eigenvalues and singular values of a finite m by n matrix that is not empty, where k is the lesser. Each function
// spoils its matrix, writes its parts one below another, and returns whether it converged.
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// From the upper triangle: the vectors [n, n], then a row of values.
bool decompose_symmetric(const Dense<double>& a, const Dense<double>& parts);

/// U [m, k], V [n, k], then a row of values.
bool decompose_singular(const Dense<double>& a, const Dense<double>& parts);

}  // namespace pullback::kernels
