// What `fit` measures besides the loss, and where that shows.
#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

/// One weight, which each epoch's one step moves from w to w + 1.
class FitMetrics : public testing::Test {
 protected:
  History run(FitOptions options) {
    options.batching = Batching::mini_batch(5);
    options.progress = false;
    return fit([&](const Tensor& x) { return mean(0 * x - w); }, {rows}, sgd, options);
  }

  const Tensor rows = tensor({1.0, 2.0, 3.0, 4.0, 5.0});
  const Dataset validation{arange(12, f64)};
  const Parameter w = parameter(scalar(0));
  optim::Sgd sgd{{w}, {.lr = 1}};
  const Metric above{"above", [&](const Tensor& x) { return mean(x > w); }};
  /// It peaks at w = 3.
  const Metric nearness{"nearness", [&](const Tensor& x) { return mean(0 * x - abs(w - 3)); }};
  const ScratchFolder folder;
};

TEST_F(FitMetrics, AreThoseOfAllRowsAtTheEndOfEachEpoch) {
  const Metric root{"root", [&](const Tensor& x) { return sqrt(mean(square(x - w))); }};
  const Metric largest{"largest", [](const Tensor& x) { return max(x); }};
  const History history = run({.epochs = 2, .validation = validation, .metrics = {above, root, largest}});
  EXPECT_DOUBLE_EQ(history.epochs[0].metrics.at("above"), 0.8);
  EXPECT_DOUBLE_EQ(history.epochs[1].metrics.at("above"), 0.6);
  const auto& last = history.epochs[1].validation_metrics;
  EXPECT_NEAR(last.at("above"), 9.0 / 12, 1e-14);
  EXPECT_NEAR(last.at("root"), std::sqrt(290.0 / 12), 1e-14);
  EXPECT_EQ(last.at("largest"), 11);
}

TEST_F(FitMetrics, MayBeMeasuredOnFewerTrainingRows) {
  const Metric count{"count", [](const Tensor& x) { return sum(ones_like(x)); }};
  EXPECT_EQ(run({.epochs = 1, .metrics = {count}, .metric_rows = 3}).epochs[0].metrics.at("count"), 3);
}

TEST_F(FitMetrics, DecideWhenToStopAndWhatToKeep) {
  const History history = run({.patience = 2,
                               .validation = validation,
                               .keep_best = true,
                               .metrics = {nearness},
                               .monitor = highest("nearness")});
  EXPECT_EQ(history.stop, Stop::tolerance);
  EXPECT_EQ(history.epochs.size(), 5);
  EXPECT_EQ(history.best_epoch, 3);
  EXPECT_EQ(w.value().item(), 3);
}

TEST_F(FitMetrics, GoOnFromACheckpointUnderTheSameMonitorOnly) {
  FitOptions options{.epochs = 4,
                     .validation = validation,
                     .checkpoint = {folder.path("run")},
                     .keep_best = true,
                     .metrics = {nearness},
                     .monitor = highest("nearness")};
  run(options);
  options.epochs = 5;
  options.metrics.push_back(above);
  const History history = run(options);
  EXPECT_EQ(history.best_epoch, 3);
  EXPECT_EQ(history.epochs[0].validation_metrics, (std::map<std::string, double>{{"nearness", -2}}));
  EXPECT_EQ(history.epochs[4].metrics.size(), 2);
  options.monitor = lowest("nearness");
  EXPECT_REFUSED(run(options), "that of the highest nearness, but this run wants the lowest nearness");
}

TEST_F(FitMetrics, DrawNothingThatTrainingWouldSee) {
  Rng rng{1};
  run({.epochs = 2, .generators = {&rng}, .metrics = {{"noise", [&](const Tensor& x) {
                                                         return mean(x + rand({}, rng));
                                                       }}}});
  EXPECT_EQ(rng.state(), Rng{1}.state());
}

TEST_F(FitMetrics, AppearInTheCsvAndThePlotAsText) {
  const Metric odd{"=a,\"<b>", [](const Tensor& x) { return mean(x); }};
  const History history = run({.epochs = 1, .validation = validation, .metrics = {odd}});
  EXPECT_THAT(history.csv(), HasSubstr("seconds,\"training_=a,\"\"<b>\",\"validation_=a,\"\"<b>\"\n"));
  EXPECT_THAT(history.csv(), testing::EndsWith(",3,5.5\n"));
  EXPECT_THAT(history.svg(), AllOf(HasSubstr("&#60;b&#62;"), HasSubstr("height=\"800\"")));
}

TEST_F(FitMetrics, AreNamedInErrors) {
  EXPECT_REFUSED(run({.metrics = {above, above}}), "\"above\" is empty, taken or not plain text");
  EXPECT_REFUSED(run({.metrics = {above}, .monitor = lowest("below")}), "\"below\", which is not among");
  EXPECT_REFUSED(run({.metrics = {{"pair", [](const Tensor& x, const Tensor&) { return x; }}}}), "the metric \"pair\"");
  EXPECT_EQ(w.value().item(), 0);
  EXPECT_REFUSED(run({.metrics = {{"all", [](const Tensor& x) { return x; }}}}), "the metric \"all\"");
}

// ./run interop has TensorBoard itself read such a file.
TEST_F(FitMetrics, AreInTensorBoardsEventsBeforeTheEpochsCallback) {
  std::string events;
  const auto read = [&](const Epoch&) {
    events = contents_of(std::filesystem::directory_iterator(folder.path("a/b"))->path().string());
  };
  run({.epochs = 1, .on_epoch = read, .metrics = {above}, .tensorboard = folder.path("a/b")});
  // The first record has 26 bytes, and after its tag a value has a key and the four bytes of 0.8f.
  EXPECT_THAT(events, testing::StartsWith(std::string("\x1A\0\0\0\0\0\0\0", 8)));
  EXPECT_THAT(events, AllOf(HasSubstr("brain.Event:2"), HasSubstr("above/training\x15\xCD\xCC\x4C\x3F")));
  EXPECT_REFUSED(run({.tensorboard = folder.write("file", "") + "/below"}), "cannot make the folder");
}

TEST(Accuracy, IsTheShareOfLabelsWithTheHighestScore) {
  const Tensor scores = reshape(floats({1, 2, 5, 0, 0, 1}), {3, 2});
  EXPECT_DOUBLE_EQ(accuracy(scores, tensor({1, 0, 0})).item(), 2.0 / 3);
  EXPECT_TRUE(std::isnan(accuracy(scores * not_a_number, tensor({0, 0, 0})).item()));
  EXPECT_REFUSED(accuracy(scores, tensor({1, 0, 0}, {3, 1})), "labels [B, ...]");
  EXPECT_REFUSED(accuracy(scores, tensor({1, 2, 0})), "label 2");
}

}  // namespace
}  // namespace pullback::test
