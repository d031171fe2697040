// What the op table's rows do not reach: other dtypes, random draws, and the ways in which XLA changes arithmetic.
#include <cmath>

#include "device/test_device.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

void expect_as_on_the_cpu(const Function& function, const Tensors& inputs, double tolerance = 0) {
  EXPECT_TRUE(agree(OnDevice(function)(inputs), function(inputs), tolerance));
}

Tensor on_device(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  return OnDevice([&](const Tensors& given) { return Tensors{function(given[0])}; })({x})[0];
}

Tensor slope_on_device(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  return on_device([&](const Tensor& at) { return slope_of(function, at); }, x);
}

TEST(DeviceValues, PassItsOwnCheck) {
  EXPECT_EQ(error_from([] { test_device().check(); }), "no error");
}

TEST(DeviceValues, IntegersAreExact) {
  const Tensor a = tensor<std::int64_t>({INT64_MIN, -7, -1, 0, 7, (std::int64_t{1} << 60) + 1}, {2, 3});
  const Tensor b = tensor<std::int64_t>({-1, 2, -3, 5, -2, 3}, {2, 3});
  const Function function = [](const Tensors& x) {
    const Tensor& p = x[0];
    const Tensor& q = x[1];
    const Tensor rows = remainder(q, 2);
    return Tensors{p + q,
                   p - q,
                   p * q,
                   -p,
                   square(p),
                   abs(p),
                   sign(p),
                   minimum(p, q),
                   maximum(p, q),
                   clip(p, -2, 3),
                   remainder(p, q),
                   floor_divide(p, q),
                   sum(p, 1),
                   prod(q, 1),
                   cumsum(p, 1),
                   cumprod(q, 1),
                   max(p, 1),
                   min(p, 0),
                   argmax(p),
                   argmin(p, 1),
                   sort(p, 1, true),
                   searchsorted(sort(q), p),
                   matmul(p, transpose(q)),
                   scatter_add(p, 0, rows, q),
                   where(p > q, p, q),
                   p.to(boolean).to(i64)};
  };
  const Tensors found = OnDevice(function)({a, b});
  const Tensors expected = function({a, b});
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_EQ(found[i].to_vector<std::int64_t>(), expected[i].to_vector<std::int64_t>()) << "result " << i;
}

TEST(DeviceValues, BooleansAndHalvesKeepTheirDtypes) {
  Rng rng{1};
  const Tensor x = randn({4, 5}, rng);
  expect_as_on_the_cpu(
      [](const Tensors& in) {
        const Tensor &p = in[0], &q = in[1], &brain = in[2], &half = in[3];
        return Tensors{p & q,
                       p | q,
                       !p,
                       p == q,
                       p > q,
                       pullback::any(p, 1),
                       all(q, 0),
                       max(p, 1),
                       argmax(p, 1),
                       sum(p),
                       concat({p, q}, 1),
                       transpose(brain),
                       concat({half, half}, 0),
                       take(brain, tensor({-1, 0}), 0),
                       brain + half,
                       matmul(p.to(f32), transpose(brain)),
                       (brain * 1e-6).to(f16),
                       in[4] & p,
                       in[5] * half};
      },
      {x > 0, x < 0.5, x.to(bf16), x.to(f16), tensor({true}), tensor({1.5F}).to(bf16)}, 1e-6);
}

TEST(DeviceValues, SamplersThatRejectDrawTheCpusNumbers) {
  const auto draws = [](Rng& rng, const Tensor& a) {
    const Tensor gamma = distributions::Gamma(a, 1).sample(rng, {20});
    return Tensors{gamma, distributions::Poisson(5 * a).sample(rng, {20})};
  };
  const Tensor a = tensor({0.5, 3.0});
  Rng first{1}, second{1};
  EXPECT_TRUE(agree(jit(draws, {.device = test_device()})(first, a), draws(second, a), 1e-11));
}

TEST(DeviceValues, DrawsAreTheCpusNumbers) {
  const auto draws = [](Rng& rng, const Tensor& x) {
    Rng other = rng.split(3);
    return Tensors{rand({3, 5}, rng),
                   rand({4}, rng, f64),
                   randint(-5, 1000, {7}, rng),
                   randperm(9, rng),
                   randperm(1, rng),
                   dropout(x, 0.3, rng),
                   dropout(x, 1, other),
                   multinomial(abs(x), 4, rng, true),
                   multinomial(abs(x), 3, rng),
                   randn({5}, rng),
                   randn({3, 2}, rng, f64)};
  };
  const auto jitted = jit(draws, {.device = test_device()});
  Rng source{1};
  const Tensor x = randn({3, 7}, source);
  Rng here{2};
  Rng there{2};
  for (int call = 0; call < 3; ++call) {
    const Tensors found = jitted(there, x);
    const Tensors expected = draws(here, x);
    EXPECT_TRUE(same_bits(Tensors(found.begin(), found.end() - 2), Tensors(expected.begin(), expected.end() - 2)));
    EXPECT_TRUE(agree(found, expected, 1e-7));
    EXPECT_EQ(there.state(), here.state());
  }
}

TEST(DeviceValues, RandomProgramsAndTheirTransformsAgree) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const Tensors inputs = values_of(random_graph_inputs(seed, f64));
    const Function function = [seed](const Tensors& x) {
      const auto of_first = [&](const Tensor& a) { return random_graph(seed, {a, x[1], x[2], x[3]}, 12); };
      return Tensors{grad(of_first)(x[0]), jvp(of_first, x[0], x[1]).second, hessian(of_first)(x[0]),
                     vmap(grad(of_first))(stack({x[0], x[1]}))};
    };
    Tensors untracked;
    for (const Tensor& input : inputs) untracked.push_back(input.detach());
    expect_as_on_the_cpu(function, untracked, 1e-10);
  }
}

TEST(DeviceValues, StatisticsSurviveTheEndsOfTheRange) {
  for (const auto& [dtype, large] : {std::pair{f32, 3e19}, {f64, 1e200}}) {
    const Tensor x = tensor({large, -large, 0.0, large / 2, 7.0, 7.0, 7.0, 7.0, 1e4 + 1, 1e4, 1e4 - 1, 1e4}, {3, 4});
    const Tensor factors = tensor({large, large, large, 1 / large, 1 / large, 1 / large});
    expect_as_on_the_cpu(
        [](const Tensors& in) {
          const Tensor norms = norm(in[0], 1);  // Each is judged at its own scale.
          return Tensors{layer_norm(in[0], {4}),
                         batch_norm(transpose(in[0]), {}, {}),
                         norms[0],
                         norms[1],
                         norms[2],
                         prod(in[1]),
                         norm(1 / square(sqrt(abs(narrow(in[1], 0, 0, 2)))))};
        },
        {x.to(dtype), factors.to(dtype)}, 1e-5);
  }
}

TEST(DeviceValues, LargeAndUnevenWindowsAgree) {
  Rng rng{1};
  expect_as_on_the_cpu(
      [](const Tensors& x) {
        const auto pooled = [](const Tensor& image) {
          return concat({reshape(max_pool2d(image, 9, {.stride = 2, .padding = 3}), {-1}),
                         reshape(adaptive_max_pool2d(image, {5, 3}), {-1}),
                         reshape(avg_pool2d(image, 4, {.stride = 3, .padding = 1, .ceil_mode = true}), {-1})},
                        0);
        };
        return Tensors{pooled(x[0]), slope_of([&](const Tensor& image) { return square(pooled(image)); }, x[0])};
      },
      {randn({2, 2, 13, 11}, rng)}, 1e-6);
}

// On an NVIDIA GPU this is cuDNN's kernel, but for the call in which a hidden value is NaN.
TEST(DeviceValues, AttentionInBf16IsNearTheCpus) {
  Rng rng{1};
  for (const auto& [keys, causal] : {std::pair{40, true}, {40, false}, {23, false}}) {
    const Function function = [causal](const Tensors& given) {
      const Tensors x{variable(given[0]), variable(given[1]), variable(given[2])};
      const Tensor y = attention(x[0], x[1], x[2], {.causal = causal});
      Tensors all = grad(sum(narrow(y * x[0].detach(), 2, 0, 39)), x);
      all.push_back(narrow(y, 2, 0, 39));
      for (Tensor& result : all) result = result.detach();
      return all;
    };
    const OnDevice rounding(function, test_device().with({.precision = Precision::bf16}));
    Tensors inputs{randn({2, 3, 40, 16}, rng), randn({2, 3, keys, 16}, rng), randn({2, 3, keys, 16}, rng)};
    EXPECT_TRUE(agree(rounding(inputs), function(inputs), 0.03)) << keys << " keys";
    if (!causal) continue;
    inputs[2] = where(reshape(arange(40), {40, 1}) == 39, not_a_number, inputs[2]);
    EXPECT_TRUE(near(rounding(inputs).back(), function(inputs).back(), 0.03));
  }
}

TEST(DeviceTraps, WeightsAreNotKeptFromAnEarlierCall) {
  const Parameter w = parameter(ones({784, 256}));
  const auto step = jit(
      [](const Parameter& weight, const Tensor& x) {
        const NoGrad no_grad;
        Tensor y = matmul(x, weight);
        weight.assign(weight + matmul(transpose(x), y));
        return y;
      },
      {.device = test_device()}, w);
  for (const double expected : {784.0, 784.0 * 100353, 784.0 * 100353 * 100353})
    EXPECT_NEAR(step(ones({128, 784})).at({0, 0}) / expected, 1, 1e-4);
}

TEST(DeviceTraps, AMaximumKeepsNaN) {
  const Tensor x = floats({not_a_number, 1});
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return maximum(0, v); }, x), {not_a_number, 1}));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return max(v); }, x), {not_a_number}));
}

TEST(DeviceTraps, ASelectedZeroStopsAnInfiniteSlope) {
  const auto masked_root = [](const Tensor& v) { return where(v > 2, sqrt(v), 0); };
  EXPECT_TRUE(near(slope_on_device(masked_root, floats({-1, 0, 4})), {0, 0, 0.25}, 1e-6));
}

TEST(DeviceTraps, AComputedZeroDoesNotStopAnInfiniteSlope) {
  const Tensor x = floats({0, 0});
  const auto through_a_slope = [](const Tensor& v) { return -square(sqrt(v)); };
  EXPECT_TRUE(near(slope_on_device(through_a_slope, x), {not_a_number, not_a_number}));
  // The product that makes the gradient has depth 1, and is +0 by −1.
  const auto through_a_product = [](const Tensor& v) {
    return square(matmul(reshape(sqrt(v), {1, 2}), variable(-ones({2, 1}))));
  };
  EXPECT_TRUE(near(slope_on_device(through_a_product, x), {not_a_number, not_a_number}));
}

TEST(DeviceTraps, ASelectedZeroStopsANaNInAProduct) {
  const Tensor rows = tensor({1.0, 2.0, not_a_number, infinity, 3.0, 4.0}, {3, 2}).to(f32);
  const OnDevice slopes([](const Tensors& in) {
    const auto kept_rows = [&](const Tensor& w) { return where(isfinite(sum(in[0], 1, true)), matmul(in[0], w), 0); };
    const Tensor slope = slope_of(kept_rows, in[1]);
    return Tensors{slope};
  });
  EXPECT_TRUE(near(slopes({ones({3, 2}), ones({2, 1})})[0], {3, 3}));
  EXPECT_TRUE(near(slopes({rows, ones({2, 1})})[0], {4, 6}));
  // Here the NaN would reach no result.
  const auto is_finite = [&](const Tensor& w) {
    return isfinite(
        slope_of([&](const Tensor& v) { return where(isfinite(sum(rows, 1, true)), matmul(rows, v), 0); }, w));
  };
  EXPECT_TRUE(near(on_device(is_finite, ones({2, 1})), {1, 1}));
}

TEST(DeviceTraps, AHiddenNaNDoesNotChooseABranch) {
  // The first query sees only the first value, which is negative, so relu stops its gradient.
  const auto slope_by_bias = [](const Tensor& values) {
    const Tensor seen = attention(ones({2, 1}), ones({2, 1}), values, {.causal = true});
    return slope_of([&](const Tensor& bias) { return relu(narrow(seen, 0, 0, 1) + bias); }, zeros({1}));
  };
  EXPECT_TRUE(near(on_device(slope_by_bias, reshape(floats({-1, not_a_number}), {2, 1})), {0}));
}

TEST(DeviceTraps, ArithmeticIsNotRearranged) {
  const Tensor tiny = floats({1e-30});
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return v / v / v; }, tiny), {1e30}, 1e-6));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return (v + 1e8) - 1e8; }, floats({1})), {0}));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return v * (v < 0).to(f32); }, floats({infinity})), {not_a_number}));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return log(exp(v)); }, floats({100})), {infinity}));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return sqrt(v * v); }, floats({1e30})), {infinity}));
}

TEST(DeviceTraps, NarrowingRounds) {
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return v.to(bf16).to(f32); }, floats({1 + 0x1p-10})), {1}));
  EXPECT_TRUE(near(on_device([](const Tensor& v) { return v.to(f32).to(f64); }, tensor({1 + 0x1p-30})), {1}));
}

TEST(DeviceTraps, ProductsHaveTheChosenPrecision) {
  const double element = 1 + 0x1p-14;
  const Tensor x = where(eye(256) > 0, element, zeros({}));
  const Function products = [](const Tensors& in) {
    const Tensor convolved = conv2d(reshape(in[0], {1, 256, 16, 16}), reshape(in[0], {256, 256, 1, 1}));
    return Tensors{max(matmul(in[0], in[0])), max(convolved)};
  };
  for (const Tensor& product : OnDevice(products)({x})) EXPECT_NEAR(product.item(), element * element, 1e-6);
  for (const Tensor& product : OnDevice(products, test_device().with({.precision = Precision::bf16}))({x}))
    EXPECT_EQ(product.item(), 1);
  for (const Tensor& product : OnDevice(products, test_device().with({.precision = Precision::tf32}))({x}))
    EXPECT_NEAR(product.item(), element * element, 0x1p-12);
}

TEST(DeviceTraps, TheSameCallGivesTheSameBits) {
  Rng rng{1};
  const Tensors inputs{randn({20'000, 8}, rng), randint(0, 4, {20'000}, rng), randn({16, 8, 14, 14}, rng)};
  const OnDevice sums([](const Tensors& x) {
    const auto convolved = [&](const Tensor& w) { return square(conv2d(x[2], w)); };
    return Tensors{index_add(zeros({4, 8}), 0, x[1], x[0]),
                   slope_of(convolved, reshape(narrow(x[0], 0, 0, 72), {8, 8, 3, 3}))};
  });
  const Tensors first = sums(inputs);
  for (int call = 0; call < 5; ++call) EXPECT_TRUE(same_bits(sums(inputs), first));
}

TEST(DeviceTraps, BadElementsGiveTheCpusErrors) {
  const auto expect_same_error = [](const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
    const std::string expected = error_from([&] { function(x); });
    EXPECT_NE(expected, "no error");
    EXPECT_EQ(error_from([&] { on_device(function, x); }), expected);
  };
  expect_same_error([](const Tensor& i) { return take(arange(5), i, 0); }, tensor({1, 9}));
  expect_same_error([](const Tensor& i) { return floor_divide(7, i); }, tensor({1, 0}));
  expect_same_error([](const Tensor& a) { return cholesky(a); }, -eye(3));
  expect_same_error([](const Tensor& a) { return cholesky(a); }, tensor({2.0, 1.0, 0.0, 2.0}, {2, 2}));
  expect_same_error([](const Tensor& a) { return cholesky_solve(a, a); }, zeros({2, 2}));
  expect_same_error([](const Tensor& x) { return x.to(i64); }, floats({1, not_a_number}));
}

}  // namespace
}  // namespace pullback::test
