#include <pty.h>
#include <unistd.h>

#include <set>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"
#include "train/progress.hpp"

namespace pullback::test {
namespace {

class Fit : public testing::Test {
 protected:
  History run(const Dataset& data, FitOptions options) {
    options.progress = false;
    return fit([&](const Tensor& y) { return mean(square(y - p)); }, data, sgd, options);
  }

  Parameter p = parameter(floats({0}), "p");
  optim::Sgd sgd{{p}, {.lr = 0.25}};
};

TEST_F(Fit, AnEpochsLossWeightsBatchesBySize) {
  const History history = fit([&](const Tensor& y) { return mean(y + 0 * p); }, {floats({10, 10, 9})}, sgd,
                              {.batching = Batching::mini_batch(2), .epochs = 1, .shuffle = false, .progress = false});
  EXPECT_DOUBLE_EQ(history.epochs[0].loss, 29.0 / 3);
}

TEST_F(Fit, EachEpochSeesEverySampleInANewOrder) {
  Values seen;
  const auto loss_of = [&](const Tensor& x, const Tensor& y) {
    EXPECT_EQ(y.item(), -x.item());
    seen.push_back(x.item());
    return x * p;
  };
  fit(loss_of, {arange(20), -arange(20)}, sgd, {.batching = Batching::stochastic(), .epochs = 2, .progress = false});
  const Values first(seen.begin(), seen.begin() + 20), second(seen.begin() + 20, seen.end());
  EXPECT_NE(first, second);
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(arange(20).to_vector<double>()));
  EXPECT_THAT(second, testing::UnorderedElementsAreArray(first));
}

TEST_F(Fit, StopsAtTheTolerance) {
  // The loss is 4⁻ᵗ, so epoch 4 is the last to gain 0.04 on the best.
  const History history = run({floats({1})}, {.epochs = 100, .tolerance = 0.04, .patience = 2});
  EXPECT_EQ(history.stop, Stop::tolerance);
  EXPECT_EQ(history.epochs.size(), 6);
}

TEST_F(Fit, MeasuresValidationAndObeysCallbacks) {
  const History history =
      run({floats({1})}, {.validation = {floats({2.5})}, .on_step = [](const Step& step) { return step.number < 2; }});
  EXPECT_EQ(history.stop, Stop::callback);
  ASSERT_EQ(history.epochs.size(), 2);
  EXPECT_EQ(history.epochs[0].validation_loss, 4);
}

TEST_F(Fit, FollowsAScheduleAndPutsTheRateBack) {
  EXPECT_EQ(run({floats({1})}, {.epochs = 3, .schedule = optim::exponential_decay(0.5)}).epochs[2].lr, 0.0625);
  EXPECT_EQ(sgd.lr(), 0.25);
}

TEST_F(Fit, ClipsGradientsAndCutsTheRateOnAPlateau) {
  const History history = run(
      {floats({1000})},
      {.epochs = 3, .plateau = optim::PlateauOptions{.factor = 0.5, .patience = 0, .threshold = 0.5}, .clip_norm = 1});
  EXPECT_TRUE(near(p, {0.25 + 0.25 + 0.125}, 1e-6));
  EXPECT_EQ(history.epochs[2].lr, 0.125);
}

TEST_F(Fit, DivergenceNamesTheStepAndLeavesFiniteParameters) {
  sgd.set_lr(1e10);
  EXPECT_REFUSED(run({floats({1})}, {}), "training diverged at step 3");
  EXPECT_TRUE(std::isfinite(p.value().item()));
}

TEST_F(Fit, DivergenceLeavesTheBestWeightsIfTheyAreKept) {
  EXPECT_REFUSED(
      run({floats({1})}, {.validation = {floats({1})}, .schedule = optim::exponential_decay(1e6), .keep_best = true}),
      "the best so far");
  EXPECT_TRUE(near(p, {0.5}));
}

TEST_F(Fit, TakesOneGraphForEachSample) {
  fit([&](std::size_t i) { return square(p - i); }, Dataset::indices(5), sgd, {.epochs = 1, .progress = false});
  EXPECT_TRUE(near(p, {1}));
}

TEST_F(Fit, RefusesDataThatDoesNotFit) {
  EXPECT_REFUSED(run({zeros({0})}, {}), "has no samples");
  EXPECT_REFUSED(run({zeros({2}), zeros({2})}, {}), "takes 1 tensors, but the dataset has 2");
  EXPECT_REFUSED((Dataset{zeros({2}), zeros({3})}), "[2] and [3]");
  EXPECT_REFUSED(Batching::mini_batch(0), "must be positive");
}

TEST(History, IsWrittenAsCsvAndSvg) {
  const History history{.epochs = {{1, 0.5, 0.75, 0.1, 2}, {2, 0.25, 0.5, 0.1, 4}}};
  EXPECT_EQ(history.csv(), "epoch,loss,validation_loss,lr,seconds\n1,0.5,0.75,0.1,2\n2,0.25,0.5,0.1,4\n");
  const ScratchFolder folder;
  history.write_svg(folder.path("loss.svg"), "a <b> & c");
  EXPECT_THAT(contents_of(folder.path("loss.svg")),
              AllOf(HasSubstr("a &#60;b&#62; &#38; c"), HasSubstr("validation"), Not(HasSubstr("nan"))));
  EXPECT_REFUSED(history.write_csv(folder.path("absent/loss.csv")), "absent/loss.csv: cannot create");
}

/// What one epoch's progress writes to a stream whose other end is `reader`.
std::string progress_through(int reader, int writer) {
  std::FILE* stream = fdopen(writer, "w");
  detail::Progress(stream, 1, 1).show(Epoch{.number = 1, .loss = 0.5});
  std::fclose(stream);
  std::string text(1000, ' ');
  text.resize(static_cast<std::size_t>(read(reader, text.data(), text.size())));
  close(reader);
  return text;
}

TEST(Progress, IsABarOnATerminalAndPlainLinesElsewhere) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(progress_through(ends[0], ends[1]), "epoch 1/1  loss 0.5  0 s\n");
  ASSERT_EQ(openpty(ends.data(), &ends[1], nullptr, nullptr, nullptr), 0);
  EXPECT_THAT(progress_through(ends[0], ends[1]), testing::StartsWith("\r███"));
}

TEST(Scaler, StandardisesInvertsAndSparesConstantColumns) {
  const Tensor rows = tensor({1.0, 0.1, 5.0, 0.1}, {2, 2});
  const Scaler scaler = Scaler::standard(rows);
  EXPECT_TRUE(near(scaler.apply(rows), {-1, 0, 1, 0}));
  EXPECT_TRUE(near(scaler.invert(scaler.apply(rows)), rows, 1e-15));
  EXPECT_TRUE(near(Scaler::min_max(rows).apply(rows), {0, 0, 1, 0}));
  EXPECT_REFUSED(scaler.apply(zeros({2, 3})), "rows of shape [2]");
}

}  // namespace
}  // namespace pullback::test
