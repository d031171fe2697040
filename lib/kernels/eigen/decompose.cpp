// The one file that uses Eigen.
#include "kernels/decompose.hpp"

// Its blocks would follow the processor's caches, and so would the bits. A program's own Eigen may be another version.
#define EIGEN_NO_CPUID
#define EIGEN_DONT_PARALLELIZE
#define Eigen PullbackEigen
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

namespace pullback::kernels {
namespace {

using Eigen::MatrixXd;

auto mapped(const Dense& a) {
  return Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>(a.data, a.rows, a.columns);
}

/// Turns each column of the first `vectors` rows so that the largest of its first `deciding` is positive.
void choose_signs(const Dense& parts, std::int64_t deciding, std::int64_t vectors) {
  for (std::int64_t j = 0; j < parts.columns; ++j) {
    Eigen::Index largest = 0;
    mapped(parts).col(j).head(deciding).cwiseAbs().maxCoeff(&largest);
    if (parts(largest, j) < 0) mapped(parts).col(j).head(vectors) *= -1;
  }
}

}  // namespace

// Squares of the elements must not overflow or vanish, so each column is scaled by a power of two.
void decompose_qr(const Dense& a, const Dense& parts) {
  MatrixXd scaled = mapped(a);
  Eigen::VectorXd scales(a.columns);
  for (std::int64_t j = 0; j < a.columns; ++j) {
    scales[j] = std::ldexp(1, std::ilogb(std::max(scaled.col(j).cwiseAbs().maxCoeff(), 0x1p-1000)));
    scaled.col(j) /= scales[j];
  }
  const Eigen::HouseholderQR<MatrixXd> qr(scaled);
  MatrixXd q = MatrixXd::Identity(a.rows, parts.columns);
  q.applyOnTheLeft(qr.householderQ());
  mapped(parts).topRows(a.rows) = q;
  for (std::int64_t j = 0; j < a.columns; ++j) {
    for (std::int64_t i = 0; i < parts.columns; ++i)
      parts(a.rows + j, i) = i <= j ? qr.matrixQR()(i, j) * scales[j] : 0;
  }
}

bool decompose_symmetric(const Dense& a, const Dense& parts) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(MatrixXd(mapped(a).transpose()));
  mapped(parts).topRows(a.rows) = solver.eigenvectors();
  mapped(parts).row(a.rows) = solver.eigenvalues();
  choose_signs(parts, a.rows, a.rows);
  return solver.info() == Eigen::Success;
}

bool decompose_singular(const Dense& a, const Dense& parts) {
  const Eigen::BDCSVD<MatrixXd> solver(mapped(a), Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (solver.info() != Eigen::Success) return false;
  mapped(parts).topRows(a.rows) = solver.matrixU();
  mapped(parts).middleRows(a.rows, a.columns) = solver.matrixV();
  mapped(parts).row(a.rows + a.columns) = solver.singularValues();
  choose_signs(parts, a.rows, a.rows + a.columns);
  return mapped(parts).allFinite();
}

}  // namespace pullback::kernels
