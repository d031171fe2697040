#include <cmath>
#include <csignal>

#include "support/child_process.hpp"
#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

/// Every kind of state: Adam, batch statistics, dropout, a loose parameter, a generator, shuffling and two schedules.
struct Session {
  explicit Session(std::uint64_t seed) : rng(seed), noise(seed) {}

  History train(const std::string& path, std::int64_t stop_at, std::int64_t every_steps = 0) {
    return fit(
        [&](const Tensor& x, const Tensor& y) { return mse_loss(scale * model(x + 0.1 * randn(x.shape(), noise)), y); },
        data, adam,
        {.batching = Batching::mini_batch(4),
         .epochs = 4,
         .validation = data,
         .schedule = optim::exponential_decay(0.9),
         .schedule_by_step = true,
         .plateau = optim::PlateauOptions{.factor = 0.5, .patience = 0, .threshold = 0.9},
         .on_step = [=](const Step& step) { return step.number != stop_at; },
         .progress = false,
         .checkpoint = {path, every_steps},
         .keep_best = keeps_best,
         .model = &model,
         .generators = {&noise}});
  }

  Tensors everything() const {
    Tensors all{scale, tensor({noise.state()[1]})};
    for (const auto& state : {model.state(), adam.state()}) {
      for (const auto& entry : state) all.push_back(entry.second);
    }
    return all;
  }

  optim::Adam with_scale() const {
    optim::Adam optimizer(model.parameters(), {.lr = 0.05});
    optimizer.add_group({scale});
    return optimizer;
  }

  Rng rng, noise, source{9};
  Dataset data{randn({18, 3}, source), randn({18, 1}, source)};
  bool keeps_best = false;
  nn::Sequential model{nn::Linear(3, 4, rng), nn::BatchNorm(4), nn::Dropout(0.25, rng), nn::Linear(4, 1, rng)};
  Parameter scale = parameter(ones({1}));
  optim::Adam adam = with_scale();
};

class Checkpoint : public testing::Test {
 protected:
  ScratchFolder folder;
  const std::string path = folder.path("run.safetensors");
};

#ifdef PULLBACK_HAS_FORK
TEST_F(Checkpoint, TenStepsEqualThreeAndSevenInAnotherProcess) {
  Session whole(1), resumed(2);
  const History expected = whole.train("", 10);
  ASSERT_EQ(in_child([&] { Session(1).train(path, 3); }), 0);
  const History found = resumed.train(path, 10);
  EXPECT_TRUE(same_bits(resumed.everything(), whole.everything()));
  ASSERT_EQ(found.epochs.size(), 2);
  EXPECT_EQ(found.epochs[0].loss, expected.epochs[0].loss);
}
#endif

TEST_F(Checkpoint, GoesOnFromAnyStepAndIsIdleOnceDone) {
  Session whole(1);
  const History expected = whole.train("", 0);
  for (const int stop : {5, 12, 20}) {
    std::filesystem::remove(path);
    Session(1).train(path, stop);
    for (int again = 0; again < 2; ++again) {
      Session resumed(2);
      const History found = resumed.train(path, 0);
      EXPECT_TRUE(same_bits(resumed.everything(), whole.everything())) << stop;
      EXPECT_EQ(found.epochs.back().validation_loss, expected.epochs.back().validation_loss);
    }
  }
}

#ifdef PULLBACK_HAS_FORK
TEST_F(Checkpoint, ASaveThatIsKilledOrFindsTheDiskFullLeavesTheOldFile) {
  Session(1).train(path, 3);
  const std::string old = contents_of(path);
  for (std::size_t written = 0; written < old.size(); written += old.size() / 25) {
    for (const bool kills : {false, true}) {
      const int status = in_child([&] {
        std::signal(SIGXFSZ, kills ? SIG_DFL : SIG_IGN);
        limit_file_size(written);
        Session(2).train(path, 0, 1);
      });
      EXPECT_TRUE(kills ? was_killed(status) : has_failed(status)) << written;
      EXPECT_EQ(contents_of(path), old);
    }
  }
#ifdef __linux__
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path("")), {}), 1);
  Rng rng;
  EXPECT_REFUSED(save_checkpoint("/dev/full", {.generators = {&rng}}), "No space left on device");
#endif
}
#endif

TEST_F(Checkpoint, ADamagedOrMismatchedFileChangesNothing) {
  Session(1).train(path, 3);
  const std::string good = contents_of(path);
  Session other(2);
  const Tensors before = other.everything();
  const auto load = [&](const std::string& bytes) {
    load_checkpoint(folder.write("bad", bytes), {&other.model, &other.adam, {&other.noise}});
  };
  for (std::size_t at = 0; at < good.size(); at += 37) {
    EXPECT_REFUSED(load(good.substr(0, at)), "truncated");
    std::string flipped = good;
    flipped[at] ^= 1;
    EXPECT_REFUSED(load(flipped), "/bad: ") << at;
  }
  optim::Sgd sgd(other.adam.parameters());
  EXPECT_REFUSED(load_checkpoint(path, {&other.model, &sgd}), "saved with the optimizer Adam(beta1 0.9");
  const nn::Linear smaller(3, 4, other.rng);
  EXPECT_REFUSED(load_checkpoint(path, {&smaller, &other.adam}), "missing: model/bias");
  std::string newer = good;
  EXPECT_REFUSED(load(newer.replace(newer.find(R"("version":"3")"), 13, R"("version":"4")")), "of version 4");
  EXPECT_REFUSED(
      fit([&](const Tensor& x) { return sum(x * other.scale); }, {ones({7})}, other.adam, {.checkpoint = {path}}),
      "saved with 18 samples in batches of 4, shuffled with seed 0, but this run has 7 samples");
  EXPECT_TRUE(same_bits(other.everything(), before));
}

TEST_F(Checkpoint, RefusesToMissStateOrToReplaceAnotherFile) {
  Session session(1);
  const auto train = [&](const std::string& to) {
    fit([&](const Tensor& x) { return sum(session.model(x)); }, {ones({4, 3})}, session.adam,
        {.progress = false, .checkpoint = {to}});
  };
  EXPECT_REFUSED(train(path), "Pass the whole module as .model");
  EXPECT_REFUSED(train(folder.path("absent/run")), "cannot create");
  io::write_safetensors(path, session.model.state());
  EXPECT_REFUSED(train(path), "it is not a checkpoint");
}

TEST_F(Checkpoint, KeepsTheBestWeightsAcrossAResume) {
  // p goes 0.5, 0.75, 0.875, ... and validation wants 0.75.
  for (const int epochs : {3, 6}) {
    const Parameter p = parameter(floats({0}));
    optim::Sgd sgd({p}, {.lr = 0.25});
    const History history = fit(
        [&](const Tensor& y) { return mean(square(y - p)); }, {floats({1})}, sgd,
        {.epochs = epochs, .validation = {floats({0.75})}, .progress = false, .checkpoint = {path}, .keep_best = true});
    EXPECT_TRUE(near(p, {0.75}));
    EXPECT_EQ(history.best_epoch, 2);
    EXPECT_EQ(history.epochs.back().loss, std::pow(0.25, epochs - 1));
  }
}

TEST_F(Checkpoint, GoesOnAtTheStartingRateWithoutTheSchedule) {
  const Parameter p = parameter(floats({0}));
  optim::Sgd sgd({p}, {.lr = 0.25});
  const auto loss_of = [&](const Tensor& y) { return mean(square(y - p)); };
  const Dataset data{floats({1})};
  fit(loss_of, data, sgd, {.epochs = 3, .schedule = optim::cosine_decay(2), .progress = false, .checkpoint = {path}});
  EXPECT_REFUSED(fit(loss_of, data, sgd, {.validation = data, .checkpoint = {path}, .keep_best = true}),
                 "saved without .keep_best");
  EXPECT_EQ(fit(loss_of, data, sgd, {.progress = false, .checkpoint = {path}}).epochs.back().lr, 0.25);
}

/// With data whose bits, and so whose fingerprint, are the same on every processor.
Session portable_session(std::uint64_t seed) {
  Session session(seed);
  session.data = {randint(-9, 9, {18, 3}, session.source).to(f32), randint(-2, 2, {18, 1}, session.source).to(f32)};
  session.keeps_best = true;
  return session;
}

/// Its arrays are large enough to stay in the file until the rest has been checked.
struct LargeSession {
  explicit LargeSession(std::uint64_t seed) : rng(seed) { model[0].as<nn::Module>().freeze(); }

  void train(const std::string& path, std::int64_t epochs, double scale = 1) {
    const Dataset data{ones({2, 80})};
    fit([&](const Tensor& x) { return scale * mean(square(model(x))); }, data, adam,
        {.epochs = epochs,
         .validation = data,
         .progress = false,
         .checkpoint = {path},
         .keep_best = true,
         .model = &model});
  }

  Tensors everything() const {
    Tensors all;
    for (const auto& state : {model.state(), adam.state()}) {
      for (const auto& entry : state) all.push_back(entry.second * 1);
    }
    return all;
  }

  Rng rng;
  nn::Sequential model{nn::Linear(80, 80, rng), nn::Linear(80, 80, rng)};
  optim::AdamW adam{model.parameters()};
};

TEST_F(Checkpoint, LargeArraysLoadWholeOrNotAtAll) {
  LargeSession whole(1), resumed(2), loaded(3);
  whole.train("", 4);
  LargeSession(1).train(path, 2);
  const Tensors before = resumed.everything();
  EXPECT_REFUSED(resumed.train(path, 4, 2), "another loss function");
  optim::Sgd other(resumed.model.parameters());
  EXPECT_REFUSED(load_checkpoint(path, {&resumed.model, &other}), "saved with the optimizer AdamW");
  EXPECT_TRUE(same_bits(resumed.everything(), before));
  resumed.train(path, 4);
  EXPECT_TRUE(same_bits(resumed.everything(), whole.everything()));

  save_checkpoint(path, {&whole.model, &whole.adam});
  const Tensor snapshot = loaded.model.parameters()[0];
  const Tensor copy = snapshot.detach() * 1;
  load_checkpoint(path, {&loaded.model, &loaded.adam});
  EXPECT_TRUE(same_bits(loaded.everything(), whole.everything()));
  EXPECT_TRUE(same_bits(snapshot, copy));
}

#ifdef PULLBACK_HAS_FORK
TEST_F(Checkpoint, NeedsNoSecondCopyOfTheState) {
  if (!can_limit_memory) GTEST_SKIP();
  const int status = in_child([&] {
    set_threads(1);
    const Parameter weight = parameter(zeros({1 << 24}));  // 64 MiB, and so is its momentum.
    optim::Sgd sgd({weight}, {.lr = 1, .momentum = 0.5});
    sgd.step(sum(weight).backward());
    save_checkpoint(path, {.optimizer = &sgd});
    sgd.step(sum(weight).backward());
    limit_new_memory(32 << 20);
    load_checkpoint(path, {.optimizer = &sgd});
    save_checkpoint(path, {.optimizer = &sgd});
    if (weight.value().at({7}) != -1 || sgd.state().at("0.momentum_buffer").at({7}) != 1) throw Error("not loaded");
  });
  EXPECT_EQ(status, 0);
}
#endif

TEST_F(Checkpoint, HoldsNoMomentsOfFrozenParameters) {
  LargeSession saved(1), loaded(2);
  saved.adam.step(sum(saved.model(ones({1, 80}))).backward());
  save_checkpoint(path, {&saved.model, &saved.adam});
  constexpr std::size_t layer_bytes = sizeof(float) * 81 * 80;
  EXPECT_LT(std::filesystem::file_size(path), 4 * layer_bytes + 4096);

  // They start from zeros if they are unfrozen later, whatever the optimizer held.
  loaded.model.unfreeze();
  loaded.adam.step(sum(loaded.model(ones({1, 80}))).backward());
  load_checkpoint(path, {&loaded.model, &loaded.adam});
  saved.model.unfreeze();
  for (LargeSession* session : {&saved, &loaded}) session->adam.step(sum(session->model(ones({1, 80}))).backward());
  EXPECT_TRUE(same_bits(loaded.everything(), saved.everything()));

  // One that was trained before it was frozen keeps them.
  saved.model.freeze();
  EXPECT_TRUE(saved.adam.state().contains("0.exp_avg"));
}

// These files must open, whole, in every later release. They are never written again.
TEST_F(Checkpoint, StoredFilesOfEachVersionOpenAndGoOn) {
  struct Stored {
    std::string name, loose_parameter;
    Session (*make)(std::uint64_t seed);
  };
  for (const auto& [file, loose, make] :
       {Stored{"v1", "6", [](std::uint64_t seed) { return Session(seed); }}, Stored{"v1_best", "6", portable_session},
        Stored{"v2", "unnamed", portable_session}, Stored{"v3", "unnamed", portable_session}}) {
    SCOPED_TRACE(file);
    std::filesystem::remove(path);
    std::filesystem::copy(PULLBACK_SOURCE_DIR "/tests/data/checkpoint_" + file + ".safetensors", path);
    const std::map<std::string, Tensor> stored = io::read_safetensors(path);
    Session opened = make(2), resumed = make(2), whole = make(1);
    load_checkpoint(path, {&opened.model, &opened.adam, {&opened.noise}});
    for (const auto& [name, value] : opened.model.state()) EXPECT_TRUE(same_bits(value, stored.at("model/" + name)));
    const optim::State learned = opened.adam.state();
    for (const auto& [name, value] : stored) {
      if (name.starts_with("optimizer/")) {
        EXPECT_TRUE(same_bits(learned.at(name.substr(10)), value)) << name;
      }
    }
    EXPECT_TRUE(same_bits(opened.scale, stored.at("parameter/" + loose)));

    // Other processors round otherwise, so the results are only close.
    const History found = resumed.train(path, 0), expected = whole.train("", 0);
    ASSERT_EQ(found.epochs.size(), 4);
    for (std::size_t i = 0; i < 4; ++i) EXPECT_NEAR(found.epochs[i].loss, expected.epochs[i].loss, 1e-4);
    EXPECT_NEAR(resumed.scale.value().item(), whole.scale.value().item(), 1e-4);
  }
}

}  // namespace
}  // namespace pullback::test
