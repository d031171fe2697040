// Eigen's sparse factorisations.
#include "kernels/sparse/sparse_factors.hpp"

#include <algorithm>
#include <new>

// Its blocks would follow the processor's caches, and so would the bits. A program's own Eigen may be another version.
#define EIGEN_NO_CPUID
#define EIGEN_DONT_PARALLELIZE
#define Eigen PullbackEigen
#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>

namespace pullback::kernels {
namespace {

using EigenSparse = Eigen::SparseMatrix<double>;
using EigenOrder = Eigen::PermutationMatrix<Eigen::Dynamic>;

/// Eigen compresses columns, so the same arrays are the transpose.
EigenSparse transpose_in_eigen(const SquarePattern& pattern, std::span<const double> values) {
  const auto size = static_cast<Eigen::Index>(pattern.size());
  EigenSparse matrix(size, size);
  matrix.resizeNonZeros(std::ssize(values));
  std::ranges::copy(pattern.starts, matrix.outerIndexPtr());
  std::ranges::copy(pattern.columns, matrix.innerIndexPtr());
  std::ranges::copy(values, matrix.valuePtr());
  return matrix;
}

class DefiniteFactors final : public SparseFactors {
 public:
  DefiniteFactors(const EigenSparse& matrix, const std::vector<int>& order) : places_(order) {
    const EigenOrder permutation(Eigen::VectorXi::Map(order.data(), std::ssize(order)));
    EigenSparse reordered(matrix.rows(), matrix.cols());
    reordered.selfadjointView<Eigen::Upper>() = matrix.selfadjointView<Eigen::Lower>().twistedBy(permutation);
    solver_.compute(reordered);
  }

  bool is_definite() const { return solver_.info() == Eigen::Success && (solver_.vectorD().array() > 0).all(); }

  void solve(std::span<double> b, bool /*is_transposed*/) const override {
    Eigen::VectorXd reordered(b.size());
    for (std::size_t i = 0; i < b.size(); ++i) reordered[places_[i]] = b[i];
    const Eigen::VectorXd x = solver_.solve(reordered);
    for (std::size_t i = 0; i < b.size(); ++i) b[i] = x[places_[i]];
  }

  std::size_t bytes() const override {
    return 12 * static_cast<std::size_t>(solver_.matrixL().nestedExpression().nonZeros()) + 24 * places_.size();
  }

 private:
  std::vector<int> places_;
  Eigen::SimplicialLDLT<EigenSparse, Eigen::Upper, Eigen::NaturalOrdering<int>> solver_;
};

class SparseLuFactors final : public SparseFactors {
 public:
  explicit SparseLuFactors(const EigenSparse& matrix) : solver_(matrix) {}

  /// Eigen catches a lack of memory, and then sets only its message.
  bool is_regular() const {
    const std::string message = solver_.lastErrorMessage();
    if (message.starts_with("UNABLE TO")) throw std::bad_alloc();
    return message.empty() && solver_.info() == Eigen::Success;
  }

  /// The factors are those of the transpose.
  void solve(std::span<double> b, bool is_transposed) const override {
    const Eigen::VectorXd given = Eigen::VectorXd::Map(b.data(), std::ssize(b));
    Eigen::VectorXd x(b.size());
    if (is_transposed) {
      x = solver_.solve(given);
    } else {
      x = solver_.transpose().solve(given);
    }
    std::copy_n(x.data(), b.size(), b.begin());
  }

  std::size_t bytes() const override { return 24 * static_cast<std::size_t>(solver_.nnzL() + solver_.nnzU()); }

 private:
  mutable Eigen::SparseLU<EigenSparse> solver_;  // Its `transpose` changes nothing, but is not const.
};

}  // namespace

std::vector<int> fill_reducing_order(const SquarePattern& pattern) {
  EigenSparse matrix = transpose_in_eigen(pattern, std::vector<double>(pattern.columns.size(), 1));
  EigenOrder inverse;
  Eigen::AMDOrdering<int>()(matrix.selfadjointView<Eigen::Lower>(), inverse);
  std::vector<int> places(pattern.size());
  for (int place = 0; place < inverse.size(); ++place)
    places[static_cast<std::size_t>(inverse.indices()[place])] = place;
  return places;
}

std::unique_ptr<SparseFactors> factorise_sparse_definite(const SquarePattern& pattern, std::span<const double> values,
                                                         const std::vector<int>& order) {
  auto factors = std::make_unique<DefiniteFactors>(transpose_in_eigen(pattern, values), order);
  return factors->is_definite() ? std::move(factors) : nullptr;
}

std::unique_ptr<SparseFactors> factorise_sparse_pivoted(const SquarePattern& pattern, std::span<const double> values) {
  auto factors = std::make_unique<SparseLuFactors>(transpose_in_eigen(pattern, values));
  return factors->is_regular() ? std::move(factors) : nullptr;
}

}  // namespace pullback::kernels
