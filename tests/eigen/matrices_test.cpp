#include <Eigen/Dense>
#include <pullback/eigen.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using Matrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic>;

Tensor random_matrix(int size) {
  Rng rng{3};
  return randn({size, size}, rng, f64);
}

/// Holds a function of an Eigen matrix against the same in tensor ops.
void expect_same(const std::function<Real(const Matrix&)>& f, const std::function<Tensor(const Tensor&)>& same,
                 int size = 4) {
  const Tensor at = random_matrix(size);
  const Eigen::MatrixXd x = to_eigen(at);
  Eigen::MatrixXd slope(size, size);
  const auto of_span = [&](std::span<const Real> all) { return f(real::as_vector(all).reshaped(size, size)); };
  EXPECT_TRUE(near(same(at), {real::gradient(of_span, real::as_span(x), real::as_span(slope))}, 1e-11));
  EXPECT_TRUE(near(from_eigen(slope), slope_of(same, at), 1e-9));
}

TEST(RealEigen, MixesWithDoublesAtAnySize) {
  for (const int size : {3, 40}) {
    const Tensor fixed = cos(random_matrix(size));
    const Eigen::MatrixXd c = to_eigen(fixed);
    const auto f = [&](const Matrix& a) -> Real {
      const Matrix b = 2 * (c * a * c) + a * a / 3.0 - c * (a(0, 0) * a(0, 1));
      return (b.array().sin() * c.array()).sum() + (c * a.col(0)).dot(c.col(1)) + a.norm();
    };
    const auto same = [&](const Tensor& a) {
      const Tensor b = 2 * matmul(matmul(fixed, a), fixed) + matmul(a, a) / 3 - fixed * a[0][0] * a[0][1];
      return sum(sin(b) * fixed) + sum(matmul(fixed, select(a, 1, 0)) * select(fixed, 1, 1)) + sqrt(sum(a * a));
    };
    expect_same(f, same, size);
  }
}

TEST(RealEigen, DifferentiatesTheDecompositions) {
  const auto gram = [](const Tensor& a) { return matmul(a, transpose(a)); };
  const auto solved = [](const Tensor& a) { return sum(solve(a, ones({a.shape()[0]}, f64))); };
  const auto ones_for = [](const Matrix& a) { return Matrix(Matrix::Ones(a.rows(), 1)); };
  for (const int size : {4, 50}) {
    expect_same([&](const Matrix& a) { return a.partialPivLu().solve(ones_for(a)).sum(); }, solved, size);
    expect_same([&](const Matrix& a) { return Matrix(a * a.transpose()).llt().solve(ones_for(a)).sum(); },
                [&](const Tensor& a) { return solved(gram(a)); }, size);
  }
  expect_same([](const Matrix& a) { return a.bdcSvd().singularValues()[1]; },
              [](const Tensor& a) { return svd(a).s[1]; }, 20);
  expect_same([](const Matrix& a) { return Eigen::Matrix4<Real>(a).determinant(); },
              [](const Tensor& a) { return det(a); });
}

TEST(RealEigen, KeepsTheSlopeOfARightSideThatIsZero) {
  const Matrix a{{4, 1}, {1, 3}};
  const Eigen::SparseMatrix<Real> sparse = a.sparseView();
  const auto solved = [&](std::span<const Real> x) {
    Eigen::VectorX<Real> lower = real::as_vector(x), upper = lower;
    const Eigen::VectorX<Real> dense = a.llt().solve(lower);
    sparse.triangularView<Eigen::Lower>().solveInPlace(lower);
    sparse.triangularView<Eigen::Upper>().solveInPlace(upper);
    return std::array{dense[0], dense[1], lower[1], upper[0]};
  };
  EXPECT_TRUE(near(real::jacobian(solved, Values{0, 0}),
                   {3. / 11, -1. / 11, -1. / 11, 4. / 11, -1. / 12, 1. / 3, 0.25, -1. / 12}, 1e-15));
}

TEST(RealEigen, RefusesToDropTheSlopeOfAFactor) {
  const auto f = [](std::span<const Real> x) {
    return Eigen::VectorX<Real>((x[0] * Matrix::Ones(2, 2).eval()).triangularView<Eigen::Upper>() *
                                Eigen::VectorXd::Ones(2));
  };
  EXPECT_REFUSED(real::jacobian(f, Values{2}), "would drop the derivative");
}

TEST(RealEigen, IsTracedWithFixedMatrices) {
  // The determinant of [[a, 1], [1, b]], and a quadratic form: ab − 1 + a + 4b + 4.
  const auto f = []<class T>(std::span<const T> x, const Eigen::Vector2d& v) {
    Eigen::Matrix<T, 2, 2> m;
    m << x[0], 1, 1, x[1];
    return m.determinant() + v.dot(m * v);
  };
  const auto fast = real::jit(f);
  Values slope(2);
  fast.gradient(Values{2, 3}, slope, Eigen::Vector2d(1, 1));
  EXPECT_EQ(fast.gradient(Values{4, 5}, slope, Eigen::Vector2d(1, 2)), 47);
  EXPECT_EQ(slope, (Values{6, 8}));
}

TEST(RealEigen, CopiesTensorsAndSparseMatrices) {
  const Tensor table = tensor({1.0, 2.0, 3.0, 4.0, 5.0, 6.0}, {2, 3});
  const Eigen::MatrixXd matrix = to_eigen(table);
  EXPECT_TRUE(matrix == (Eigen::MatrixXd{{1, 2, 3}, {4, 5, 6}}));
  EXPECT_TRUE(same_bits(from_eigen(matrix.transpose()), transpose(table)));
  EXPECT_TRUE(same_bits(from_eigen(to_eigen<float>(table).row(1)), floats({4, 5, 6})));
  EXPECT_REFUSED(to_eigen(ones({1, 1, 1})), "at most two axes");
  const auto g = [](std::span<const Real> x) { return std::array<Real, 2>{x[2] * 5, x[0] * x[1]}; };
  EXPECT_TRUE(Eigen::MatrixXd(to_eigen(real::sparse_jacobian(g, Values{2, 3, 4}))) ==
              (Eigen::MatrixXd{{0, 0, 5}, {3, 2, 0}}));
}

}  // namespace
}  // namespace pullback::test
