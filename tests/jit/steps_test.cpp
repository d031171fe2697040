// Whole steps: updates, draws, buffers and clipping, each beside the same function called as it is.
#include <thread>

#include "support/jit_checks.hpp"
#include "support/machine.hpp"
#include "support/optimizers.hpp"

namespace pullback::test {
namespace {

/// It reads its rate and its steps as C++ numbers.
class FadingDescent : public optim::Optimizer {
 public:
  FadingDescent(const Parameters& parameters, double lr) : Optimizer(parameters, lr) {}

 private:
  void update(optim::Slot& slot, const Tensor& gradient) override {
    slot.parameter.assign(slot.parameter - slot.lr / static_cast<double>(slot.steps) * gradient);
  }
};

std::vector<MakeOptimizer> every_optimizer() {
  using namespace optim;
  return {maker<Sgd>(SgdOptions{.lr = 0.1}),
          maker<Sgd>(SgdOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true}),
          maker<Adam>(AdamOptions{.lr = 0.01}),
          maker<AdamW>(AdamWOptions{.lr = 0.01}),
          maker<RmsProp>(RmsPropOptions{.momentum = 0.5, .centered = true}),
          maker<Adagrad>(AdagradOptions{.lr_decay = 0.1, .initial_accumulator_value = 0.1}),
          maker<SparseAdam>(SparseAdamOptions{}),
          maker<FadingDescent>(0.1)};
}

/// A model that draws and keeps buffers, with all that trains it.
struct Setting {
  Setting(const MakeOptimizer& make, std::int64_t width, bool looks_up)
      : net(looks_up ? nn::Activation(nn::Embedding(50, 4, rng)) : nn::Activation(nn::Linear(3, 4, rng)),
            nn::Linear(4, width, rng), nn::BatchNorm(width), relu, nn::Dropout(0.25, rng), nn::Linear(width, 3, rng)),
        optimizer(make(net.parameters())),
        looks_up_(looks_up) {}

  Tensor inputs(std::int64_t rows = 6) { return looks_up_ ? randint(0, 9, {rows}, rng) : randn({rows, 3}, rng); }

  Tensors state() const {
    Tensors all;
    for (const auto& entries : {net.state(), optimizer->state()}) {
      for (const auto& [name, value] : entries) all.push_back(value);
    }
    all.push_back(tensor({rng.state()[1], net.named_generators()[0].second.source().state()[1]}));
    return all;
  }

  Rng rng{3};
  nn::Sequential net;
  std::unique_ptr<optim::Optimizer> optimizer;

 private:
  bool looks_up_;
};

constexpr auto noisy_step = [](const nn::Sequential& net, optim::Optimizer& optimizer, Rng& rng, const Tensor& x,
                               const Tensor& labels) {
  const Tensor logits = net(x);
  Tensor loss = cross_entropy(logits + 0.1 * randn(logits.shape(), rng), labels);
  Gradients gradients = loss.backward();
  optim::clip_grad_norm(gradients, 1.2);
  optimizer.step(gradients);
  return loss;
};

TEST(JitStep, HasTheBitsOfEveryOptimizerAsTheRateChanges) {
  for (const MakeOptimizer& make : every_optimizer()) {
    for (const int variant : {0, 1, 2, 3}) {
      Setting eager(make, variant == 2 ? 1500 : 5, variant == 3), replayed(make, variant == 2 ? 1500 : 5, variant == 3);
      SCOPED_TRACE(eager.optimizer->description() + std::to_string(variant));
      const auto step = jit(noisy_step, {.machine_code = variant != 1});
      Tensors snapshots;
      for (int call = 0; call < 9; ++call) {
        const auto take = [&](Setting& run, const auto& function) {
          run.optimizer->set_lr(run.optimizer->lr() * 0.9);
          const Tensor x = run.inputs(), labels = randint(0, 3, {6}, run.rng);
          return function(run.net, *run.optimizer, run.rng, x, labels);
        };
        EXPECT_TRUE(same_bits(take(replayed, step), take(eager, noisy_step)));
        if (call == 4) snapshots = {replayed.net.parameters()[1], eager.net.parameters()[1]};
      }
      EXPECT_TRUE(same_bits(replayed.state(), eager.state()));
      EXPECT_TRUE(same_bits(snapshots[0], snapshots[1]));
      EXPECT_EQ(step.statistics().traces, 1) << step;
      EXPECT_EQ(step.statistics().hits, 8) << step;
    }
  }
}

TEST(JitStep, WithABadLabelThrowsEagersErrorAndChangesNothing) {
  Setting run(every_optimizer()[2], 1500, false);
  const auto step = jit(noisy_step, run.net, *run.optimizer, run.rng);
  const Tensor x = run.inputs(3), bad = tensor({0, 3, 1});
  for (int call = 0; call < 2; ++call) step(x, tensor({0, 2, 1}));
  const auto copies = [&] {
    Tensors all = run.state();
    for (Tensor& each : all) each = each.detach() * 1;
    return all;
  };
  const Tensors before = copies();
  const std::string message = error_from([&] { step(x, bad); });
  EXPECT_TRUE(same_bits(copies(), before));
  EXPECT_EQ(message, error_from([&] { noisy_step(run.net, *run.optimizer, run.rng, x, bad); }));
  EXPECT_THAT(message, HasSubstr("label 3 in row 1"));
}

TEST(JitStep, ChangesNothingIfACheckAfterTheUpdateFails) {
  const Parameter w = parameter(ones({5000}));
  optim::Sgd sgd({w}, {.lr = 0.25});
  const auto step = jit(
      [](const Parameter& p, optim::Sgd& optimizer, const Tensor& index) {
        optimizer.step(sum(square(p)).backward());
        return take(p.value().detach(), index, 0);
      },
      w, sgd);
  EXPECT_EQ(step(tensor({7})).item(), 0.5);
  EXPECT_REFUSED(step(tensor({5000})), "index 5000");
  EXPECT_EQ(step(tensor({7})).item(), 0.25);
}

// Descent on w² at rate 1/4 halves w.
TEST(JitStep, MayUpdateTwiceAndReturnTheValuesBeforeAndAfter) {
  for (const std::int64_t size : {1, 3, 5000}) {
    const Parameter w = parameter(full({size}, 64.0));
    optim::Sgd sgd({w}, {.lr = 0.25});
    const auto step = jit(
        [](const Parameter& p, optim::Sgd& optimizer, int steps) {
          const Tensor before = p, doubled = before.detach() * 2;
          for (int i = 0; i < steps; ++i) optimizer.step(sum(square(p)).backward());
          return std::tuple(steps == 2 ? before : doubled + 1, p.value());
        },
        w, sgd);
    for (const double start : {64.0, 16.0}) {
      const auto [before, after] = step(2);
      EXPECT_EQ(before.at({0}), start);
      EXPECT_EQ(after.at({-1}), start / 4);
      EXPECT_TRUE(sum(after).backward().contains(w));
    }
    for (const double start : {4.0, 2.0}) EXPECT_EQ(std::get<0>(step(1)).at({0}), 2 * start + 1);
    EXPECT_EQ(w.value().at({0}), 1);
    EXPECT_EQ(step.statistics().hits, 2);
  }
}

TEST(JitStep, MayAssignToParametersByHand) {
  const Parameter w = parameter(tensor({8.0, 4.0}));
  const auto step =
      jit([](const Parameter& p, const Tensor& rate) { p.assign(p - rate * sum(square(p)).backward()[p]); });
  for (const double rate : {0.25, 0.125, 0.25}) step(w, tensor({rate}));
  EXPECT_TRUE(near(w, {1.5, 0.75}));
  EXPECT_EQ(step.statistics().hits, 2);
}

TEST(JitStep, DrawsWhatEagerWould) {
  const auto draws = [](Rng& rng, const Tensor& weights) {
    Rng branch = rng.split(3), fixed{7}, copy = rng;
    return Tensors{rand({3}, rng),   randint(2, 90, {3}, branch),  randperm(6, rng), multinomial(weights, 2, rng),
                   rand({2}, fixed), multinomial(weights, 1, rng), randn({5}, copy), dropout(weights, 0.5, branch)};
  };
  const auto jitted = jit(draws);
  Rng a{7}, b{7};
  const Tensor weights = tensor({1.0, 2.0, 3.0, 4.0});
  for (int call = 0; call < 5; ++call) EXPECT_TRUE(same_bits(jitted(a, weights), draws(b, weights)));
  EXPECT_EQ(a.state(), b.state());
  EXPECT_EQ(jitted.statistics().hits, 4);
  EXPECT_REFUSED(jitted(a, weights - 2), "must be finite and not negative");
  EXPECT_EQ(a.state(), b.state());
}

TEST(JitResult, CanBeDifferentiated) {
  Rng rng{1};
  const nn::Sequential net(nn::Embedding(9, 3, rng), nn::Mlp(3, {4, 2}, rng, {.activation = relu}));
  const auto forward = [](const nn::Sequential& model, const Tensor& x, const Tensor& scale) {
    return model(x) * scale;
  };
  const auto jitted = jit(forward);
  const Parameter root = parameter(tensor({0.5F, 2.0F}));
  for (int call = 0; call < 3; ++call) {
    const Tensor x = randint(0, 9, {5}, rng);
    const Gradients found = sum(square(jitted(net, x, sqrt(root)))).backward();
    const Gradients expected = sum(square(forward(net, x, sqrt(root)))).backward();
    for (const Parameter& each : net.parameters()) EXPECT_TRUE(same_bits(found[each], expected[each]));
    EXPECT_TRUE(same_bits(found[root], expected[root]));
  }
  EXPECT_EQ(jitted.statistics().hits, 2);

  const Tensor x = variable(scalar(3)), cube = jit([](const Tensor&v) { return v * v * v; })(x);
  EXPECT_EQ(grad(grad(cube, x), x).item(), 18);
  EXPECT_EQ(recompute([](const Tensor& v) { return exp(jit(square)(v) - 9); })(x).backward()[x].item(), 6);
}

TEST(JitResult, ThatBackwardHasUsedUpSaysSo) {
  const auto function = [](const Parameter& w, const Tensor& x) { return Evaluation(sum(tanh(w * x))); };
  const Parameter w = parameter(tensor({1.0, 2.0}), "w");
  const Tensor x = tensor({0.5, 0.25}).named("x");
  const Evaluation found = jit(function)(w, x), expected = function(w, x);
  EXPECT_TRUE(same_bits(found[w], expected[w]));
  EXPECT_REFUSED(found.loss.backward(), "an earlier backward() released this graph");
  EXPECT_EQ(equations(found.loss).text(), equations(expected.loss).text());
}

TEST(Jit, IsSeenThroughByTheInspectors) {
  const auto function = [](const Parameter& w, const Tensor& x) { return sum(log(tanh(w * x).named("h"))); };
  const auto jitted = jit(function);
  const Parameter w = parameter(tensor({1.0, 2.0}), "w");
  const Tensor x = tensor({0.5, -0.25}).named("x");
  EXPECT_EQ(equations(2 * jitted(w, x)).text(), equations(2 * function(w, x)).text());
  EXPECT_EQ(summary(jitted(w, x)).text(), summary(function(w, x)).text());
  EXPECT_EQ(find_nan([&] { return jitted(w, x); })->op, "log");
  EXPECT_THAT(profile([&] { jitted(w, x); }).text(), HasSubstr("tanh"));
  EXPECT_THAT(jitted.profile(w, x).text(), HasSubstr("multiply, tanh"));
  EXPECT_TRUE(check_gradients([&] { return jitted(w, abs(x)); }, {w}).ok());
  EXPECT_THAT(jitted.text(), AllOf(HasSubstr("traces 1, hits"), HasSubstr("multiply, tanh, log, sum")));
}

TEST(Jit, ThreadsShareAFunction) {
  Rng rng{1};
  const nn::Mlp net(3, {4, 1}, rng);
  const auto function = [](const nn::Mlp& model, const Tensor& x) { return Evaluation(sum(model(x))); };
  const auto jitted = jit(function, net);
  const Parameter first = net.parameters()[0];
  std::vector<std::jthread> threads;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      Rng own(seed);
      for (int call = 0; call < 60; ++call) {
        const Tensor x = randn({1 + call % 3, 3}, own);
        EXPECT_TRUE(same_bits(jitted(x)[first], function(net, x)[first]));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(jitted.statistics().traces + jitted.statistics().hits, 240);
}

TEST(JitFit, HasTheBitsOfTheEagerSteps) {
  const auto loss = [](const nn::Sequential& net, const Tensor& x, const Tensor& y) {
    return cross_entropy(net(x), y);
  };
  for (const MakeOptimizer& make : every_optimizer()) {
    for (const bool looks_up : {false, true}) {
      const auto trained = [&](int way) {
        Setting run(make, 5, looks_up);
        const Dataset data{run.inputs(26), randint(0, 3, {26}, run.rng)};
        const FitOptions options{.batching = Batching::mini_batch(4),
                                 .epochs = 40,
                                 .validation = data,
                                 .schedule = [](std::int64_t epoch) { return 1 / (1.0 + static_cast<double>(epoch)); },
                                 .clip_norm = 1,
                                 .progress = false,
                                 .compile = way != 0,
                                 .keep_best = looks_up,
                                 .model = &run.net};
        const auto jitted = jit(loss, run.net);
        const History history = way == 2
                                    ? fit(jitted, data, *run.optimizer, options)
                                    : fit(std::bind_front(loss, std::cref(run.net)), data, *run.optimizer, options);
        EXPECT_EQ(jitted.statistics().hits > 500, way == 2) << jitted;
        Tensors all = run.state();
        all.push_back(scalar(history.epochs.back().loss));
        return all;
      };
      const Tensors expected = trained(0);
      EXPECT_TRUE(same_bits(trained(1), expected));
      EXPECT_TRUE(same_bits(trained(2), expected));
    }
  }
}

TEST(JitFit, NamesADivergenceAsTheEagerStepsDo) {
  const auto loss = [](const Parameter& w, const Tensor& x) { return sum(square(w * x)); };
  const auto outcome = [&](int way) {
    const Parameter w = parameter(ones({1}), "w");
    optim::Sgd sgd({w}, {.lr = 1.1});
    const FitOptions options{.epochs = 1000, .progress = false, .compile = way != 0};
    const Dataset data{ones({1})};
    const std::string message = error_from([&] {
      way == 2 ? fit(jit(loss, w), data, sgd, options)
               : fit([&](const Tensor& x) { return loss(w, x); }, data, sgd, options);
    });
    return std::pair(message, w.value().item());
  };
  EXPECT_THAT(outcome(0).first, HasSubstr("training diverged at step 2"));
  EXPECT_EQ(outcome(1), outcome(0));
  EXPECT_EQ(outcome(2), outcome(0));
}

TEST(JitFit, SeesACapturedNumberAndABranchChange) {
  const auto trained = [](bool compile) {
    const Parameter w = parameter(ones({2}));
    optim::Sgd sgd({w}, {.lr = 0.001});
    int calls = 0;
    const auto loss = [&](const Tensor& x) {
      const int phase = ++calls / 300;
      return sum(phase * (calls % 100 < 50 ? square(w - x) : pow(abs(w), 1 + phase) * x));
    };
    fit(loss, {linspace(0, 1, 10)}, sgd,
        {.batching = Batching::stochastic(), .epochs = 150, .progress = false, .compile = compile});
    EXPECT_EQ(calls, 1500);
    return w.value();
  };
  EXPECT_TRUE(same_bits(trained(true), trained(false)));
}

}  // namespace
}  // namespace pullback::test
