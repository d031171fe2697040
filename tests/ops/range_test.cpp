// Results that are in range and well conditioned, though the plain way to them overflows, underflows or cancels.
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

Tensor hessian_of_det(const Tensor& at) {
  const Tensor a = variable(at);
  return hessian(det(a), a);
}

/// By cofactors along the first row, in plain products.
Tensor polynomial_det(const Tensor& a) {
  const std::int64_t n = a.shape()[0];
  if (n == 1) return sum(a);
  const Tensor below = slice(a, 0, 1, n);
  Tensor total = zeros({}, f64);
  for (std::int64_t j = 0; j < n; ++j) {
    const Tensor minor = concat({slice(below, 1, 0, j), slice(below, 1, j + 1, n)}, 1);
    total = total + (j % 2 == 0 ? 1 : -1) * a[0][j] * polynomial_det(minor);
  }
  return total;
}

TEST(Determinant, HasItsHessianAtASingularMatrix) {
  const Values expected{0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0};
  for (const DType dtype : {f32, f64}) {
    for (const Values& elements : {Values{0.1, 0.7, 0.3, 2.1}, {1, 2, 2, 4}, {0, 0, 0, 0}, {1e-20, 3, 0, 1e20}})
      EXPECT_TRUE(near(hessian_of_det(tensor(elements, {2, 2}).to(dtype)), expected, 1e-15));
  }
  EXPECT_TRUE(near(hessian_of_det(zeros({1, 1})), {0}));
}

TEST(Determinant, HasEveryOrderOfDerivativeAtAnyRank) {
  Rng rng{1};
  for (const std::int64_t rank : {0, 1, 2, 3, 4}) {
    const Tensor a = variable(matmul(randn({4, rank}, rng, f64), randn({rank, 4}, rng, f64)));
    Tensor found = det(a);
    Tensor expected = polynomial_det(a);
    for (int order = 1; order <= 4; ++order) {
      const Tensor slopes = grad(found, a);
      const Tensor expected_slopes = grad(expected, a);
      EXPECT_LT(max(abs(slopes - expected_slopes)).item(), 1e-11) << "rank " << rank << ", order " << order;
      const Tensor direction = randn({4, 4}, rng, f64) + a / 8;
      found = sum(slopes * direction);
      expected = sum(expected_slopes * direction);
    }
  }
}

TEST(Distances, HaveTheirSlopesFarFromTheOrigin) {
  for (const auto& [dtype, shift] : {std::pair{f32, 1e5}, {f64, 1e14}}) {
    const Tensor a = variable((shift * tensor({6.0, 7.0}, {1, 2})).to(dtype));
    const Tensor b = variable(a.detach() + tensor({3, 4}));
    const Tensors slopes = grad(sum(cdist(a, b)), {a, b});
    EXPECT_TRUE(near(slopes[0], {-0.6, -0.8}, 2e-7));
    EXPECT_TRUE(near(slopes[1], {0.6, 0.8}, 2e-7));
    // (I − u uᵀ) / 5 for the direction u.
    EXPECT_TRUE(near(hessian(sum(cdist(a, b)), a), {0.128, -0.096, -0.096, 0.072}, 1e-6));
  }
}

TEST(Distances, HaveTheirSlopesWithinClustersThatAreFarApart) {
  Rng rng{1};
  const auto clusters = [&](std::int64_t count) {
    return variable(randn({2, count, 9}, rng) + 1e5 * (randint(0, 3, {2, count, 1}, rng) - 1));
  };
  const Tensors x{clusters(37), clusters(21)};
  const auto slopes = [&](const Tensor& distances) { return grad(sum(exp(-distances / 4)), x); };
  const Tensors expected = slopes(norm(unsqueeze(x[0].to(f64), 2) - unsqueeze(x[1].to(f64), 1), -1));
  on_every_simd_target([&] {
    const Tensors found = slopes(cdist(x[0], x[1]));
    EXPECT_TRUE(near(found[0], expected[0], 1e-6));
    EXPECT_TRUE(near(found[1], expected[1], 1e-6));
  });
}

TEST(Solve, IsNotMisledByTheScaleOfARow) {
  for (const DType dtype : {f32, f64}) {
    for (const double large : {1e6, 1e10, 1e20, 1e30}) {
      const Tensor a = tensor({1.0, large, 1.0, 1.0}, {2, 2}).to(dtype);
      const Values expected{large / (large - 1), (large - 2) / (large - 1)};
      EXPECT_TRUE(near(solve(a, tensor({large, 2.0}).to(dtype)), expected, dtype == f32 ? 3e-7 : 1e-15)) << large;
    }
  }
  // The first of those, with its second column scaled, so that the rows are of one size.
  EXPECT_TRUE(
      near(solve(tensor({1.0, 1.0, 1.0, 1e-20}, {2, 2}), tensor({1e20, 2.0})) / tensor({1.0, 1e20}), {1, 1}, 1e-15));
}

// Powers of 2 scale without rounding, so the scaled system has a known solution, inverse and determinant.
TEST(Solve, GivesTheSameDigitsHoweverRowsAndColumnsAreScaled) {
  Rng rng{1};
  for (int trial = 0; trial < 60; ++trial) {
    const std::int64_t n = 2 + trial % 11;
    const DType dtype = trial % 2 == 0 ? f32 : f64;
    const auto scales = [&](bool are_even) {
      return pow(2.0, randint(-20, 21, {n, 1}, rng) * (are_even ? 0 : 1)).to(dtype);
    };
    const Tensor rows = scales(trial % 3 == 0);
    const Tensor columns = scales(trial % 3 == 1);
    const Tensor plain = (flip(4 * n * eye(n), 0) + randint(-3, 4, {n, n}, rng)).to(dtype);
    const Tensor x = randint(1, 9, {n, 1 + trial % 7}, rng).to(dtype);
    const Tensor a = rows * plain * transpose(columns);
    const double tolerance = dtype == f32 ? 3e-6 : 1e-14;
    EXPECT_TRUE(near(columns * solve(a, rows * matmul(plain, x)), x, tolerance)) << trial;
    const Tensor b = variable(zeros_like(x));
    EXPECT_TRUE(near(rows * grad(solve(a, b), b, columns * matmul(transpose(plain), x)), x, tolerance)) << trial;
  }
  const Tensor a = tensor({1.0, 1e10, 1e10, 1.0, 1.1, 2.0, 1.0, 2.0, 1.3}, {3, 3});
  EXPECT_TRUE(near(det(a), {1.6e10 - 2.57}, 1e-14));
}

TEST(Variance, IsFiniteThoughItsSquaresAreNot) {
  const Tensor x = floats({3e19, -3e19, 0, 0, 0, 0, 0, 0});
  EXPECT_TRUE(near(var(x, Ddof{0}), {2.25e38}, 2e-7));
  EXPECT_TRUE(near(slope_of([](const Tensor& at) { return var(at, Ddof{0}); }, x), x / 4, 2e-7));
  const Tensor columns = tensor({2e154, 1.0, -2e154, -1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0}, {5, 2});
  EXPECT_TRUE(near(var(columns, 0, false, Ddof{0}) / tensor({1.6e308, 0.4}), {1, 1}, 1e-15));
  EXPECT_TRUE(near(pullback::std(floats({2.5e38, -2.5e38}), Ddof{0}), {2.5e38}, 2e-7));
  EXPECT_TRUE(near(var(floats({3e38, 3e38, 3e38})), {0}));
  EXPECT_TRUE(near(pullback::std(tensor({1.5e308, 1.7e308}), Ddof{0}), {1e307}, 1e-14));
}

Tensor scattered_product(const Tensor& values) {
  return scatter_reduce(ones({1}, values.dtype()), 0, zeros(values.shape(), i64), values, Combine::prod);
}

TEST(VectorNorm, StaysInRangeForASmallPower) {
  EXPECT_TRUE(near(vector_norm(full({100'000}, 1e-10), 0.125), {1e30}, 1e-5));
  const Tensor slope = slope_of([](const Tensor& x) { return vector_norm(x, 0.5); }, floats({1e-25, 1e25}));
  EXPECT_TRUE(near(slope / floats({1e25, 1}), {1, 1}, 1e-6));
}

TEST(ScatteredProduct, HasSlopesThoughItUnderflowsOrOverflows) {
  EXPECT_TRUE(near(slope_of(scattered_product, floats({1e-30, 1e-30})), {1e-30, 1e-30}, 1e-7));
  EXPECT_TRUE(near(slope_of(scattered_product, tensor({1e200, -3e200})), {-3e200, 1e200}));
  EXPECT_TRUE(near(slope_of(scattered_product, floats({infinity, 2})), {2, infinity}));
  for (const Tensor& x : {variable(floats({1e-30, 1e-30})), variable(tensor({1e-200, 1e-200}))})
    EXPECT_TRUE(near(hessian(sum(scattered_product(x)), x), {0, 1, 1, 0}, 1e-7));
}

TEST(ScatteredProduct, IsNotLostToAPartialProduct) {
  EXPECT_TRUE(near(scattered_product(floats({1e30, 1e30, 1e-30})), {1e30}, 2e-7));
  EXPECT_TRUE(near(scattered_product(tensor({1e-160, 1e-160, 1e300})), {1e-20}, 1e-15));
}

TEST(Interpolate, FindsTheNearestPixelAtADecimalScale) {
  const Tensor pixels = reshape(arange(200), {1, 1, 200});
  for (std::int64_t hundredths = 5; hundredths < 400; hundredths += 5) {
    const Tensor found = flatten(interpolate(pixels, {.scale = static_cast<double>(hundredths) / 100}));
    EXPECT_TRUE(near(found, floor_divide(100 * arange(found.size()), hundredths), 0)) << hundredths;
  }
  EXPECT_EQ(flatten(interpolate(pixels, {.scale = 1.1}))[33].item(), 30);
}

}  // namespace
}  // namespace pullback::test
