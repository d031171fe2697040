#include <thread>
#include "support/machine.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

using Part = std::function<Tensor(const Tensor&)>;

TEST(Recompute, HalvesThePeakOfADeepNetworkAndKeepsItsBitsAndMasks) {
  const ThreadCount one(1);
  const auto run = [](bool marked, bool compiled, Tensors& gradients) {
    Rng rng{1};
    nn::Sequential parts;
    Parameters parameters;
    for (int p = 0; p < 8; ++p) {
      nn::Sequential part;
      for (int n = 0; n < 4; ++n) part.append(nn::Sequential(nn::Linear(32, 32, rng), tanh, nn::Dropout(0.1, rng)));
      parameters.push_back(part.parameters()[0]);
      parts.append(marked ? Part(recompute(part)) : Part(part));
    }
    const Tensor x = randn({2000, 32}, rng);
    const auto step = [&] { return mean(square(parts(x))).backward(); };
    return peak_bytes_of([&] {
      const Gradients found = compiled ? compile(step)() : step();
      for (const Parameter& p : parameters) gradients.push_back(found[p]);
    });
  };
  Tensors plain;
  const std::size_t full = run(false, false, plain);
  for (const bool compiled : {false, true}) {
    Tensors marked;
    EXPECT_LT(2 * run(true, compiled, marked), full);
    EXPECT_TRUE(same_bits(marked, plain));
  }
}

TEST(Recompute, KeepsTheBitsOfRandomGraphsToSecondOrder) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const Tensors inputs = values_of(random_graph_inputs(seed, f32));
    const auto run = [&](bool marked) {
      Tensors leaked;
      const auto mark = [&](const Part& part) { return marked ? Part(recompute(part)) : part; };
      const Part inner = mark([&](const Tensor& x) {
        std::uint64_t count = seed;
        return random_graph(seed, {x, inputs[1], inputs[2], inputs[3]}, 20, [&](const Tensor& value) {
          if (++count % 11 == 0) leaked.push_back(value);
        });
      });
      Tensor loss = mark([&](const Tensor& x) { return inner(tanh(x) + ones({3})) * inner(sin(x)); })(inputs[0]);
      loss += sum(leaked[0]);
      leaked.clear();
      const Gradients gradients = (seed % 2 == 0 ? loss : sum(square(grad(loss, inputs[0])))).backward();
      return Tensors{loss, gradients[inputs[0]], gradients[inputs[2]]};
    };
    EXPECT_TRUE(same_bits(run(true), run(false))) << seed;
  }
}

TEST(Recompute, UsesTheValuesThatTheForwardPassSaw) {
  const Parameter w = parameter(floats({1, 2, 3}));
  int calls = 0;
  const Tensor loss = recompute([&] {
    ++calls;
    return sum(square(square(w + 1)));
  })();
  optim::Sgd({w}, {.lr = 1}).step(sum(w).backward());
  EXPECT_TRUE(near(loss.backward()[w], {32, 108, 256}));
  EXPECT_EQ(calls, 1);
  EXPECT_REFUSED(loss.backward(), "keep_graph");
}

TEST(Recompute, ThreadsShareAMarkedGraph) {
  const Parameter w = parameter(floats({1, 2, 3}));
  for (int round = 0; round < 50; ++round) {
    const Tensor shared = recompute([&] { return sum(square(square(w + 1))); })();
    const auto differentiate = [&] { EXPECT_TRUE(near(shared.backward({.keep_graph = true})[w], {32, 108, 256})); };
    const std::jthread first(differentiate), second(differentiate);
  }
}

TEST(Recompute, AMarkedLayerIsStillAModule) {
  Rng rng{1};
  const nn::Sequential model(recompute(nn::Linear(2, 2, rng)), recompute(nn::Dropout(1, rng)));
  EXPECT_EQ(model.parameters().size(), 2);
  EXPECT_TRUE(model.state().contains("0.weight"));
  model.eval();
  EXPECT_NE(sum(model(ones({2}))).item(), 0);
  auto marked = recompute(nn::Linear(2, 2, rng));
  marked.bias = parameter(floats({5, 6}));
  EXPECT_TRUE(near(marked.state().at("bias"), {5, 6}));
  EXPECT_TRUE(near(marked(zeros({2})), {5, 6}));
}

TEST(Recompute, CanBeSharedBySamples) {
  const Parameter w = parameter(floats({1, 2, 3}));
  const Tensor shared = recompute([&] { return sum(square(square(w + 1))); })();
  EXPECT_TRUE(near(sum_gradients(64, [&](std::size_t) { return shared / 64; })[w], {32, 108, 256}));
}

}  // namespace
}  // namespace pullback::test
