// The eigenvalues and vectors of a diagonal matrix plus z zᵀ, which are the roots of 1 + Σ zⱼ² / (poleⱼ − λ).
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// The `count` values rise, and lie apart by more than their rounding. No element of z is negligible, and neither they
/// nor the values are far above 1.
struct RankOneUpdate {
  /// Pole j less pole k, to its last digits.
  double gap(std::int64_t j, std::int64_t k) const {
    return (values[j] - values[k]) * (poles_are_squares ? values[j] + values[k] : 1);
  }

  const double *values, *z;
  std::int64_t count;
  bool poles_are_squares;  ///< Of the values. The roots are then given as square roots too.
};

/// Row i of `vectors` becomes (D − λᵢ)⁻¹ z, with D the poles. It returns whether the roots converged.
bool solve_secular(const RankOneUpdate& update, double* roots, const Dense<double>& vectors);

}  // namespace pullback::kernels
