// Densities, entropies and divergences: against PyTorch's, and at the edges of their domains.
#include <numbers>

#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

using namespace distributions;

template <class Distribution>
Tensor described(const Distribution& p, const Distribution& q, const Tensor& value) {
  return flat_join({p.log_prob(value), p.entropy(), kl_divergence(p, q)});
}

Tensor rows_from(const Tensor& x, std::int64_t first) { return slice(x, 0, first, x.shape()[0]); }
Tensor head_of(const Tensor& x, std::int64_t count = 1) { return slice(x, 0, 0, count); }
Tensor definite(const Tensor& x) { return matmul(x, transpose(x)) + eye(x.shape()[-1]); }
Tensor classes() { return tensor({2, 0, 2, 1}); }

TEST(Distributions, OfOneNumberMatchPyTorch) {
  expect_op("Normal", [](const Tensor& x) {
    return described(Normal(x[0], x[1] + 2), Normal(x[2], head_of(x[3]) + 2), rows_from(x, 3));
  });
  expect_op("StudentT", [](const Tensor& x) {
    const StudentT t(x[0] + 2, x[1], x[2] + 2);
    return flat_join({t.log_prob(rows_from(x, 3)), t.entropy()});
  });
  expect_op("Gamma", [](const Tensor& x) {
    return described(Gamma(x[0] + 1.2, x[1] + 2), Gamma(x[2] + 3, head_of(x[3]) + 2), rows_from(x, 3) + 1.5);
  });
  expect_op("Beta", [](const Tensor& x) {
    return described(Beta(x[0] + 1.2, x[1] + 2), Beta(x[2] + 3, head_of(x[3]) + 2), sigmoid(rows_from(x, 3)));
  });
}

TEST(Distributions, KeepTheirDigitsAtHugeParameters) {
  // Both tend to a normal distribution.
  const double log_peak = -std::log(2 * std::numbers::pi) / 2;
  EXPECT_TRUE(near(StudentT(scalar(1e15), 0, 1).log_prob(0), {log_peak}, 1e-14));
  EXPECT_TRUE(near(StudentT(scalar(1e15), 0, 1).entropy(), {0.5 - log_peak}, 1e-14));
  EXPECT_TRUE(near(Poisson(scalar(1e16)).log_prob(1e16), {log_peak - std::log(1e8)}, 1e-14));
  EXPECT_TRUE(near(Poisson(scalar(1e16)).log_prob(1e16 + 2e8), {log_peak - std::log(1e8) - 2}, 1e-8));
  Rng rng{3};
  EXPECT_NEAR(mean(square(Poisson(scalar(1e16)).sample(rng, {40'000}) - 1e16)).item() / 1e16, 1, 0.03);
  // Where the series begin, the plain formulas still hold.
  const double at_200 = std::lgamma(100.5) - std::lgamma(100) - std::log(200 * std::numbers::pi) / 2;
  EXPECT_TRUE(near(StudentT(scalar(200.0), 0, 1).log_prob(0), {at_200}, 1e-12));
  EXPECT_TRUE(near(StudentT(scalar(200.0), 0, 1).entropy(), StudentT(scalar(200 - 1e-10), 0, 1).entropy(), 1e-12));
  const auto of_count = [](const Tensor& rate) { return Poisson(rate).log_prob(1000); };
  EXPECT_TRUE(near(of_count(scalar(900.0)), {1000 * std::log(900) - 900 - std::lgamma(1001)}, 1e-12));
  EXPECT_TRUE(near(slope_of(of_count, scalar(900.0)), {1.0 / 9}, 1e-14));
}

TEST(Distributions, OfWholeNumbersMatchPyTorch) {
  expect_op("Bernoulli", [](const Tensor& x) {
    const Bernoulli q = Bernoulli::from_probs(sigmoid(x[1]));
    return described(Bernoulli::from_logits(3 * x[0]), q, rows_from(x, 1) > 0) + sum(q.entropy());
  });
  expect_op("Categorical", [](const Tensor& x) {
    const Categorical q = Categorical::from_probs(x[1] + 2);
    return described(Categorical::from_logits(3 * x[0]), q, classes()) +
           sum(q.log_prob(unsqueeze(head_of(classes(), 3), 1)));
  });
  expect_op("Poisson", [](const Tensor& x) {
    const Poisson p(x[0] + 2);
    return flat_join({p.log_prob(classes()), kl_divergence(p, Poisson(x[1] + 3))});
  });
}

TEST(Distributions, OfVectorsMatchPyTorch) {
  expect_op("MultivariateNormal", [](const Tensor& x) {
    return described(MultivariateNormal::from_covariance(head_of(x[0], 2), definite(slice(x, 0, 1, 3))),
                     MultivariateNormal::from_covariance(x[0][2], definite(x[3])), unsqueeze(x[3], 1));
  });
  expect_op("Dirichlet", [](const Tensor& x) {
    return described(Dirichlet(x[0] + 1.2), Dirichlet(x[1][0] + 3), softmax(rows_from(x, 2), -1));
  });
}

TEST(Distributions, PoissonsEntropyIsItsSumOverTheCounts) {
  for (const double rate : {1e-9, 0.7, 12.0, 99.9, 100.0, 700.0}) {
    double expected = 0;
    for (int count = 0; count < 2000; ++count) {
      const double log_chance = count * std::log(rate) - rate - std::lgamma(count + 1);
      expected -= std::exp(log_chance) * log_chance;
    }
    EXPECT_TRUE(near(Poisson(rate).entropy(), {expected}, 1e-11)) << rate;
  }
  EXPECT_TRUE(near(Poisson(0).entropy(), {0}));
}

TEST(Distributions, MaskedClassesLeaveValuesAndGradientsFinite) {
  const Tensor logits = variable(tensor({0.0, -infinity, std::log(3)}));
  const Tensor probs = variable(tensor({1.0, 0.0, 3.0}));
  const double entropy = std::log(4) - 0.75 * std::log(3);
  const Categorical uniform = Categorical::from_logits(zeros({3}, f64));
  for (const Categorical& p : {Categorical::from_logits(logits), Categorical::from_probs(probs)}) {
    EXPECT_TRUE(near(p.entropy(), {entropy}, 1e-15));
    EXPECT_TRUE(near(p.log_prob(arange(3)), {std::log(0.25), -infinity, std::log(0.75)}, 1e-15));
    EXPECT_TRUE(near(kl_divergence(p, uniform), {std::log(3) - entropy}, 1e-15));
    EXPECT_TRUE(near(kl_divergence(p, p), {0}));
    EXPECT_TRUE(near(kl_divergence(uniform, p), {infinity}));
    for (const Tensor& slope :
         grad(p.entropy() + kl_divergence(p, uniform) + p.log_prob(2), Tensors{p.probs(), p.logits()}))
      EXPECT_TRUE(all(isfinite(slope)).item());
  }
  const double slope = 0.25 * (std::log(4) - entropy);
  EXPECT_TRUE(near(grad(Categorical::from_logits(logits).entropy(), logits), {slope, 0, -slope}, 1e-15));
  EXPECT_TRUE(near(grad(Categorical::from_probs(probs).log_prob(2), probs), {-0.25, -0.25, 1.0 / 12}, 1e-15));
  EXPECT_TRUE(all(isfinite(grad(Categorical::from_probs(probs).entropy(), probs))).item());
}

TEST(Distributions, AreRightAtTheEndsOfTheirRanges) {
  const Tensor certain = variable(tensor({0.0, 1.0}));
  const Bernoulli coin = Bernoulli::from_probs(certain);
  EXPECT_TRUE(near(coin.log_prob(1), {-infinity, 0}));
  EXPECT_TRUE(near(grad(sum(coin.log_prob(tensor({0, 1}))), certain), {-1, 1}));
  EXPECT_TRUE(near(coin.entropy(), {0, 0}));
  EXPECT_TRUE(near(Bernoulli::from_logits(tensor({-infinity, 200.0})).log_prob(0), {0, -200}));
  EXPECT_TRUE(near(Gamma(1, 2).log_prob(tensor({0.0, -1.0, infinity, not_a_number})),
                   {std::log(2), -infinity, -infinity, not_a_number}, 1e-15));
  EXPECT_TRUE(near(Beta(1, 3).log_prob(tensor({0.0, 1.0, 1.5})), {std::log(3), -infinity, -infinity}, 1e-15));
  EXPECT_TRUE(near(Poisson(0).log_prob(tensor({0.0, 1.0, 0.5, -1.0})), {0, -infinity, -infinity, -infinity}));
  EXPECT_TRUE(near(Dirichlet(ones({2}, f64)).log_prob(tensor({0.0, 1.0, 0.5, 0.6}, {2, 2})), {0, -infinity}));
}

TEST(Distributions, KeepTheirDigitsAndTheirDtypeInF32) {
  const Tensor large = full({}, 1e7, f32);
  const double normal_peak = -std::log(2 * std::numbers::pi) / 2;
  for (const Tensor& peak : {StudentT(large).log_prob(0), Poisson(large).log_prob(large) + log(large) / 2,
                             Gamma(large, 1).log_prob(large) + log(large) / 2}) {
    EXPECT_EQ(peak.dtype(), f32);
    EXPECT_TRUE(near(peak, {normal_peak}, 2e-6));
  }
  EXPECT_EQ(kl_divergence(Normal(large, 1), Normal(0, 1)).dtype(), f32);
}

TEST(Distributions, RefuseBadParametersAlsoWhenJitted) {
  EXPECT_REFUSED(Normal(0, tensor({1.0, 0.0})), "Normal: scale must be positive and finite, but element 1 is 0");
  EXPECT_REFUSED(Normal(zeros({2}), ones({3})), "shapes do not broadcast");
  EXPECT_REFUSED(Bernoulli::from_probs(1.5), "probs must be in [0, 1]");
  EXPECT_REFUSED(Poisson(not_a_number), "rate must be finite and not negative");
  EXPECT_REFUSED(Categorical::from_probs(zeros({2})), "the sum of each row");
  EXPECT_REFUSED(Categorical::from_logits(zeros({2})).log_prob(2), "label 2");
  EXPECT_REFUSED(kl_divergence(Dirichlet(ones({1})), Dirichlet(ones({3}))), "one length");
  EXPECT_REFUSED(MultivariateNormal::from_scale_tril(zeros({2}), -eye(2)), "the diagonal");
  const auto entropy = jit([](const Tensor& rate) { return Gamma(2, rate).entropy(); });
  for (int call = 0; call < 3; ++call) entropy(ones({2}));
  EXPECT_REFUSED(entropy(zeros({2})), "rate must be positive");
}

}  // namespace
}  // namespace pullback::test
