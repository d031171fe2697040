// What a sparse solve shares with the sparse products.
#pragma once

#include "ops/sparse/sparse_pattern.hpp"
#include "ops/support/batching.hpp"

namespace pullback::detail {

/// The elements of left · rightᵀ that lie in the pattern, as a vector.
Tensor sampled_product(const PatternInputs& pattern, const Tensor& left, const Tensor& right,
                       const Selection& selection);

/// For an op on stored values and a dense matrix. Where the samples share the values, they are just more columns.
Tensor batch_dense_side(const BatchedOp& b);

/// Throws unless `b` is a vector or a matrix with `rows` rows. Calls `apply` with it as a matrix.
Tensor with_dense_side(const SparseTensor& a, const Tensor& b, std::int64_t rows, std::string_view caller,
                       const std::function<Tensor(const Tensor&)>& apply);

}  // namespace pullback::detail
