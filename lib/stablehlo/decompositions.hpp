// QR, eigenvalues and singular values, on two of XLA's own calls. They work in f64, and give it.
#pragma once

#include "stablehlo/square_systems.hpp"

namespace pullback::hlo {

struct OrthogonalFactors {
  Value q;  ///< [..., m, k], where k is the lesser extent.
  Value r;  ///< [..., k, n]
};
OrthogonalFactors qr(Value a, const Require& require);

/// Requires that no column of a tall matrix lies nearer than this share of its size to the span of those before it.
void require_full_rank(Value r, double share, const Require& require);

struct Eigenvectors {
  Value values;   ///< They rise.
  Value vectors;  ///< As columns, each with its largest element positive.
};
Eigenvectors eigh(Value a, const Require& require);

struct SingularVectors {
  Value u, v;    ///< As columns. Each of u has its largest element positive.
  Value values;  ///< They fall.
};
/// It takes only a matrix that clearly has full rank.
SingularVectors svd(Value a, const Require& require);

}  // namespace pullback::hlo
