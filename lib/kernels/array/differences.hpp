// Distances between points, and their gradient.
#pragma once

#include "kernels/linalg/dense.hpp"

namespace pullback::kernels {

/// distances[i, j] is that from row i of `points` to column j of `others`, which has rows of `distances.columns`.
template <class T>
void find_distances(const T* points, const T* others, std::int64_t width, const Dense<T>& distances);

/// sums[i, k] = Σⱼ weights[i, j] · (points[i, k] − others[j, k]), for j below a positive `count`. Each difference is
/// taken before it is weighted, so that points far from the origin keep their digits. The rows of `others` have no
/// gaps.
template <class T>
void sum_differences(Matrix<T> weights, Matrix<T> points, const T* others, std::int64_t count, const Dense<T>& sums);

}  // namespace pullback::kernels
