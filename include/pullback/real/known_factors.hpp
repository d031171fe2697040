/// @file
/// Derivatives for decompositions and solutions that another library has computed in doubles. Not for users.
#pragma once

#include <pullback/ops/linear_algebra.hpp>
#include <pullback/real/callee.hpp>

namespace pullback::real::inner {

/// These factors, as functions of `a` with the rules of `eigh` and `svd`. But in reverse mode, a gradient that tells
/// equal values apart is NaN, as is that of a singular value of 0.
Eigensystem with_rule_of_eigh(const Tensor& a, const Eigensystem& known);
Svd with_rule_of_svd(const Tensor& a, const Svd& known);

/// The symmetric matrix with the lower triangle of `a`.
Tensor from_lower_triangle(const Tensor& a);

/// A square matrix by its stored entries, and a way to solve with it.
class LinearSystem {
 public:
  LinearSystem() = default;
  LinearSystem(const LinearSystem&) = delete;
  LinearSystem& operator=(const LinearSystem&) = delete;
  virtual ~LinearSystem() = default;

  /// For one right side. Throws if it cannot.
  virtual void solve(std::span<const double> b, std::span<double> x, bool is_transposed) const = 0;

  std::size_t order = 0;
  std::vector<std::int32_t> rows, columns;  ///< Of each entry.
};

/// Its point is the entries and then the right sides, a column at a time. `solution` is laid out likewise.
CalleePtr solution_of(std::shared_ptr<const LinearSystem> system, std::vector<double> solution,
                      bool is_transposed = false);

}  // namespace pullback::real::inner
