// Random changes between runs of training steps leave the same bits, whichever way the steps are taken.
#include <random>

#include "support/jit_checks.hpp"

namespace pullback::test {
namespace {

constexpr std::int64_t rounds = 12;
constexpr std::int64_t steps_in_round =
    22;  // In all, enough for fit to replay the updates of a loss that is not jitted.
constexpr std::int64_t batch_size = 4;
constexpr std::int64_t vocabulary = 7;

struct Gain : nn::Layer {
  Tensor forward(const Tensor& x) const override {
    if (is_counting) ++calls;
    return (calls % 2 == 0 ? scale : 1) * x + 2 * shift;
  }

  double scale = 1;
  Tensor shift = zeros({5});
  bool is_counting = false;
  mutable int calls = 0;
};

struct ChangingNet : nn::Layer {
  explicit ChangingNet(Rng& rng)
      : embed(add_module("embed", nn::Embedding(vocabulary, 3, rng))),
        body(add_module("body", nn::Sequential(nn::Linear(3, 5, rng), nn::BatchNorm(5), tanh, nn::Dropout(0.25, rng)))),
        gain(add_module("gain", Gain())),
        head(add_module("head", nn::Linear(5, 3, rng))) {}

  // The lookup comes first, so an eager step that meets a bad word has changed nothing either.
  Tensor forward(const Tensor& words) const override { return head(gain(body(embed(words)))); }

  nn::Embedding embed;
  nn::Sequential body;
  Gain gain;
  nn::Linear head;
};

constexpr auto changing_loss = [](const ChangingNet& net, const Tensor& words, const Tensor& labels) {
  return cross_entropy(net(words), labels);
};

constexpr auto changing_step = [](const ChangingNet& net, optim::Optimizer& optimizer, const Tensor& words,
                                  const Tensor& labels) {
  optimizer.step(changing_loss(net, words, labels).backward());
};

enum class Way { eager, compiled, jitted, fitted, fitted_with_jit };

class StatefulRun {
 public:
  StatefulRun(Way way, std::uint64_t seed) : way_(way), seed_(seed) {}

  /// The state after each round.
  Tensors run() {
    if (way_ == Way::fitted || way_ == Way::fitted_with_jit) {
      fit_on(words_, rounds, [&](const Epoch&) { end_round(); });
      return states_;
    }
    for (std::int64_t round = 0; round < rounds; ++round) {
      take_steps(words_);
      end_round();
    }
    return states_;
  }

  std::int64_t replays() const { return jitted_step_.statistics().hits + jitted_loss_.statistics().hits; }

 private:
  void fit_on(const Tensor& words, std::int64_t epochs, const std::function<void(const Epoch&)>& on_epoch) {
    const FitOptions options{.batching = Batching::mini_batch(batch_size),
                             .epochs = epochs,
                             .shuffle = false,
                             .on_epoch = on_epoch,
                             .progress = false};
    if (way_ == Way::fitted) {
      fit(std::bind_front(changing_loss, std::cref(net_)), {words, labels_}, adam_, options);
    } else {
      fit(jitted_loss_, {words, labels_}, adam_, options);
    }
  }

  void take_steps(const Tensor& words) {
    if (way_ == Way::fitted || way_ == Way::fitted_with_jit) return fit_on(words, 1, [](const Epoch&) {});
    for (std::int64_t step = 0; step < steps_in_round; ++step) {
      const Tensor x = narrow(words, 0, step * batch_size, batch_size);
      const Tensor y = narrow(labels_, 0, step * batch_size, batch_size);
      if (way_ == Way::eager) changing_step(net_, adam_, x, y);
      if (way_ == Way::compiled) compiled_step_(net_, adam_, x, y);
      if (way_ == Way::jitted) jitted_step_(net_, adam_, x, y);
    }
  }

  void replace_head() {
    net_.head = nn::Linear(5, 3, rng_);
    adam_.add_group(net_.head.parameters(), {.lr = 0.02});
  }

  void change_something() {
    const Parameter chosen = net_.parameters()[random_() % 4];
    const double number = 0.5 + static_cast<double>(random_() % 8) / 8;
    const std::vector<std::function<void()>> changes{
        [&] { chosen.assign(chosen * number); },
        [&] { chosen.frozen() ? chosen.unfreeze() : chosen.freeze(); },
        [&] { states_.push_back(chosen); },
        [&] { states_.push_back(net_.body[3](ones({8}))); },
        [&] { net_.body.train(!net_.body.training()); },
        [&] { net_.gain.scale = number; },
        [&] { net_.gain.shift = 0.1 * randn({5}, rng_); },
        [&] { net_.gain.is_counting = !net_.gain.is_counting && number < 1; },
        [&] { net_.body[2] = number < 1 ? nn::Activation(relu) : nn::Activation(sigmoid); },
        [&] { net_.body[2] = [this](const Tensor& x) { return captured_ * tanh(x); }; },
        [&] { captured_ = number; },
        [&] { replace_head(); },
        [&] { adam_.set_lr(0.01 * number); },
        [&] {
          changing_step(net_, adam_, tensor({1, 2, 3}), tensor({0, 1, 2}));
        },
        [&] { EXPECT_REFUSED(take_steps(words_ + vocabulary), "is outside"); }};
    changes[random_() % changes.size()]();
  }

  void end_round() {
    for (const auto& entries : {net_.state(), adam_.state()}) {
      for (const auto& [name, value] : entries) {
        if (name != "epochs") states_.push_back(value);  // Only fit counts those.
      }
    }
    states_.push_back(scalar(net_.gain.calls));
    change_something();
    change_something();
  }

  Way way_;
  std::uint64_t seed_;
  std::mt19937_64 random_{seed_};
  Rng rng_{seed_};
  ChangingNet net_{rng_};
  optim::Adam adam_{net_.parameters(), {.lr = 0.01}};
  double captured_ = 1;
  Tensor words_ = randint(0, vocabulary, {steps_in_round * batch_size}, rng_);
  Tensor labels_ = randint(0, 3, {steps_in_round * batch_size}, rng_);
  Tensors states_;

  // A trace with no machine code is cheaper, so more of them are made.
  JitOptions options_{.machine_code = seed_ % 4 == 0};
  Compiled<std::remove_const_t<decltype(changing_step)>> compiled_step_{changing_step, {.least_elements = 0}};
  Jitted<std::remove_const_t<decltype(changing_step)>> jitted_step_ = jit(changing_step, options_);
  Jitted<std::remove_const_t<decltype(changing_loss)>, ChangingNet&> jitted_loss_ = jit(changing_loss, options_, net_);
};

TEST(StatefulSteps, HaveTheSameBitsInEveryWay) {
  constexpr std::int64_t seeds = 12;
  std::map<Way, std::int64_t> replays;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    const Tensors expected = StatefulRun(Way::eager, seed).run();
    for (const Way way : {Way::compiled, Way::jitted, Way::fitted, Way::fitted_with_jit}) {
      StatefulRun run(way, seed);
      EXPECT_TRUE(same_bits(run.run(), expected)) << "seed " << seed << ", way " << static_cast<int>(way);
      replays[way] += run.replays();
    }
  }
  EXPECT_GT(replays[Way::jitted], seeds * rounds * steps_in_round / 3);
  EXPECT_GT(replays[Way::fitted_with_jit], seeds * rounds * steps_in_round / 3);
}

TEST(StatefulSteps, MayConvertAModule) {
  Rng rng{1};
  const nn::Linear layer(3, 2, rng);
  const Tensor x = ones({1, 3}, f64);
  const Tensor expected = layer(x);
  auto widened_call = jit([](const nn::Linear& given, const Tensor& input) {
    given.to(f64);
    return given(input);
  });
  EXPECT_TRUE(same_bits(widened_call(layer, x), expected));
  EXPECT_EQ(layer.weight.value().dtype(), f64);
  EXPECT_TRUE(same_bits(widened_call(layer, x), expected));
}

}  // namespace
}  // namespace pullback::test
