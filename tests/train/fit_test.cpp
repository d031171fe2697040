#include <set>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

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

TEST_F(Fit, StopsByPatienceAlone) {
  sgd.set_lr(0);
  for (const std::int64_t patience : {2, 7}) {
    const History history = run({floats({1})}, {.epochs = 100, .patience = patience});
    EXPECT_EQ(history.stop, Stop::tolerance);
    EXPECT_EQ(history.epochs.size(), 1 + patience);
  }
  EXPECT_EQ(run({floats({1})}, {.epochs = 20}).stop, Stop::epochs);
}

TEST_F(Fit, OneEpochAtATimeHasTheOrdersOfOneCall) {
  const auto orders = [&](int calls, std::int64_t epochs) {
    Values seen;
    optim::Sgd own({p});
    for (int call = 0; call < calls; ++call) {
      fit(
          [&](const Tensor& x) {
            seen.push_back(x.item());
            return x * p;
          },
          {arange(8)}, own, {.batching = Batching::stochastic(), .epochs = epochs, .progress = false});
    }
    return seen;
  };
  EXPECT_EQ(orders(4, 1), orders(1, 4));
  EXPECT_EQ(orders(2, 2), orders(1, 4));
}

TEST_F(Fit, CanDropAShortLastBatch) {
  const nn::BatchNorm layer(1);
  optim::Sgd own(layer.parameters());
  const Dataset data{reshape(arange(33, f32), {33, 1})};
  const auto train = [&](Batching batching) {
    return fit([&](const Tensor& x) { return mean(layer.training() ? layer(x) : x); }, data, own,
               {.batching = batching, .epochs = 1, .validation = data, .progress = false});
  };
  EXPECT_EQ(train(Batching::mini_batch(32).drop_last()).epochs[0].validation_loss, 16);
  train(Batching::mini_batch(8).drop_last());
  EXPECT_TRUE(near(layer.num_batches_tracked, {1 + 4}));
  EXPECT_REFUSED(train(Batching::mini_batch(32)), "drop_last()");
}

TEST_F(Fit, AValidationLossThatIsNotFiniteIsAnError) {
  EXPECT_REFUSED(run({floats({1})}, {.tolerance = 0.1, .validation = {floats({not_a_number})}}),
                 "the validation loss is nan after epoch 1");
  EXPECT_REFUSED(run({floats({1})}, {.validation = {floats({1e30})}, .keep_best = true}), "the validation loss is inf");
}

TEST_F(Fit, ACallbackMayUseOtherModulesAndScaleTheScheduledRate) {
  Rng rng{1};
  const nn::Sequential model(nn::BatchNorm(1)), average = model.clone(), other(nn::Dropout(0.5, rng));
  optim::Sgd own(model.parameters(), {.lr = 1});
  const Dataset data{reshape(floats({1, 3}), {2, 1})};
  const auto on_epoch = [&](const Epoch&) {
    average.load_state(model.state());
    other(rand({3}, rng));
    own.set_lr(own.lr() / 2);
  };
  const History history = fit([&](const Tensor& x) { return mean(model(x)); }, data, own,
                              {.epochs = 3,
                               .validation = data,
                               .schedule = optim::exponential_decay(0.5),
                               .on_epoch = on_epoch,
                               .progress = false,
                               .keep_best = true,
                               .model = &model});
  EXPECT_EQ(history.epochs[2].lr, 1.0 / 16);
  EXPECT_TRUE(near(average.state().at("0.num_batches_tracked"), {3}));
}

TEST_F(Fit, AStepThatIsRejectedChangesNothing) {
  Rng rng{1}, noise{2};
  const nn::Sequential model(nn::Linear(2, 2, rng), nn::BatchNorm(2), nn::Dropout(0.5, rng));
  optim::Sgd own(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  const Dataset data{randn({8, 2}, rng)};
  const auto train = [&](const nn::Activation& last) {
    fit([&](const Tensor& x) { return sum(last(model(x + randn({2}, noise)))); }, data, own,
        {.epochs = 1, .progress = false, .generators = {&noise}});
  };
  const auto everything = [&] {
    Tensors all{tensor({noise.state()[1], model.named_generators()[0].second.source().state()[1]})};
    for (const nn::State& state : {model.state(), own.state()}) {
      for (const auto& entry : state) all.push_back(entry.second);
    }
    return all;
  };
  train(square);
  own.set_lr(1e30);
  const Tensors before = everything();
  EXPECT_REFUSED(train([](const Tensor& y) { return 1e20 * y; }), "the update made");
  EXPECT_REFUSED(train([](const Tensor& y) { return y / 0; }), "the loss is");
  EXPECT_REFUSED(train([](const Tensor& y) { return reshape(y, {5}); }), "reshape");
  EXPECT_TRUE(same_bits(everything(), before));
}

TEST_F(Fit, RunningOutOfMemoryLeavesEveryBufferItsValue) {
  const nn::BatchNorm layer(1);
  optim::Sgd own(layer.parameters());
  // No machine has this, and the pool says so without asking.
  const auto loss_of = [&](const Tensor& x, std::int64_t columns) {
    return mean(exp(broadcast_to(layer(x), {x.shape()[0], columns})));
  };
  const Tensor x = reshape(linspace(0, 1, 10'000), {-1, 1});
  constexpr std::int64_t too_many = std::int64_t{1} << 40;
  EXPECT_REFUSED(compile([&] { return exp(broadcast_to(layer(x), {10'000, too_many})); })(), "out of memory");
  EXPECT_REFUSED(fit([&](const Tensor& rows) { return loss_of(rows, too_many); }, {x}, own,
                     {.batching = Batching::full(), .progress = false}),
                 "out of memory");
  EXPECT_TRUE(near(layer.running_mean, {0}));
  fit([&](const Tensor& rows) { return loss_of(rows, 2); }, {x}, own,
      {.batching = Batching::full(), .epochs = 1, .progress = false});
  EXPECT_TRUE(near(layer.running_mean, {0.05}, 1e-5));
  EXPECT_TRUE(near(layer.num_batches_tracked, {1}));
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

TEST(Scaler, StandardisesInvertsAndSparesConstantColumns) {
  const Tensor rows = tensor({1.0, 0.1, 5.0, 0.1}, {2, 2});
  const Scaler scaler = Scaler::standard(rows);
  EXPECT_TRUE(near(scaler.apply(rows), {-1, 0, 1, 0}));
  EXPECT_TRUE(near(scaler.invert(scaler.apply(rows)), rows, 1e-15));
  EXPECT_TRUE(near(Scaler::min_max(rows).apply(rows), {0, 0, 1, 0}));
  EXPECT_REFUSED(scaler.apply(zeros({2, 3})), "rows of shape [2]");
}

TEST(FitLayers, RefusesAnOptimizerFromBeforeALayerWasReplaced) {
  Rng rng{1};
  const auto loss_of = [](const nn::Sequential& net, const Tensor& x) { return mean(square(net(x))); };
  const Dataset data{ones({4, 2})};
  for (int way = 0; way < 5; ++way) {
    SCOPED_TRACE(way);
    const nn::Linear spare(2, 3, rng);
    nn::Sequential net(nn::Linear(2, 2, rng), nn::Linear(2, 1, rng));
    optim::Sgd sgd(net.parameters());
    FitOptions options{.batching = Batching::mini_batch(2), .progress = false, .accumulate = way == 4 ? 2 : 1};
    const Parameters held = way == 1 ? net.parameters() : Parameters();
    const auto replace = [&] { net[-1] = way == 2 ? spare : nn::Linear(2, 3, rng); };
    if (way == 3) {
      options.on_epoch = [&](const Epoch&) { replace(); };
    } else {
      replace();
    }
    const auto plain = [&](const Tensor& x) { return loss_of(net, x); };
    EXPECT_REFUSED(fit(plain, data, sgd, options), "If a layer was replaced");
    EXPECT_REFUSED(fit(jit(loss_of, net), data, sgd, options), "If a layer was replaced");
    sgd.add_group(net.parameters());
    fit(plain, data, sgd, {.progress = false});
  }
}

TEST(FitLayers, RefusesAnOptimizerFromBeforeAFrozenLayerWasReplaced) {
  Rng rng{1};
  nn::Sequential net(nn::Linear(2, 2, rng), nn::Linear(2, 1, rng));
  optim::Sgd sgd(net.parameters());
  net[-1].as<nn::Module>().freeze();
  net[-1] = nn::Linear(2, 1, rng);
  EXPECT_REFUSED(fit([&](const Tensor& x) { return mean(net(x)); }, {ones({4, 2})}, sgd, {.progress = false}),
                 "If a layer was replaced");
}

TEST(FitLayers, RefusesAnOptimizerFromBeforeTheModelGrew) {
  Rng rng{1};
  nn::Sequential net(nn::Linear(2, 2, rng), tanh);
  optim::Sgd sgd(net.parameters());
  net.append(nn::Linear(2, 1, rng));
  const auto train = [&] {
    fit([&](const Tensor& x) { return mean(net(x)); }, {ones({4, 2})}, sgd, {.progress = false, .model = &net});
  };
  EXPECT_REFUSED(train(), "is newer than the optimizer");
  net[-1].as<nn::Module>().freeze();
  train();
}

TEST(FitLayers, ACriticMayBeUnfrozenBesideAnUnusedHead) {
  Rng rng{1};
  const nn::Linear head(2, 1, rng), unused_head(2, 1, rng);
  optim::Sgd sgd({head.weight, unused_head.weight});
  const nn::Linear critic(1, 1, rng);
  critic.freeze();
  const History history = fit([&](const Tensor& x) { return mean(critic(head(x))); }, {ones({4, 2})}, sgd,
                              {.epochs = 3, .on_epoch = [&](const Epoch&) { critic.unfreeze(); }, .progress = false});
  EXPECT_EQ(history.epochs.size(), 3);
}

TEST(FitLayers, TrainsSomeLayersOfAModelAndLeavesOthersUnused) {
  Rng rng{1};
  const nn::Linear head(2, 1, rng), unused_head(2, 1, rng), body(2, 2, rng);
  const nn::Linear critic(2, 1, rng);
  const auto moved_by = [&](const nn::Linear& last, optim::Sgd optimizer) {
    const Parameters weights{head.weight, unused_head.weight, body.weight, critic.weight};
    const Tensors before = values_of(weights);
    fit([&](const Tensor& x) { return mean(last(body(x))); }, {ones({4, 2})}, optimizer, {.progress = false});
    std::vector<bool> moved;
    for (std::size_t i = 0; i < weights.size(); ++i) moved.push_back(!same_bits(weights[i].value(), before[i]));
    return moved;
  };
  EXPECT_EQ(moved_by(head, optim::Sgd({head.weight, unused_head.weight})), (std::vector{true, false, false, false}));
  EXPECT_EQ(moved_by(critic, optim::Sgd(body.parameters())), (std::vector{false, false, true, false}));
}

}  // namespace
}  // namespace pullback::test
