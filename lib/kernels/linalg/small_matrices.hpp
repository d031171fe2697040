// The eigenvalues and singular values of small matrices, by Eigen's iterations. Each returns whether it converged.
#pragma once

#include "kernels/linalg/reflections.hpp"

namespace pullback::kernels {

/// Of a symmetric matrix with no element far above 1. The values replace the main diagonal, and the vectors are rows.
bool diagonalise_small(TwoDiagonals t, const Dense<double>& vectors);

/// A = U Σ Vᵀ with falling values, for an A that is no wider than tall. Jacobi's rotations are slow, but they keep the
/// digits of a column that is far smaller than the others.
bool diagonalise_narrow(Matrix<double> a, double* values, const Dense<double>& u, const Dense<double>& v);

}  // namespace pullback::kernels
