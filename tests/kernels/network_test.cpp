// The kernels of convolution, pooling, attention and normalisation, at sizes that cross their vectors and blocks.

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

TEST(ConvolutionKernel, IsExactAndItsAdjointsAgree) {
  Rng rng{1};
  for (const std::int64_t width : {5, 16, 37}) {
    for (const ConvOptions& options : {ConvOptions{.padding = 1}, {.stride = 2, .dilation = 2, .groups = 2}}) {
      const Tensor x = randint(-2, 3, {19, 2, 5, width}, rng), w = randint(-2, 3, {4, 2 / options.groups, 3, 3}, rng);
      const Tensor expected = tensor_of(convolved(array_of(x), array_of(w), options));
      on_every_simd_target([&] {
        for (const DType dtype : {f32, f64}) {
          const Tensors inputs{variable(x.to(dtype)), variable(w.to(dtype))};
          const Tensor y = conv2d(inputs[0], inputs[1], {}, options);
          EXPECT_TRUE(near(y, expected, 0));
          // y is linear in each input, so ⟨y, y⟩ = ⟨input, its gradient⟩.
          for (const Tensor& input : inputs)
            EXPECT_EQ(sum(input * grad(y, input, y)).item(), sum(square(expected)).item());
        }
      });
    }
  }
}

TEST(PoolingKernel, GivesTiesAndNanToTheFirstAtEveryWidth) {
  Rng rng{1};
  for (const std::int64_t width : {2, 14, 16, 38}) {
    const Tensor levels = randint(0, 12, {2, 3, 4, width}, rng);
    const Tensor x = where(levels == 0, not_a_number, (levels / 4).to(i64));
    // With an odd width, the same windows take the plain loops.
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

TEST(Memory, ConvolutionDoesNotUnfoldTheBatch) {
  const ThreadCount two(2);
  const Tensor x = ones({64, 8, 32, 32});
  const auto step = [&] { slope_of([&](const Tensor& w) { return conv2d(x, w); }, ones({1, 8, 7, 7})); };
  EXPECT_LT(peak_bytes_of(step), 64 * 8 * 49 * 26 * 26 * 4 / 10);
}

}  // namespace
}  // namespace pullback::test
