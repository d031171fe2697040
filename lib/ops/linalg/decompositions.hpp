// Decompositions whose factors were computed elsewhere.
#pragma once

#include <pullback/ops/linear_algebra.hpp>

namespace pullback::detail {

/// The same factors, with the derivatives that `eigh` or `svd` would have at `a`. They run only eagerly.
Eigensystem eigh_given(const Tensor& a, const Eigensystem& known);
Svd svd_given(const Tensor& a, const Svd& known);

}  // namespace pullback::detail
