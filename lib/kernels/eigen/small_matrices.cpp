// Eigen's dense kernels. Its BDCSVD is left out: in 3.4.0 that reports success with wrong factors for some
// matrices of low rank, such as a square of ones.
#include "kernels/linalg/small_matrices.hpp"

#include <algorithm>

// Its blocks would follow the processor's caches, and so would the bits. A program's own Eigen may be another version.
#define EIGEN_NO_CPUID
#define EIGEN_DONT_PARALLELIZE
#define Eigen PullbackEigen
#include <Eigen/Eigenvalues>
#include <Eigen/SVD>

namespace pullback::kernels {
namespace {

Matrix<double> view_of(const Eigen::MatrixXd& a) { return {a.data(), 1, a.rows()}; }

}  // namespace

bool diagonalise_small(TwoDiagonals t, const Dense<double>& vectors) {
  const std::int64_t n = vectors.rows;
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
  solver.computeFromTridiagonal(Eigen::VectorXd::Map(t.main, n), Eigen::VectorXd::Map(t.beside, n - 1));
  if (solver.info() != Eigen::Success) return false;
  std::copy_n(solver.eigenvalues().data(), n, t.main);
  copy(view_of(solver.eigenvectors()).transposed(), vectors);
  return true;
}

bool diagonalise_narrow(Matrix<double> a, double* values, const Dense<double>& u, const Dense<double>& v) {
  Eigen::MatrixXd own(u.rows, u.columns);
  copy(a.transposed(), Dense<double>{own.data(), u.columns, u.rows, u.rows});
  const Eigen::JacobiSVD<Eigen::MatrixXd> solver(own, Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (solver.info() != Eigen::Success) return false;
  std::copy_n(solver.singularValues().data(), u.columns, values);
  copy(view_of(solver.matrixU()), u);
  copy(view_of(solver.matrixV()), v);
  return true;
}

}  // namespace pullback::kernels
