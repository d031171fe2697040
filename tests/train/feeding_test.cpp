// Batches that are made on demand or accumulated, and averages of the weights that they train.
#include <atomic>
#include <cmath>
#include <thread>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

struct Regression {
  Tensors trained(const Dataset& data, FitOptions options) {
    options.progress = false;
    const auto loss = [&](const Tensor& inputs, const Tensor& targets) {
      most_rows = std::max(most_rows, inputs.shape()[0]);
      return mse_loss(layer(inputs), targets);
    };
    Tensors results{scalar(fit(loss, data, adam, options).epochs.back().loss)};
    for (const Parameter& parameter : layer.parameters()) results.push_back(parameter.value().detach());
    return results;
  }

  Dataset on_demand(const OnDemandOptions& options = {}) {
    return Dataset::on_demand(
        23,
        [this](std::span<const std::int64_t> samples) {
          made += std::ssize(samples);
          return Tensors{x[tensor(samples)], y[tensor(samples)]};
        },
        options);
  }

  Rng rng{1};
  Tensor x = randn({23, 3}, rng, f64), y = randn({23, 2}, rng, f64);
  nn::Linear layer{3, 2, rng, {.dtype = f64}};
  optim::Adam adam{layer.parameters(), {.lr = 0.1}};
  std::int64_t most_rows = 0;
  std::atomic<std::int64_t> made = 0;
};

TEST(Feeding, DataOnDemandTrainAsDataInMemory) {
  Regression held, lazy;
  const Batching batching = Batching::mini_batch(4);
  EXPECT_TRUE(
      same_bits(lazy.trained(lazy.on_demand(), {.batching = batching, .epochs = 3, .validation = lazy.on_demand()}),
                held.trained({held.x, held.y}, {.batching = batching, .epochs = 3})));
  EXPECT_EQ(lazy.made, 2 * 3 * 23 + 4);  // Four more, once, to try whether the loss can be split.
}

TEST(Feeding, SeveralMakersGiveTheBatchesInOrder) {
  const ThreadCount threads(4);
  Regression held, lazy;
  const FitOptions options{.batching = Batching::mini_batch(2), .epochs = 3};
  EXPECT_TRUE(
      same_bits(lazy.trained(lazy.on_demand({.thread_safe = true}), options), held.trained({held.x, held.y}, options)));
  EXPECT_EQ(lazy.made, 3 * 23);
}

TEST(Feeding, MakersRunAtOnceOnlyIfTheyMay) {
  const ThreadCount threads(4);
  for (const bool thread_safe : {false, true}) {
    std::atomic<int> running = 0;
    std::atomic<bool> have_met = false;
    const auto maker = [&](std::span<const std::int64_t> samples) {
      if (++running > 1) have_met = true;
      // Each batch that is made ahead waits for company, which for a safe maker must come.
      for (int waits = thread_safe ? 10'000 : 10; samples[0] > 0 && !have_met && waits > 0; --waits)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --running;
      return Tensors{ones({samples.size(), 3}), ones({samples.size(), 2})};
    };
    Regression().trained(Dataset::on_demand(128, maker, {.thread_safe = thread_safe}), {.shuffle = false});
    EXPECT_EQ(have_met, thread_safe);
  }
}

TEST(Feeding, ARunOnDemandResumes) {
  const ScratchFolder folder;
  Regression whole, first, second;
  FitOptions options{.batching = Batching::mini_batch(4), .epochs = 2, .accumulate = 2};
  const Tensors expected = whole.trained(whole.on_demand(), options);
  options.checkpoint.path = folder.path("run.safetensors");
  options.on_step = [](const Step& step) { return step.number != 4; };
  first.trained(first.on_demand(), options);
  EXPECT_TRUE(same_bits(second.trained(second.on_demand(), options), expected));
}

TEST(Feeding, AMakersFaultsReachTheCaller) {
  const auto failing = [](const std::function<Tensors(std::int64_t)>& later) {
    const auto maker = [=](std::span<const std::int64_t> samples) {
      const std::int64_t rows = std::ssize(samples);
      return samples[0] == 0 ? Tensors{ones({rows, 3}), ones({rows, 2})} : later(rows);
    };
    Regression().trained(Dataset::on_demand(64, maker), {.shuffle = false});
  };
  EXPECT_REFUSED(failing([](std::int64_t) -> Tensors { throw Error("no such file"); }), "no such file");
  EXPECT_REFUSED(failing([](std::int64_t) {
                   return Tensors{ones({1, 3}), ones({1, 2})};
                 }),
                 "asked for 32 samples, but made 1");
  EXPECT_REFUSED(failing([](std::int64_t rows) { return Tensors{ones({rows, 3})}; }), "takes 2 tensors");
}

TEST(Feeding, AccumulatedBatchesAreOneLargeBatch) {
  Regression parts, whole;
  const Tensors found =
      parts.trained({parts.x, parts.y}, {.batching = Batching::mini_batch(3), .epochs = 3, .accumulate = 3});
  const Tensors expected = whole.trained({whole.x, whole.y}, {.batching = Batching::mini_batch(9), .epochs = 3});
  for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 1e-13));
  EXPECT_EQ(parts.most_rows, 3);
}

TEST(Averaged, IsEvenOrDecays) {
  const nn::BatchNorm model(1);
  const nn::Averaged even(model), decaying(model, 0.75);
  const auto update =
      jit([](const nn::Averaged<nn::BatchNorm>& average, const nn::BatchNorm& latest) { average.update(latest); });
  for (const int value : {4, 8, 24}) {
    model.weight.assign(full({1}, value));
    model.running_mean.assign(full({1}, value));
    even.update(model);
    update(decaying, model);
  }
  EXPECT_TRUE(near(even.model.weight, {12}));
  EXPECT_TRUE(near(decaying.model.weight, {(4 * 0.75 + 2) * 0.75 + 6}));
  EXPECT_TRUE(near(decaying.model.running_mean, {24}));
  EXPECT_FALSE(model.weight.frozen());
  EXPECT_REFUSED(even.update(nn::BatchNorm(2)), "no longer has the parts");
}

TEST(Averaged, KeepsSmallSharesOfHalfWidthWeights) {
  const ScratchFolder folder;
  for (const DType dtype : {bf16, f16}) {
    const nn::BatchNorm model(1);
    model.to(dtype);
    const nn::Averaged even(model), decaying(model, 0.999);
    even.update(model);
    decaying.update(model);
    save_checkpoint(folder.path("half"), {&model});
    model.weight.assign(full({1}, 2, dtype));
    for (int update = 0; update < 500; ++update) {
      even.update(model);
      decaying.update(model);
    }
    EXPECT_TRUE(near(decaying.model.weight, {2 - std::pow(0.999, 500)}, 1e-5));
    EXPECT_TRUE(near(even.model.weight, {1001.0 / 501}, 1e-5));

    // Older checkpoints hold an average in the model's dtype.
    load_checkpoint(folder.path("half"), {&even.model});
    EXPECT_TRUE(same_bits(even.model.weight, ones({1})));
    even.to(dtype);
    EXPECT_REFUSED(even.update(model), "Keep the average in f32");
  }
}

TEST(Lbfgs, TakesInfiniteSlopesOnItsBounds) {
  const auto minimum_of = [](const Tensor& start, Tensor (*loss)(const Tensor&)) {
    const Parameter z = parameter(start);
    optim::Lbfgs lbfgs({z}, {.max_iter = 100});
    lbfgs.bound(z, 0, 10);
    lbfgs.step([&] { return sum(loss(z)); });
    return z.value();
  };
  EXPECT_TRUE(near(minimum_of(tensor({0.5, 3.0}), [](const Tensor& z) { return sqrt(z[0]) + square(z[1] - 7); }),
                   {0, 7}, 1e-4));
  EXPECT_TRUE(near(minimum_of(tensor({-1.0, 3.0}), [](const Tensor& z) { return z - sqrt(z); }), {0.25, 0.25}, 1e-3));
  EXPECT_TRUE(near(minimum_of(tensor({0.0, 0.5}), [](const Tensor& z) { return xlogy(z, z); }),
                   {std::exp(-1), std::exp(-1)}, 1e-3));
}

TEST(Lbfgs, StaysWithinBoundsAndMeetsTheirConditions) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Rng rng(seed);
    const Tensor a = randn({30, 20}, rng, f64), b = 3 * randn({30}, rng, f64), high = rand({20}, rng, f64);
    const Parameter w = parameter(3 * randn({20}, rng, f64));
    optim::Lbfgs lbfgs({w}, {.max_iter = 200, .tolerance_change = 0});
    lbfgs.bound(w, 0, high);
    const auto loss = [&] {
      EXPECT_TRUE(all((w >= 0) & (w <= high)).item());
      return sum(square(matmul(a, w) - b));
    };
    lbfgs.step(loss);
    EXPECT_LT(max(abs(clip(w - loss().backward()[w], 0, high) - w)).item(), 1e-6) << seed;
    EXPECT_REFUSED(lbfgs.bound(w, 1, high), "above its upper");
  }
}

}  // namespace
}  // namespace pullback::test
