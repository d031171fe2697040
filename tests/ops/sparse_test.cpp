// Sparse matrices beyond the small rows of the op table: their patterns, their errors, and the reuse of their factors.
#include <thread>

#include "kernels/sparse/factor_cache.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

/// The Laplacian of a square grid with random weights, plus `shift` on the diagonal. With no shift its rows sum to 0.
/// A `drift` makes it unsymmetric.
SparseTensor grid_matrix(std::int64_t side, double shift, double drift = 0, DType dtype = f64) {
  Rng rng{1};
  const Tensor all = arange(side * side);
  const auto block = [&](int axis, int begin) {
    return flatten(narrow(reshape(all, {side, side}), axis, begin, side - 1));
  };
  const Tensor a = concat({block(0, 0), block(1, 0)}, 0);
  const Tensor b = concat({block(0, 1), block(1, 1)}, 0);
  const Tensor back = 0.5 + rand(a.shape(), rng, dtype);
  const Tensor forth = back + drift;
  return sparse_from_triplets(concat({a, b, a, b, all}, 0), concat({a, b, b, a, all}, 0),
                              concat({forth, back, -forth, -back, full(all.shape(), shift, dtype)}, 0),
                              {side * side, side * side});
}

SparseTensor sparse_of(const Values& elements, const Shape& shape) {
  return sparse_from_dense(tensor(elements, shape));
}

/// The value and both gradients of a loss through a solve and both products.
Tensors value_and_slopes(const SparseTensor& given, const Tensor& sides) {
  const Tensor values = variable(given.values());
  const Tensor b = variable(sides);
  const SparseTensor a = given.with_values(values);
  const Tensor loss = sum(sin(matmul(transpose(matmul(a, square(solve(a, b)))), a)));
  const Gradients slopes = loss.backward();
  return {loss.detach(), slopes[values], slopes[b]};
}

TEST(Sparse, SortsItsTripletsAndSumsThoseThatMeet) {
  const SparseTensor a = sparse_from_triplets(tensor({2, 0, 2, 0}), tensor({1, 3, 1, 0}), floats({1, 2, 4, 0}), {3, 4});
  EXPECT_EQ(a.shape(), (Shape{3, 4}));
  EXPECT_TRUE(same_bits({a.row_starts(), a.rows(), a.columns(), a.values()},
                        {tensor({0, 2, 2, 3}), tensor({0, 0, 2}), tensor({0, 3, 1}), floats({0, 2, 5})}));
  EXPECT_TRUE(near(a.with_triplet_values(floats({1, 2, 3, 4})).to_dense(), {4, 0, 0, 2, 0, 0, 0, 0, 0, 4, 0, 0}));
  EXPECT_TRUE(near(transpose(a).to_dense(), {0, 0, 0, 0, 0, 5, 0, 0, 0, 2, 0, 0}));
}

TEST(Sparse, FromDenseStoresAndDifferentiatesWhatIsNotZero) {
  const Tensor dense = variable(tensor({0.0, 2.0, 3.0, 0.0}, {2, 2}));
  const SparseTensor a = sparse_from_dense(dense);
  EXPECT_TRUE(same_bits({a.columns(), a.values()}, {tensor({1, 0}), tensor({2.0, 3.0})}));
  EXPECT_TRUE(near(grad(sum(matmul(a, tensor({5.0, 7.0}))), dense), {0, 7, 5, 0}));
}

TEST(Sparse, MayBeEmpty) {
  EXPECT_TRUE(near(matmul(sparse_from_dense(zeros({2, 3})), ones({3})), {0, 0}));
  EXPECT_TRUE(near(matmul(sparse_from_dense(zeros({2, 0})), ones({0})), {0, 0}));
  EXPECT_EQ(solve(sparse_from_dense(zeros({0, 0})), ones({0, 2})).shape(), (Shape{0, 2}));
}

TEST(Sparse, RefusesWhatDoesNotFit) {
  const Tensor two = tensor({0, 1});
  EXPECT_REFUSED(sparse_from_triplets(two, tensor({0, 2}), ones({2}), {3, 2}), "entry 1 is in column 2");
  EXPECT_REFUSED(sparse_from_triplets(-two, two, ones({2}), {2, 2}), "entry 1 is in row -1");
  EXPECT_REFUSED(sparse_from_triplets(two, tensor({0}), ones({2}), {2, 2}), "2 row indices, but 1 column");
  EXPECT_REFUSED(sparse_from_triplets(two, two, ones({3}), {2, 2}), "for 2 entries, but got [3]");
  EXPECT_REFUSED(sparse_from_triplets(ones({2}), two, ones({2}), {2, 2}), "a vector of integers");
  EXPECT_REFUSED(sparse_from_triplets(two, two, ones({2}), {2, 1LL << 40}), "each extent must be");
  EXPECT_REFUSED(sparse_from_csr(tensor({0, 3, 2}), two, ones({2}), {2, 2}), "must not fall, but 2 follows 3");
  EXPECT_REFUSED(sparse_from_csr(tensor({0, 1, 1}), two, ones({2}), {2, 2}), "but run from 0 to 1");
  EXPECT_REFUSED(sparse_from_dense(ones({2})), "two axes");
  const SparseTensor wide = sparse_from_dense(ones({2, 3}));
  EXPECT_REFUSED(matmul(wide, ones({2})), "sparse [2, 3] and [2]");
  EXPECT_REFUSED(matmul(ones({2, 3}), wide), "[2, 3] and sparse [2, 3]");
  EXPECT_REFUSED(matmul(wide, ones({3, 3, 3})), "Use vmap");
  EXPECT_REFUSED(solve(wide, ones({2})), "needs a square matrix");
  EXPECT_REFUSED(wide.with_values(ones({5})), "for 6 stored entries");
  EXPECT_REFUSED(wide.with_triplet_values(ones({6})), "was not made from triplets");
  EXPECT_REFUSED(SparseTensor().to_dense(), "undefined");
  const auto varying = jit([](const Tensor& at) { return sparse_from_triplets(at, at, ones({2}), {2, 2}).to_dense(); });
  EXPECT_REFUSED(varying(two), "a pattern is fixed");
}

TEST(Sparse, KeepsSelectedZeros) {
  const Tensor values = variable(tensor({2.0, infinity}));
  const Tensor x = variable(tensor({3.0, 0.0}));
  const Tensor y = matmul(sparse_from_dense(eye(2)).with_values(values), sqrt(x));
  const Tensors slopes = grad(y[0], {values, x});
  EXPECT_TRUE(near(slopes[0], {std::sqrt(3), 0}, 1e-15));
  EXPECT_TRUE(near(slopes[1], {1 / std::sqrt(3), 0}, 1e-15));
}

TEST(SparseSolve, AgreesWithTheDenseSolveToThirdOrder) {
  Rng rng{2};
  // Definite, symmetric but indefinite, and unsymmetric.
  for (const SparseTensor& a : {grid_matrix(7, 0.5), grid_matrix(7, -1.3), grid_matrix(7, 0.5, 0.7)}) {
    const Tensor values = variable(a.values());
    const Tensor b = randn({49, 2}, rng, f64);
    Tensor found = solve(a.with_values(values), b);
    Tensor expected = solve(a.with_values(values).to_dense(), b);
    for (int order = 0; order <= 3; ++order) {
      EXPECT_TRUE(near(found, expected, 1e-10)) << "order " << order;
      const Tensor seed = randn(found.shape(), rng, f64);
      found = grad(found, values, seed);
      expected = grad(expected, values, seed);
    }
  }
}

TEST(SparseSolve, RefusesASingularMatrixThoughRoundingHidesIt) {
  for (const std::int64_t side : {2, 5, 40}) {
    const Tensor b = ones({side * side});
    for (const double drift : {0.0, 0.3}) {
      EXPECT_REFUSED(solve(grid_matrix(side, 0, drift), b), "is singular") << side;
      EXPECT_REFUSED(solve(grid_matrix(side, 0, drift, f32), b), "is singular") << side;
      // Its rows sum to the shift.
      EXPECT_TRUE(near(solve(grid_matrix(side, 1e-10, drift), b), 1e10 * b, 1e-4));
    }
  }
  EXPECT_REFUSED(solve(sparse_of({1, 2, 0, 0}, {2, 2}), ones({2})), "row 1 holds only zeros");
  EXPECT_REFUSED(solve(sparse_of({0, 2, 0, 3}, {2, 2}), ones({2})), "column 0 holds only zeros");
  EXPECT_REFUSED(solve(sparse_of({1, 0, 0, 1, 0, 0, 1, 1, 1}, {3, 3}), ones({3})), "is singular");
  EXPECT_REFUSED(solve(sparse_of({1, 0, not_a_number, 1}, {2, 2}), ones({2})), "at [1, 0]");
}

TEST(SparseSolve, IsNotMisledByScaling) {
  EXPECT_TRUE(near(solve(sparse_of({1, 1e20, 1, 1}, {2, 2}), tensor({1e20, 2.0})), {1, 1}, 1e-15));
  EXPECT_TRUE(near(solve(sparse_of({2e200, 1, 1, 2e-200}, {2, 2}), tensor({3e100, 3e-100})) * tensor({1e100, 1e-100}),
                   {1, 1}, 1e-15));
}

TEST(Sparse, HasTheSameBitsOnAnyThreads) {
  Rng rng{3};
  const Tensor b = randn({1600, 70}, rng, f64);
  for (const double drift : {0.0, 0.3}) {
    const auto on_threads = [&](int count) {
      const ThreadCount threads(count);
      return value_and_slopes(grid_matrix(40, 0.5, drift), b);
    };
    const Tensors alone = on_threads(1);
    EXPECT_TRUE(same_bits(on_threads(3), alone));
  }
}

TEST(Sparse, ThreadsShareOneMatrix) {
  const Tensor b = ones({100, 2}, f64);
  const Tensors expected = value_and_slopes(grid_matrix(10, 0.5, 0.3), b);
  const SparseTensor a = grid_matrix(10, 0.5, 0.3);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back([&] { EXPECT_TRUE(same_bits(value_and_slopes(a, b), expected)); });
}

TEST(Sparse, IsAnArgumentOfJitWhosePatternCounts) {
  const auto apply = jit([](const SparseTensor& a, const Tensor& x) { return matmul(a, x) + solve(a, x); });
  const SparseTensor diagonal = sparse_of({2, 0, 0, 4}, {2, 2});
  const SparseTensor crossed = sparse_of({0, 2, 4, 0}, {2, 2});
  const Tensor x = tensor({1.0, 2.0});
  for (int call = 0; call < 4; ++call) {
    EXPECT_TRUE(near(apply(diagonal, x), {2.5, 8.5}));
    EXPECT_TRUE(near(apply(crossed, x), {4.5, 4.5}));
    EXPECT_TRUE(near(apply(diagonal.with_values(tensor({1.0, 1.0})), x), {2, 4}));
  }
  EXPECT_REFUSED(apply(diagonal.with_values(tensor({1.0, 0.0})), x), "is singular");
  const SparseTensor slopes = grad([&](const SparseTensor& a) { return sum(matmul(a, x)); })(crossed);
  EXPECT_TRUE(near(slopes.to_dense(), {0, 2, 1, 0}));
}

TEST(Sparse, WorksInTheBodyOfALoop) {
  const SparseTensor pattern = grid_matrix(4, 1, 0.3);
  const Tensor values = variable(pattern.values());
  const SparseTensor a = pattern.with_values(values);
  const auto step = [&](const Tensor& u) { return solve(a, u + sin(matmul(a, u))); };
  const Tensor start = linspace(0, 1, 16).to(f64);
  const Tensor looped = sum(iterate(3, step, start));
  const Tensor unrolled = sum(step(step(step(start))));
  EXPECT_TRUE(same_bits(looped, unrolled));
  EXPECT_TRUE(near(grad(looped, values), grad(unrolled, values), 1e-13));
}

/// Whether a solve with the 1 by 1 matrix of this element would find its factors.
bool has_factors_of(double element) {
  const std::array<std::int64_t, 2> starts{0, 1};
  const auto cache = kernels::FactorCache::of({1, 1, starts.data(), starts.data()});
  return cache->find(std::as_bytes(std::span(&element, 1))) != nullptr;
}

TEST(SparseSolve, KeepsItsFactorsForTheBackwardPassAndNoLonger) {
  const auto solved = [](const Tensor& element) {
    return solve(sparse_from_csr(tensor({0, 1}), tensor({0}), element, {1, 1}), ones({1}));
  };
  Tensor kept = solved(variable(tensor({0.5})));
  for (int i = 1; i <= 300; ++i) solved(tensor({i + 0.0}));
  EXPECT_TRUE(has_factors_of(0.5));
  EXPECT_FALSE(has_factors_of(1));
  EXPECT_TRUE(has_factors_of(300));
  kept = {};
  EXPECT_FALSE(has_factors_of(0.5));
  EXPECT_FALSE(has_factors_of(300));

  // Only the trace holds this pattern.
  const auto jitted = jit([](const Tensor& element) {
    return solve(sparse_from_csr(tensor({0, 1}), tensor({0}), element, {1, 1}), ones({1}));
  });
  for (const double element : {2.0, 3.0, 4.0}) {
    jitted(tensor({element}));
    EXPECT_TRUE(has_factors_of(element));
  }
}

}  // namespace
}  // namespace pullback::test
