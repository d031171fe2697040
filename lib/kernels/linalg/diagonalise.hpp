// Takes a matrix from two diagonals to one, by dividing and conquering. No element may be far above 1. The values
// replace the main diagonal, the vectors are columns, and each function returns whether it converged.
#pragma once

#include "kernels/linalg/reflections.hpp"

namespace pullback::kernels {

/// A symmetric T = Z Λ Zᵀ, with rising values.
bool diagonalise_tridiagonal(TwoDiagonals t, const Dense<double>& z);

/// An upper B = U Σ Vᵀ, with falling values.
bool diagonalise_bidiagonal(TwoDiagonals b, const Dense<double>& u, const Dense<double>& v);

}  // namespace pullback::kernels
