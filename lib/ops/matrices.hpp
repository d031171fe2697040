// What the ops on batches of matrices share. They all work in f64.
#pragma once

#include <functional>
#include "core/layout.hpp"
#include "kernels/dense.hpp"
#include "ops/promotion.hpp"

namespace pullback::detail {

/// One matrix of a batch, where it lies.
kernels::Matrix<double> matrix_in(const Node& node, std::int64_t index);
kernels::Dense dense_in(const Node& result, std::int64_t index);

/// Calls `work` for each matrix, on threads. It returns what is wrong with the matrix, if anything, and the first such
/// fault is thrown. `steps` is the rough arithmetic of one.
void for_each_matrix(const Node& a, std::string_view caller, double steps,
                     const kernels::Body<std::int64_t, std::string&>& work);

template <class Work>
void for_each_matrix(const Node& a, std::string_view caller, const Work& work) {
  const auto rows = static_cast<double>(a.shape[-2]), columns = static_cast<double>(a.shape[-1]);
  const auto noting = [&](std::int64_t index, std::string& fault) { fault = work(index); };
  for_each_matrix(a, caller, rows * columns * std::min(rows, columns),
                  kernels::Body<std::int64_t, std::string&>(noting));
}

/// Empty if all its elements are finite.
std::string finite_fault(const kernels::Dense& a);

/// Makes `to` the upper triangle of the symmetric part of `a`, with zeros below. Returns what is wrong with `a`, if
/// anything. An element may differ from its mirror by a share of the diagonal's scale, or of `least_scale`.
std::string take_symmetric(kernels::Matrix<double> a, const kernels::Dense& to, bool allows_any,
                           double least_scale = 0);

const Node& checked_matrix(const Tensor& a, std::string_view caller);
const Node& checked_square(const Tensor& a, std::string_view caller);

/// The dtype of a call, whose work is done in f64.
class Precision {
 public:
  Precision(std::initializer_list<Tensor> operands, std::string_view caller)
      : dtype_(common_dtype(std::span(operands.begin(), operands.size()), Domain::floats, caller)) {}

  bool is_single() const { return dtype_ == f32; }
  Tensor wide(const Tensor& x) const { return convert(x, {f64, dtype_.is_weak}); }
  Tensor own(const Tensor& x) const { return convert(x, dtype_); }

 private:
  Promotion dtype_;
};

/// Throws unless `b` is a vector or matrices with the rows of `a`. Calls `solve` with it as matrices that have the
/// batch axes of both.
Tensor with_right_side(const Tensor& a, const Tensor& b, std::string_view caller,
                       const std::function<Tensor(const Tensor&)>& solve);

/// `x` with the batch axes of `other`.
Tensor batched_like(const Tensor& x, const Tensor& other);

/// The index of each row as a column, to compare with `arange` of the columns.
Tensor row_numbers(std::int64_t rows);

/// `solve_triangular` of f64 matrices with one batch shape, which takes a 0 on the diagonal.
Tensor substituted(const Tensor& a, const Tensor& b, bool is_upper, bool has_unit_diagonal = false);

}  // namespace pullback::detail
