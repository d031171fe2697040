// Seeded tests of the samplers: their distributions, and the means of their gradients.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using namespace distributions;

constexpr std::int64_t draws = 20'000;

/// Kolmogorov's test of what the distribution function made of the samples. One in a million would fail it by chance.
testing::AssertionResult is_uniform(const Tensor& quantiles) {
  const double gap = max(abs(sort(quantiles) - (arange(draws, f64) + 0.5) / draws)).item();
  return gap < 2.7 / std::sqrt(draws) ? testing::AssertionSuccess() : testing::AssertionFailure() << "off by " << gap;
}

/// The mean of independent terms must be within five standard errors.
testing::AssertionResult has_mean(const Tensor& terms, double expected) {
  const double found = mean(terms).item();
  const double error = pullback::std(terms).item() / std::sqrt(terms.size());
  return std::abs(found - expected) <= 5 * error ? testing::AssertionSuccess()
                                                 : testing::AssertionFailure() << found << " against " << expected;
}

Tensor normal_quantile(const Tensor& x) { return exp(log_ndtr(x)); }

TEST(Samplers, FollowTheirDistributionFunctions) {
  const DefaultDType wide(f64);
  Rng rng{1};
  EXPECT_TRUE(is_uniform(normal_quantile((Normal(2, 3).sample(rng, {draws}) - 2) / 3)));
  for (const double a : {0.02, 0.6, 1.0, 7.5, 3000.0}) {
    EXPECT_TRUE(is_uniform(gammainc(a, 4 * Gamma(a, 4).sample(rng, {draws})))) << a;
    EXPECT_TRUE(is_uniform(betainc(a, 2.5, Beta(a, 2.5).sample(rng, {draws})))) << a;
    const Tensor shares = Dirichlet(tensor({1.5, a, 1.0})).sample(rng, {draws});
    EXPECT_TRUE(is_uniform(betainc(a, 2.5, select(shares, 1, 1)))) << a;
  }
  for (const double df : {0.7, 5.0}) {
    const Tensor t = (StudentT(df, 1, 2).sample(rng, {draws}) - 1) / 2;
    EXPECT_TRUE(is_uniform(0.5 + sign(t) * (1 - betainc(df / 2, 0.5, df / (df + t * t))) / 2)) << df;
  }
  const Tensor covariance = tensor({4.0, -3.0, -3.0, 9.0}, {2, 2});
  for (const Tensor& given : {covariance, unsqueeze(covariance, 0)}) {
    const Tensor x = MultivariateNormal::from_covariance(tensor({1.0, 2.0}), given).sample(rng, {draws});
    EXPECT_TRUE(is_uniform(normal_quantile((flatten(sum(x, -1)) - 3) / std::sqrt(7))));
  }
}

TEST(Samplers, OfWholeNumbersHaveTheirChances) {
  const DefaultDType wide(f64);
  Rng rng{1};
  const Tensor rates = tensor({0.05, 3.0, 9.99, 10.0, 47.0, 1e6});
  const Tensor counts = Poisson(rates).sample(rng, {draws});
  for (std::int64_t i = 0; i < rates.size(); ++i) {
    // A uniform place within each count's step of the distribution function.
    const Tensor k = select(counts, 1, i);
    const Tensor below = where(k == 0, 0, gammaincc(k, rates[i]));
    EXPECT_TRUE(is_uniform(below + rand({draws}, rng) * (gammaincc(k + 1, rates[i]) - below))) << i;
  }
  EXPECT_TRUE(near(Poisson(0).sample(rng, {3}), {0, 0, 0}));
  EXPECT_TRUE(has_mean(Bernoulli::from_logits(std::log(3)).sample(rng, {draws}), 0.75));
  const Tensor classes = Categorical::from_probs(tensor({1, 0, 3, 0, 5, 0}, {2, 3})).sample(rng, {draws});
  ASSERT_EQ(classes.shape(), Shape({draws, 2}));
  EXPECT_TRUE(has_mean((select(classes, 1, 0) == 2).to(f64), 0.75));
  EXPECT_TRUE(near(sum(classes == 1, 0), {0, draws}));
}

TEST(Samplers, HaveGradientsWithTheRightMeans) {
  Rng rng{1};
  for (const double a : {0.3, 4.0}) {
    const Tensor each = variable(full({draws}, a, f64));
    const auto slopes = [&](const Tensor& y) { return grad(sum(y), each); };
    EXPECT_TRUE(has_mean(slopes(square(Normal(1, each).rsample(rng))), 2 * a));
    EXPECT_TRUE(has_mean(slopes(square(Gamma(each, 2).rsample(rng))), (2 * a + 1) / 4));
    EXPECT_TRUE(has_mean(slopes(slopes(square(Gamma(each, 2).rsample(rng)))), 0.5));
    EXPECT_TRUE(has_mean(slopes(Gamma(3, each).rsample(rng)), -3 / (a * a)));
    EXPECT_TRUE(has_mean(slopes(Beta(each, 2).rsample(rng)), 2 / std::pow(a + 2, 2)));
    EXPECT_TRUE(has_mean(slopes(select(Dirichlet(stack({each, 2 * each + 1}, 1)).rsample(rng), 1, 0)),
                         1 / std::pow(3 * a + 1, 2)));
    EXPECT_TRUE(has_mean(slopes(square(StudentT(each + 8).rsample(rng))), -2 / std::pow(a + 6, 2)));
  }
}

TEST(Samplers, StayInsideTheSupportAtTinyShapes) {
  Rng rng{1};
  const Tensor tiny = variable(full({200, 2}, 1e-4, f32));
  const auto expect_inside = [&](const auto& distribution) {
    const Tensor x = distribution.rsample(rng);
    EXPECT_EQ(x.dtype(), f32);
    EXPECT_TRUE(all(isfinite(distribution.log_prob(x))).item());
    EXPECT_TRUE(all(isfinite(grad(sum(x), tiny))).item());
  };
  expect_inside(Gamma(tiny, 1));
  expect_inside(Beta(tiny, tiny));
  expect_inside(Dirichlet(tiny));
}

TEST(Samplers, DrawTheSameJittedAndOtherNumbersForEachSampleOfABatch) {
  const auto draw = [](const Tensor& a, Rng& rng) {
    const Tensor gamma = Gamma(a, 1).rsample(rng, {50});
    const Tensor count = Poisson(5 * a).sample(rng, {50});
    return stack({gamma, count, Categorical::from_probs(a).sample(rng, {50, 2}).to(f32)});
  };
  const auto jitted = jit(draw);
  const Tensor a = floats({0.5, 3});
  Rng first{1}, second{1};
  for (int call = 0; call < 4; ++call) EXPECT_TRUE(same_bits(jitted(a, first), draw(a, second)));
  EXPECT_GT(jitted.statistics().hits, 0);
  // With so many elements, an eager call traces its loops too.
  const Tensor many = linspace(0.1, 6, 100);
  const auto of_many = [](const Tensor& a_each, Rng& rng) {
    return stack({Gamma(a_each, 1).rsample(rng, {50}), Poisson(5 * a_each).sample(rng, {50})});
  };
  EXPECT_TRUE(same_bits(jit(of_many)(many, first), of_many(many, second)));
  const Tensor batch = vmap([&](const Tensor& own) { return draw(own, first); })(stack({a, a}));
  for (int part = 0; part < 3; ++part) EXPECT_FALSE(same_bits(batch[0][part], batch[1][part]));
}

}  // namespace
}  // namespace pullback::test
