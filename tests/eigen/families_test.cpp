// Each of Eigen's decompositions, at the matrices where its own code takes short cuts.
#include "eigen/families.hpp"

#include <unsupported/Eigen/MatrixFunctions>

namespace pullback::test {
namespace {

using Eigen::MatrixX;

constexpr int thin = Eigen::ComputeThinU | Eigen::ComputeThinV;

/// It has a row more, and full rank.
template <class T>
MatrixX<T> tall(const MatrixX<T>& a) {
  MatrixX<T> longer(a.rows() + 1, a.cols());
  longer << a, a.row(0).cwiseProduct(a.row(1));
  return longer;
}

/// It keeps each entry that is 0, in doubles too.
template <class T>
Eigen::SparseMatrix<T> stored(const MatrixX<T>& a) {
  Eigen::SparseMatrix<T> sparse(a.rows(), a.cols());
  for (Eigen::Index i = 0; i < a.size(); ++i) sparse.insert(i % a.rows(), i / a.rows()) = a(i);
  sparse.makeCompressed();
  return sparse;
}

#define EXPECT_RIGHT(smooth, ...)                                                                \
  expect_right_on_families(#__VA_ARGS__, Smooth::smooth, []<class T>(const MatrixX<T>& a) -> T { \
    using M [[maybe_unused]] = MatrixX<T>;                                                       \
    using Sparse [[maybe_unused]] = Eigen::SparseMatrix<T>;                                      \
    __VA_ARGS__;                                                                                 \
  })

TEST(EigenFamilies, CholeskyAndLu) {
  EXPECT_RIGHT(everywhere, return weighted(symmetric(a).llt().solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(M(symmetric(a).llt().matrixL())));
  EXPECT_RIGHT(everywhere, return weighted(M(Eigen::LLT<M>(symmetric(a)).rankUpdate(a.col(0)).matrixL())));
  EXPECT_RIGHT(everywhere, return weighted(symmetric(a).ldlt().solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(Eigen::LDLT<M>(symmetric(a)).rankUpdate(a.col(0)).solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(a.partialPivLu().solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(a.fullPivLu().solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(a.inverse()) + a.determinant());
  EXPECT_RIGHT(everywhere, return weighted(a.template triangularView<Eigen::Upper>().solve(sides_from(a).col(1))));
}

TEST(EigenFamilies, Qr) {
  EXPECT_RIGHT(everywhere, return weighted(tall(a).householderQr().solve(sides_from(tall(a)))));
  EXPECT_RIGHT(everywhere, return weighted(tall(a).colPivHouseholderQr().solve(sides_from(tall(a)))));
  EXPECT_RIGHT(everywhere, return weighted(a.fullPivHouseholderQr().solve(sides_from(a))));
  EXPECT_RIGHT(everywhere, return weighted(M(tall(a).transpose()).completeOrthogonalDecomposition().solve(a)));
  EXPECT_RIGHT(everywhere, return a.householderQr().logAbsDeterminant());
  // The signs of the factors jump where a column is already reduced, so these leave them out.
  EXPECT_RIGHT(everywhere, const M r = a.householderQr().matrixQR().template triangularView<Eigen::Upper>();
               return weighted(r.diagonal().asDiagonal() * r));
  EXPECT_RIGHT(everywhere, const M q = tall(a).householderQr().householderQ();
               return weighted(q.col(0) * q.col(0).transpose() + 2 * q.rightCols(1) * q.rightCols(1).transpose()));
}

TEST(EigenFamilies, Svd) {
  EXPECT_RIGHT(everywhere, return a.jacobiSvd().singularValues().sum());
  EXPECT_RIGHT(everywhere, return tall(a).jacobiSvd().singularValues().array().log().sum());
  EXPECT_RIGHT(at_distinct_values, return a.jacobiSvd().singularValues()[0]);
  EXPECT_RIGHT(everywhere, return weighted(Eigen::JacobiSVD<M>(tall(a), thin).solve(sides_from(tall(a)))));
  EXPECT_RIGHT(at_distinct_values, const Eigen::JacobiSVD<M> svd(a, thin);
               return weighted(svd.matrixU() * svd.matrixV().transpose()));
  EXPECT_RIGHT(at_distinct_values, const M u = Eigen::JacobiSVD<M>(tall(a), Eigen::ComputeFullU).matrixU();
               return weighted(u.col(0) * u.col(0).transpose() + 2 * u.rightCols(1) * u.rightCols(1).transpose()));
}

TEST(EigenFamilies, Eigenvalues) {
  using Eigen::SelfAdjointEigenSolver;
  EXPECT_RIGHT(everywhere, return SelfAdjointEigenSolver<M>(a).eigenvalues().array().exp().sum());
  EXPECT_RIGHT(at_distinct_values, return SelfAdjointEigenSolver<M>(symmetric(a)).eigenvalues()[0]);
  EXPECT_RIGHT(at_distinct_values, const M v = SelfAdjointEigenSolver<M>(symmetric(a)).eigenvectors();
               return weighted(v.col(0) * v.col(0).transpose()));
  EXPECT_RIGHT(everywhere, return weighted(SelfAdjointEigenSolver<M>(symmetric(a)).operatorSqrt()));
  EXPECT_RIGHT(everywhere, return weighted(SelfAdjointEigenSolver<M>(symmetric(a)).operatorInverseSqrt()));
  EXPECT_RIGHT(everywhere, const Eigen::GeneralizedSelfAdjointEigenSolver<M> both(symmetric(a), a * a.transpose());
               return both.eigenvalues().squaredNorm());
  EXPECT_RIGHT(at_distinct_values, return a.eigenvalues().real().maxCoeff());
  EXPECT_RIGHT(at_distinct_values, const Eigen::EigenSolver<M> general(a);
               return weighted(general.eigenvectors().cwiseAbs2() * general.eigenvalues().real()));
}

TEST(EigenFamilies, RotationsAndPrunedProducts) {
  EXPECT_RIGHT(everywhere, Eigen::JacobiRotation<T> turn; T length; turn.makeGivens(a(0, 0), a(1, 0), &length);
               return turn.c() + 2 * turn.s() + length);
  EXPECT_RIGHT(everywhere, Eigen::JacobiRotation<T> turn; turn.makeJacobi(a(0, 0) + 9, a(1, 0), a(1, 1));
               return turn.c() + 2 * turn.s());
  EXPECT_RIGHT(everywhere, const Eigen::Quaternion<T> to(a(0, 0), a(0, 1), a(1, 0), 0);
               return weighted(Eigen::Quaternion<T>::Identity().slerp(0.3, to.normalized()).coeffs()));
  EXPECT_RIGHT(everywhere, const Sparse sparse = a.sparseView();
               return weighted(M(Sparse((sparse * sparse).pruned()))));
}

// Eigen's own take long to compile, so the values in doubles come from the functions of tensors.
TEST(EigenFamilies, MatrixFunctions) {
  const auto expect_right = [](const char* name, const OfReals& f, const std::function<Tensor(const Tensor&)>& same) {
    expect_right_on_families(name, Smooth::everywhere, f,
                             [&](const Eigen::MatrixXd& a) { return weighted(to_eigen(same(from_eigen(a)))); });
  };
  using M = MatrixX<Real>;
  expect_right(
      "exp", [](const M& a) { return weighted(a.exp()); }, matrix_exp);
  expect_right(
      "sqrt", [](const M& a) { return weighted(a.sqrt()); }, matrix_sqrt);
  expect_right(
      "log", [](const M& a) { return weighted(a.log()); }, matrix_log);
  expect_right(
      "pow", [](const M& a) { return weighted(a.pow(0.5) + a.pow(-2)); },
      [](const Tensor& a) { return matrix_sqrt(a) + inv(matmul(a, a)); });
}

/// In doubles it is a dense solver, since differences need more digits than an iteration gives.
template <class Solver>
void expect_right_solver(const char* name, bool needs_symmetry) {
  const auto matrix_of = [=](const auto& a) { return needs_symmetry ? symmetric(a) : a; };
  const auto on_reals = [&](const MatrixX<Real>& a) {
    const Eigen::SparseMatrix<Real> sparse = matrix_of(a).sparseView();
    const Solver solver(sparse);
    const Eigen::SparseMatrix<Real> by_sparse_sides = solver.solve(stored(sides_from(a)));
    return Real(weighted(solver.solve(sides_from(a))) + weighted(MatrixX<Real>(by_sparse_sides)));
  };
  expect_right_on_families(name, Smooth::everywhere, on_reals, [&](const Eigen::MatrixXd& a) {
    return 2 * weighted(matrix_of(a).partialPivLu().solve(sides_from(a)));
  });
}

TEST(EigenFamilies, SparseAndIterativeSolvers) {
  using Matrix = Eigen::SparseMatrix<Real>;
  expect_right_solver<Eigen::SimplicialLLT<Matrix>>("SimplicialLLT", true);
  expect_right_solver<Eigen::SimplicialLDLT<Matrix>>("SimplicialLDLT", true);
  expect_right_solver<Eigen::SparseLU<Matrix>>("SparseLU", false);
  expect_right_solver<Eigen::ConjugateGradient<Matrix>>("ConjugateGradient", true);
  expect_right_solver<Eigen::BiCGSTAB<Matrix>>("BiCGSTAB", false);
  expect_right_solver<Eigen::LeastSquaresConjugateGradient<Matrix>>("LeastSquaresConjugateGradient", false);
  EXPECT_RIGHT(everywhere, return Eigen::SimplicialLDLT<Sparse>(stored(symmetric(a))).determinant());
  EXPECT_RIGHT(everywhere, return Eigen::SparseLU<Sparse>(stored(a)).logAbsDeterminant());
  EXPECT_RIGHT(everywhere, Sparse sides = stored(sides_from(a));
               const Sparse lower = M(a.template triangularView<Eigen::Lower>()).sparseView();
               lower.template triangularView<Eigen::Lower>().solveInPlace(sides); return weighted(M(sides)));
}

#undef EXPECT_RIGHT

}  // namespace
}  // namespace pullback::test
