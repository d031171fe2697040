#include <mutex>
#include <random>

#include "batching/schedule.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

constexpr int code_width = 4;

/// Makes a different graph from each seed.
struct RandomModel : nn::Module {
  explicit RandomModel(Rng rng)
      : table(add_parameter("table", randn({7, code_width}, rng, f64))),
        seldom_used(add_parameter("seldom_used", randn({code_width}, rng, f64))),
        first(add_module("first", nn::Linear(2 * code_width, code_width, rng, {.dtype = f64}))),
        second(add_module("second", nn::Linear(2 * code_width, code_width, rng, {.dtype = f64}))),
        frozen(add_module("frozen", nn::Linear(code_width, code_width, rng, {.dtype = f64}))),
        dropout(add_module("dropout", nn::Dropout(0.25, rng))) {
    frozen.freeze();
  }

  Tensor leaf(std::mt19937& random, const Tensor& shared) const {
    const auto row = static_cast<std::int64_t>(random() % 7);
    switch (random() % 4) {
      case 0:
        return table[row];
      case 1:
        return embedding(tensor({row}), table)[0];
      case 2:
        return tanh(shared);
      default:
        return full({code_width}, 0.1 * static_cast<double>(row), f64);
    }
  }

  Tensor step(std::mt19937& random, const Tensor& a, const Tensor& b, bool may_read) const {
    switch (random() % 16) {
      case 0:
        return dropout(a) - b;
      case 1:
        return frozen(a) * sigmoid(b);
      case 2:
        return where(a > b, a, softmax(b, 0));
      case 3:
        return a * (b * seldom_used).detach();
      case 4:
        return may_read && sum(a).item() > 0 ? a : layer_norm(b, {code_width});
      case 5:
        return tanh(second(concat({a, b}, 0)));
      default:
        return tanh(first(concat({a, b}, 0)));
    }
  }

  Tensor loss_of(unsigned seed, const Tensor& shared, bool may_read) const {
    std::mt19937 random(seed);
    Tensors all;
    for (unsigned count = 4 + random() % 12; count > 0; --count) all.push_back(leaf(random, shared));
    const Tensors leaves = all;
    for (std::size_t i = 0; i + 1 < all.size(); i += 2)
      all.push_back(step(random, all[i], random() % 8 == 0 ? leaves[0] : all[i + 1], may_read));
    return cross_entropy(unsqueeze(all.back(), 0), tensor({seed % code_width + std::int64_t{0}})) +
           mean(all[all.size() / 2]);
  }

  Parameter table, seldom_used;
  nn::Linear first, second, frozen;
  nn::Dropout dropout;
};

Tensors gradients_in(const Gradients& gradients, const RandomModel& model) {
  Tensors all;
  for (const Parameter& parameter : model.parameters()) {
    if (gradients.contains(parameter)) all.push_back(gradients[parameter]);
  }
  return all;
}

TEST(BatchedSamples, RandomGraphsHaveTheUnbatchedGradientOnAnyThreads) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const auto gradients_by = [&](const auto& way) {
      const RandomModel model(Rng{seed});
      const Tensor shared = 2 * model.table[0];
      const auto loss_of = [&](std::size_t i) {
        return model.loss_of(100 * seed + static_cast<unsigned>(i), shared, i % 5 == 0);
      };
      return gradients_in(way(8 + 3 * seed, loss_of), model);
    };
    const Tensors expected = gradients_by([](std::size_t count, const auto& loss_of) {
      Gradients total;
      for (const Gradients& one : per_sample_gradients(count, loss_of)) total += one;
      return total;
    });
    const Tensors found = gradients_by(sum_gradients);
    ASSERT_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 1e-12)) << seed;
    for (const int count : {1, 2, 3, 16}) {
      const ThreadCount threads(count);
      EXPECT_TRUE(same_bits(gradients_by(sum_gradients), found)) << seed;
    }
  }
}

TEST(BatchedSamples, TreesTakeABatchForEachLevel) {
  Rng rng{1};
  const nn::Linear join(4, 2, rng);
  const std::function<Tensor(int)> tree = [&](int depth) {
    return depth == 0 ? ones({1, 2}) : tanh(join(concat({tree(depth - 1), tree(depth / 2)}, 1)));
  };
  std::vector<detail::DeferredGraph> graphs;
  for (int depth = 1; depth <= 6; ++depth) graphs.push_back(detail::deferred_graph_of([&] { return tree(depth); }));
  std::vector<detail::DeferredGraph*> all;
  for (detail::DeferredGraph& graph : graphs) all.push_back(&graph);
  const detail::Schedule together(all);
  const detail::Schedule chain({all.data(), 1});
  EXPECT_LE(together.batch_count(), 6 * chain.batch_count());
  EXPECT_GT(together.op_count(), 5 * together.batch_count());
}

TEST(BatchedSamples, AWideRecurrentLayerHasTheGradientOfEachSequenceAlone) {
  Rng rng{1};
  const nn::Lstm lstm(3, 96, rng, {.bidirectional = true, .dtype = f64});
  const Tensor x = randn({20, 3}, rng, f64);
  const auto loss_of = [&](std::size_t i) { return sum(square(lstm(slice(x, 0, i, 9 + i + i % 3)).output)); };
  Gradients expected;
  for (const Gradients& one : per_sample_gradients(9, loss_of)) expected += one;
  const Evaluation total = sum_gradients(9, loss_of);
  for (const Parameter& parameter : lstm.parameters()) EXPECT_TRUE(near(total[parameter], expected[parameter], 1e-12));
  EXPECT_FALSE(detail::deferred_graph_of([&] { return loss_of(0); }).ops.empty());
}

TEST(BatchedSamples, PassOnTheErrorOfTheFirstSampleThatThrows) {
  const RandomModel model(Rng{1});
  const auto loss_of = [&](std::size_t i) {
    Tensor loss = model.loss_of(static_cast<unsigned>(i), model.table[0], false);
    if (i == 11 || i == 13 || i == 30) throw Error("sample " + std::to_string(i));
    return loss;
  };
  EXPECT_REFUSED(sum_gradients(32, loss_of), "sample 11");
  EXPECT_REFUSED(map_samples(32, loss_of), "sample 11");
  EXPECT_TRUE(std::isfinite(sum_gradients(11, loss_of).loss.item()));
}

TEST(BatchedSamples, ATensorThatIsKeptHasItsValueAndItsGraph) {
  const Parameter w = parameter(tensor({1.0, 2.0}));
  Tensors kept(16);
  const Evaluation total = sum_gradients(16, [&](std::size_t i) {
    const Tensor scaled = w * full({2}, static_cast<double>(i), f64);
    if (i % 4 == 0) kept[i] = square(scaled);
    return sum(scaled);
  });
  EXPECT_TRUE(near(total[w], {120, 120}));
  EXPECT_TRUE(near(kept[4], {16, 64}));
  EXPECT_TRUE(near(sum(kept[4]).backward()[w], {32, 64}));
}

TEST(BatchedSamples, ThreadsShareATensorThatOneOfThemHasPutOff) {
  const Parameter w = parameter(tensor({1.0, 2.0}));
  std::mutex mutex;
  Tensor cached;
  const Evaluation total = sum_gradients(64, [&](std::size_t /*i*/) {
    std::unique_lock lock(mutex);
    if (!cached.defined()) cached = square(w);
    const Tensor squares = cached;
    lock.unlock();
    return sum(squares * w);
  });
  EXPECT_TRUE(near(total[w], {64 * 3, 64 * 12}));
}

TEST(BatchedSamples, OneSamplesInfinityStaysOutOfAnother) {
  // Each takes a root of 0, whose slope is infinite, but none passes a gradient through it.
  const Parameter w = parameter(tensor({0.0, 4.0}));
  const Evaluation total = sum_gradients(16, [&](std::size_t i) {
    const Tensors roots{sqrt(w[0] * scalar(1 + static_cast<double>(i))), sqrt(w[1] * scalar(1))};
    return where(roots[0] > 1, roots[0], roots[1]);
  });
  EXPECT_TRUE(near(total[w], {0, 4}));
}

TEST(BatchedSamples, ASampleMayTakeDerivativesAndMakeVariables) {
  const Parameter w = parameter(scalar(3));
  Tensors variables(8);
  const Evaluation total = sum_gradients(8, [&](std::size_t i) {
    const Tensor x = variables[i] = variable(scalar(static_cast<double>(i)));
    return grad(w * w * x * x, x) + grad([&](const Tensor& y) { return w * y; })(x * w);
  });
  EXPECT_TRUE(near(total[w], {4 * 3 * 28 + 8}));
  for (const Tensor& x : variables) EXPECT_TRUE(near(total[x], {18}));
}

TEST(BatchedSamples, MayBeNested) {
  const Parameter w = parameter(tensor({1.0, 2.0}));
  for (const std::size_t inner : {2, 9}) {
    const Evaluation total = sum_gradients(8, [&](std::size_t /*i*/) {
      const Tensor doubled = 2 * w;
      return sum(stack(map_samples(inner, [&](std::size_t /*j*/) { return doubled * w; })));
    });
    EXPECT_TRUE(near(total[w] / inner, {32, 64}));
  }
}

TEST(BatchedSamples, ATrackedResultHasAGraphOfItsOwn) {
  const Parameter w = parameter(ones({2, 2}));
  Parameters own;
  Tensors views;
  for (int i = 0; i < 8; ++i) {
    own.push_back(parameter(ones({2})));
    views.push_back(transpose(w));
  }
  const Tensors results = map_samples(8, [&](std::size_t i) { return sum(views[i] * own[i] * full({2}, i + 1, f32)); });
  EXPECT_TRUE(near(grad(sum(stack(results)), views[2]), {3, 3, 3, 3}));
  EXPECT_FALSE(results[0].backward({.keep_graph = true}).contains(own[1]));
  const Tensors alike = map_samples(8, [&](std::size_t /*i*/) { return sum(tanh(w)); });
  EXPECT_TRUE(near(grad(sum(stack(alike)), alike[0]), {1}));
}

TEST(BatchedSamples, AResultKeepsItsName) {
  const Tensors results = map_samples(8, [](std::size_t i) { return tanh(full({2}, i, f32)).named("code"); });
  EXPECT_EQ(results[3].name(), "code");
}

TEST(BatchedSamples, GiveEachSamplesResultForInference) {
  RandomModel model(Rng{2});
  model.eval();
  const NoGrad inference;
  const auto result_of = [&](std::size_t i) {
    return model.loss_of(static_cast<unsigned>(i), model.table[1], i % 7 == 0);
  };
  for (const std::size_t count : {0, 3, 41}) {
    const Tensors found = map_samples(count, result_of);
    ASSERT_EQ(found.size(), count);
    for (std::size_t i = 0; i < count; ++i) EXPECT_TRUE(near(found[i], result_of(i), 1e-13)) << i;
  }
}

}  // namespace
}  // namespace pullback::test
