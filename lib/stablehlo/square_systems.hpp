// LU factors, and the solutions, determinants and cofactors that come from them.
//
// StableHLO has no LU, so this is a loop over the columns. It takes only a matrix that is clearly regular. For any
// other a requirement fails, and the CPU, which has many more ways, judges it.
#pragma once

#include "stablehlo/matrices.hpp"

namespace pullback::hlo {

/// Is given flags that must all hold for a result to count.
using Require = std::function<void(Value flags)>;

/// [..., n + 1, n]: L and U in one matrix, and below them the order of the rows.
Value lu_factors(Value a, const Require& require);

/// a⁻¹ b. With `are_transposed`, the factors are those of aᵀ.
Value solved(Value a, Value b, Value factors, bool are_transposed, const Require& require);

/// This and `log_determinant` are f64.
Value determinant_sign(Value factors);
Value log_determinant(Value factors);
Value determinant(Value factors, const Require& require);

/// The mixed derivative of the matrix of cofactors along all the directions, of which there may be none.
Value cofactors(Value a, Value factors, const Values& directions, const Require& require);

}  // namespace pullback::hlo
