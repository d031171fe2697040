// `fit` on a device, beside the same run on the CPU.
#include <set>

#include "device/test_device.hpp"
#include "support/scratch_folder.hpp"
#include "train/hidden_sums.hpp"
#include "train/split_cases.hpp"

namespace pullback::test {
namespace {

/// In f64, so that a run on the device can be held to the CPU's closely.
class Classifier {
 public:
  explicit Classifier(std::int64_t rows = 50) {
    const DefaultDType wide(f64);
    Rng rng{1};
    network = nn::Sequential(nn::Linear(4, 6, rng, {.bias = false}), nn::BatchNorm(6), pullback::relu,
                             nn::Dropout(0.2, rng), nn::Linear(6, 3, rng));
    data = {randn({rows, 4}, rng), randint(0, 3, {rows}, rng)};
    adam.emplace(network.parameters(), optim::AdamOptions{.lr = 0.02});
  }

  static Tensor loss_of(const nn::Sequential& model, Rng& rng, const Tensor& x, const Tensor& labels) {
    return cross_entropy(model(x + 0.1 * randn(x.shape(), rng, f64)), labels);
  }

  History fit(FitOptions options, bool is_jitted = false) {
    options.progress = false;
    options.model = &network;
    options.generators = {&noise};
    if (is_jitted) return pullback::fit(jit(loss_of, network, noise), data, *adam, options);
    const auto plain = [&](const Tensor& x, const Tensor& labels) { return loss_of(network, noise, x, labels); };
    return pullback::fit(plain, data, *adam, options);
  }

  Tensors state() const {
    Tensors all;
    for (const auto& entry : network.state()) all.push_back(entry.second);
    for (const auto& entry : adam->state()) all.push_back(entry.second);
    all.push_back(tensor({static_cast<double>(noise.state()[1])}));
    for (const auto& entry : network.named_generators())
      all.push_back(tensor({static_cast<double>(entry.second.source().state()[1])}));
    return all;
  }

  nn::Sequential network;
  Dataset data;
  std::optional<optim::Adam> adam;
  Rng noise{5};
};

FitOptions on(const Device& device, FitOptions options) {
  options.device = device;
  return options;
}

Tensor losses_in(const History& history) {
  Values all;
  for (const Epoch& epoch : history.epochs)
    all.insert(all.end(), {epoch.loss, epoch.validation_loss.value_or(0), epoch.lr});
  return tensor(all);
}

void expect_the_cpus_run(const FitOptions& options, bool is_jitted, const Device& device = test_device()) {
  Classifier here;
  Classifier there;
  const History expected = here.fit(options);
  EXPECT_TRUE(near(losses_in(there.fit(on(device, options), is_jitted)), losses_in(expected), 1e-9));
  EXPECT_TRUE(agree(there.state(), here.state(), 1e-8));
}

TEST(DeviceFit, TakesTheCpusStepsWithEveryOption) {
  const FitOptions options{.batching = Batching::mini_batch(4),
                           .epochs = 3,
                           .validation = Classifier(10).data,
                           .schedule = optim::cosine_decay(39),
                           .schedule_by_step = true,
                           .clip_norm = 0.5,
                           .keep_best = true};
  for (const bool is_jitted : {false, true}) expect_the_cpus_run(options, is_jitted);
  expect_the_cpus_run({.batching = Batching::mini_batch(5), .epochs = 2, .accumulate = 3}, false);
  expect_the_cpus_run({.batching = Batching::full(), .epochs = 3}, true);
}

TEST(DeviceFit, ASplitBatchGivesTheWholeBatch) {
  const std::set<std::string> chosen{"scaled", "with a mean", "scaled sum", "sum over rows", "dice"};
  for (const SplitCase& each : mixed_cases()) {
    if (!chosen.contains(each.name)) continue;
    EXPECT_TRUE(near(split_result(each, 1, 4, {.device = test_device()}), whole_batch_result(each, 1), 1e-10))
        << each.name;
  }
}

TEST(DeviceFit, ALossThatMixesRowsGetsThemAll) {
  for (const SplitCase& each : whole_batch_cases()) {
    if (each.name != "contrastive" && each.name != "tokens and a norm") continue;
    EXPECT_TRUE(near(split_result(each, 1, 4, {.device = test_device()}), whole_batch_result(each, 1), 1e-10))
        << each.name;
  }
}

TEST(DeviceFit, FindsASumThatTheFirstTraceDoesNotShow) {
  for (const HiddenSum& each : hidden_sums())
    EXPECT_TRUE(near(each.trained(test_device()), {each.expected}, 1e-13)) << each.name;
}

TEST(DeviceFit, CallsAMeanOnceForEachBatch) {
  Classifier classifier(8);
  int calls = 0;
  const auto loss_of = [&](const Tensor& x, const Tensor& labels) {
    ++calls;
    return cross_entropy(classifier.network(x), labels);
  };
  const auto forget_first_epoch = [&](const Epoch& epoch) {
    if (epoch.number == 1) calls = 0;
  };
  fit(loss_of, classifier.data, *classifier.adam,
      on(test_device(), {.batching = Batching::mini_batch(4),
                         .epochs = 2,
                         .validation = classifier.data,
                         .on_epoch = forget_first_epoch,
                         .progress = false}));
  EXPECT_EQ(calls, 4);
}

TEST(DeviceFit, RefusesAGeneratorThatACheckpointWouldLack) {
  const ScratchFolder folder;
  Classifier classifier(8);
  const auto loss_of = [&](const Tensor& x, const Tensor& labels) {
    return Classifier::loss_of(classifier.network, classifier.noise, x, labels);
  };
  const FitOptions options{.progress = false, .checkpoint = {folder.path("run")}, .model = &classifier.network};
  EXPECT_REFUSED(fit(loss_of, classifier.data, *classifier.adam, on(test_device(), options)), ".generators");
}

TEST(DeviceFit, SeveralDevicesMatchOne) {
  const Device all = Device::find("cpu").with({.count = 4});
  expect_the_cpus_run({.batching = Batching::mini_batch(6), .epochs = 2, .validation = Classifier(10).data}, false,
                      all);
  EXPECT_REFUSED(all.with({.count = 99}), "the count must be from 1 to 4");
}

TEST(DeviceFit, ACallbackSeesAndChangesEachStep) {
  const auto run = [](const Device& device) {
    Classifier classifier;
    Values seen;
    const auto watch = [&](const Step& step) {
      const Parameter first = classifier.network.parameters()[0];
      seen.insert(seen.end(), {step.loss, sum(first).item()});
      if (step.number == 3) first.assign(first * 0.5);
      if (step.number == 5) first.freeze();
      return step.number < 8;
    };
    classifier.fit({.batching = Batching::mini_batch(10), .on_step = watch, .device = device}, true);
    return tensor(seen);
  };
  EXPECT_TRUE(near(run(test_device()), run({}), 1e-9));
}

TEST(DeviceFit, ALossMayChangeFromStepToStep) {
  const auto run = [](const Device& device) {
    const Parameter w = parameter(zeros({12}, f64));
    optim::Sgd sgd({w}, {.lr = 0.05});
    Rng unlisted{3};
    double calls = 0;
    const auto loss_of = [&](const Tensor& x) {
      ++calls;
      const Tensor error = mean(square(w - x)) * (1 + 1 / calls);
      return calls > 30 ? error + sum(w * rand({12}, unlisted, f64)) : error;
    };
    fit(loss_of, {reshape(arange(240.0), {20, 12}).to(f64) / 100}, sgd,
        {.batching = Batching::stochastic(), .epochs = 2, .progress = false, .device = device});
    return w.value();
  };
  EXPECT_TRUE(near(run(test_device()), run({}), 1e-12));
}

TEST(DeviceFit, TakesDataThatAreMadeOnDemand) {
  std::array<Classifier, 2> sides;
  for (Classifier& side : sides) {
    side.data = Dataset::on_demand(50, [all = side.data](auto samples) { return all.rows(tensor(samples)); });
    side.fit(
        {.batching = Batching::mini_batch(8), .epochs = 2, .device = &side == sides.data() ? Device() : test_device()});
  }
  EXPECT_TRUE(agree(sides[1].state(), sides[0].state(), 1e-8));
}

TEST(DeviceFit, ARunThatIsStoppedOnEitherSideResumesOnTheOther) {
  Classifier whole;
  const FitOptions options{.batching = Batching::mini_batch(5), .epochs = 3};
  whole.fit(options);
  for (const bool starts_on_device : {true, false}) {
    const ScratchFolder folder;
    FitOptions saved = options;
    saved.checkpoint = {folder.path("run.safetensors"), 4};
    FitOptions stopped = saved;
    stopped.on_step = [](const Step& step) { return step.number < 13; };
    Classifier().fit(on(starts_on_device ? test_device() : Device(), stopped));
    Classifier resumed;
    resumed.fit(on(starts_on_device ? Device() : test_device(), saved));
    EXPECT_TRUE(agree(resumed.state(), whole.state(), 1e-8));
  }
}

/// 200 steps of two rows, in runs of 100.
const FitOptions long_epoch{.batching = Batching::mini_batch(2), .epochs = 1, .shuffle = false};

Tensors state_after_149_steps() {
  Classifier classifier(400);
  FitOptions stopped = on(test_device(), long_epoch);
  stopped.on_step = [](const Step& step) { return step.number < 149; };
  classifier.fit(stopped);
  return classifier.state();
}

TEST(DeviceFit, AFaultInARunNamesItsStepAndLeavesTheStateFromBefore) {
  const Tensors expected = state_after_149_steps();
  const Tensor is_bad = arange(400) == 299;
  for (const bool is_jitted : {false, true}) {
    Classifier bad_label(400);
    bad_label.data = {bad_label.data.tensors()[0], where(is_bad, 7, bad_label.data.tensors()[1])};
    EXPECT_REFUSED(bad_label.fit(on(test_device(), long_epoch), is_jitted),
                   "at step 150 (epoch 1): cross_entropy: label 7 in row 1 is outside [0, 3)");
    EXPECT_TRUE(agree(bad_label.state(), expected, 1e-9));
  }
  Classifier bad_input(400);
  bad_input.data = {where(unsqueeze(is_bad, 1), infinity, bad_input.data.tensors()[0]), bad_input.data.tensors()[1]};
  EXPECT_REFUSED(bad_input.fit(on(test_device(), long_epoch)), "training diverged at step 150");
  EXPECT_TRUE(agree(bad_input.state(), expected, 1e-9));
}

TEST(DeviceFit, StepsBeforeALossThatThrowsAreKept) {
  const Parameter w = parameter(zeros({}));
  optim::Sgd sgd({w}, {.lr = 1});
  int calls = 0;
  const auto loss_of = [&](const Tensor& x) {
    if (++calls == 26) throw Error("no more");
    return sum(w * x);
  };
  EXPECT_REFUSED(
      fit(loss_of, {ones({40})}, sgd, {.batching = Batching::stochastic(), .progress = false, .device = test_device()}),
      "no more");
  EXPECT_EQ(w.value().item(), -25);
}

TEST(DeviceFit, RowsThatAreMaskedMayHoldNaN) {
  const auto run = [](const Device& device) {
    Rng rng{1};
    const Tensor x = where(rand({60, 1}, rng) < 0.1, not_a_number, randn({60, 3}, rng, f64));
    const nn::Mlp network(3, {4, 1}, rng, {.activation = pullback::tanh, .dtype = f64});
    optim::Sgd sgd(network.parameters(), {.lr = 0.1});
    const auto loss_of = [&](const Tensor& rows) { return mean(where(isnan(sum(rows, 1, true)), 0, network(rows))); };
    fit(loss_of, {x}, sgd, {.batching = Batching::mini_batch(4), .epochs = 2, .progress = false, .device = device});
    return values_of(network.parameters());
  };
  EXPECT_TRUE(agree(run(test_device()), run({}), 1e-10));
}

TEST(DeviceFit, AnOptimizerThatSearchesGetsItsGradientsFromTheDevice) {
  const Parameter w = parameter(zeros({2}, f64));
  optim::Lbfgs lbfgs({w});
  const auto loss_of = [&](const Tensor& x) { return mean(square(w - x)); };
  fit(loss_of, {tensor({1.0, 2.0, 3.0, 6.0}, {2, 2})}, lbfgs,
      {.batching = Batching::full(), .epochs = 2, .progress = false, .device = test_device()});
  EXPECT_TRUE(near(w, {2, 4}, 1e-6));
}

TEST(DeviceFit, RefusesALossThatNeedsTheCpu) {
  const Parameter w = parameter(zeros({}));
  optim::Sgd sgd({w});
  const FitOptions options{.progress = false, .device = test_device()};
  EXPECT_REFUSED(fit([&](const Tensor& x) { return w * sum(x).item(); }, {ones({4})}, sgd, options),
                 "reads the elements");
  EXPECT_REFUSED(fit([&](std::size_t) { return w * 2; }, Dataset::indices(4), sgd, options), "takes whole batches");
}

}  // namespace
}  // namespace pullback::test
