/// @file
/// @ingroup topic_sparse
/// Sparse matrices for tensors: a fixed pattern, whose stored values may be tracked.
#pragma once

#include <cstdint>
#include <memory>
#include <pullback/tensor.hpp>
#include <string>
#include <tuple>

namespace pullback {

namespace detail {
class SparsePattern;
struct SparseAccess;
}  // namespace detail

/// A matrix in compressed sparse rows (CSR), with rising columns in each row and no entry twice. Its pattern never
/// changes, and copies share it. Gradients reach its `values`.
///
/// It may be an argument or a result of `jit` and `grad(f)`, which take it for its values. `jit` traces each pattern
/// anew, so make a pattern once, and then use `with_values`.
class SparseTensor {
 public:
  /// An undefined matrix, to assign to. Any other use of it throws.
  SparseTensor() = default;

  /// The numbers of rows and columns.
  Shape shape() const;
  /// The stored entries as a vector of floats, row by row. A stored entry may be 0.
  const Tensor& values() const;
  /// The row of each stored entry, as i64.
  const Tensor& rows() const;
  /// The column of each stored entry, as i64. SciPy calls this `indices`.
  const Tensor& columns() const;
  /// Where each row starts among the stored entries, and then their count, as i64. SciPy calls this `indptr`.
  const Tensor& row_starts() const;

  /// The same pattern with other stored entries. Throws unless `values` is a vector with one for each.
  [[nodiscard]] SparseTensor with_values(const Tensor& values) const;
  /// What `sparse_from_triplets` gives for the same rows and columns and these values, without sorting them again.
  /// Throws unless the pattern came from that function, and `values` has one element for each triplet.
  [[nodiscard]] SparseTensor with_triplet_values(const Tensor& values) const;

  /// The whole matrix, with 0 where nothing is stored. Gradients pass through it.
  Tensor to_dense() const;

  /// @cond
  /// What `jit` and the transforms see.
  static auto parts_of(auto& whole) { return std::tie(whole.pattern_serial_, whole.values_); }
  /// @endcond

 private:
  friend struct detail::SparseAccess;

  std::shared_ptr<const detail::SparsePattern> pattern_;
  std::uint64_t pattern_serial_ = 0;
  Tensor values_;
};

/// The matrix of this shape with `values[i]` at (`rows[i]`, `columns[i]`). The triplets may come in any order, and
/// those at one place are summed. Gradients reach `values`. Throws unless the indices are i64 vectors within the shape,
/// whose extents must be below 2³¹. The indices are read at once, so under `jit` or `vmap` they must be constants.
SparseTensor sparse_from_triplets(const Tensor& rows, const Tensor& columns, const Tensor& values, const Shape& shape);

/// The matrix whose row i has the `columns` and `values` from `row_starts[i]` up to `row_starts[i + 1]`. The columns of
/// a row may come in any order, and equal ones are summed. Gradients reach `values`. Throws if the arrays do not fit
/// one another or the shape.
SparseTensor sparse_from_csr(const Tensor& row_starts, const Tensor& columns, const Tensor& values, const Shape& shape);

/// Stores the elements of a matrix that are not 0, and gradients reach only those. The pattern depends on the data, so
/// `jit` and `vmap` refuse it.
SparseTensor sparse_from_dense(const Tensor& dense);

/// The transpose of a sparse matrix. Its pattern is worked out only once.
SparseTensor transpose(const SparseTensor& a);

/// The product of a sparse [m, k] and a dense [k, n] or [k], as a dense [m, n] or [m]. An entry that is not stored adds
/// nothing, even against an infinity or NaN.
Tensor matmul(const SparseTensor& a, const Tensor& b);

/// The product of a dense [m, k] or [k] and a sparse [k, n], as a dense [m, n] or [n]. An entry that is not stored adds
/// nothing, even against an infinity or NaN.
Tensor matmul(const Tensor& a, const SparseTensor& b);

/// The x of a x = b, for a sparse `a` [n, n] and a dense `b` [n, k] or [n]. It works in f64, by LDLᵀ if `a` is exactly
/// symmetric and positive definite, and otherwise by LU. Derivatives use the same factors, as does a later call with
/// the same matrix. Throws if `a` is not finite, or is singular to the precision of the result.
Tensor solve(const SparseTensor& a, const Tensor& b);

namespace io {

/// Reads a matrix that `scipy.sparse.save_npz` wrote, in the format csr, csc or coo. Entries at one place are summed,
/// and integers and booleans become floats. Throws for any other format, for complex values, and for a damaged file.
/// @ingroup topic_files
SparseTensor read_sparse_npz(const std::string& path);

}  // namespace io
}  // namespace pullback
