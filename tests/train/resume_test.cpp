// A run goes on from a checkpoint only if it is the same run, and then as if it had never stopped.
#include <random>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

class Resume : public testing::Test {
 protected:
  /// A loss with a slope of 1 for each parameter.
  History descend(const Parameters& parameters, optim::Optimizer& optimizer, FitOptions options) const {
    options.progress = false;
    options.checkpoint.path = path;
    const auto loss_of = [&](const Tensor& x) { return sum(x * concat(values_of(parameters), 0)); };
    return fit(loss_of, {ones({1})}, optimizer, options);
  }

  ScratchFolder folder;
  const std::string path = folder.path("run.safetensors");
};

/// A run whose every setting, and what its callbacks do and when, comes from a seed.
struct RandomRun {
  RandomRun(std::uint64_t of_run, std::uint64_t of_weights) : seed(of_run), rng(of_weights), noise(of_weights + 1) {
    const Parameters first = model[0].as<nn::Module>().parameters();
    if (choice(0) % 3 == 0)
      optimizer = std::make_unique<optim::Sgd>(first, optim::SgdOptions{.lr = 0.05, .momentum = 0.9});
    if (choice(0) % 3 == 1) optimizer = std::make_unique<optim::AdamW>(first, optim::AdamWOptions{.lr = 0.05});
    if (choice(0) % 3 == 2) optimizer = std::make_unique<optim::RmsProp>(first);
    optimizer->add_group(model[1].as<nn::Module>().parameters(), {.lr = 0.01});
    model[1].as<nn::Module>().freeze();
  }

  std::uint64_t choice(std::uint64_t number) const { return Rng(seed).split(number)(); }

  void act(std::uint64_t event) {
    const std::vector<std::function<void()>> actions{
        [&] { optimizer->set_lr(optimizer->lr() / 2); },
        [&] { model[1].as<nn::Module>().unfreeze(); },
        [&] { model[0].as<nn::Linear>().bias.freeze(); },
        [&] { model[1].as<nn::Module>().eval(); },
        [&] { optimizer->add_group(model[3].as<nn::Module>().parameters(), {.lr = 0.02, .weight_decay = 0.1}); },
        [&] { optimizer->add_group({scale}); },
        [&] { noise(); }};
    if (const std::uint64_t number = choice(100 + event) % (2 * actions.size()); number < actions.size())
      actions[number]();
  }

  History train(const std::string& file, std::int64_t stop_at, bool throws) {
    Rng source{seed};
    const Dataset data{randn({14, 3}, source), randn({14, 1}, source)};
    FitOptions options{.batching = choice(1) % 2 == 0 ? Batching::mini_batch(4) : Batching::mini_batch(4).drop_last(),
                       .epochs = 4,
                       .seed = seed,
                       .schedule_by_step = choice(2) % 2 == 0,
                       .on_step =
                           [&](const Step& step) {
                             act(static_cast<std::uint64_t>(step.number));
                             if (throws && step.number == stop_at) throw Error("stopped");
                             return step.number != stop_at;
                           },
                       .on_epoch = [&](const Epoch& epoch) { act(50 + static_cast<std::uint64_t>(epoch.number)); },
                       .progress = false,
                       .checkpoint = {file, file.empty() ? 0 : static_cast<std::int64_t>(choice(3) % 3)},
                       .model = &model,
                       .generators = {&noise}};
    if (choice(4) % 2 == 0) options.schedule = optim::warm_up(3, 0.1, optim::exponential_decay(0.9));
    if (choice(5) % 2 == 0) options.plateau = {.factor = 0.5, .patience = 0, .threshold = 0.5};
    if (choice(6) % 2 == 0) options.clip_norm = 0.5;
    if (choice(7) % 2 == 0) {
      options.validation = data;
      options.keep_best = choice(8) % 2 == 0;
    }
    return fit(
        [&](const Tensor& x, const Tensor& y) { return mse_loss(scale * model(x + 0.1 * randn(x.shape(), noise)), y); },
        data, *optimizer, options);
  }

  Tensors everything(const History& history) const {
    Tensors all{scale, tensor({noise.state()[1]})};
    for (const auto& state : {model.state(), optimizer->state()}) {
      for (const auto& entry : state) all.push_back(entry.second);
    }
    for (const Epoch& epoch : history.epochs)
      all.push_back(tensor({epoch.loss, epoch.validation_loss.value_or(0), epoch.lr}));
    return all;
  }

  std::uint64_t seed;
  Rng rng, noise;
  nn::Sequential model{nn::Linear(3, 4, rng), nn::BatchNorm(4), nn::Dropout(0.25, rng), nn::Linear(4, 1, rng)};
  Parameter scale = parameter(ones({1}));
  std::unique_ptr<optim::Optimizer> optimizer;
};

TEST_F(Resume, ARandomRunThatIsStoppedAtAnyStepHasTheUnbrokenRunsBits) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    RandomRun whole(seed, 1);
    const Tensors expected = whole.everything(whole.train("", 0, false));
    for (std::int64_t stop = 1; stop <= 16; ++stop) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << stop);
      std::filesystem::remove(path);
      const std::uint64_t way = whole.choice(static_cast<std::uint64_t>(200 + stop)) % 3;
      RandomRun first(seed, 1);
      const std::string error = error_from([&] { first.train(path, stop, way == 0); });
      EXPECT_THAT(error, testing::AnyOf("stopped", "no error"));
      RandomRun fresh(seed, std::filesystem::exists(path) ? 2 : 1);
      RandomRun& second = way == 1 ? first : fresh;
      EXPECT_TRUE(same_bits(second.everything(second.train(path, 0, false)), expected));
    }
  }
}

TEST_F(Resume, IsRefusedForAnotherRunAndChangesNothing) {
  Rng source{1};
  const Tensor x = randn({8, 2}, source), y = randn({8, 1}, source);
  struct Run {
    Dataset data, validation;
    nn::Activation activation = tanh;
    decltype(&mse_loss) loss = mse_loss;
    optim::AdamWOptions options{};
    bool is_decoupled = true;
  };
  const auto attempt = [&](const Run& run) {
    const nn::Mlp model(2, {3, 1}, source, {.activation = run.activation});
    optim::AdamW decoupled(model.parameters(), run.options);
    optim::Adam plain(model.parameters(), {.weight_decay = 0.01});
    const Tensors before = values_of(model.parameters());
    std::string error = error_from([&] {
      fit([&](const Tensor& in, const Tensor& out) { return run.loss(model(in), out, {}); }, run.data,
          run.is_decoupled ? decoupled : plain,
          {.epochs = 2, .validation = run.validation, .progress = false, .checkpoint = {path}, .model = &model});
    });
    EXPECT_EQ(static_cast<bool>(same_bits(values_of(model.parameters()), before)), error != "no error");
    return error;
  };
  const Dataset data{x, y};
  ASSERT_EQ(attempt({data, data}), "no error");
  const std::string saved = contents_of(path);
  EXPECT_THAT(attempt({{x + (arange(2) == 1), y}, data}), HasSubstr("other training data"));
  EXPECT_THAT(attempt({{x, concat({slice(y, 0, 0, 7), ones({1, 1})}, 0)}, data}), HasSubstr("other training data"));
  EXPECT_THAT(attempt({data, {x, -y}}), HasSubstr("another validation set"));
  EXPECT_THAT(attempt({data, {}}), HasSubstr("another validation set"));
  EXPECT_THAT(attempt({data, data, relu}), HasSubstr("another loss function"));
  EXPECT_THAT(attempt({data, data, tanh, l1_loss}), HasSubstr("another loss function"));
  EXPECT_THAT(attempt({data, data, tanh, mse_loss, {}, false}), HasSubstr("with the optimizer AdamW("));
  EXPECT_THAT(attempt({data, data, tanh, mse_loss, {.beta1 = 0.5}}), HasSubstr("beta1 0.5"));
  EXPECT_EQ(contents_of(path), saved);
  EXPECT_EQ(attempt({data, data}), "no error");
}

TEST_F(Resume, TakesARateThatTheUserHasChanged) {
  const auto train = [&](double lr) {
    const Parameter p = parameter(floats({1}));
    optim::Sgd sgd({p}, {.lr = lr});
    return fit([&](const Tensor& x) { return sum(square(x * p)); }, {ones({1})}, sgd,
               {.epochs = 8, .progress = false, .checkpoint = {path}});
  };
  EXPECT_REFUSED(train(1e4), "Try a lower rate");
  EXPECT_REFUSED(train(1e4), "Try a lower rate");
  std::filesystem::remove(path);
  for (const auto& [lr, group_lr, epochs, expected] :
       {std::tuple{1.0, 2.0, 1, Values{-1, -2}}, {0.25, 2.0, 2, {-1.25, -4}}, {0.25, 8.0, 3, {-1.5, -12}}}) {
    const Parameters both{parameter(floats({0})), parameter(floats({0}))};
    optim::Sgd sgd({both[0]}, {.lr = lr});
    sgd.add_group({both[1]}, {.lr = group_lr});
    descend(both, sgd, {.epochs = epochs});
    EXPECT_TRUE(near(concat(values_of(both), 0), expected));
  }
}

TEST_F(Resume, KeepsWhatTheLastCallbackDid) {
  Parameters all;
  for (const std::int64_t epochs : {2, 4}) {
    all = {parameter(floats({0})), parameter(floats({0})), parameter(floats({0}))};
    all[1].freeze();
    optim::Sgd sgd({all[0], all[1]}, {.lr = 1});
    const auto on_epoch = [&](const Epoch& epoch) {
      sgd.set_lr(sgd.lr() / 2);
      if (epoch.number != 2) return;
      all[1].unfreeze();
      sgd.add_group({all[2]}, {.lr = 1});
    };
    descend(all, sgd, {.epochs = epochs, .on_epoch = on_epoch});
  }
  EXPECT_TRUE(near(concat(values_of(all), 0), {-1.875, -0.375, -1.5}));
}

TEST_F(Resume, KeepsWhatTheUserFreezesBetweenCalls) {
  const Parameters both{parameter(floats({0})), parameter(floats({0}))};
  optim::Sgd sgd(both, {.lr = 1});
  descend(both, sgd, {.epochs = 1});
  both[1].freeze();
  descend(both, sgd, {.epochs = 2});
  EXPECT_TRUE(near(concat(values_of(both), 0), {-2, -1}));
}

TEST_F(Resume, MatchesParametersByNameInAnyOrder) {
  for (const bool has_model : {true, false}) {
    Rng rng{1};
    const nn::Sequential saved(nn::Linear(1, 1, rng, {.bias = false}), nn::Linear(1, 1, rng, {.bias = false})),
        loaded = saved.clone();
    const Parameters a = saved.parameters(), b = loaded.parameters();
    optim::Sgd first(a, {.momentum = 0.5}), second({b[1], b[0]}, {.momentum = 0.5});
    first.step(sum(a[0] + 3 * a[1]).backward());
    save_checkpoint(path, {has_model ? &saved : nullptr, &first});
    load_checkpoint(path, {has_model ? &loaded : nullptr, &second});
    EXPECT_TRUE(same_bits(values_of(a), values_of(b)));
    EXPECT_TRUE(near(second.state().at("0.momentum_buffer"), {3}));
  }
}

TEST_F(Resume, RefusesRandomNumbersThatItCannotRestore) {
  const Parameter p = parameter(floats({0}));
  optim::Sgd sgd({p});
  const auto train = [&](const std::function<Tensor()>& noise) {
    fit([&](const Tensor& x) { return sum(square(x * p - noise())); }, {ones({1})}, sgd,
        {.epochs = 2, .progress = false, .checkpoint = {path}});
  };
  Rng outside{1};
  EXPECT_REFUSED(train([&] { return randn({1}, outside); }), "List it in .generators");
  EXPECT_REFUSED(train([&] {
                   outside = outside.split(0);
                   return ones({1});
                 }),
                 "List it in .generators");
  train([&] {
    Rng own = outside.split(3);
    return randn({1}, own);
  });
}

TEST_F(Resume, RefusesALayerThatOnlyALambdaHolds) {
  Rng rng{1};
  const nn::Linear hidden(2, 2, rng);
  const nn::Sequential model([hidden](const Tensor& x) { return hidden(x); }, nn::Linear(2, 1, rng));
  optim::Sgd sgd(model.parameters());
  const auto train = [&] {
    fit([&](const Tensor& x) { return sum(model(x)); }, {ones({2, 2})}, sgd,
        {.epochs = 1, .progress = false, .checkpoint = {path}, .model = &model});
  };
  EXPECT_REFUSED(train(), "If a lambda holds it");
  sgd.add_group(hidden.parameters());
  train();
  EXPECT_TRUE(same_bits(io::read_safetensors(path).at("parameter/weight"), hidden.weight));
}

/// A loss whose C++ state starts afresh with each process, as this object's does.
struct ChangingRun {
  History train(const std::string& file, FitOptions options) {
    const auto maker = [this](std::span<const std::int64_t> samples) {
      const bool flips = flip_share > 0 && std::bernoulli_distribution(flip_share)(unseen);
      return Tensors{full({std::ssize(samples)}, flips ? -1 : 1)};
    };
    const auto loss_of = [this](const Tensor& x) {
      const double warm_up = counts_calls ? std::min(1.0, ++calls / 3) : 1;
      return warm_up * number * held * mean(square(p - x));
    };
    options.progress = false;
    options.checkpoint.path = file;
    return fit(loss_of, Dataset::on_demand(4, maker), sgd, options);
  }

  Parameter p = parameter(floats({3}));
  optim::Sgd sgd{{p}, {.lr = 0.01}};
  double number = 1;
  Tensor held = ones({});
  bool counts_calls = false;
  double calls = 0;
  double flip_share = 0;
  std::mt19937 unseen{1};
};

TEST_F(Resume, TakesDataThatAreAugmentedAtRandom) {
  for (unsigned seed = 0; seed < 16; ++seed) {
    std::filesystem::remove(path);
    for (unsigned epochs = 1; epochs <= 3; ++epochs) {
      ChangingRun run;
      run.flip_share = 0.5;
      run.unseen.seed(3 * seed + epochs);
      EXPECT_EQ(run.train(path, {.epochs = epochs}).epochs.size(), epochs);
    }
  }
}

TEST_F(Resume, TakesDataWhoseSeedEachProcessPicksAnew) {
  for (const std::int64_t epochs : {1, 2, 3}) {
    const Parameter p = parameter(floats({3}));
    optim::Sgd sgd({p});
    const auto maker = [&](std::span<const std::int64_t> samples) {
      Rng rng = Rng(static_cast<std::uint64_t>(epochs)).split(static_cast<std::uint64_t>(samples[0]));
      return Tensors{randn({std::ssize(samples)}, rng)};
    };
    const History history = fit([&](const Tensor& x) { return mean(square(p - x)); }, Dataset::on_demand(4, maker), sgd,
                                {.epochs = epochs, .progress = false, .checkpoint = {path}});
    EXPECT_EQ(history.epochs.size(), epochs);
  }
}

TEST_F(Resume, RefusesChangesToWhatItWouldNotSave) {
  struct Pair : nn::Module {
    explicit Pair(Rng rng)
        : student(add_module("student", nn::Linear(2, 1, rng))),
          teacher(add_module("teacher", nn::Averaged(student, 0.5))) {}
    nn::Linear student;
    nn::Averaged<nn::Linear> teacher;
  };
  const auto train = [&](bool saves_teacher, std::int64_t epochs, const std::string& file) {
    const Pair pair(Rng{1});
    optim::Sgd sgd(pair.student.parameters(), {.lr = 0.1});
    fit([&](const Tensor& x) { return mean(square(pair.student(x) - 1)); }, {ones({2, 2})}, sgd,
        {.epochs = epochs,
         .on_step = [&](const Step&) { pair.teacher.update(pair.student); },
         .progress = false,
         .checkpoint = {file},
         .model = saves_teacher ? static_cast<const nn::Module*>(&pair) : &pair.student});
    return values_of(pair.teacher.parameters());
  };
  EXPECT_REFUSED(train(false, 2, path), "a resumed run would start it afresh");
  train(true, 2, path);
  EXPECT_TRUE(same_bits(train(true, 4, path), train(false, 4, "")));

  std::filesystem::remove(path);
  const Parameter p = parameter(floats({0})), centre = parameter(floats({1}));
  centre.freeze();
  optim::Sgd sgd({p});
  const auto moves_centre = [&](const Tensor& x) {
    centre.assign(centre / 2);
    return mean(square(x * p - centre));
  };
  EXPECT_REFUSED(fit(moves_centre, {ones({2})}, sgd, {.progress = false, .checkpoint = {path}}), "start it afresh");
}

TEST_F(Resume, TakesALossThatCallbacksOrItsOwnCallsChange) {
  for (int way = 0; way < 3; ++way) {
    std::filesystem::remove(path);
    for (const std::int64_t epochs : {2, 4, 5}) {
      ChangingRun run;
      FitOptions options{.epochs = epochs};
      if (way == 0)
        options.on_epoch = [&](const Epoch& epoch) { run.number = 1.0 / static_cast<double>(epoch.number); };
      if (way == 1) options.on_step = [&](const Step&) { run.held = run.held * 0.5; };
      run.counts_calls = way == 2;
      EXPECT_EQ(run.train(path, options).epochs.size(), epochs);
    }
  }
}

TEST_F(Resume, StillKnowsAnotherLossIfCallbacksLeaveItAlone) {
  for (const std::int64_t epochs : {1, 2}) {
    ChangingRun run;
    const FitOptions options{.epochs = epochs, .on_epoch = [&](const Epoch&) { run.p.assign(run.p / 2); }};
    run.train(path, options);
    ChangingRun other;
    other.number = 2;
    EXPECT_REFUSED(other.train(path, options), "another loss function");
  }
}

TEST_F(Resume, RefusesTheSameStepsInOtherBatches) {
  ChangingRun().train(path, {.batching = Batching::mini_batch(2), .epochs = 1, .accumulate = 2});
  EXPECT_REFUSED(ChangingRun().train(path, {.batching = Batching::mini_batch(4)}),
                 "with batches of 2 in each step of 4");
  EXPECT_REFUSED(ChangingRun().train(path, {.batching = Batching::stochastic(), .accumulate = 4}), "has batches of 1");
  ChangingRun().train(path, {.batching = Batching::mini_batch(2), .epochs = 2, .accumulate = 2});
}

TEST_F(Resume, NeverSwapsParametersOfOneName) {
  Rng rng{1};
  const nn::Linear encoder(2, 2, rng), decoder(2, 2, rng);
  optim::Sgd saved({encoder.weight, decoder.weight});
  save_checkpoint(path, {.optimizer = &saved});
  const nn::Linear made_first(2, 2, rng), made_second(2, 2, rng);
  optim::Sgd swapped({made_second.weight, made_first.weight}), same({made_first.weight, made_second.weight});
  EXPECT_REFUSED(load_checkpoint(path, {.optimizer = &swapped}), "could be swapped");
  load_checkpoint(path, {.optimizer = &same});
  EXPECT_TRUE(same_bits(values_of(same.parameters()), values_of(saved.parameters())));

  Parameters unnamed{parameter(ones({1})), parameter(ones({1})), parameter(ones({1}))};
  optim::Sgd first(unnamed);
  std::filesystem::remove(path);
  descend(unnamed, first, {});
  std::swap(unnamed[1], unnamed[2]);
  optim::Sgd second(unnamed);
  EXPECT_REFUSED(descend(unnamed, second, {}), "could be swapped");
}

}  // namespace
}  // namespace pullback::test
