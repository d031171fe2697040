// The gradient of distances between points.
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// sums[i, k] = Σⱼ weights[i, j] · (points[i, k] − others[j, k]), for j below `count`. Each difference is taken before
/// it is weighted, so that points far from the origin keep their digits. The rows of `others` have no gaps.
template <class T>
void sum_differences(Matrix<T> weights, Matrix<T> points, const T* others, std::int64_t count, const Dense<T>& sums);

}  // namespace pullback::kernels
