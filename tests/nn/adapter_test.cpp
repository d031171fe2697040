// Low-rank adapters: what they compute, learn, merge and save.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(LowRankAdapter, AddsItsScaledChangeAndMergesBack) {
  Rng rng{1};
  const nn::Linear layer(5, 4, rng, {.dtype = f64});
  const nn::LowRankAdapter adapter(layer, 2, rng, {.alpha = 6, .dropout = 0.5});
  const Tensor x = randn({3, 5}, rng, f64);
  EXPECT_TRUE(same_bits(adapter(x), layer(x)));

  adapter.lora_b.assign(randn({4, 2}, rng, f64));
  const Tensor expected = layer(x) + 3 * einsum("bi,ri,or->bo", x, adapter.lora_a, adapter.lora_b);
  EXPECT_FALSE(near(adapter(x), expected, 1e-3));
  adapter.eval();
  EXPECT_TRUE(near(adapter(x), expected, 1e-14));
  EXPECT_TRUE(near(adapter.merged()(x), expected, 1e-14));
  EXPECT_TRUE(near(adapter.clone()(x), expected, 1e-14));
  EXPECT_REFUSED(nn::LowRankAdapter(layer, 0, rng), "the rank must be positive");
}

TEST(LowRankAdapter, LearnsAloneOverHalvesAndSavesAlone) {
  const auto adapted = [](std::uint64_t seed) {
    Rng rng{1}, other{seed};
    nn::Sequential model(nn::Linear(6, 3, rng, {.bias = false}));
    model.to(bf16);
    model[0] = nn::LowRankAdapter(model[0].as<nn::Linear>(), 2, other);
    return model;
  };
  const nn::Sequential model = adapted(2);
  const Tensor base = model.state().at("0.weight");
  Rng rng{3};
  const Tensor x = randn({32, 6}, rng);
  const Tensor wanted = (model(x) + outer(select(x, 1, 0), floats({1, -1, 2}))).detach();
  optim::Adam adam(model.parameters(), {.lr = 0.05});
  for (int step = 0; step < 300; ++step) adam.step(mse_loss(model(x), wanted).backward());
  EXPECT_LT(mse_loss(model(x), wanted).item(), 1e-4);
  EXPECT_TRUE(same_bits(model.state().at("0.weight"), base));
  EXPECT_EQ(model[0].as<nn::LowRankAdapter>().merged().weight.dtype(), bf16);

  const nn::State saved = nn::adapter_state(model);
  EXPECT_THAT(saved, testing::ElementsAre(testing::Key("0.lora_a"), testing::Key("0.lora_b")));
  const nn::Sequential fresh = adapted(4);
  fresh.load_state(saved, {.partial = true});
  EXPECT_TRUE(same_bits(fresh(x), model(x)));
  EXPECT_REFUSED(nn::adapter_state(nn::Linear(1, 1, rng)), "no LowRankAdapter");
}

}  // namespace
}  // namespace pullback::test
