// A batch that is split, by `accumulate`, for validation or among a team, gives the loss and the step of one call.
#include <barrier>
#include <cmath>
#include <thread>

#include "support/expectations.hpp"
#include "train/hidden_sums.hpp"
#include "train/split_cases.hpp"

namespace pullback::test {
namespace {

/// A team of threads.
class ThreadTeam final : public Team {
 public:
  /// Returns each member's error.
  static std::vector<std::string> run(int size, const std::function<void(Team&)>& work) {
    Table table{std::barrier<>(size), std::vector<Values>(static_cast<std::size_t>(size))};
    std::vector<std::string> errors(table.values.size());
    std::vector<std::jthread> threads;
    for (std::size_t rank = 0; rank < errors.size(); ++rank) {
      threads.emplace_back([&, rank] {
        ThreadTeam team(table, rank);
        errors[rank] = error_from([&] { work(team); });
        table.meeting.arrive_and_drop();
      });
    }
    threads.clear();
    return errors;
  }

  int rank() const override { return static_cast<int>(rank_); }
  int size() const override { return static_cast<int>(table_.values.size()); }
  void meet() override { table_.meeting.arrive_and_wait(); }

  void sum(std::span<double> values) override {
    table_.values[rank_].assign(values.begin(), values.end());
    meet();
    std::ranges::fill(values, 0);
    for (const Values& given : table_.values) {
      EXPECT_EQ(given.size(), values.size());
      for (std::size_t i = 0; i < std::min(given.size(), values.size()); ++i) values[i] += given[i];
    }
    meet();
  }

  void broadcast(std::string& bytes) override {
    if (rank_ == 0) table_.bytes = bytes;
    meet();
    bytes = table_.bytes;
    meet();
  }

  [[noreturn]] void abort(const std::string& reason) override { throw Error(reason); }

 private:
  struct Table {
    std::barrier<> meeting;
    std::vector<Values> values;
    std::string bytes{};
  };
  ThreadTeam(Table& table, std::size_t rank) : table_(table), rank_(rank) {}

  Table& table_;
  std::size_t rank_;
};

TEST(Split, AnySplitOfAnyLossGivesTheWholeBatch) {
  for (std::uint64_t seed = 0; const SplitCase& each : split_cases()) {
    Rng rng(++seed);
    const Tensor expected = whole_batch_result(each, seed);
    for (int trial = 0; trial < 3; ++trial) {
      const int members = trial == 0 ? 1 : 1 + static_cast<int>(rng() % 4);
      const auto choices = static_cast<std::uint64_t>(split_rows + 1 - each.fewest_rows);
      const std::int64_t size = each.fewest_rows + static_cast<std::int64_t>(rng() % (trial == 0 ? 3 : choices));
      const bool compiles = rng() % 2 == 0;
      const auto errors = ThreadTeam::run(members, [&](Team& team) {
        EXPECT_TRUE(near(split_result(each, seed, size, {.compile = compiles, .team = &team}), expected, 1e-12))
            << each.name << " in batches of " << size << " among " << members;
      });
      EXPECT_THAT(errors, testing::Each("no error")) << each.name;
    }
  }
}

TEST(Split, AJittedLossIsJoinedAlike) {
  const std::vector<SplitCase> cases = mixed_cases();
  const auto loss_of = [](std::uintptr_t address, const Parameter& weight, const Tensor& x, const Tensor& chances,
                          const Tensor& labels, const Tensor& padded) {
    const SplitCase& each = *std::bit_cast<const SplitCase*>(address);
    return each.loss({reshape(matmul(x, weight), {-1, 3, 2}), chances, labels, padded, weight});
  };
  for (const SplitCase& each : cases) {
    if (each.reads_elements) continue;
    const SplitProblem problem(1);
    optim::Sgd sgd({problem.weight}, {.lr = 0.01});
    const FitOptions options{.batching = Batching::mini_batch(2),
                             .epochs = 1,
                             .validation = problem.data,
                             .progress = false,
                             .accumulate = split_rows};
    const auto jitted = jit(loss_of, std::bit_cast<std::uintptr_t>(&each), problem.weight);
    const auto of_batch = [&](std::span<const Tensor> batch) { return jitted(batch[0], batch[1], batch[2], batch[3]); };
    const Epoch epoch = fit(of_batch, problem.data, sgd, options).epochs[0];
    EXPECT_TRUE(near(problem.result(epoch.loss, epoch.validation_loss.value_or(0)), whole_batch_result(each, 1), 1e-12))
        << each.name;
  }
}

TEST(Split, ASumWithNoiseInItIsJoinedLikeAnyOther) {
  for (const bool has_our_sum : {false, true}) {
    Rng rng{1};
    const Parameter p = parameter(scalar(0));
    optim::Sgd sgd({p}, {.lr = 1});
    const auto loss_of = [&](const Tensor& x) {
      const Tensor noisy = sum(p * x + rand(x.shape(), rng, f64));
      return (noisy + (has_our_sum ? l1_loss(p + x, -x, {Reduce::sum}) : sum(p + x))) / x.size();
    };
    fit(loss_of, {arange(1.0, 8.0).to(f64)}, sgd,
        {.batching = Batching::mini_batch(3), .epochs = 1, .progress = false, .accumulate = 3});
    EXPECT_TRUE(near(p, {-5}, 1e-14));
  }
}

TEST(Split, FindsASumThatTheFirstRowsDoNotShow) {
  for (const HiddenSum& each : hidden_sums()) EXPECT_TRUE(near(each.trained({}), {each.expected}, 1e-13)) << each.name;
}

TEST(Split, FindsACountThoughTheFirstRowsArePadding) {
  const Parameter logits = parameter(zeros({2}, f64));
  optim::Sgd sgd({logits}, {.lr = 1});
  const auto loss_of = [&](const Tensor& padded) {
    const Tensor labels = flatten(padded);
    const Tensor total = cross_entropy(broadcast_to(logits, {labels.size(), 2}), labels,
                                       {.ignore_index = -100, .reduction = Reduce::sum});
    return total / std::max(1.0, sum(labels != -100).item());
  };
  fit(loss_of, {tensor({-100, -100, -100, 0, 0, 0, 1, -100, -100, 1, -100, -100}, {4, 3})}, sgd,
      {.batching = Batching::mini_batch(2), .epochs = 1, .shuffle = false, .progress = false, .accumulate = 2});
  EXPECT_TRUE(near(logits, {0.1, -0.1}, 1e-15));  // Three of the five labels are 0.
}

Tensor padded_loss(const Parameter& logits, const Tensor& labels) {
  const Tensor all = broadcast_to(reshape(logits, {1, 2, 1}), {labels.shape()[0], 2, labels.shape()[1]});
  return cross_entropy(all, labels, {.ignore_index = -100});
}

TEST(Split, WeighsPartsByTheirTokens) {
  const FitOptions options{.batching = Batching::stochastic(), .epochs = 1, .progress = false, .accumulate = 2};
  for (const auto& [labels, step] :
       {std::pair{tensor({0, 0, 0, 1, -100, -100}, {2, 3}), 0.25}, {tensor({0, 0, -100, -100}, {2, 2}), 0.5}}) {
    for (const bool is_jitted : {false, true}) {
      const Parameter logits = parameter(zeros({2}));
      optim::Sgd sgd({logits}, {.lr = 1});
      const auto plain = [&](const Tensor& batch) { return padded_loss(logits, batch); };
      const History history =
          is_jitted ? fit(jit(padded_loss, logits), {labels}, sgd, options) : fit(plain, {labels}, sgd, options);
      EXPECT_TRUE(near(logits, {step, -step}, 1e-6));
      EXPECT_NEAR(history.epochs[0].loss, std::log(2), 1e-6);
    }
  }
}

TEST(Split, WeighsValidationByClassWeights) {
  const Parameter logits = parameter(floats({0, 2}));
  optim::Sgd sgd({logits}, {.lr = 0});
  const auto loss_of = [&](const Tensor& labels) {
    return cross_entropy(broadcast_to(logits, {labels.size(), 2}), labels, {.weight = floats({1, 9})});
  };
  const Dataset data{tensor({0, 1})};
  const History history =
      fit(loss_of, data, sgd, {.batching = Batching::stochastic(), .epochs = 1, .validation = data, .progress = false});
  EXPECT_NEAR(history.epochs[0].validation_loss.value_or(0), 0.326928, 1e-6);
}

TEST(Split, CountsTheTokensOfSamplesThatTheFunctionFetches) {
  const std::vector<Values> samples{{1, 2, 3}, {10}};
  const Parameter p = parameter(scalar(0));
  optim::Sgd sgd({p}, {.lr = 0.5});
  const auto loss_of = [&](const Tensor& numbers) {
    const Tensor targets = tensor(samples[static_cast<std::size_t>(numbers.item())]);
    return mse_loss(broadcast_to(p, targets.shape()), targets);
  };
  fit(loss_of, Dataset::indices(2), sgd,
      {.batching = Batching::stochastic(), .epochs = 1, .progress = false, .accumulate = 2});
  EXPECT_TRUE(near(p, {4}, 1e-15));
}

TEST(Split, ASumOverOneSampleOrTheWrittenBatchSizeIsStillAMean) {
  for (const std::int64_t size : {1, 4}) {
    const Parameter p = parameter(scalar(0));
    optim::Sgd sgd({p}, {.lr = 1});
    fit([&](const Tensor& x) { return sum(p * x) / size; }, {arange(8.0).to(f64)}, sgd,
        {.batching = Batching::mini_batch(size), .epochs = 1, .progress = false, .accumulate = 8});
    EXPECT_TRUE(near(p, {-3.5}, 1e-15));
  }
}

TEST(Split, ASecondPassDrawsAndUpdatesBuffersAsOneDoes) {
  const auto trained = [](bool is_padded) {
    const DefaultDType wide(f64);
    Rng rng{1};
    const nn::Sequential model(nn::Linear(2, 3, rng), nn::BatchNorm(3), nn::Dropout(0.5, rng));
    optim::Sgd sgd(model.parameters(), {.lr = 0.1});
    ClassLossOptions options;
    if (is_padded) options.ignore_index = -100;  // No label has it, so the loss is the same.
    const auto loss_of = [&](const Tensor& x, const Tensor& labels) {
      const Tensor logits = model(x + randn(x.shape(), rng));
      return cross_entropy(logits, labels, options) + mean(square(logits));
    };
    const Dataset data{randn({12, 2}, rng), randint(0, 3, {12}, rng)};
    fit(loss_of, data, sgd,
        {.batching = Batching::mini_batch(3), .epochs = 2, .progress = false, .generators = {&rng}, .accumulate = 2});
    Tensors state;
    for (const auto& entry : model.state()) state.push_back(reshape(entry.second, {-1}).to(f64));
    return concat(state, 0);
  };
  EXPECT_TRUE(near(trained(true), trained(false), 1e-12));
}

TEST(Split, RefusesWhatItCannotJoinAndChangesNothing) {
  const Parameter logits = parameter(zeros({2}));
  optim::Sgd sgd({logits});
  const Dataset data{tensor({0, 0, -100, -100}, {2, 2})};
  const auto train = [&](const std::function<Tensor(const Tensor&)>& loss_of, Team* team = nullptr) {
    fit(loss_of, data, sgd, {.batching = Batching::stochastic(), .progress = false, .team = team, .accumulate = 2});
  };
  const auto branching = [&](const Tensor& labels) {
    return max(labels).item() < 0 ? sum(logits) : padded_loss(logits, labels);
  };
  EXPECT_REFUSED(train(branching), "in another way for each part");
  EXPECT_REFUSED(train([&](const Tensor& y) { return mean(y * padded_loss(logits, y)); }), "with the rows again");
  EXPECT_REFUSED(train([&](const Tensor& y) { return max(y) * padded_loss(logits, y); }),
                 "not known to be a sum or a mean");
  EXPECT_TRUE(near(logits, {0, 0}));

  const auto errors = ThreadTeam::run(2, [&](Team& team) {
    const Parameter own = parameter(zeros({2}));
    optim::Sgd own_sgd({own});
    fit([&](const Tensor& y) { return max(y).item() < 0 ? sum(own) : padded_loss(own, y); }, data, own_sgd,
        {.progress = false, .team = &team});
  });
  EXPECT_THAT(errors, testing::Each(HasSubstr("in another way for each part")));
}

}  // namespace
}  // namespace pullback::test
