// Factorisations at sizes that are done in blocks, and where they have no slopes.
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

Tensor times_own_transpose(const Tensor& a) { return matmul(a, transpose(a)); }

/// Each gradient meets an equation that needs no factorisation.
Tensors expect_systems(std::int64_t n, std::int64_t columns) {
  SCOPED_TRACE(n);
  Rng rng(static_cast<std::uint64_t>(n));
  const Tensor a = variable(randn({n, n}, rng, f64)), b = variable(randn({n, columns}, rng, f64));
  const Tensor x = solve(a, b), g = randn(x.shape(), rng, f64), of_b = grad(x, b, g);
  EXPECT_TRUE(near(matmul(a, x), b, 1e-10));
  EXPECT_TRUE(near(matmul(transpose(a), of_b), g, 1e-10));

  const Tensor gram = variable(times_own_transpose(a) / n + eye(n, f64)), factor = cholesky(gram);
  EXPECT_TRUE(near(times_own_transpose(factor), gram, 1e-14));
  EXPECT_TRUE(same_bits(triu(factor, 1), zeros({n, n}, f64)));
  EXPECT_TRUE(near(matmul(gram, cholesky_solve(b, factor)), b, 1e-13));
  const Tensor seed = randn({n, n}, rng, f64), slope = grad(factor, gram, seed);
  EXPECT_TRUE(near(tril(2 * matmul(slope, factor)), tril(seed), 1e-13));
  EXPECT_TRUE(near(slope, transpose(slope), 1e-15));
  EXPECT_NEAR(slogdet(gram).logabsdet.item(), 2 * sum(log(diagonal(factor))).item(), 1e-11);
  return {x, of_b, factor, slope};
}

TEST(Matrices, SystemsOfAnySizeAreSolvedAlikeOnAnyThreads) {
  on_every_simd_target([] {
    for (const std::int64_t n : {1, 9, 33, 70}) expect_systems(n, n % 4 + n / 2);
  });
  const int before = threads();
  set_threads(1);
  const Tensors alone = expect_systems(211, 150);
  set_threads(3);
  EXPECT_TRUE(same_bits(expect_systems(211, 150), alone));
  set_threads(before);
  expect_systems(130, 1);
}

TEST(Matrices, DecompositionsGiveBackTheirMatrix) {
  Rng rng{1};
  for (const Shape& shape : {Shape{2, 60, 25}, {20, 50}, {1, 1}, {0, 3}, {3, 0}}) {
    for (const double scale : {1e-200, 1.0, 1e200}) {
      const Tensor a = scale * randn(shape, rng, f64);
      const auto [q, r] = qr(a);
      const auto [u, s, vh] = svd(a);
      EXPECT_TRUE(near(matmul(q, r), a, 1e-13));
      EXPECT_TRUE(near(matmul(u * unsqueeze(s, -2), vh), a, 1e-13));
      for (const Tensor& basis : {transpose(q), transpose(u), vh})
        EXPECT_TRUE(near(times_own_transpose(basis) - eye(s.shape()[-1], f64) + 1,
                         ones_like(times_own_transpose(basis)), 1e-13));
    }
  }
  const Tensor a = times_own_transpose(randn({40, 30}, rng, f64));
  const auto [values, vectors] = eigh(a);
  EXPECT_TRUE(near(matmul(vectors * values, transpose(vectors)), a, 1e-13));
}

TEST(Matrices, EqualValuesGiveTheRightGradientOrNaN) {
  Rng rng{1};
  for (const DType dtype : {f32, f64}) {
    const Tensor turn = qr(randn({3, 3}, rng, f64)).q;
    const Tensor a = matmul(turn * tensor({2.0, 2.0, 5.0}), transpose(turn)).to(dtype),
                 weights = randn({3, 3}, rng, dtype);
    EXPECT_TRUE(near(slope_of([](const Tensor& x) { return square(eigh(x).values); }, a), 2 * a, 1e-6));
    EXPECT_TRUE(near(slope_of([](const Tensor& x) { return square(svd(x).s); }, a), 2 * a, 1e-6));
    EXPECT_TRUE(all(isnan(slope_of([&](const Tensor& x) { return eigh(x).vectors * weights; }, a))).item());
    EXPECT_TRUE(all(isnan(slope_of([&](const Tensor& x) { return svd(x).u * weights; }, a))).item());
    // The vector that stands apart has a slope.
    const auto apart = [&](const Tensor& x) { return select(eigh(x).vectors, 1, 2) * weights[0]; };
    const Tensor own = select(eigh(a).vectors, 1, 2), half = outer(weights[0] - own * matmul(own, weights[0]), own) / 6;
    EXPECT_TRUE(near(slope_of(apart, a), half + transpose(half), 1e-5));
  }
}

TEST(Matrices, BadOnesAreRefusedByCause) {
  const Tensor singular = tensor({1.0, 2.0, 2.0, 4.0}, {2, 2});
  EXPECT_REFUSED(inv(stack({eye(2, f64), singular})), "inv: matrix 1 of");
  EXPECT_REFUSED(lstsq(concat({singular, singular}, 0), ones({4})), "lacks full rank");
  const Tensor years = arange(2000, 2010, f64);
  EXPECT_REFUSED(lstsq(stack({ones_like(years), years, years - 2005}, 1), sin(years)), "lacks full rank");
  EXPECT_TRUE(near(lstsq(stack({ones_like(years), 1e-20 * years}, 1), years + 1) * tensor({1.0, 1e-20}), {1, 1}, 1e-8));
  EXPECT_REFUSED(solve_triangular(1 - eye(2), ones({2}), Triangle::lower), "0 at [0, 0]");
  EXPECT_REFUSED(eigh(tril(singular)), "not symmetric");
  EXPECT_REFUSED(svd(singular / 0), "holds inf at [0, 0]");
  EXPECT_REFUSED(det(ones({2, 3})), "needs square matrices");
  EXPECT_REFUSED(cdist(ones({2, 3}), ones({2, 1})), "needs points");
  EXPECT_TRUE(near(det(stack({singular, singular * not_a_number})), {0, not_a_number}));
  EXPECT_TRUE(near(slogdet(singular).logabsdet, {-infinity}));
  EXPECT_TRUE(near(det(diag(tensor({1e300, 1e300, 1e-300, -1e-300}))), {-1}, 1e-15));
  EXPECT_TRUE(near(det(ones({0, 0})), {1}));
}

TEST(Matrices, DistancesAndNormsHoldAtZeroAndFarOut) {
  const Tensor points = tensor({1e8, 1.0, 1e8 + 3, 5.0}, {2, 2});
  EXPECT_TRUE(near(cdist(points, points), {0, 5, 5, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return cdist(x, x); }, points), {-1.2, -1.6, 1.2, 1.6}, 1e-7));
  EXPECT_TRUE(near(vector_norm(floats({3e30, 4e30, 5e30}), 3), {6e30}, 1e-6));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return vector_norm(x, 3); }, zeros({2})), {0, 0}));
  EXPECT_TRUE(
      near(slope_of([](const Tensor& x) { return vector_norm(x, 0.5); }, floats({0, 1, 4})), {0, 3, 1.5}, 1e-6));
}

}  // namespace
}  // namespace pullback::test
