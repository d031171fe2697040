// Square sparse systems: scaling, the choice of a factorisation, and the test for a singular matrix.
#pragma once

#include <mutex>
#include <string>

#include "kernels/sparse/sparse_factors.hpp"

namespace pullback::kernels {

/// A pattern, with what its factorisations have in common.
class AnalysedPattern {
 public:
  explicit AnalysedPattern(SquarePattern given);

  bool is_symmetric(std::span<const double> values) const;
  /// That of `fill_reducing_order`, which is found on the first call.
  const std::vector<int>& order() const;

  const SquarePattern pattern;

 private:
  std::vector<int> mirrors_;  // For each entry (i, j), the number of (j, i). Empty if some entry has none.
  mutable std::once_flag has_order_;
  mutable std::vector<int> order_;
};

/// The factors of one matrix, whose rows and columns have been brought to one size by powers of two.
class SparseSystem {
 public:
  SparseSystem(const AnalysedPattern& analysed, std::span<const double> values);

  /// What is wrong with the matrix, for a result in f32 or f64. If that is empty, `solve` may be called.
  std::string fault(bool is_single) const;
  /// Replaces b with the x of A x = b, or of Aᵀ x = b.
  void solve(std::span<double> b, bool is_transposed) const;
  std::size_t bytes() const;

 private:
  bool factorise_if_definite(const AnalysedPattern& analysed, std::span<const double> values);
  void factorise_with_pivots(const SquarePattern& pattern, std::span<const double> values);
  std::vector<double> scaled(const SquarePattern& pattern, std::span<const double> values) const;
  void estimate_condition(const SquarePattern& pattern, std::span<const double> scaled_values);

  std::vector<double> row_scales_;
  std::vector<double> column_scales_;
  std::unique_ptr<SparseFactors> factors_;
  std::string plain_fault_;  // One that shows without factors.
  double condition_ = 0;
};

}  // namespace pullback::kernels
