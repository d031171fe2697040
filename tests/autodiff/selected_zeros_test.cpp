// Zero times infinity. A selected zero stops any slope, and a computed one gives the true value or NaN.
#include <cmath>
#include <random>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

using X = const Tensor&;

testing::AssertionResult is_true_or_nan(const Tensor& actual, const Values& truth) {
  const Values values = actual.to_vector<double>();
  for (std::size_t i = 0; i < truth.size(); ++i) {
    if (!std::isnan(values.at(i)) && std::abs(values[i] - truth[i]) > 1e-6)
      return testing::AssertionFailure() << "element " << i << " is " << values[i] << ", not " << truth[i] << " or NaN";
  }
  return testing::AssertionSuccess();
}

/// Eagerly and compiled, which must agree.
Tensor slope_both_ways(const nn::Activation& function, const Tensor& at) {
  Tensor eager = slope_of(function, at);
  const auto compiled = compile([&] { return slope_of(function, at); }, {.least_elements = 0});
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(compiled(), eager));
  return eager;
}

TEST(ComputedZeros, NeverGiveAWrongFiniteSlope) {
  const std::vector<std::pair<nn::Activation, double>> at_zero{
      {[](X x) { return square(sqrt(x)); }, 1},
      {[](X x) { return exp(log(x)); }, 1},
      {[](X x) { return cos(sqrt(x)); }, -0.5},
      {[](X x) { return -square(-sqrt(x)); }, -1},
      {[](X x) { return 1 / (1 / x); }, 1},
      {[](X x) { return sqrt(x) * tanh(sqrt(x)); }, 1},
      {[](X x) { return pow(pow(x, 0.25), 4); }, 1},
      {[](X x) { return square(abs(sqrt(x))); }, 1},
      {[](X x) { return square(matmul(sqrt(x), -eye(2))); }, 1},
      {[](X x) { return square(cumsum(sqrt(x), 0)); }, 1},
      {[](X x) {
         return slice(softmax(concat({log(x), zeros({1, 2})}, 0), 0), 0, 0, 1);
       },
       1},
      {[](X x) {
         return logsumexp(concat({log(x), zeros({1, 2})}, 0), 0);
       },
       1},
      {[](X x) { return square(norm(sqrt(x))); }, 1},
  };
  on_every_simd_target([&] {
    for (const auto& row : at_zero) {
      SCOPED_TRACE(&row - at_zero.data());
      const nn::Activation& f = row.first;
      EXPECT_TRUE(is_true_or_nan(slope_both_ways(f, zeros({1, 2})), {row.second, row.second}));
      // The same below a selection, which stops only what it does not select.
      for (const nn::Activation& select : std::vector<nn::Activation>{[](X y) {
                                                                        return where(tensor({true, false}), y, 0);
                                                                      },
                                                                      [](X y) { return slice(y, -1, 0, 1); }}) {
        EXPECT_TRUE(is_true_or_nan(slope_of([&](X x) { return f(x).size() == 2 ? select(f(x)) : f(x); }, zeros({1, 2})),
                                   {row.second}));
      }
    }
  });
}

TEST(ComputedZeros, GiveNoWrongFiniteHessian) {
  const Tensor v = variable(zeros({2}, f64));
  EXPECT_TRUE(near(grad(square(norm(v)), v), {0, 0}));
  EXPECT_TRUE(is_true_or_nan(hessian(square(norm(v)), v), {2, 0, 0, 2}));
  EXPECT_TRUE(is_true_or_nan(hessian(1 - cos(norm(v)), v), {1, 0, 0, 1}));
  EXPECT_TRUE(is_true_or_nan(hessian(square(std(v)), v), {0.5, -0.5, -0.5, 0.5}));
  EXPECT_TRUE(is_true_or_nan(hessian(sum(pow(sqrt(v), 4)), v), {2, 0, 0, 2}));
  EXPECT_TRUE(is_true_or_nan(jvp(square(sqrt(v)), v, ones({2}, f64)), {1, 1}));
}

TEST(ComputedZeros, AreNamedByTheNanOrigin) {
  const Tensor x = variable(zeros({2}));
  EXPECT_EQ(find_nan([&] { return sum(square(sqrt(x))); }).value().op, "sqrt");
  EXPECT_EQ(find_nan([&] { return sum(slice(cos(pow(x, 0.5)), 0, 0, 1)); }).value().op, "pow");
}

TEST(SelectedZeros, StopAnySlope) {
  const std::vector<nn::Activation> keep_last{
      [](X y) {
        return where(tensor({false, false, true}), y, 0);
      },
      [](X y) {
        return -where(tensor({true, true, false}), 0, -y);
      },
      [](X y) { return slice(y, 0, 2, 3); },
      [](X y) { return take(y, tensor({2}), 0); },
      [](X y) { return gather(y, 0, tensor({2})); },
      [](X y) {
        return y * floats({0, 0, 1});
      },
      [](X y) {
        return y * tensor({false, false, true});
      },
      [](X y) {
        return floats({0, 0, -4}) / (1 + y);
      },
      [](X y) {
        return matmul(y, floats({0, 0, 1}));
      },
      [](X y) { return slice(matmul(eye(3), y), 0, 2, 3); },
      [](X y) {
        return slice(cumsum(take(y, tensor({2, 1, 0}), 0), 0), 0, 0, 1);
      },
  };
  on_every_simd_target([&] {
    for (const nn::Activation& select : keep_last) {
      SCOPED_TRACE(&select - keep_last.data());
      const Tensor slope = slope_both_ways([&](X x) { return select(sqrt(x)); }, floats({0, -1, 1}));
      EXPECT_TRUE(same_bits(slope, floats({0, 0, 0.5})));
    }
    for (const nn::Activation& lose :
         std::vector<nn::Activation>{[](X y) { return relu(y - 0.5); }, [](X y) { return maximum(y, 0.5); },
                                     [](X y) { return clip(y, 0.5, 2); }, [](X y) { return max(y); },
                                     [](X y) {
                                       return max_pool1d(reshape(y, {1, 1, 2}), 2);
                                     }}) {
      EXPECT_TRUE(same_bits(slope_both_ways([&](X x) { return lose(sqrt(x)); }, floats({0, 1})), floats({0, 0.5})));
    }
  });
}

TEST(SelectedZeros, IncludeThoseOfASeedAndHoldAtEveryOrder) {
  const Tensor x = variable(floats({0, 4}));
  EXPECT_TRUE(same_bits(grad(-sqrt(x), x, floats({0, -1})), floats({0, 0.25})));
  EXPECT_TRUE(near(jacobian(sqrt(x), x), {infinity, 0, 0, 0.25}));
  Tensor y = where(x > 0, sqrt(x), 0);
  for (const double slope : {0.25, -1.0 / 32, 3.0 / 256}) EXPECT_TRUE(near(y = grad(sum(y), x), {0, slope}, 1e-6));
  y = pow(x, 3);
  for (const Values& slope : {Values{0, 48}, {0, 24}, {6, 6}, {0, 0}, {0, 0}})
    EXPECT_TRUE(near(y = grad(sum(y), x), slope, 1e-6));
}

TEST(SelectedZeros, KeepARowOfNanOutOfEveryWeight) {
  Rng rng{1};
  const nn::Sequential dense(nn::Linear(4, 4, rng), nn::LayerNorm(4), gelu, nn::Linear(4, 3, rng),
                             [](X h) { return log_softmax(h, -1); });
  const nn::Sequential images(nn::Conv1d(3, 2, 2, rng), tanh, nn::AvgPool1d(2, {.stride = 1}),
                              nn::ConvTranspose1d(2, 2, 2, rng), silu);
  const nn::TransformerBlock block(4, 2, rng, {.feed_forward = 5, .dropout = 0, .batch_first = true});
  const Tensor good = randn({2, 3, 4}, rng), spoilt = concat({good, full({1, 3, 4}, not_a_number)}, 0);
  for (const nn::Layer* model : std::vector<const nn::Layer*>{&dense, &images, &block}) {
    const Gradients expected = sum(sin((*model)(good))).backward(),
                    found = sum(sin(slice((*model)(spoilt), 0, 0, 2))).backward();
    for (const auto& [name, p] : model->named_parameters()) EXPECT_TRUE(near(found[p], expected[p], 1e-4)) << name;
  }
}

TEST(SelectedZeros, PassThroughAUsersRuleWhichMakesNone) {
  const CustomOp minus_square = custom_op({
      .name = "minus_square",
      .kernel = [](auto y, const auto& x) { std::ranges::transform(x[0], y.begin(), [](auto v) { return -v * v; }); },
      .derivative = [](X g, const Tensors& x, X) { return Tensors{-g * x[0] - x[0] * g}; },
  });
  EXPECT_TRUE(
      near(slope_of([&](X x) { return where(x > 0, minus_square(sqrt(x)), 0); }, floats({-1, 0, 4})), {0, 0, -1}));
  EXPECT_TRUE(is_true_or_nan(slope_of([&](X x) { return minus_square(sqrt(x)); }, floats({0})), {-1}));
  EXPECT_TRUE(is_true_or_nan(slope_of([&](X x) { return square(minus_square(1 + sqrt(x)) + 1); }, floats({0})), {4}));
}

/// The identity, with an infinite slope by `zero`.
Tensor with_infinite_slope(const Tensor& x, const Tensor& zero) { return x + sqrt(zero); }

TEST_P(EveryOp, KeepsSelectedZerosAndMakesNoneOfComputedOnes) {
  const Tensors values = variables_of(GetParam().inputs(), f64);
  Tensors zeros, inputs;
  for (const Tensor& x : values) inputs.push_back(with_infinite_slope(x, zeros.emplace_back(variable(zeros_like(x)))));
  const Tensor y = GetParam().apply(inputs);
  if (!y.tracked()) return;
  const Tensors plain = grad(probe(y), inputs), selected = grad(sum(0 * y), zeros);
  // Each square is at its minimum, so its gradient is a computed zero.
  const Tensors computed = grad(-sum(square(y - y.detach())), zeros);
  for (std::size_t i = 0; i < zeros.size(); ++i) {
    EXPECT_TRUE(same_bits(selected[i], zeros_like(zeros[i])));
    EXPECT_EQ(sum((plain[i] != 0) & (computed[i] == computed[i])).item(), 0) << "input " << i;
  }
}

/// A random function of x ≥ 0 that is finite at 0, from pieces whose slopes there are infinite.
Tensor steep_graph(std::uint64_t seed, const Tensor& x) {
  const std::int64_t n = x.size();
  std::mt19937_64 random(seed);
  Rng rng(seed);
  const Tensor flags = rand({n}, rng) < 0.5, matrix = randint(-1, 2, {n, n}, rng).to(f64);
  Tensors values{x, sqrt(x), exp(0.5 * log(x)), pow(x, 0.5)};
  for (int i = 0; i < 5; ++i) {
    const Tensor a = values[values.size() - 1 - random() % 3], b = values[random() % values.size()];
    const std::vector<std::function<Tensor()>> moves{[&] { return a * b; },
                                                     [&] { return a - b; },
                                                     [&] { return -square(a); },
                                                     [&] { return cos(a); },
                                                     [&] { return tanh(a); },
                                                     [&] { return a / (1 + square(b)); },
                                                     [&] { return where(flags, a, b); },
                                                     [&] { return a * flags; },
                                                     [&] { return matmul(matrix, a); },
                                                     [&] { return b + mean(a); },
                                                     [&] { return softmax(a, 0); },
                                                     [&] { return broadcast_to(slice(a, 0, n - 1, n), {n}); },
                                                     [&] { return cumsum(a, 0); },
                                                     [&] { return b * prod(a); }};
    values.push_back(moves[random() % moves.size()]());
  }
  return sum(values.back()) + 0 * sum(x);
}

TEST(InfiniteSlopes, AFiniteGradientOfARandomGraphIsTheOneSidedDifference) {
  int finite_at_zero = 0, not_finite = 0;
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    Rng rng(seed);
    const std::int64_t n = 1 + static_cast<std::int64_t>(seed % 3);
    const Tensor at = where(rand({n}, rng) < 0.6, 0, 0.5 + rand({n}, rng, f64));
    const Values slopes = slope_of([&](X x) { return steep_graph(seed, x); }, at).to_vector<double>();
    for (std::int64_t i = 0; i < n; ++i) {
      const double slope = slopes[static_cast<std::size_t>(i)], step = 1e-9;
      not_finite += std::isfinite(slope) ? 0 : 1;
      if (!std::isfinite(slope)) continue;
      finite_at_zero += at.at({i}) == 0 ? 1 : 0;
      const double rise = steep_graph(seed, at + step * (arange(n) == i)).item() - steep_graph(seed, at).item();
      EXPECT_NEAR(slope, rise / step, 2e-3 * (1 + std::abs(slope))) << "seed " << seed << ", element " << i;
    }
  }
  EXPECT_GT(finite_at_zero, 100);
  EXPECT_GT(not_finite, 100);
}

}  // namespace
}  // namespace pullback::test
