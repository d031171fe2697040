#include <thread>

#include "support/array.hpp"
#include "support/expectations.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

TEST(Backward, RandomGraphsAgreeWithFiniteDifferences) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const Tensors inputs = values_of(random_graph_inputs(seed, f64, 1 + static_cast<std::int64_t>(seed % 3)));
    const Gradients gradients = random_graph(seed, inputs, 15).backward();
    Rng rng(seed + 1000);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor direction = randn(inputs[i].shape(), rng, f64);
      const double slope = central_difference([&](double shift) {
        Tensors moved = inputs;
        moved[i] += shift * direction;
        return random_graph(seed, moved, 15).item();
      });
      EXPECT_NEAR(sum(gradients[inputs[i]] * direction).item(), slope, 1e-8 * (1 + std::abs(slope))) << "seed " << seed;
    }
  }
}

TEST(Backward, AnInnerTensorOfARandomGraphGetsOnlyItsOwnPaths) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Tensors inputs = values_of(random_graph_inputs(seed, f64, 1 + static_cast<std::int64_t>(seed % 2)));
    Tensors seen = inputs;
    random_graph(seed, inputs, 10, [&](const Tensor& value) {
      Tensor earlier = scalar(0);
      for (const Tensor& other : seen) earlier += sum(other);
      EXPECT_TRUE(near(grad(sum(value) + 10 * earlier, value), ones_like(value), 0)) << "seed " << seed;
      seen.push_back(value);
    });
  }
}

TEST(Grad, AnOpThatChangesNothingStillHasItsOwnResult) {
  Rng rng{1};
  const Tensor x = variable(ones({2, 1}));
  for (const Tensor& h : {reshape(x, {-1, 1}), broadcast_to(x, {2, 1}), sum_to(x, {2, 1}), x.to(f32),
                          pad(x, {{0, 0}, {0, 0}}), dropout(x, 0, rng), nn::Dropout(0, rng)(x), nn::Sequential()(x),
                          nn::flatten(x), einsum("ij->ij", x), prod(x, 1, true), concat({x}, 0)}) {
    EXPECT_TRUE(near(grad(sum(h) + 10 * sum(x), h), {1, 1}));
  }
  const NoGrad guard;
  EXPECT_FALSE(reshape(x, {2, 1}).tracked());
}

TEST(Backward, RepeatedIndicesAndBroadcastAxesAdd) {
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return take(x, tensor({1, 1, 1, 0}), 0); }, zeros({3})), {1, 3, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return matmul(ones({5, 3, 2}), x); }, zeros({1, 2, 1})), {15, 15}));
}

TEST(Backward, AGraphKeepsTheValuesItSaw) {
  const Parameter x = parameter(floats({1, 2})), w = parameter(floats({3, 4}));
  const Tensor loss = sum(x * w);
  x.assign(floats({10, 20}));
  EXPECT_TRUE(near(loss.backward()[w], {1, 2}));
}

TEST(Backward, SnapshotsOfOneParameterAdd) {
  const Parameter x = parameter(floats({1}));
  const Tensor early = square(x);
  x.assign(floats({10}));
  EXPECT_TRUE(near((early + square(x)).backward()[x], {22}));
}

TEST(Backward, ASecondPassThroughAReleasedGraphSaysWhatToDo) {
  const Parameter x = parameter(floats({1}));
  for (const Tensor& loss : {x + 1, exp(x)}) {
    EXPECT_TRUE(loss.backward({.keep_graph = true}).contains(x));
    EXPECT_TRUE(loss.backward().contains(x));
    EXPECT_REFUSED(loss.backward(), "keep_graph");
  }
}

TEST(Backward, LeavesOutWhatIsFrozenUnusedOrNotAskedFor) {
  const Parameter a = parameter(floats({2}), "a"), b = parameter(floats({3}), "b"),
                  unused = parameter(floats({4}), "c");
  EXPECT_REFUSED((a * b).backward()[unused], "there is none for c [1]");
  EXPECT_FALSE((a * b).backward({.wrt = {a}}).contains(b));
  b.freeze();
  EXPECT_REFUSED((a * b).backward()[b], "frozen");
}

TEST(Backward, RefusesWhatItCannotDifferentiate) {
  const Tensor x = variable(floats({1, 2})), other = variable(floats({1}));
  EXPECT_REFUSED(square(x).backward(), "must have one element");
  EXPECT_REFUSED(grad(square(x), x), "give a seed");
  EXPECT_REFUSED(grad(sum(x), floats({1})), "is not tracked");
  EXPECT_REFUSED(grad(sum(x), other), "does not depend on");
  const NoGrad guard;
  EXPECT_REFUSED(sum(x).backward(), "NoGrad");
}

TEST(Backward, ThreadsShareParameters) {
  const Parameter w = parameter(floats({3}));
  std::array<double, 4> totals{};
  std::vector<std::jthread> workers;
  workers.reserve(totals.size());
  for (double& total : totals) {
    workers.emplace_back([&w, sum = &total] {
      for (int i = 0; i < 1000; ++i) *sum += square(w).backward()[w].item();
    });
  }
  workers.clear();
  EXPECT_THAT(totals, testing::Each(6000));
}

TEST(Grad, GoesToAnyOrderAndEndsInZero) {
  const Tensor x = variable(scalar(2));
  Tensor y = x * x * x;
  for (const double expected : {12, 12, 6, 0, 0}) {
    y = grad(y, {x})[0];
    EXPECT_EQ(y.item(), expected);
  }
}

TEST(Grad, TakesInnerTensorsAndSeeds) {
  const Tensor x = variable(floats({1, 2}));
  const Tensor inner = 3 * x;
  EXPECT_TRUE(near(grad(sum(square(inner)), inner), {6, 12}));
  EXPECT_TRUE(near(grad(inner, x, floats({1, -1})), {3, -3}));
}

TEST(Gradients, AddScaleAndCanBeSet) {
  const Parameter a = parameter(floats({2})), b = parameter(floats({3}));
  Gradients total = (a * b).backward() + 2 * square(a).backward();
  EXPECT_TRUE(near(total[a], {11}));
  total.set(b, tensor({8.0}));
  EXPECT_TRUE(same_bits((total / 2)[b], floats({4})));
  EXPECT_REFUSED(total.set(b, floats({1, 2})), "shapes differ");
}

TEST(SumGradients, LeavesSharedNodesUsable) {
  const Parameter w = parameter(floats({3}));
  const Tensor shared = square(w);
  const Evaluation total = sum_gradients(5, [&](std::size_t i) { return shared * i; });
  EXPECT_TRUE(near(total.loss, {90}));
  EXPECT_TRUE(near(total[w], {60}));
  EXPECT_TRUE(near(shared.backward()[w], {6}));
}

TEST(SumGradients, PassesOnTheErrorOfTheLowestSample) {
  const Parameter w = parameter(zeros({3}));
  EXPECT_REFUSED(sum_gradients(50, [&](std::size_t i) { return take(w, tensor({i}), 0); }), "index 3 in row 0");
}

}  // namespace
}  // namespace pullback::test
