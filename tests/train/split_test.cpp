// A batch that is split, by `accumulate`, for validation or among a team, gives the loss and the step of one call.
#include <atomic>
#include <cmath>
#include <thread>

#include "support/expectations.hpp"
#include "support/meeting.hpp"
#include "train/hidden_sums.hpp"
#include "train/split_cases.hpp"

namespace pullback::test {
namespace {

/// A team of threads.
class ThreadTeam final : public Team {
 public:
  /// Returns each member's error.
  static std::vector<std::string> run(int size, const std::function<void(Team&)>& work) {
    Table table{Meeting(size), std::vector<Values>(static_cast<std::size_t>(size))};
    std::vector<std::string> errors(table.values.size());
    std::vector<std::jthread> threads;
    for (std::size_t rank = 0; rank < errors.size(); ++rank) {
      threads.emplace_back([&, rank] {
        ThreadTeam team(table, rank);
        errors[rank] = error_from([&] { work(team); });
        table.meeting.leave();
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
    Meeting meeting;
    std::vector<Values> values;
    std::string bytes{};
  };
  ThreadTeam(Table& table, std::size_t rank) : table_(table), rank_(rank) {}

  Table& table_;
  std::size_t rank_;
};

/// Splits the batch in three ways that the seed picks. Returns whether the function ever got all the rows at once.
bool expect_whole_batch_result(const SplitCase& each, std::uint64_t seed) {
  Rng rng(seed);
  const Tensor expected = whole_batch_result(each, seed);
  std::atomic<bool> got_all_rows = false;
  SplitCase watched = each;
  watched.loss = [&](const SplitInputs& in) {
    if (in.out.shape()[0] == split_rows) got_all_rows = true;
    return each.loss(in);
  };
  for (int trial = 0; trial < 3; ++trial) {
    const int members = trial == 0 ? 1 : 1 + static_cast<int>(rng() % 4);
    const std::uint64_t most_rows = members == 1 ? 3 : split_rows;
    const auto size = static_cast<std::int64_t>(1 + rng() % most_rows);
    const bool compiles = rng() % 2 == 0;
    const auto errors = ThreadTeam::run(members, [&](Team& team) {
      EXPECT_TRUE(near(split_result(watched, seed, size, {.compile = compiles, .team = &team}), expected, 1e-12))
          << each.name << " in batches of " << size << " among " << members;
    });
    EXPECT_THAT(errors, testing::Each("no error")) << each.name;
  }
  return got_all_rows;
}

TEST(Split, AnySplitOfAnOrdinaryLossGivesTheWholeBatchFromItsParts) {
  for (std::uint64_t seed = 0; const SplitCase& each : split_cases())
    EXPECT_FALSE(expect_whole_batch_result(each, ++seed)) << each.name;
}

TEST(Split, ALossThatMixesRowsGetsThemAll) {
  for (std::uint64_t seed = 0; const SplitCase& each : whole_batch_cases())
    EXPECT_TRUE(expect_whole_batch_result(each, ++seed)) << each.name;
}

TEST(Split, AnySplitOfARandomLossGivesTheWholeBatch) {
  int whole = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) whole += expect_whole_batch_result(random_case(seed), seed) ? 1 : 0;
  EXPECT_GT(whole, 50);
  EXPECT_LT(whole, 90);
}

TEST(Split, AJittedLossIsJoinedAlike) {
  std::vector<SplitCase> cases = mixed_cases();
  const std::size_t ordinary = cases.size();
  std::ranges::copy(whole_batch_cases(), std::back_inserter(cases));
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
                             .shuffle = false,
                             .validation = problem.data,
                             .progress = false,
                             .accumulate = split_rows};
    const auto jitted = jit(loss_of, std::bit_cast<std::uintptr_t>(&each), problem.weight);
    bool got_all_rows = false;
    const auto of_batch = [&](std::span<const Tensor> batch) {
      got_all_rows |= batch[0].shape()[0] == split_rows;
      return jitted(batch[0], batch[1], batch[2], batch[3]);
    };
    const Epoch epoch = fit(of_batch, problem.data, sgd, options).epochs[0];
    EXPECT_TRUE(near(problem.result(epoch.loss, epoch.validation_loss.value_or(0)), whole_batch_result(each, 1), 1e-12))
        << each.name;
    EXPECT_EQ(got_all_rows, &each >= cases.data() + ordinary) << each.name;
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

TEST(Split, AFunctionOfOneSampleGivesTheMeanOfTheSamples) {
  const std::vector<Values> samples{{1, 2, 3}, {10}, {2, 4}};
  const Parameter p = parameter(scalar(0));
  const auto error_of = [&](double number) {
    const Tensor targets = tensor(samples[static_cast<std::size_t>(number)]);
    return mse_loss(broadcast_to(p, targets.shape()), targets);
  };
  const Tensor means = tensor({2.0, 10.0, 3.0});
  const std::vector<std::function<Tensor(const Tensor&)>> functions{
      [&](const Tensor& numbers) { return error_of(numbers.item()); },
      [&](const Tensor& numbers) { return error_of(numbers.at({0})); },
      [&](const Tensor& numbers) { return sum(square(p - reshape(means[numbers], {1}))); },
      [&](const Tensor& numbers) { return square(p - means[numbers][0]); }};
  for (const auto& loss_of : functions) {
    p.assign(scalar(0));
    optim::Sgd sgd({p}, {.lr = 0.5});
    fit(loss_of, Dataset::indices(3), sgd,
        {.batching = Batching::stochastic(), .epochs = 1, .progress = false, .accumulate = 3});
    EXPECT_TRUE(near(p, {5}, 1e-15));
  }
}

TEST(Split, AFunctionOfOneSampleStillCountsItsTokens) {
  const Parameter logits = parameter(zeros({2}));
  optim::Sgd sgd({logits}, {.lr = 1});
  fit(
      [&](const Tensor& labels) {
        return padded_loss(logits, reshape(labels, {1, 3}));
      },
      {tensor({0, 0, 0, 1, -100, -100}, {2, 3})}, sgd,
      {.batching = Batching::stochastic(), .epochs = 1, .progress = false, .accumulate = 2});
  EXPECT_TRUE(near(logits, {0.25, -0.25}, 1e-6));
}

/// What p becomes from 0 in one step, at a rate of 1, on the rows 0 to `rows` − 1 in parts of `size`.
Tensor stepped(const std::function<Tensor(const Tensor& p, const Tensor& x)>& loss, std::int64_t size,
               std::int64_t rows = 8) {
  const Parameter p = parameter(scalar(0));
  optim::Sgd sgd({p}, {.lr = 1});
  fit([&](const Tensor& x) { return loss(p, x); }, {arange(rows).to(f64)}, sgd,
      {.batching = Batching::mini_batch(size), .epochs = 1, .shuffle = false, .progress = false, .accumulate = rows});
  return p.value();
}

TEST(Split, AWrittenNumberStaysAsItIs) {
  EXPECT_TRUE(near(stepped([](const Tensor& p, const Tensor& x) { return sum(p * x); }, 1), {-28}, 1e-15));
  EXPECT_TRUE(near(stepped([](const Tensor& p, const Tensor& x) { return sum(p * x) / 4; }, 4), {-7}, 1e-15));
  const auto with_floor = [](const Tensor& p, const Tensor& x) {
    return sum(p * x) / std::max<std::int64_t>(x.size(), 6);
  };
  EXPECT_TRUE(near(stepped(with_floor, 8, 16), {-7.5}, 1e-15));
}

TEST(Split, FindsMixingBehindParametersThatAreZero) {
  // The slope at 0 is minus the mean of x times its running sums, which are 0, 1, 3, 6, 10, 15, 21 and 28.
  const auto loss = [](const Tensor& p, const Tensor& x) { return mean(square(cumsum(p * x, 0) - x)) / 2; };
  EXPECT_TRUE(near(stepped(loss, 4), {462.0 / 8}, 1e-15));
}

TEST(Split, AFunctionMayRefuseSmallerBatches) {
  const auto at_least_four = [](const Tensor& p, const Tensor& x) {
    if (x.size() < 4) throw std::invalid_argument("too few rows");
    return sum(p * x);
  };
  EXPECT_TRUE(near(stepped(at_least_four, 4), {-28}, 1e-15));
  EXPECT_TRUE(
      near(stepped([](const Tensor& p, const Tensor& x) { return mean(p * reshape(x, {4})); }, 4), {-3.5}, 1e-15));
  EXPECT_REFUSED(stepped([](const Tensor& p, const Tensor& x) { return sum(p * reshape(x, {4})); }, 4),
                 "must take all 8 rows at once, but it threw");
  EXPECT_REFUSED(stepped([](const Tensor& p, const Tensor& x) { return mean(p * cumsum(reshape(x, {4}), 0)); }, 4),
                 "its op cumsum mixes the rows");
}

TEST(Split, RefusesAWholeBatchThatWouldNotFitInMemory) {
  const auto pairs = [](const Tensor& p, const Tensor& x) { return mean(outer(p * x, x)); };
  EXPECT_REFUSED(stepped(pairs, 1 << 6, 1 << 21), "over half of the");
}

TEST(Split, NoiseAndBatchNormDoNotForceWholeBatches) {
  Rng rng{1};
  const nn::Sequential model(nn::Conv2d(1, 4, 3, rng), nn::BatchNorm(4), relu, nn::Dropout2d(0.2, rng), nn::flatten,
                             nn::Linear(64, 8, rng), nn::LayerNorm(8), nn::Dropout(0.5, rng));
  const nn::TransformerBlock block(4, 2, rng, {.dropout = 0.1, .batch_first = true});
  optim::Sgd sgd(model.parameters());
  std::vector<std::int64_t> sizes;
  const auto loss_of = [&](const Tensor& x, const Tensor& labels) {
    sizes.push_back(x.shape()[0]);
    const Tensor tokens = reshape(model(x + randn(x.shape(), rng)), {-1, 2, 4});
    return cross_entropy(flatten(block(tokens), 1, 2), labels);
  };
  fit(loss_of, {randn({16, 1, 6, 6}, rng), randint(0, 8, {16}, rng)}, sgd,
      {.batching = Batching::mini_batch(8), .epochs = 2, .progress = false, .accumulate = 2});
  EXPECT_THAT(sizes, testing::ElementsAre(8, 2, 3, 5, 8, 8, 8));
}

TEST(Split, OpsThatKeepRowsApartDoNotForceWholeBatches) {
  Rng rng{1};
  const nn::Lstm lstm(4, 3, rng, {.batch_first = true, .bidirectional = true});
  const nn::Embedding embedding(5, 4, rng);
  const nn::GroupNorm group_norm(2, 4);
  const Parameter p = parameter(randn({4, 4}, rng));
  const std::vector<std::function<Tensor(const Tensor&)>> ops{
      [&](const Tensor& x) { return lstm(x, {}, {}, 1 + argmax(sum(x, 1), 1)).output; },
      [&](const Tensor& x) { return x + embedding(argmax(x, 2)); },
      [&](const Tensor& x) { return group_norm(x); },
      [](const Tensor& x) { return max_pool2d(unsqueeze(x, 1), 2); },
      [](const Tensor& x) { return sort(x, 1) + max(x, 2, true) + norm(x, 1, true); },
      [](const Tensor& x) {
        return einsum("bij,bkj->bik", {x, x});
      },
      [](const Tensor& x) { return solve(matmul(x, transpose(x)) + eye(4), x); },
      [](const Tensor& x) { return attention(x, x, x, {.causal = true}); },
      [](const Tensor& x) { return vmap([](const Tensor& row) { return matmul(row, row); })(x); },
      [](const Tensor& x) { return recompute([](const Tensor& y) { return tanh(square(y)); })(x); },
      [](const Tensor& x) { return x.to(bf16).to(f32); }};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const std::int64_t size : {1, 4, 6}) {
      optim::Sgd sgd({p}, {.lr = 0});
      const auto loss_of = [&](const Tensor& x) {
        EXPECT_LT(x.shape()[0], 12) << "op " << i << " in batches of " << size;
        return mean(square(ops[i](matmul(x, p))));
      };
      fit(loss_of, {randn({12, 4, 4}, rng)}, sgd,
          {.batching = Batching::mini_batch(size), .epochs = 1, .progress = false, .accumulate = 12});
    }
  }
}

TEST(Split, GoesBetweenPartsAndWholeBatchesAsTheLossChanges) {
  const Parameter p = parameter(scalar(0));
  optim::Sgd sgd({p}, {.lr = 1});
  std::int64_t done = 0;
  std::int64_t rows = 0;
  std::vector<std::int64_t> last_rows;
  const auto loss_of = [&](const Tensor& x) {
    rows = x.size();
    return done == 1 || done == 2 ? mean(p * x * max(x)) : mean(p * x);
  };
  const auto count = [&](const Step&) {
    ++done;
    last_rows.push_back(rows);
  };
  fit(loss_of, {arange(8.0).to(f64)}, sgd,
      {.batching = Batching::mini_batch(4), .epochs = 4, .on_step = count, .progress = false, .accumulate = 2});
  EXPECT_TRUE(near(p, {-3.5 * (1 + 7 + 7 + 1)}, 1e-15));
  EXPECT_THAT(last_rows, testing::ElementsAre(4, 8, 8, 4));
}

TEST(Split, ALossThatTakesDerivativesHasItsGraphs) {
  for (const bool mixes_rows : {false, true}) {
    const Parameter p = parameter(scalar(1));
    optim::Sgd sgd({p}, {.lr = 0});
    const auto loss_of = [&](const Tensor& rows) {
      const Tensor x = variable(rows);
      const Tensor slopes = grad(sum(p * square(x)), x);
      return mixes_rows ? max(slopes) : mean(slopes);
    };
    const Dataset data{arange(8.0).to(f64)};
    const History history = fit(
        loss_of, data, sgd, {.batching = Batching::mini_batch(3), .epochs = 1, .validation = data, .progress = false});
    EXPECT_EQ(history.epochs[0].validation_loss, mixes_rows ? 14 : 7);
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

TEST(Split, AWholeBatchUndoesWhatItsPartsChanged) {
  const auto trained = [](std::int64_t size) {
    Rng rng{1};
    const nn::Sequential model(nn::Linear(2, 3, rng), nn::BatchNorm(3), nn::Dropout(0.5, rng));
    optim::Sgd sgd(model.parameters(), {.lr = 0.1});
    fit([&](const Tensor& x) { return norm(model(x + randn(x.shape(), rng))); }, {randn({12, 2}, rng)}, sgd,
        {.batching = Batching::mini_batch(size),
         .epochs = 2,
         .progress = false,
         .generators = {&rng},
         .accumulate = 6 / size});
    Tensors state;
    for (const auto& entry : model.state()) state.push_back(reshape(entry.second, {-1}).to(f64));
    return concat(state, 0);
  };
  EXPECT_TRUE(same_bits(trained(3), trained(6)));
}

TEST(Split, JoinsThePartsOfARecurrentLossButNotThoseOfAScanOverTheBatch) {
  Rng rng(1);
  const nn::Lstm lstm(2, 3, rng, {.batch_first = true, .dtype = f64});
  const Tensor x = randn({24, 6, 2}, rng, f64);
  for (const bool mixes_rows : {false, true}) {
    std::int64_t most_rows = 0;
    const auto loss = [&](const Tensor& rows) {
      most_rows = std::max(most_rows, rows.shape()[0]);
      const Tensor output = lstm(rows).output;
      const auto smoothed = [](const Tensor& last, const Tensor& row) { return std::pair(row, (last + row) / 2); };
      return mean(square(mixes_rows ? scan(smoothed, zeros({6, 3}, f64), output).second : output));
    };
    optim::Sgd sgd(lstm.parameters(), {.lr = 1});
    const Parameter weight = lstm.parameters()[0];
    const Tensor expected = (weight - loss(x).backward()[weight]).detach();
    most_rows = 0;
    fit(loss, {x}, sgd,
        {.batching = Batching::mini_batch(8), .epochs = 1, .shuffle = false, .progress = false, .accumulate = 3});
    EXPECT_TRUE(near(weight, expected, 1e-12));
    EXPECT_EQ(most_rows, mixes_rows ? 24 : 8);
  }
}

}  // namespace
}  // namespace pullback::test
