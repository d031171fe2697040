// compile(f) behaves exactly as f.
#include <random>
#include <thread>

#include "core/op.hpp"
#include "support/classical_network.hpp"
#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

constexpr CompileOptions defer_everything{.least_elements = 0};

/// Unplanned, while being planned, and from the cache, on several numbers of threads.
void expect_as_eager(const std::function<Tensors()>& function, const CompileOptions& options = defer_everything) {
  const Tensors expected = function();
  const auto compiled = compile(function, options);
  for (const int count : {2, 1, 2, 8}) {
    const ThreadCount threads(count);
    EXPECT_TRUE(same_bits(compiled(), expected)) << count << " threads\n" << compiled;
  }
}

TEST_P(EveryOp, CompilesToTheSameBits) {
  const OpCase& row = GetParam();
  for (const DType dtype : {f32, f64}) {
    for (const int variant : {0, 1, 2}) {
      const Arrays arrays = row.inputs(variant == 2 && row.takes_empty);
      const Tensors leaves = variables_of(arrays, dtype, variant == 1);
      expect_as_eager([&] {
        Tensors x = leaves;
        for (Tensor& input : x) input = variant == 1 ? input : input * 1;
        const Tensor result = row.apply(x);
        const NoGrad guard;
        Tensors results = result.tracked() ? grad(result, x, result) : Tensors{};
        results.push_back(result.detach());
        return results;
      });
    }
  }
}

TEST(Compile, RandomGraphsWithReadsHeldResultsAliasesAndErrors) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Tensors inputs = values_of(random_graph_inputs(seed, seed % 2 == 0 ? f32 : f64,
                                                   seed % 10 == 0  ? 270
                                                   : seed % 3 == 0 ? 37
                                                                   : 3));
    if (seed % 4 == 1) inputs[1] = inputs[0];
    if (seed % 4 == 2) inputs[1] = transpose(inputs[0]).detach();
    const auto run = [&](Tensors& kept) {
      std::mt19937_64 random(seed);
      const Tensor loss = random_graph(seed, inputs, 25, [&](const Tensor& value) {
        const auto chance = random() % 100;
        if (chance < 15) kept.push_back(value.detach());
        if (chance > 95) kept.push_back(scalar(sum(value).item()));
        if (chance == 50) matmul(value, zeros({1000, 1000, 2}));
      });
      const Gradients gradients = loss.backward();
      kept.insert(kept.end(), {loss, gradients[inputs[0]], gradients[inputs[2]]});
    };
    Tensors expected;
    const std::string error = error_from([&] { run(expected); });
    const auto compiled = compile(run, seed % 5 == 4 ? CompileOptions{} : defer_everything);
    for (const int count : {1, 2, 8, 1}) {
      const ThreadCount threads(count);
      Tensors kept;
      EXPECT_EQ(error_from([&] { compiled(kept); }), error);
      EXPECT_TRUE(same_bits(kept, expected));
    }
  }
}

TEST(Compile, EpiloguesAndPackedWeightsOnEverySimdTarget) {
  on_every_simd_target([] {
    for (const auto& [rows, depth, columns] :
         {std::array{20, 40, 70}, {130, 600, 300}, {300, 64, 3}, {2, 90, 200}, {9, 4200, 5}}) {
      Rng rng{1};
      const Tensor x = randn({rows, depth}, rng), w = randn({columns, depth}, rng), bias = randn({columns}, rng),
                   scale = randn({rows, 1}, rng);
      expect_as_eager([&] {
        const Tensor first = matmul(x, transpose(w)) + bias;
        return Tensors{tanh(first) * scale, first > 0, matmul(-x, transpose(w)) + first,
                       mean(square(matmul(x * x, transpose(w))))};
      });
    }
  });
}

TEST(Compile, NeverReplaysStaleNumbersBranchesOrShapes) {
  double factor = 0;
  const auto function = [&](const Tensor& a, const Tensor& b) {
    const Tensor mixed = exp(a) * factor + exp(b) * 2;
    return sum(mixed).item() > 30 ? sin(mixed) : mixed - 1;
  };
  const auto compiled = compile(function, defer_everything);
  Tensors results, expected;
  for (int call = 0; call < 24; ++call) {
    factor = call < 6 ? 2 : call;
    const Tensor a = full({call % 7 == 6 ? 2 : 5}, 0.1 * call), b = call % 2 == 0 ? a : a - 1;
    results.push_back(compiled(a, b));
    expected.push_back(function(a, b));
  }
  EXPECT_TRUE(same_bits(results, expected));
  EXPECT_GT(compiled.statistics().hits, 20);
}

class HalvingDescent : public optim::Optimizer {
 public:
  explicit HalvingDescent(const Parameters& parameters) : Optimizer(parameters, 0.1, {"mean"}) {}

 private:
  void update(optim::Slot& slot, const Tensor& gradient) override {
    slot.buffers[0] = (slot.buffers[0] + gradient) / 2;
    slot.parameter.assign(slot.parameter - slot.lr * slot.buffers[0]);
  }
};

TEST(Compile, WholeStepsWithSchedulesCustomOpsAndBadLabels) {
  const CustomOp twice =
      custom_op({.name = "twice",
                 .kernel =
                     [](auto y, const auto& x) {
                       for (std::size_t i = 0; i < y.size(); ++i) y[i] = 2 * x[0][i];
                     },
                 .derivative = [](const Tensor& g, const auto&, const Tensor&) { return Tensors{2 * g}; }});
  const auto train = [&](bool compiled) {
    Rng rng{1};
    const nn::Mlp first(40, {50, 30}, rng), second(30, {5}, rng);
    optim::Adam adam(first.parameters());
    HalvingDescent descent(second.parameters());
    int reached = 0;
    const auto step = [&](const Tensor& x, const Tensor& labels) {
      const Tensor logits = second(twice(first(x)));
      ++reached;
      const Evaluation evaluation = cross_entropy(logits, labels + 0);
      ++reached;
      adam.step(evaluation);
      descent.step(evaluation);
      return evaluation.loss;
    };
    const auto planned = compile(step, defer_everything);
    Tensors results;
    for (int i = 0; i < 10; ++i) {
      adam.set_lr(0.01 / (1 + i));
      const Tensor x = randn({i == 8 ? 7 : 64, 40}, rng), labels = randint(0, i == 5 ? 50 : 5, {x.shape()[0]}, rng);
      const std::string error = error_from([&] { results.push_back(compiled ? planned(x, labels) : step(x, labels)); });
      EXPECT_THAT(error, HasSubstr(i == 5 ? "cross_entropy: label" : "no error"));
    }
    EXPECT_EQ(reached, 19);
    for (const nn::Mlp* part : {&first, &second}) {
      for (const Parameter& p : part->parameters()) results.push_back(p);
    }
    return results;
  };
  EXPECT_TRUE(same_bits(train(true), train(false)));
}

TEST(Compile, FitGivesTheSameWeights) {
  const auto train = [](bool compiled, int count) {
    const ThreadCount threads(count);
    Rng rng{1};
    const ClassicalNetwork network = ClassicalNetwork::random({13, 40, 8, 1}, rng, f32);
    optim::Sgd sgd(network.parameters, {.lr = 1, .momentum = 0.5});
    fit(network, {randn({1100, 13}, rng), rand({1100, 1}, rng)}, sgd,
        {.batching = Batching::mini_batch(500), .epochs = 4, .progress = false, .compile = compiled});
    return values_of(network.parameters);
  };
  for (const int count : {1, 2, 8}) EXPECT_TRUE(same_bits(train(true, count), train(false, 1)));
}

TEST(Compile, AGraphThatLeavesTheCallCanBeDifferentiated) {
  const Tensor x = variable(linspace(0, 1, 2000));
  const auto function = [&] { return sum(tanh(x) * exp(x)); };
  const auto compiled = compile(function);
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(compiled().backward()[x], function().backward()[x]));
}

TEST(Compile, NestsAndRunsSamplesInside) {
  const Parameter w = parameter(linspace(0, 1, 50));
  const auto inner = compile([](const Tensor& x) { return tanh(x) + 1; }, defer_everything);
  expect_as_eager([&] {
    const Tensor shared = inner(w * 2);
    return Tensors{sum_gradients(9, [&](std::size_t i) { return sum(inner(shared * i)); })[w]};
  });
}

TEST(CompileThreads, AnotherThreadReadsAndDropsPendingTensors) {
  const ThreadCount one(1);
  const Tensor x = linspace(0, 1, 3000);
  const double expected = sum(exp(x) + 1).item();
  const auto compiled = compile([&] {
    Tensor pending = exp(x) + 1;
    double seen = 0;
    std::jthread reader([&seen, pending] { seen = sum(pending).item(); });
    std::jthread dropper([doomed = sin(pending)]() mutable { doomed = {}; });
    for (int i = 0; i < 20; ++i) pending = pending * 1;
    reader.join();
    EXPECT_EQ(seen, expected);
    return sum(pending);
  });
  for (int call = 0; call < 100; ++call) EXPECT_EQ(compiled().item(), expected);
}

TEST(CompileThreads, ShareOneFunctionAndItsParameters) {
  const ThreadCount one(1);
  const Parameter w = parameter(reshape(linspace(-1, 1, 1600), {40, 40}));
  const auto function = [&](int task) { return sum(tanh(matmul(w, w) * task)).backward()[w]; };
  const auto compiled = compile(function);
  std::vector<std::jthread> workers;
  for (int task = 1; task <= 4; ++task) {
    workers.emplace_back([&, task] {
      for (int call = 0; call < 50; ++call) EXPECT_TRUE(same_bits(compiled(task), function(task)));
    });
  }
}

TEST(Compile, EverChangingGraphsLeaveMemoryFlat) {
  const auto compiled =
      compile([](int size) { return slope_of(tanh, ones({size})); }, {.cache_bytes = 100'000, .least_elements = 0});
  EXPECT_LT(peak_bytes_of([&] {
              for (int call = 0; call < 100'000; ++call) compiled(1 + call / 3 % 5000);
            }),
            4 << 20);
  EXPECT_LE(compiled.statistics().cache_bytes, 100'000);
  EXPECT_GT(compiled.statistics().hits, 1000);
}

TEST(Compile, StopsRecordingWhileNothingRepeatsAndStartsAgain) {
  const auto compiled = compile([](int size) { return exp(ones({size})); }, defer_everything);
  for (int size = 1; size < 3000; ++size) compiled(size);
  EXPECT_LT(compiled.statistics().misses, 500);
  for (int call = 0; call < 3000; ++call) compiled(7);
  EXPECT_GT(compiled.statistics().hits, 900);
}

TEST(Compile, StopsRecordingWhileEveryOpIsSmallAndStartsAgain) {
  int recorded = 0;
  const auto step = compile([&](const Tensor& x) {
    recorded += detail::modes.recorder != nullptr ? 1 : 0;
    return sum(x + x);
  });
  for (int call = 0; call < 2000; ++call) ASSERT_EQ(step(ones({3})).item(), 6);
  EXPECT_LT(recorded, 500);
  for (int call = 0; call < 300; ++call) ASSERT_EQ(step(ones({10'000})).item(), 20'000);
  EXPECT_GT(step.statistics().hits, 0);
}

TEST(Compile, MakesNoPlansForLongRunsOfSmallOps) {
  Rng rng{1};
  const nn::Linear projection(32, 128, rng);
  const auto compiled = compile([&](const Tensor& x) {
    Tensor state = zeros({1, 128});
    for (const Tensor& row : unbind(projection(x))) state = sigmoid(row + state) * tanh(row - state);
    return sum(state).backward();
  });
  for (int call = 0; call < 60; ++call) compiled(ones({70 + call % 3, 1, 32}));
  EXPECT_EQ(compiled.statistics().plans, 0);
  EXPECT_LT(compiled.statistics().misses, 30);
}

TEST(Compile, PlansOnlyAsManyShapesAsTheCallsPayFor) {
  const auto compiled = compile([](int size) { return slope_of(tanh, ones({size})); });
  for (int call = 0; call < 2000; ++call) compiled(10'000 + call / 2);
  EXPECT_GT(compiled.statistics().plans, 0);
  EXPECT_LT(compiled.statistics().plans, 100);
}

TEST(Compile, RunningOutOfMemoryIsAnErrorAndLeavesNoWrongValue) {
  Tensor escaped;
  const auto compiled = compile([&] { escaped = exp(broadcast_to(ones({1}), {std::int64_t{1} << 50})); });
  EXPECT_REFUSED(compiled(), "out of memory");
  EXPECT_REFUSED(escaped.at({0}), "has no elements");
}

}  // namespace
}  // namespace pullback::test
