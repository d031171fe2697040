// The factors of a square sparse matrix, in f64.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace pullback::kernels {

/// A square pattern in compressed rows, with indices as Eigen takes them.
struct SquarePattern {
  std::size_t size() const { return starts.size() - 1; }

  std::vector<int> starts;
  std::vector<int> columns;
};

/// Any number of threads may solve with them at once.
class SparseFactors {
 public:
  virtual ~SparseFactors() = default;

  /// Replaces b with the x of A x = b, or of Aᵀ x = b.
  virtual void solve(std::span<double> b, bool is_transposed) const = 0;
  /// Roughly.
  virtual std::size_t bytes() const = 0;
};

/// An order of the rows and columns that keeps the factors of a symmetric matrix sparse.
std::vector<int> fill_reducing_order(const SquarePattern& pattern);

/// L D Lᵀ of a symmetric matrix in that order. Null unless the matrix is positive definite.
std::unique_ptr<SparseFactors> factorise_sparse_definite(const SquarePattern& pattern, std::span<const double> values,
                                                         const std::vector<int>& order);

/// L U with partial pivoting. Null if a pivot is 0. No row or column may be empty.
std::unique_ptr<SparseFactors> factorise_sparse_pivoted(const SquarePattern& pattern, std::span<const double> values);

}  // namespace pullback::kernels
