// Results that a plain formula would round, overflow or cancel away.
#include <cmath>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

TEST(Linspace, KeepsWholeValuesWhole) {
  EXPECT_TRUE(same_bits(linspace(0, 49, 50, i64), arange(50)));
  EXPECT_TRUE(same_bits(linspace(-300, 321, 208, f64), arange(-300, 322, 3, f64)));
}

TEST(Pow, HasItsLimitsAsSlopesByTheExponent) {
  const Tensor p = variable(scalar(2)), x = variable(tensor({0.0, 2.0}));
  Tensor y = sum(pow(x, p));
  for (int order = 1; order <= 3; ++order)
    EXPECT_TRUE(near(y = grad(y, p), {4 * std::pow(std::log(2.0), order)}, 1e-14));
  EXPECT_TRUE(near(grad(grad(sum(pow(x, p)), p), x), {0, 4 * std::log(2.0) + 2}, 1e-14));
}

TEST(Normalising, EqualValuesGiveZero) {
  on_every_simd_target([] {
    for (const auto& [value, count] : {std::pair{123456.7, 3}, {0.1, 1001}, {3e38, 7}}) {
      const Tensor row = full({count}, value);
      EXPECT_TRUE(near(layer_norm(row, {count}), zeros({count}), 0)) << value;
      if (value > 1e30) continue;
      EXPECT_TRUE(near(batch_norm(reshape(row, {count, 1})), zeros({count, 1}), 0)) << value;
      EXPECT_EQ(var(row).item(), 0) << value;
    }
    EXPECT_TRUE(near(layer_norm(floats({1e8, 1e8 + 8}), {2}), {-1, 1}, 1e-6));
  });
}

TEST(Normalising, EqualValuesKeepTheirMeanUnderATinyEpsilon) {
  const nn::BatchNorm layer(1, {.eps = 1e-30, .momentum = 1});
  layer(full({4, 1}, 5.0));
  EXPECT_TRUE(near(layer.running_mean.value(), {5}));
}

TEST(Normalising, HoldsAtAnyScale) {
  on_every_simd_target([] {
    for (const auto& [dtype, scale] : {std::pair{f32, 1e19}, {f32, 1e-30}, {f64, 1e200}}) {
      const Tensor x = (tensor({3.0, 4.0}) * scale).to(dtype);
      const auto rms = [](const Tensor& v) { return rms_norm(v, {2}, {}, 0); };
      EXPECT_TRUE(near(rms(x), {3 / std::sqrt(12.5), 4 / std::sqrt(12.5)}, 1e-6)) << scale;
      EXPECT_TRUE(near(slope_of(rms, x).to(f64) * scale, {0.16 / std::sqrt(12.5), -0.12 / std::sqrt(12.5)}, 1e-5))
          << scale;
      EXPECT_TRUE(near(layer_norm(x * 10, {2}, {}, {}, 0), {-1, 1}, 1e-6)) << scale;
    }
    EXPECT_TRUE(near(batch_norm(reshape(floats({3e20, 4e20}), {2, 1})), {-1, 1}, 1e-6));
  });
}

TEST(Normalising, HasTheSameTangentAtALargeScale) {
  // At (1, 2, 4) the deviations are (−4, −1, 5) / 3, and the slope by the first element is (6, −9, 3) / 7√14.
  const auto normalised = [](const Tensor& x) { return layer_norm(x, {3}); };
  const Tensor tangent = jvp(normalised, floats({1e20, 2e20, 4e20}), floats({1e20, 0, 0})).second;
  EXPECT_TRUE(near(tangent * 7 * std::sqrt(14), {6, -9, 3}, 1e-5));
}

TEST(Normalising, TakesTheEpsilonOfTheDtypeThatItWorksIn) {
  const Tensor weak = arange(2) * 1e-4;
  EXPECT_TRUE(near(rms_norm(weak, {2}, ones({2})), {0, 1e-4 / std::sqrt(5e-9 + 0x1p-23)}, 1e-6));
}

TEST(Normalising, GroupsHoldAtAnyScale) {
  Rng rng{1};
  const Tensor x = randn({2, 4, 15}, rng), g = randn(x.shape(), rng);
  const auto results = [&](double scale) {
    const Tensors given{variable(x * scale), variable(floats({1, 2, -3, 4})), variable(ones({4}))};
    const Tensor y = group_norm(given[0], 2, given[1], given[2], 0);
    const Tensors slopes = grad(y, given, g);
    return concat({flatten(y), flatten(slopes[0] * scale), slopes[1], slopes[2]}, 0);
  };
  for (const double scale : {1e25, 1e-25}) EXPECT_TRUE(near(results(scale), results(1), 1e-6)) << scale;
}

TEST(Scaler, TakesAColumnThatDiffersOnlyByRoundingAsConstant) {
  const Tensor rows = tensor({0.3, 0.1 + 0.2, 0.3});
  EXPECT_TRUE(near(Scaler::standard(rows).apply(tensor({0.31})), {0.01}, 1e-12));
  EXPECT_TRUE(near(Scaler::min_max(tensor({7.0F, std::nextafter(7.0F, 8.0F)})).apply(tensor({7.5})), {0.5}));
  EXPECT_TRUE(near(Scaler::standard(tensor({1e9, 1e9 + 0.5})).apply(tensor({1e9})), {-1}));
}

TEST(Prod, OverflowsOnlyIfTheWholeDoes) {
  EXPECT_TRUE(near(prod(floats({1e30, 1e-30, 1e30, 1e-30})), {1}, 1e-6));
  const Tensor x = tensor({1e300, 1e300, 1e-300, 1e-300, 2.0});
  EXPECT_TRUE(near(prod(x), {2}, 1e-15));
  EXPECT_TRUE(near(slope_of([](const Tensor& v) { return prod(v); }, x) * x, {2, 2, 2, 2, 2}, 1e-15));
}

TEST(Prod, HasHigherDerivativesThoughPartialProductsOverflow) {
  const Tensor x = floats({0x1p-100, 0x1p70, 0x1p70, 0x1p-100});
  const auto running = [](const Tensor& t) { return cumprod(t, 0); };
  // Along x itself, a product of k factors grows at k times its value.
  const auto [products, tangents] = jvp(running, x, x);
  EXPECT_TRUE(near(tangents / products, {1, 2, 3, 4}));
  const Tensor y = variable(floats({0x1p70, 0x1p-70, 0x1p70, 0x1p-70}));
  EXPECT_TRUE(near(grad(sum(grad(prod(y), y) * y.detach()), y) * y, {3, 3, 3, 3}));
}

TEST(Solve, RefusesASingularMatrixAndSolvesABadlyScaledOne) {
  EXPECT_REFUSED(solve(tensor({1.0, 2.0, 1.0, -2.0, -3.0, 1.0, 3.0, 5.0, 0.0}, {3, 3}), ones({3}, f64)), "is singular");
  EXPECT_REFUSED(solve(reshape(arange(1, 10, f32), {3, 3}) / 10, ones({3})), "is singular");
  const Tensor steep = tensor({1.0, 1e20, 0.0, 0.0, 1.0, 1e20, 0.0, 0.0, 1.0}, {3, 3});
  EXPECT_TRUE(near(solve(steep, tensor({0.0, 0.0, 1.0})) / tensor({1e40, -1e20, 1.0}), {1, 1, 1}, 1e-15));
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Rng rng(seed);
    const std::int64_t n = 2 + static_cast<std::int64_t>(seed % 12);
    const Tensor thin = randint(-9, 10, {n, n - 1}, rng).to(f64), sizes = pow(2, randint(-60, 60, {n}, rng).to(f64));
    const Tensor singular = matmul(thin, randint(-9, 10, {n - 1, n}, rng).to(f64));
    EXPECT_REFUSED(solve(singular, ones({n}, f64)), "is singular") << seed;
    EXPECT_REFUSED(solve(singular * sizes, ones({n}, f64)), "is singular") << seed;
    EXPECT_REFUSED(cholesky(matmul(thin, transpose(thin))), "not positive definite") << seed;
    const Tensor regular = matmul(thin, transpose(thin)) + 50 * eye(n), x = randn({n}, rng, f64),
                 column = reshape(sizes, {n, 1});
    EXPECT_TRUE(near(solve(column * regular * sizes, sizes * matmul(regular, x)) * sizes, x, 1e-9)) << seed;
    EXPECT_TRUE(near(cholesky(column * regular * sizes) / column, cholesky(regular), 1e-12)) << seed;
  }
}

TEST(Solve, IsAsWaryInF32) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Rng rng(seed);
    const std::int64_t n = 2 + static_cast<std::int64_t>(seed % 8 == 0 ? seed : seed % 12);
    const Tensor thin = randint(-9, 10, {n, n - 1}, rng).to(f32), sizes = pow(2, randint(-40, 40, {n}, rng).to(f32));
    const Tensor singular = matmul(thin, randint(-9, 10, {n - 1, n}, rng).to(f32)), column = reshape(sizes, {n, 1});
    EXPECT_REFUSED(solve(singular, ones({n})), "is singular") << seed;
    EXPECT_REFUSED(solve(column * singular * sizes, ones({n})), "is singular") << seed;
    EXPECT_REFUSED(cholesky(matmul(thin, transpose(thin))), "not positive definite") << seed;
    const Tensor regular = matmul(thin, transpose(thin)) + 50 * n * eye(n), x = randn({n}, rng);
    EXPECT_TRUE(near(solve(column * regular * sizes, sizes * matmul(regular, x)) * sizes, x, 1e-3)) << seed;
  }
  // Its condition is 2²², so factors in f32 would leave the answer with one digit.
  const Tensor close = reshape(floats({3, 1, 1, 1.0 / 3 + 0x1p-21}), {2, 2});
  const double corner = close[1][1].item();
  EXPECT_TRUE(near(solve(close, floats({0, 1})), {-1 / (3 * corner - 1), 3 / (3 * corner - 1)}, 1e-6));
}

TEST(Solve, TakesRowsAndColumnsAtOppositeEndsOfTheRange) {
  for (const auto& [dtype, large] : {std::pair{f32, 0x1p100}, {f64, 0x1p700}}) {
    const Tensor sizes = tensor({large, 1 / large}).to(dtype), plain = tensor({1, 1, 1, 2}, {2, 2}).to(dtype);
    const Tensor by_rows = unsqueeze(sizes, 1) * plain, b = tensor({3, 5}).to(dtype);
    EXPECT_TRUE(near(solve(by_rows, sizes * b), {1, 2}));
    EXPECT_TRUE(near(solve(plain * sizes, b) * sizes, {1, 2}));
    EXPECT_TRUE(near(slope_of([&](const Tensor& y) { return solve(by_rows, y) * b; }, sizes) * sizes, {1, 2}));
    EXPECT_TRUE(near(det(stack({by_rows, plain * sizes})), {1, 1}));
    for (const double scale : {large, 1 / large})
      EXPECT_TRUE(near(slope_of(det, plain * scale) / scale, {2, -1, -1, 1}));
  }
  const Tensor steep = tensor({1e-200, 1e200, 0.0, 0.0, 1e-100, 1e300, 0.0, 0.0, 1e300}, {3, 3});
  EXPECT_TRUE(near(det(steep), {1}, 1e-15));
}

TEST(Cholesky, RefusesASingularMatrixOrOneThatIsNotFinite) {
  for (const DType dtype : {f32, f64}) {
    EXPECT_REFUSED(cholesky(tensor({34, 18, -5, 18, 10, -7, -5, -7, 41}, {3, 3}).to(dtype)), "not positive definite");
    for (const double bad : {not_a_number, infinity})
      EXPECT_REFUSED(cholesky(tensor({1.0, 0.0, 0.0, bad}, {2, 2}).to(dtype)), "at [1, 1]");
  }
}

TEST(Sum, HasTheSameBitsCompiledWhateverAxesOfOneLieBetween) {
  Rng rng{1};
  for (const Shape& shape : {Shape{64, 1, 200}, Shape{3000, 1, 7}}) {
    const auto totals = [](const Tensor& x) { return Tensors{sum(x * 2, {0, 2}), mean(x + 1, {0, 2}, true)}; };
    const auto compiled = compile(totals);
    for (int draw = 0; draw < 10; ++draw) {
      const Tensor x = randn(shape, rng);
      EXPECT_TRUE(same_bits(compiled(x), totals(x)));
    }
  }
}

TEST(WeakFloats, KeepTheirDigitsForAnF64Tensor) {
  using X = const Tensor&;
  for (const nn::Activation& f : std::vector<nn::Activation>{[](X x) { return where(x > 0, 0.1, 0.2) * x; },
                                                             [](X x) { return (x > 0) * 0.1 * x; },
                                                             [](X x) {
                                                               return x * mean(tensor({1, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
                                                             }}) {
    EXPECT_TRUE(same_bits(slope_of(f, tensor({1.0})), tensor({0.1})));
    EXPECT_TRUE(same_bits(f(floats({1})), floats({0.1})));
  }
}

TEST(WeakFloats, TakeTheDtypeOfTheTensorThatTheyMeet) {
  const Tensor x = ones({1, 4}), rates = pow(10000, arange(4) / 4), mask = tensor({1, 1, 0, 0});
  const Tensor table =
      concat({sin(rates * reshape(arange(2), {2, 1})), pad(zeros_like(reshape(rates, {1, 4})), {{1, 0}, {0, 0}})}, 0);
  for (const Tensor& y :
       {x * rates, x + (1 - mask) * -1e9, matmul(x, table), concat({x, table}, 0), mse_loss(x, slice(table, 0, 0, 1))})
    EXPECT_EQ(y.dtype(), f32);
  EXPECT_TRUE(near(rates, {1, 10, 100, 1000}, 1e-15));
  for (const Tensor& firm : {rates.to(f64), rates * scalar(1), variable(rates)}) EXPECT_EQ((x * firm).dtype(), f64);
  const nn::Buffer kept(rates);
  kept.assign(ones({4}, f64));
  EXPECT_EQ((x * kept.value()).dtype(), f32);
}

TEST(WeakFloats, StayWeakInOpsThatBringConstantsOfTheirOwn) {
  const auto weak = [](const Shape& shape) { return ones(shape, i64) * 0.5; };
  const Tensor tokens = weak({1, 3, 4}), volume = weak({1, 1, 2, 2, 2});
  for (const Tensor& y : {attention(tokens, tokens, tokens), rotary_embedding(tokens), conv_transpose3d(volume, volume),
                          affine_grid(weak({1, 2, 3}), {1, 1, 2, 2}), istft(stft(weak({32}), 8), 8)})
    EXPECT_EQ((y * ones({})).dtype(), f32) << y.shape();
}

TEST(DefaultDType, HoldsForItsScope) {
  Rng rng{1};
  {
    const DefaultDType wide(f64);
    for (const Tensor& t :
         {zeros({1}), eye(2), linspace(0, 1, 3), arange(0.5), randn({1}, rng), nn::Linear(1, 1, rng).weight.value()})
      EXPECT_EQ(t.dtype(), f64);
    EXPECT_EQ(sum_gradients(4, [](std::size_t) { return ones({}); }).loss.dtype(), f64);
  }
  EXPECT_EQ(zeros({1}).dtype(), f32);
  EXPECT_REFUSED(DefaultDType(i64), "must be f32 or f64");
}

}  // namespace
}  // namespace pullback::test
