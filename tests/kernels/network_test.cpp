// The kernels of pooling, softmax, attention and normalisation, at sizes that cross their vectors and blocks.

#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/window_formulas.hpp"

namespace pullback::test {
namespace {

Tensors with_gradients(const std::function<Tensor(const Tensors&)>& function, const Tensors& values) {
  Tensors x;
  for (const Tensor& value : values) x.push_back(variable(value));
  const Tensor y = function(x);
  Tensors results = grad(probe(y), x);
  results.push_back(y);
  return results;
}

void expect_same_function(const std::function<Tensor(const Tensors&)>& fused,
                          const std::function<Tensor(const Tensors&)>& plain, const Tensors& inputs) {
  const Tensors expected = with_gradients(plain, inputs);
  on_every_simd_target([&] {
    for (const DType dtype : {f32, f64}) {
      Tensors x;
      for (const Tensor& input : inputs) x.push_back(input.to(dtype));
      const Tensors found = with_gradients(fused, x);
      for (std::size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(near(found[i], expected[i], dtype == f32 ? 2e-5 : 1e-12)) << i;
    }
  });
}

TEST(PoolingKernel, FollowsItsFormulaAcrossLanesAndBands) {
  Rng rng{1};
  for (const Shape& shape : {Shape{3, 7, 9, 11}, {1, 2, 70, 61}}) {
    const Tensor x = randint(-99, 99, shape, rng);
    const Array values = array_of(x);
    const std::vector<std::pair<std::function<Tensor(const Tensor&)>, Array>> cases{
        {[](const Tensor& v) { return max_pool2d(v, 3, {.stride = 2, .padding = 1}); }, pooled(values, 3, 2, 1, true)},
        {[](const Tensor& v) { return max_pool2d(v, 2, {.stride = 5}); }, pooled(values, 2, 5, 0, true)},
        {[](const Tensor& v) { return avg_pool2d(v, 4, {.stride = 3, .padding = 2}); }, pooled(values, 4, 3, 2, false)},
        {[](const Tensor& v) {
           return adaptive_avg_pool2d(v, {5, 2});
         },
         adaptively_pooled(values, 5, 2, false)}};
    on_every_simd_target([&] {
      for (const auto& [pool, expected] : cases) {
        const Tensor v = variable(x.to(f64)), y = pool(v);
        EXPECT_TRUE(near(pool(x.to(f32)), tensor_of(expected), 1e-6));
        // Each is linear near x, so ⟨y, y⟩ = ⟨x, its gradient⟩.
        EXPECT_TRUE(near(sum(v * grad(y, v, y)), sum(square(tensor_of(expected))), 1e-13));
      }
    });
  }
}

TEST(SoftmaxKernel, EqualsThePlainFormAlongEachAxis) {
  Rng rng{1};
  for (const int axis : {0, 1, 2}) {
    const auto plain = [=](const Tensors& x) { return exp(x[0]) / sum(exp(x[0]), axis, true); };
    const Tensors inputs{randn({3, 70, 37}, rng, f64)};
    expect_same_function([=](const Tensors& x) { return softmax(x[0], axis); }, plain, inputs);
    expect_same_function([=](const Tensors& x) { return log_softmax(x[0], axis); },
                         [=](const Tensors& x) { return log(plain(x)); }, inputs);
  }
  expect_same_function([](const Tensors& x) { return logsumexp(x[0]); },
                       [](const Tensors& x) { return log(sum(exp(x[0]))); }, {randn({41'000}, rng, f64)});
}

TEST(SoftmaxKernel, EqualsThePlainFormOnManyShortRows) {
  Rng rng{1};
  for (const std::int64_t length : {1, 3, 10, 24, 49}) {
    const Tensor labels = randint(0, length, {301}, rng);
    const Tensors inputs{randn({301, length}, rng, f64)};
    const auto logarithms = [](const Tensors& x) { return x[0] - log(sum(exp(x[0]), 1, true)); };
    expect_same_function([&](const Tensors& x) { return cross_entropy(x[0], labels) + mean(square(x[0])); },
                         [&](const Tensors& x) {
                           return mean(square(x[0])) - sum(logarithms(x) * one_hot(labels, length, x[0].dtype())) / 301;
                         },
                         inputs);
    expect_same_function([](const Tensors& x) { return log_softmax(x[0], 1) + x[0]; },
                         [&](const Tensors& x) { return logarithms(x) + x[0]; }, inputs);
  }
}

TEST(PoolingKernel, GivesTiesAndNanToTheFirstAtEveryWidth) {
  Rng rng{1};
  for (const std::int64_t width : {2, 14, 16, 38}) {
    const Tensor levels = randint(0, 12, {2, 3, 4, width}, rng);
    const Tensor x = where(levels == 0, not_a_number, (levels / 4).to(i64));
    // With an odd width, the same windows take the general kernel.
    const auto plain = [](const Tensor& v) { return max_pool2d(pad(v, {{0, 0}, {0, 0}, {0, 0}, {0, 1}}), 2); };
    const auto usual = [](const Tensor& v) { return max_pool2d(v, 2); };
    const Tensor seed = rand({2, 3, 2, width / 2}, rng);
    on_every_simd_target([&] {
      for (const DType dtype : {f32, f64}) {
        const Tensor v = variable(x.to(dtype));
        EXPECT_TRUE(same_bits(usual(v), plain(v)));
        EXPECT_TRUE(same_bits(grad(usual(v), v, seed), grad(plain(v), v, seed)));
      }
    });
  }
  EXPECT_TRUE(near(slope_of([](const Tensor& v) { return max_pool2d(v, 2); }, ones({1, 1, 2, 2})), {1, 0, 0, 0}));
}

TEST(AttentionKernel, EqualsThePlainFormAcrossBlocks) {
  Rng rng{1};
  for (const auto& [queries, keys] : {std::pair{64, 64}, {150, 300}, {130, 70}}) {
    const Tensors inputs{randn({2, queries, 5}, rng, f64), randn({2, keys, 5}, rng, f64),
                         randn({2, keys, 18}, rng, f64)};
    for (const AttentionOptions& options :
         {AttentionOptions{.causal = true}, {.mask = rand({queries, keys}, rng) > 0.5, .scale = -0.5}}) {
      expect_same_function(
          [&](const Tensors& x) { return attention(x[0], x[1], x[2], options); },
          [&](const Tensors& x) {
            const Tensor scores = matmul(x[0], transpose(x[1])) * options.scale.value_or(1 / std::sqrt(5.0));
            const Tensor seen = options.causal
                                    ? reshape(arange(scores.shape()[1]), {-1, 1}) >= arange(scores.shape()[2])
                                    : options.mask;
            return matmul(softmax(where(seen, scores, -infinity), -1), x[2]);
          },
          inputs);
    }
  }
}

TEST(NormalisationKernel, EqualsThePlainFormOnLongRows) {
  Rng rng{1};
  expect_same_function(
      [](const Tensors& x) {
        return layer_norm(x[0], {30, 47});
      },
      [](const Tensors& x) {
        return (x[0] - mean(x[0], {1, 2}, true)) / sqrt(var(x[0], {1, 2}, true) + 1e-5);
      },
      {randn({3, 30, 47}, rng, f64) + 3});
}

TEST(NormalisationKernel, EqualsThePlainFormWithWeights) {
  Rng rng{1};
  const auto plain = [](const Tensor& x, const Axes& axes) {
    return (x - mean(x, axes, true)) / sqrt(var(x, axes, true) + 1e-5);
  };
  expect_same_function([](const Tensors& x) { return layer_norm(x[0], {45}, x[1], x[2]); },
                       [&](const Tensors& x) { return plain(x[0], 1) * x[1] + x[2]; },
                       {randn({70, 45}, rng, f64) + 3, randn({45}, rng, f64), randn({45}, rng, f64)});
  for (const std::int64_t inner : {1, 5, 70}) {
    // A trend, so that a guess at the mean from a few elements can be far out.
    const Tensor trend = pow(linspace(0, 2, 40, f64), 4);
    expect_same_function(
        [](const Tensors& x) { return batch_norm(x[0], {}, {}, x[1], x[2]); },
        [&](const Tensors& x) {
          return plain(x[0], {0, 2}) * reshape(x[1], {19, 1}) + reshape(x[2], {19, 1});
        },
        {randn({40, 19, inner}, rng, f64) + reshape(trend, {40, 1, 1}), randn({19}, rng, f64), randn({19}, rng, f64)});
  }
}

TEST(Recurrence, JoinsTheGradientsOfASharedWeight) {
  Rng rng{1};
  // Each step has a weight of its own in the plain form, so nothing is joined there.
  const auto loop = [](bool is_shared) {
    return [=](const Tensors& x) {
      Tensor h = x[0];
      for (int step = 0; step < 5; ++step) {
        const Tensor w = is_shared ? x[1] : x[1] * 1;
        h = tanh(matmul(h, step % 2 == 0 ? w : transpose(w)));
      }
      return h + slice(x[1], 0, 0, 1);
    };
  };
  expect_same_function(loop(true), loop(false), {randn({3, 70}, rng, f64), randn({70, 70}, rng, f64) / 8});
}

TEST(Memory, AttentionGrowsInLineWithLength) {
  const ThreadCount one(1);
  const auto peak_at = [](int length) {
    return peak_bytes_of([=] {
      slope_of([](const Tensor& x) { return attention(x, x, x, {.causal = true}); }, ones({length, 16}));
    });
  };
  EXPECT_LT(peak_at(4096), 5 * peak_at(1024));
  EXPECT_LT(peak_at(4096), 4096 * 4096);  // A quarter of one matrix of scores.
}

}  // namespace
}  // namespace pullback::test
