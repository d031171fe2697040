// What the ops on batches of matrices share.
#pragma once

#include <functional>
#include "core/layout.hpp"
#include "kernels/linalg/dense.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "stablehlo/square_systems.hpp"

namespace pullback::detail {

/// One matrix of a batch, where it lies.
template <class T>
kernels::Matrix<T> matrix_in(const Node& node, std::int64_t index) {
  const Strides strides = strides_of(node);
  const T* data = node.elements<T>();
  for (std::size_t axis = node.rank() - 2; axis-- > 0; index /= node.extent(axis))
    data += index % node.extent(axis) * strides[axis];
  return {data, strides[node.rank() - 2], strides[node.rank() - 1]};
}

template <class T>
kernels::Dense<T> dense_in(const Node& result, std::int64_t index) {
  const std::int64_t rows = result.shape[-2], columns = result.shape[-1];
  return {result.elements<T>() + index * rows * columns, rows, columns, columns};
}

/// Calls `work` for each matrix, on threads. It returns what is wrong with the matrix, if anything, and the first such
/// fault is thrown. `steps` is the rough arithmetic of one.
void for_each_matrix(const Node& a, std::string_view caller, double steps,
                     const kernels::Body<std::int64_t, std::string&>& work);

/// `work(zero, index)` is given a zero of the type of the elements.
template <class Work>
void for_each_matrix(const Node& a, std::string_view caller, const Work& work) {
  const auto rows = static_cast<double>(a.shape[-2]), columns = static_cast<double>(a.shape[-1]);
  const auto noting = [&](std::int64_t index, std::string& fault) {
    fault = with_float_type(a.dtype, [&](auto zero) { return std::string(work(zero, index)); });
  };
  for_each_matrix(a, caller, rows * columns * std::min(rows, columns),
                  kernels::Body<std::int64_t, std::string&>(noting));
}

/// Empty if all its elements are finite. It is slow, so it is for a matrix that is under suspicion.
template <class T>
std::string finite_fault(kernels::Matrix<T> a, std::int64_t rows, std::int64_t columns);

/// Makes `to` the upper triangle of the symmetric part of `a`, with zeros below. Returns what is wrong with `a`, if
/// anything. An element may differ from its mirror by a share of the diagonal's scale, or of `least_scale`.
template <class T>
std::string take_symmetric(kernels::Matrix<T> a, const kernels::Dense<T>& to, bool allows_any, T least_scale = 0);

/// For the solution `x` of a system with `rows` equations. Makes a column of it selected zeros if that of the right
/// side is, and clears them from the others.
template <class T>
void pass_selection_on(kernels::Matrix<T> b, std::int64_t rows, const kernels::Dense<T>& x);

/// What makes a call on a device go to the CPU, unless the flags hold.
inline hlo::Require requirements_of(const LoweredOp& op) {
  return [&context = op.context](hlo::Value flags) { context.require(flags); };
}

/// For an op whose inputs are a matrix, a right side, and any factors.
Tensor batch_solve(const BatchedOp& b);

const Node& checked_matrix(const Tensor& a, std::string_view caller);
const Node& checked_square(const Tensor& a, std::string_view caller);

/// The dtype in which a system is solved.
inline Promotion dtype_of_system(const Tensor& a, const Tensor& b, std::string_view caller) {
  return common_dtype(std::array{a, b}, Domain::floats, caller);
}

/// Throws unless `b` is a vector or matrices with the rows of `a`. Calls `solve` with it as matrices that have the
/// batch axes of both.
Tensor with_right_side(const Tensor& a, const Tensor& b, std::string_view caller,
                       const std::function<Tensor(const Tensor&)>& solve);

/// `x` with the batch axes of `other`.
Tensor batched_like(const Tensor& x, const Tensor& other);

/// The index of each row as a column, to compare with `arange` of the columns.
Tensor row_numbers(std::int64_t rows);

/// `solve_triangular` of matrices with one dtype and batch shape, which takes a 0 on the diagonal.
Tensor substituted(const Tensor& a, const Tensor& b, bool is_upper, bool has_unit_diagonal = false);

}  // namespace pullback::detail
