#include <tbb/parallel_for.h>

#include <atomic>
#include <cfenv>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

void expect_same_bits_on_any_threads(const std::function<Tensors()>& compute) {
  const ThreadCount one(1);
  const Tensors expected = compute();
  for (const int count : {2, 3, 8}) {
    set_threads(count);
    EXPECT_TRUE(same_bits(compute(), expected)) << count << " threads";
  }
}

TEST(Threads, TrainedWeightsHaveTheSameBits) {
  expect_same_bits_on_any_threads([] {
    Rng rng{5};
    const Dataset data{randn({1100, 200}, rng), randint(0, 10, {1100}, rng)};
    const nn::Mlp network(200, {300, 70, 10}, rng, {.activation = tanh});
    optim::Adam adam(network.parameters());
    fit([&](const Tensor& x, const Tensor& y) { return cross_entropy(network(x), y); }, data, adam,
        {.batching = Batching::mini_batch(512), .epochs = 3, .progress = false});
    return values_of(network.parameters());
  });
}

TEST(Threads, EveryKindOfLayerHasTheSameBitsCompiledOrNot) {
  const auto train = [](bool compiled) {
    Rng rng{5};
    const nn::Sequential network(
        nn::Conv2d(2, 8, 3, rng, {.padding = 1}), relu, nn::MaxPool2d(2), nn::BatchNorm(8),
        [](const Tensor& x) {
          return reshape(x, {-1, 8, 64});
        },
        nn::TransformerBlock(64, 4, rng, {.feed_forward = 96, .activation = gelu, .batch_first = true, .causal = true}),
        nn::flatten, nn::Linear(512, 3, rng));
    const Dataset data{randn({100, 2, 16, 16}, rng), randint(0, 3, {100}, rng)};
    optim::RmsProp optimizer(network.parameters(), {.lr = 1e-3});
    fit([&](const Tensor& x, const Tensor& y) { return cross_entropy(network(x), y); }, data, optimizer,
        {.batching = Batching::mini_batch(40),
         .epochs = 2,
         .validation = data,
         .progress = false,
         .compile = compiled});
    Tensors state;
    for (const auto& entry : network.state()) state.push_back(entry.second);
    return state;
  };
  expect_same_bits_on_any_threads([&] { return train(true); });
  EXPECT_TRUE(same_bits(train(true), train(false)));
}

TEST(Threads, DropoutInParallelSamplesHasTheSameBitsAndFreshMasks) {
  expect_same_bits_on_any_threads([] {
    Rng rng{7};
    const nn::Dropout layer(0.5, rng);
    const Parameter w = parameter(ones({64}));
    const auto masks = [&] { return per_sample_gradients(20, [&](std::size_t) { return sum(layer(w)); }); };
    const std::vector<Gradients> first = masks(), second = masks();
    EXPECT_FALSE(same_bits(first[0][w], first[1][w]));
    EXPECT_FALSE(same_bits(first[0][w], second[0][w]));
    return Tensors{first[19][w], second[7][w]};
  });
}

TEST(Threads, LongSumsHaveTheSameBits) {
  expect_same_bits_on_any_threads([] {
    Rng rng{6};
    const Tensor x = randn({30'001, 37}, rng);
    return Tensors{sum(x), sum(x, 0), mean(x, 1), matmul(transpose(x), x), logsumexp(x, 0), softmax(x, 1)};
  });
}

TEST(Threads, EachKindOfKernelHasTheSameBitsOnEveryTarget) {
  Rng rng{6};
  const Tensor x = variable(randn({9, 40, 21, 23}, rng)), w = variable(randn({483}, rng)),
               rows = reshape(x, {360, 483}), indices = randint(0, 360, {360}, rng);
  const nn::Lstm lstm(23, 70, rng);
  on_every_simd_target([&] {
    expect_same_bits_on_any_threads([&] {
      Rng draws{1};
      Tensors results{max_pool2d(x, 3, {.stride = 2}),
                      avg_pool2d(x, 5),
                      batch_norm(x),
                      batch_norm(rows),
                      layer_norm(rows, {483}, w, w),
                      softmax(x, 1),
                      cumsum(rows, 1),
                      sum(transpose(x), {0, 2}),
                      index_add(rows, 0, indices, rows),
                      cross_entropy(rows, indices),
                      matmul(rows, w),
                      matmul(slice(rows, 0, 0, 5), transpose(rows)),
                      matmul(reshape(slice(w, 0, 0, 360), {1, -1}), rows),
                      lstm(reshape(slice(x, 1, 0, 1), {9, 21, 23})).output};
      for (const Tensor& y : Tensors(results)) results.push_back(grad(y, x, y));
      results.push_back(grad(results[4], w, results[4]));
      results.push_back(randn({50'001}, draws));
      return results;
    });
  });
}

TEST(Threads, SumsOverSamplesHaveTheSameBits) {
  expect_same_bits_on_any_threads([] {
    Rng rng{7};
    const Parameter w = parameter(randn({8}, rng));
    const Tensor x = randn({101, 8}, rng);
    const Evaluation total = sum_gradients(101, [&](std::size_t i) { return sum(tanh(slice(x, 0, i, i + 1) * w)); });
    return Tensors{total.loss, total[w]};
  });
}

TEST(Threads, TasksTakeTheCallersRoundingMode) {
  Rng rng{8};
  const Tensor x = randn({1'000'000}, rng);
  const Tensor nearest = x / 3;
  std::fesetround(FE_UPWARD);
  expect_same_bits_on_any_threads([&] { return Tensors{x / 3}; });
  const Tensor upward = x / 3;
  std::fesetround(FE_TONEAREST);
  EXPECT_FALSE(same_bits(upward, nearest));
}

TEST(Threads, TheUsersOwnTasksKeepTheirModes) {
  const ThreadCount four(4);
  const Parameter w = parameter(ones({200, 200}));
  std::atomic<int> wrong = 0;
  tbb::parallel_for(0, 64, [&](int task) {
    std::optional<NoGrad> guard;
    if (task % 2 == 0) guard.emplace();
    const Tensor loss = sum(tanh(matmul(w, w)));
    if (loss.tracked() == guard.has_value() || (!guard && !loss.backward().contains(w))) ++wrong;
  });
  EXPECT_EQ(wrong, 0);
}

TEST(Threads, ACountOutOfRangeIsRefused) { EXPECT_REFUSED(set_threads(0), "expected 1 to 1024"); }

}  // namespace
}  // namespace pullback::test
