// Points at which Eigen or the standard library would lose a slope, with the slopes that formulas give.
#include "eigen/families.hpp"

namespace pullback::test {
namespace {

template <class T>
Eigen::MatrixX<T> square_of(std::span<const T> x) {
  const auto n = static_cast<Eigen::Index>(std::sqrt(x.size()));
  return real::as_vector(x).reshaped(n, n);
}

TEST(EigenShortCuts, AnIterationThatStopsEarlyKeepsItsSlope) {
  const auto nuclear = [](std::span<const Real> x) { return square_of(x).jacobiSvd().singularValues().sum(); };
  EXPECT_TRUE(
      near(tensor(gradient_at(nuclear, {2, 1, 0.5, 1, 3, 0.7, 0.5, 0.7, 4})), reshape(eye(3, f64), {9}), 1e-14));

  const Eigen::MatrixX<Real> a{{2, 1}, {1, 2}};
  const Eigen::ConjugateGradient<Eigen::MatrixX<Real>, Eigen::Lower | Eigen::Upper> solver(a);
  const auto cold = [&](std::span<const Real> b) { return solver.solve(real::as_vector(b))[0]; };
  const auto warm = [&](std::span<const Real> b) {
    return solver.solveWithGuess(real::as_vector(b), Eigen::VectorXd::Constant(2, 1. / 3))[0];
  };
  EXPECT_TRUE(near(tensor(gradient_at(cold, {1, 1})), {2. / 3, -1. / 3}, 1e-14));
  EXPECT_TRUE(near(tensor(gradient_at(warm, {1, 1})), {2. / 3, -1. / 3}, 1e-14));
}

TEST(EigenShortCuts, ARotationHasASlopeOrNaNAtTheIdentity) {
  const auto about_z = [](std::span<const Real> p) {
    return Eigen::AngleAxis<Real>(Eigen::Quaternion<Real>(1, 0, 0, p[0])).angle();
  };
  EXPECT_EQ(gradient_at(about_z, {0}), Values{2});
  EXPECT_NEAR(gradient_at(about_z, {0.5})[0], 2 / 1.25, 1e-15);
  const auto about_any = [](std::span<const Real> p) {
    return Eigen::AngleAxis<Real>(Eigen::Quaternion<Real>(1, p[0], p[1], 0)).angle();
  };
  EXPECT_TRUE(near(tensor(gradient_at(about_any, {0, 0})), {not_a_number, not_a_number}));
}

TEST(EigenShortCuts, AShareOfNoRotationHasItsCurvature) {
  // Three tenths of the way to (cos p, sin p, 0, 0) is (cos 0.3p, sin 0.3p, 0, 0).
  const auto f = []<class T>(std::span<const T> p) {
    return Eigen::Quaternion<T>::Identity().slerp(0.3, Eigen::Quaternion<T>(cos(p[0]), sin(p[0]), 0, 0)).w();
  };
  const auto of_mapped = []<class T>(std::span<const T> p) {
    std::array<T, 4> none{0, 0, 0, 1};
    const Eigen::Quaternion<T> to(cos(p[0]), sin(p[0]), 0, 0);
    const T of_constant = Eigen::Map<const Eigen::Quaternion<T>>(none.data()).slerp(0.3, to).w();
    return T((of_constant + Eigen::Map<Eigen::Quaternion<T>>(none.data()).slerp(0.3, to).w()) / 2);
  };
  for (const double p : {0.0, 1e-7, 0.04, 1.0}) {
    EXPECT_TRUE(near(real::hessian(f, Values{p}), {-0.09 * std::cos(0.3 * p)}, 1e-12)) << p;
    EXPECT_TRUE(near(real::hessian(of_mapped, Values{p}), {-0.09 * std::cos(0.3 * p)}, 1e-12)) << p;
  }
}

TEST(EigenShortCuts, AThresholdChangesTheRankButNotTheSolutionByColumnPivots) {
  const auto second_unknown = [](std::span<const Real> p) {
    Eigen::ColPivHouseholderQR<Eigen::MatrixX<Real>> qr(square_of(p));
    EXPECT_EQ(qr.setThreshold(1e-2).rank(), 1);
    return qr.solve(Eigen::VectorX<Real>::Ones(2))[1];
  };
  // It is (a − c) / (a d − b c) for [[a, b], [c, d]], whose columns are given in turn.
  EXPECT_TRUE(near(tensor(gradient_at(second_unknown, {1, 0, 0, 1e-4})) / 1e4, {0, -1, 0, -1e4}, 1e-10));
}

TEST(EigenShortCuts, DecompositionsServeEveryKindOfDerivative) {
  // For [[1, p], [p, 2]] the lower eigenvalue is 3/2 − √(1/4 + p²), and its vector has v₀v₁ = −p / √(1 + 4p²).
  const auto f = []<class T>(std::span<const T> p) {
    const Eigen::SelfAdjointEigenSolver<Eigen::Matrix2<T>> solver(Eigen::Matrix2<T>{{1, p[0]}, {p[0], 2}});
    return T(solver.eigenvalues()[0] + solver.eigenvectors()(0, 0) * solver.eigenvectors()(1, 0));
  };
  const Values zero{0};
  EXPECT_NEAR(gradient_at(f, zero)[0], -1, 1e-15);
  EXPECT_NEAR(real::jvp(f, zero, Values{1}).tangents[0], -1, 1e-15);
  EXPECT_TRUE(near(real::hessian(f, zero), {-2}, 1e-15));
  EXPECT_TRUE(near(real::sparse_hessian(f, zero).dense(), {-2}, 1e-15));
  const auto fast = real::jit(f);
  Values slope(1);
  fast.gradient(Values{0.3}, slope);
  fast.gradient(Values{0.5}, slope);
  EXPECT_NEAR(slope[0], -std::sqrt(0.5) - std::pow(2, -1.5), 1e-15);
}

TEST(EigenShortCuts, ASparseSolutionHasSecondDerivatives) {
  // The first unknown of [[a, 1], [0, b]] x = (1, 1) is (1 − 1/b) / a.
  const auto f = []<class T>(std::span<const T> p) {
    const Eigen::SparseMatrix<T> matrix = Eigen::MatrixX<T>{{p[0], 1}, {0, p[1]}}.sparseView();
    return Eigen::BiCGSTAB<Eigen::SparseMatrix<T>>(matrix).solve(Eigen::VectorXd::Ones(2))[0];
  };
  EXPECT_TRUE(near(real::hessian(f, Values{2, 4}), {3. / 16, -1. / 64, -1. / 64, -1. / 64}, 1e-13));
  EXPECT_NEAR(real::jvp(f, Values{2, 4}, Values{1, 1}).tangents[0], -3. / 16 + 1. / 32, 1e-14);
}

TEST(EigenShortCuts, AGeneralEigenvalueHasNoWrongSecondDerivative) {
  const auto f = []<class T>(std::span<const T> x) { return square_of(x).eigenvalues().real().maxCoeff(); };
  EXPECT_EQ(all(isnan(real::hessian(f, Values{1, 2, 3, 4}))).item(), 1);
}

TEST(EigenShortCuts, ALargeProductKeepsConstantZerosOutOfThePattern) {
  constexpr int n = 40;
  const auto g = [](std::span<const Real> x) {
    return Eigen::VectorX<Real>((Eigen::MatrixXd::Identity(n, n) * square_of(x)).reshaped());
  };
  EXPECT_EQ(real::sparse_jacobian(g, Values(std::size_t{n} * n, 2)).values, Values(std::size_t{n} * n, 1));
}

TEST(EigenShortCuts, ASingularMatrixHasItsCofactorsAsTheSlopeOfItsDeterminant) {
  const auto plain = [](std::span<const Real> x) { return square_of(x).determinant(); };
  const auto by_full_pivots = [](std::span<const Real> x) { return square_of(x).fullPivLu().determinant(); };
  const auto by_formula = [](std::span<const Real> x) { return Eigen::Matrix3<Real>(square_of(x)).determinant(); };
  EXPECT_EQ(gradient_at(plain, {0, 0, 1, 2}), (Values{2, -1, 0, 0}));
  EXPECT_EQ(gradient_at(plain, {0, 0, 1, 0}), (Values{0, -1, 0, 0}));
  for (const Values& x : {Values{1, 2, 4, 2, 4, 8, 3, 5, 1}, Values{0, 0, 0, 1, 2, 4, 3, 5, 1},
                          Values{0, 0, 0, 1, 0, 0, 0, 1, 0}, Values{1, 2, 4, 2, 4, 8, 4, 8, 16}}) {
    EXPECT_TRUE(near(tensor(gradient_at(plain, x)), tensor(gradient_at(by_formula, x)), 1e-14));
    EXPECT_TRUE(near(tensor(gradient_at(by_full_pivots, x)), tensor(gradient_at(by_formula, x)), 1e-14));
  }
  const auto rebuilt = [](std::span<const Real> x) { return square_of(x).lu().reconstructedMatrix().sum(); };
  EXPECT_EQ(gradient_at(rebuilt, {0, 0, 1, 2}), Values(4, 1));
  const auto in_image = [](std::span<const Real> x) { return square_of(x).fullPivLu().image(square_of(x)).sum(); };
  EXPECT_EQ(gradient_at(in_image, {0, 0, 1, 2}), (Values{0, 0, 1, 1}));
}

TEST(EigenShortCuts, ADeterminantHasItsCurvatureWhereTwoPivotsAreZero) {
  // Each determinant is −3p².
  const auto f = []<class T>(std::span<const T> p) {
    const Eigen::MatrixX<T> a{{0, p[0], 0}, {p[0], 0, 0}, {0, 0, 3}};
    return std::array{a.determinant(), a.fullPivLu().determinant()};
  };
  for (const std::size_t i : {0U, 1U})
    EXPECT_TRUE(near(real::hessian([&](auto p) { return f(p)[i]; }, Values{0}), {-6}, 1e-15)) << i;
}

TEST(EigenShortCuts, ANormHasItsCurvatureAtAnEntryOfZero) {
  const auto of_vector = [](auto x) { return real::as_vector(x).hypotNorm(); };
  const auto of_three = [](auto x) { return hypot(x[0], x[1], x[2]); };
  for (std::size_t axis = 0; axis < 3; ++axis) {
    Values x(3, 0), expected{0.5, 0, 0, 0, 0.5, 0, 0, 0, 0.5};
    x[axis] = 2;
    expected[4 * axis] = 0;
    EXPECT_TRUE(near(real::hessian(of_vector, x), tensor(expected, {3, 3}), 1e-15)) << axis;
    EXPECT_TRUE(near(real::hessian(of_three, x), tensor(expected, {3, 3}), 1e-15)) << axis;
  }
}

TEST(EigenShortCuts, TheLogisticFunctionIsFlatInItsTails) {
  const auto f = [](std::span<const Real> x) { return real::as_vector(x).array().logistic().sum(); };
  EXPECT_EQ(gradient_at(f, {-800, 0, 800}), (Values{0, 0.25, 0}));
}

}  // namespace
}  // namespace pullback::test
