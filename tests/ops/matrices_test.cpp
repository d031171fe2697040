// Factorisations at sizes that are done in blocks, and where they have no slopes.
#include <numbers>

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
  const auto on_threads = [](int count) {
    const ThreadCount scope(count);
    return expect_systems(211, 150);
  };
  EXPECT_TRUE(same_bits(on_threads(3), on_threads(1)));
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

/// That the parts are orthonormal, in order, and give back `a`.
Tensors expect_decompositions(const Tensor& a) {
  const double tolerance = a.dtype() == f32 ? 1e-5 : 3e-13;
  const auto [q, r] = qr(a);
  const auto [u, s, vh] = svd(a);
  const Tensor square = narrow(narrow(a, 0, 0, s.size()), 1, 0, s.size()), symmetric = square + transpose(square);
  const auto [values, vectors] = eigh(symmetric);
  EXPECT_TRUE(near(matmul(q, triu(r)), a, tolerance));
  EXPECT_TRUE(near(matmul(u * s, vh), a, tolerance));
  EXPECT_TRUE(near(matmul(vectors * values, transpose(vectors)), symmetric, tolerance));
  for (const Tensor& basis : {transpose(q), transpose(u), vh, vectors})
    EXPECT_TRUE(near(times_own_transpose(basis), eye(s.size()), tolerance));
  EXPECT_TRUE((all(diff(s) <= 0) & all(s >= 0) & all(diff(values) >= 0)).item());
  return {q, r, u, s, vh, values, vectors};
}

TEST(Matrices, DecompositionsHoldWithLowRankAndCloseValues) {
  for (const std::int64_t n : {16, 17, 37, 50, 75}) {
    Rng rng(static_cast<std::uint64_t>(n));
    const Tensor noise = randn({n, n}, rng, f64), turn = qr(noise).q, i = arange(n).to(f64), place = remainder(i, 11);
    const Tensor shift = diag(ones({n - 1}, f64), 1);
    int number = 0;
    for (const Tensor& a :
         {zeros({n, n}, f64), eye(n, f64), ones({n, n}, f64), shift, turn, (noise > 1.8).to(f64), noise * exp(-9 * i),
          matmul(turn * floor(i / 9), transpose(turn)), matmul(turn * exp(-i), transpose(turn)),
          diag(abs(i - n / 2)) + shift, diag(abs(place - 5)) + shift * where(place == 0, 1e-9, 1.0),
          matmul(narrow(noise, 1, 0, 3), narrow(noise, 0, 0, 3))}) {
      SCOPED_TRACE(testing::Message() << "matrix " << number++ << " of size " << n);
      expect_decompositions(a);
    }
  }
  // The second differences of n points have the eigenvalues 4 sin²(π k / (2 n + 2)).
  const Tensor beside = diag(ones({59}, f64), 1), bends = 2 * eye(60, f64) - beside - transpose(beside);
  const Tensor values = 4 * square(sin(arange(1, 61, f64) * (std::numbers::pi / 122)));
  EXPECT_TRUE(near(eigh(bends).values, values, 1e-14));
  EXPECT_TRUE(near(svd(bends).s, flip(values, 0), 1e-14));
}

TEST(Matrices, DecompositionsAndF32SystemsAreAlikeOnAnyThreads) {
  const auto results = [](const Shape& shape, DType dtype) {
    Rng rng{1};
    const Tensor a = randn(shape, rng, dtype), b = randn({shape[0], 70}, rng, dtype);
    const Tensor gram = times_own_transpose(a) / shape[1] + eye(shape[0], dtype), factor = cholesky(gram);
    Tensors all = expect_decompositions(a);
    all.insert(all.end(), {factor, lstsq(a, b), solve(flip(gram, 0), b)});
    EXPECT_TRUE(near(times_own_transpose(factor), gram, 1e-5));
    EXPECT_TRUE(near(matmul(flip(gram, 0), all.back()), b, 1e-5));
    return all;
  };
  on_every_simd_target([&] {
    for (const Shape& shape : {Shape{45, 33}, {19, 60}}) results(shape, f32);
  });
  for (const DType dtype : {f32, f64}) {
    const auto on_threads = [&](int count) {
      const ThreadCount scope(count);
      return results({270, 140}, dtype);
    };
    EXPECT_TRUE(same_bits(on_threads(3), on_threads(1)));
  }
}

TEST(Matrices, LeastSquaresHasTheSlopesOfTheNormalEquations) {
  Rng rng{1};
  for (const Shape& shape : {Shape{70, 30}, {30, 70}, {2, 5, 3}}) {
    const Tensors given{variable(randn(shape, rng, f64)), variable(randn({shape[-2], 2}, rng, f64))};
    const Tensor &a = given[0], &b = given[1];
    const Tensor x = lstsq(a, b), g = randn(x.shape(), rng, f64);
    const Tensor expected = shape[-2] > shape[-1] ? solve(matmul(transpose(a), a), matmul(transpose(a), b))
                                                  : matmul(transpose(a), solve(times_own_transpose(a), b));
    const auto two_orders = [&](const Tensor& y) {
      const Tensors first = grad(y, given, g), second = grad(sum(square(first[0])) + sum(sin(first[1])), given);
      return Tensors{y, first[0], first[1], second[0], second[1]};
    };
    const Tensors found = two_orders(x), wanted = two_orders(expected);
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], wanted[i], 1e-11)) << i;
    const Tensor sides = stack({b, 2 * b}).detach(), fixed = a.detach();
    EXPECT_TRUE(near(vmap([&](const Tensor& side) { return lstsq(fixed, side); })(sides), stack({x, 2 * x}), 1e-13));
  }
  EXPECT_TRUE(same_bits(lstsq(ones({0, 3}), ones({0})), zeros({3})));
  EXPECT_REFUSED(lstsq(eye(3) / 0, ones({3})), "holds inf at [0, 0]");
  EXPECT_REFUSED(qr(concat({eye(2), full({2, 1}, not_a_number)}, 1)), "at [0, 2]");
}

TEST(Matrices, TheSlopesOfASingularDeterminantAreItsCofactors) {
  for (const DType dtype : {f32, f64}) {
    const auto cofactors = [&](const Values& elements) { return slope_of(det, tensor(elements, {3, 3}).to(dtype)); };
    EXPECT_TRUE(near(cofactors({1, 2, 3, 4, 5, 6, 7, 8, 9}), {-3, 6, -3, 6, -12, 6, -3, 6, -3}, 1e-5));
    EXPECT_TRUE(near(cofactors({1, 2, 0, 2, 4, 0, 0, 0, 3}), {12, -6, 0, -6, 3, 0, 0, 0, 0}, 1e-15));
    EXPECT_TRUE(near(cofactors({0, 2, 0, 0, 0, 3, 0, 0, 0}), {0, 0, 0, 0, 0, 0, 6, 0, 0}));
    EXPECT_TRUE(near(cofactors(Values(9, 0)), Values(9, 0)));
    EXPECT_TRUE(near(cofactors(Values(9, 1)) + 1, Values(9, 1)));
    EXPECT_TRUE(near(slope_of(det, zeros({1, 1}, dtype)), {1}));
  }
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

TEST(Matrices, PartsThatNothingReadsAddNothingToAGradient) {
  Rng rng{1};
  const Tensor noise = randn({20, 20}, rng, f64), a = noise + transpose(noise);
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return square(eigh(x).values); }, a), 2 * a, 1e-13));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return square(qr(x).r); }, a), 2 * a, 1e-12));
  const Tensor flat = ones({30, 20}, f64);
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return square(svd(x).s); }, flat), 2 * flat, 1e-13));
  // One element of a factor is enough to need the product.
  const auto one = [&](const Tensor& x) { return matmul(x, a)[0][1]; };
  EXPECT_TRUE(near(slope_of(one, noise), outer(eye(20, f64)[0], a[1]), 0));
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
  for (const double scale : {1e30, 1e-30})
    EXPECT_TRUE(near(cdist(zeros({1, 2}), reshape(floats({3, 4}) * scale, {1, 2})), {5 * scale}, 1e-6));
  for (const double scale : {1e200, 1e-200}) {
    const auto from_origin = [](const Tensor& x) { return cdist(x, zeros({1, 2}, f64)); };
    const Tensor far = tensor({3 * scale, 4 * scale}, {1, 2});
    EXPECT_TRUE(near(from_origin(far) / scale, {5}, 1e-15));
    EXPECT_TRUE(near(slope_of(from_origin, far), {0.6, 0.8}, 1e-15));
  }
  Rng rng{1};
  const Tensor few = randn({2, 40, 5}, rng), many = randn({150, 5}, rng);
  on_every_simd_target([&] { EXPECT_TRUE(near(cdist(few, many), norm(unsqueeze(few, 2) - many, -1), 1e-6)); });
  EXPECT_TRUE(near(vector_norm(floats({3e30, 4e30, 5e30}), 3), {6e30}, 1e-6));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return vector_norm(x, 3); }, zeros({2})), {0, 0}));
  EXPECT_TRUE(
      near(slope_of([](const Tensor& x) { return vector_norm(x, 0.5); }, floats({0, 1, 4})), {0, 3, 1.5}, 1e-6));
}

}  // namespace
}  // namespace pullback::test
