// State under `jit` on a device, beside the same steps on the CPU.
#include <random>
#include <thread>

#include "core/backend.hpp"
#include "core/remote.hpp"
#include "device/test_device.hpp"
#include "support/optimizers.hpp"
#include "support/random_loops.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

bool is_on_device(const Tensor& tensor) { return detail::remote_array_of(detail::node_of(tensor)) != nullptr; }

Tensors state_of(const nn::Module& model, const optim::Optimizer& optimizer) {
  Tensors all;
  for (const auto& entry : model.state()) all.push_back(entry.second);
  for (const auto& entry : optimizer.state()) all.push_back(entry.second);
  return all;
}

nn::Sequential small_network() {
  const DefaultDType wide(f64);
  Rng rng{1};
  return nn::Sequential(nn::Embedding(9, 4, rng), nn::BatchNorm(4), pullback::tanh, nn::Dropout(0.25, rng),
                        nn::Linear(4, 3, rng));
}

Tensor take_step(const nn::Sequential& network, optim::Optimizer& optimizer, const Tensor& words,
                 const Tensor& labels) {
  Tensor loss = cross_entropy(network(words), labels);
  Gradients gradients = loss.backward();
  optim::clip_grad_norm(gradients, 0.5);
  optimizer.step(gradients);
  return loss;
}

TEST(DeviceJit, EveryOptimizerTakesTheCpusSteps) {
  using namespace optim;
  for (const MakeOptimizer& make :
       {maker<Sgd>(SgdOptions{.lr = 0.1}),
        maker<Sgd>(SgdOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true}),
        maker<Adam>(AdamOptions{.lr = 0.1}), maker<AdamW>(AdamWOptions{.lr = 0.1}),
        maker<SparseAdam>(SparseAdamOptions{.lr = 0.1}),
        maker<RmsProp>(RmsPropOptions{.momentum = 0.5, .centered = true}),
        maker<Adagrad>(AdagradOptions{.lr_decay = 0.1, .initial_accumulator_value = 0.2})}) {
    const nn::Sequential here = small_network();
    const nn::Sequential there = small_network();
    const auto on_cpu = make(here.parameters());
    const auto on_device = make(there.parameters());
    const auto step = jit(take_step, {.device = test_device()}, there, *on_device);
    Rng rng{2};
    for (int call = 0; call < 4; ++call) {
      const Tensor words = randint(0, 9, {6}, rng);
      const Tensor labels = randint(0, 3, {6}, rng);
      EXPECT_NEAR(step(words, labels).item(), take_step(here, *on_cpu, words, labels).item(), 1e-11);
    }
    EXPECT_TRUE(agree(state_of(there, *on_device), state_of(here, *on_cpu), 1e-9)) << on_cpu->description();
  }
}

TEST(DeviceJit, RandomStatefulStepsAgreeWithTheCpu) {
  struct Side {
    nn::Sequential network = small_network();
    optim::Adam adam{network.parameters(), {.lr = 0.05}};
    Tensors snapshots{};
  };
  for (std::uint64_t seed = 0; seed < 2; ++seed) {
    std::array<Side, 2> sides;
    const auto on_device = jit(take_step, {.device = test_device()});
    std::mt19937_64 random(seed);
    Rng rng{seed};
    for (int turn = 0; turn < 40; ++turn) {
      const std::uint64_t action = random() % 10;
      const std::size_t which = random() % 3;
      const Tensor words = randint(0, 9, {6}, rng);
      const Tensor labels = randint(0, 3, {6}, rng);
      for (Side& side : sides) {
        const bool has_device = &side == &sides[1];
        const Parameter chosen = side.network.parameters()[which];
        if (action == 0) chosen.assign(chosen * 0.5);
        if (action == 1) side.snapshots.push_back(chosen);
        if (action == 2) side.adam.set_lr(0.01 * static_cast<double>(which + 1));
        if (action == 3 && which == 0) chosen.frozen() ? chosen.unfreeze() : chosen.freeze();
        if (action == 4) take_step(side.network, side.adam, words, labels);
        if (action == 5 && has_device) {
          EXPECT_REFUSED(on_device(side.network, side.adam, words, labels + 3), "is outside [0, 3)");
        }
        if (action >= 6 && has_device) on_device(side.network, side.adam, words, labels);
        if (action >= 6 && !has_device) take_step(side.network, side.adam, words, labels);
      }
    }
    EXPECT_TRUE(agree(state_of(sides[1].network, sides[1].adam), state_of(sides[0].network, sides[0].adam), 1e-8));
    EXPECT_TRUE(agree(sides[1].snapshots, sides[0].snapshots, 1e-8));
  }
}

TEST(DeviceJit, StateStaysThereUntilItIsRead) {
  const nn::Sequential network = small_network();
  optim::Adam adam(network.parameters());
  const auto step = jit(take_step, {.device = test_device()}, network, adam);
  const Parameter weight = network.parameters()[0];
  for (int call = 0; call < 4; ++call) {
    EXPECT_TRUE(is_on_device(step(tensor({1, 2}), tensor({0, 1}))));
    EXPECT_TRUE(is_on_device(weight));
  }
  EXPECT_THAT(step.text(), HasSubstr("4 calls on " + test_device().name()));
  const ScratchFolder folder;
  io::write_safetensors(folder.path("weights.safetensors"), network.state());
  EXPECT_FALSE(is_on_device(weight));
  const nn::Sequential loaded = small_network();
  loaded.load_state(io::read_safetensors(folder.path("weights.safetensors")));
  EXPECT_TRUE(same_bits(values_of(loaded.parameters()), values_of(network.parameters())));
}

TEST(DeviceJit, SeesEachChangeThatTheCpuMakesInPlace) {
  const Parameter w = parameter(ones({100}));
  optim::Sgd sgd({w}, {.lr = 1});
  const auto total = jit([](const Parameter& p) { return sum(p).detach(); }, {.device = test_device()}, w);
  for (const double expected : {100, 0, -100}) {
    EXPECT_EQ(total().item(), expected);
    sgd.step(sum(w).backward());
  }
}

TEST(DeviceJit, ResultsServeTheCpusOwnJitAndCompile) {
  const auto doubled = jit([](const Tensor& x) { return 2 * x; }, {.device = test_device()});
  const auto plus_one = [](const Tensor& x) { return x + 1; };
  const auto jitted = jit(plus_one);
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(near(jitted(doubled(doubled(full({20}, call)))), Values(20, 4 * call + 1)));
    EXPECT_TRUE(near(compile(plus_one)(doubled(full({20'000}, call))), Values(20'000, 2 * call + 1)));
  }
}

TEST(DeviceJit, AResultCanBeDifferentiatedOutside) {
  Rng rng{1};
  const nn::Mlp network(3, {5, 2}, rng, {.activation = pullback::tanh});
  const auto forward = jit([](const nn::Mlp& f, const Tensor& x) { return f(x); }, {.device = test_device()}, network);
  const Tensor x = randn({4, 3}, rng);
  const Gradients found = sum(square(forward(x))).backward();
  const Gradients expected = sum(square(network(x))).backward();
  for (const Parameter& p : network.parameters()) EXPECT_TRUE(near(found[p], expected[p], 1e-5));
}

TEST(DeviceJit, RunsRecurrentLayersAttentionAndRecompute) {
  const DefaultDType wide(f64);
  Rng rng{1};
  const nn::Lstm lstm(4, 8, rng);
  const nn::TransformerBlock block(8, 2, rng, {.feed_forward = 16, .dropout = 0, .causal = true});
  const Function gradients = [&](const Tensors& x) {
    const Tensor hidden = lstm(x[0], {}, {}, x[1]).output;
    const Gradients all = sum(sin(recompute([&](const Tensor& h) { return block(h); })(hidden))).backward();
    return Tensors{all[lstm.parameters()[0]], all[lstm.parameters()[1]], all[block.parameters()[0]]};
  };
  const Tensors inputs{randn({5, 3, 4}, rng), tensor({5, 2, 4})};
  EXPECT_TRUE(agree(OnDevice(gradients)(inputs), gradients(inputs), 1e-10));
}

TEST(DeviceJit, ThreadsCallOneFunctionAndReadOneResult) {
  const auto scaled = jit([](const Tensor& x) { return 3 * x; }, {.device = test_device()});
  const Tensor shared = scaled(ones({50}));
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int call = 0; call < 20; ++call)
        EXPECT_EQ(sum(scaled(full({50}, t)) + scaled(shared) + shared).item(), 150 * t + 600);
    });
  }
}

/// The test device, with a count of the programs that it compiles.
struct CountingBackend : detail::Backend {
  CountingBackend() : Backend({}) {}
  std::shared_ptr<const Backend> with(const DeviceOptions& other) const override { return inner->with(other); }
  std::string name() const override { return inner->name(); }
  std::int64_t memory_bytes() const override { return inner->memory_bytes(); }
  std::shared_ptr<const detail::DeviceArray> send(const void* elements, DType dtype,
                                                  const Shape& shape) const override {
    return inner->send(elements, dtype, shape);
  }
  bool holds(const detail::DeviceArray& array) const override { return inner->holds(array); }
  std::shared_ptr<const detail::DeviceCode> compile(const std::string& stablehlo,
                                                    const detail::CompileHints& hints) const override {
    ++compiled;
    return inner->compile(stablehlo, hints);
  }

  std::shared_ptr<const Backend> inner = test_device().backend();
  mutable int compiled = 0;
};

struct CountingLayer : nn::Layer {
  Tensor forward(const Tensor& x) const override { return x + (scale + (is_counting ? ++calls : 0)); }
  double scale = 10;
  bool is_counting = false;
  mutable int calls = 0;
};

TEST(DeviceJit, SeesMembersAndCapturesChangeWithOneProgram) {
  const auto backend = std::make_shared<CountingBackend>();
  const auto jitted = jit([](const auto& layer, const Tensor& x) { return layer(x); }, {.device = Device(backend)});
  CountingLayer layer;
  double captured = 0;
  const nn::Sequential capturing([&](const Tensor& x) { return x + captured; });
  for (int call = 0; call < 12; ++call) {
    layer.scale = call < 4 ? 10 : 20;
    layer.is_counting = call >= 8;
    captured = call < 6 ? 5 : call;
    EXPECT_TRUE(near(jitted(layer, ones({2})), Values(2, 1 + layer.scale + std::max(call - 7, 0))));
    EXPECT_TRUE(near(jitted(capturing, ones({2})), Values(2, 1 + captured)));
  }
  EXPECT_EQ(jitted.statistics().direct_calls, 0);
  EXPECT_EQ(backend->compiled, 1);
}

TEST(DeviceJit, FitSeesALossChangeItsModule) {
  struct Switching : nn::Module {
    Parameter w = add_parameter("w", zeros({1}));
    mutable int calls = 0;
  } net;
  const auto loss = [](const Switching& n, const Tensor& x) { return sum(square(n.w * x - (++n.calls > 10 ? 3 : 2))); };
  optim::Sgd sgd(net.parameters(), {.lr = 0.5});  // Each step reaches the target.
  fit(jit(loss, net), {ones({20})}, sgd,
      {.batching = Batching::stochastic(), .epochs = 1, .progress = false, .device = test_device()});
  EXPECT_EQ(net.w.value().item(), 3);
}

TEST(DeviceJit, RefusesWhatWouldRunOnTheCpu) {
  const JitOptions options{.device = test_device()};
  static const CustomOp own = custom_op({.name = "own", .kernel = [](auto y, const auto& x) { y[0] = x[0][0]; }});
  EXPECT_REFUSED(jit([](const Tensor& x) { return own(x); }, options)(ones({1})), "the op own runs only on the CPU");
  const Parameter w = parameter(ones({2}));
  optim::Lbfgs lbfgs({w});
  const auto search = [](optim::Lbfgs& optimizer, const Parameter& p) { optimizer.step([&] { return sum(p * p); }); };
  EXPECT_REFUSED(jit(search, options)(lbfgs, w), "cannot run on a device, since it gives a closure");
  EXPECT_REFUSED(jit([](const Tensor& x) { return -x; }, options).profile(ones({2})), "has a device");
}

TEST(DeviceJit, GivesElementsToATensorThatTheFunctionStores) {
  Tensors seen;
  const OnDevice doubled([&](const Tensors& x) {
    seen.push_back(transpose(x[0] + 1));
    return Tensors{2 * x[0]};
  });
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(near(doubled({reshape(floats({1, 2, 3, 1.0 * call}), {2, 2})})[0], {2, 4, 6, 2.0 * call}));
    EXPECT_TRUE(near(seen.at(call), {2, 4, 3, call + 1.0}));
  }
}

TEST(DeviceJit, RunsNestedLoopsAndBranchesWithTheirGradients) {
  for (const std::uint64_t seed : {1, 4, 5, 8}) {
    const auto both = [seed](Control control) {
      return [=](const Tensors& x) {
        auto [value, gradients] =
            value_and_grad([&](const Tensors& at) { return sum(square(random_loops(seed, at, control))); })(x);
        gradients.push_back(value);
        return gradients;
      };
    };
    const Tensors x = random_loop_inputs(seed);
    EXPECT_TRUE(agree(OnDevice(both(Control::as_ops))(x), both(Control::unrolled)(x), 1e-9)) << seed;
  }
}

TEST(DeviceJit, DrawsChecksAndCheckpointsWithinALoop) {
  const auto walk = [](Rng& rng, const Tensor& x) {
    const auto noisy = [&](const Tensor& sample) {
      return iterate(
          3, [&](const Tensor& u) { return u + rand({2}, rng); }, sample);
    };
    return vmap(noisy)(x);
  };
  Rng first(1);
  Rng second(1);
  EXPECT_TRUE(near(jit(walk, {.device = test_device()})(first, zeros({2, 2})), walk(second, zeros({2, 2})), 1e-6));

  const OnDevice followed([](const Tensors& x) {
    const auto next = [&](const Tensor& i) { return take(x[0], i, 0); };
    return Tensors{while_loop([](const Tensor& i) { return i != 0; }, next, x[0][0], {.most_turns = 20})};
  });
  EXPECT_EQ(followed({tensor({2, 0, 1})})[0].item(), 0);
  EXPECT_REFUSED(followed({tensor({2, 0, 7})}), "index 7");
  EXPECT_REFUSED(followed({tensor({2, 2, 1})}), "after 20 turns");

  // d (1 + r)ⁿ / dr = n (1 + r)ⁿ⁻¹
  const OnDevice slope([](const Tensors& x) {
    return grad([](const Tensors& r) {
      return mean(iterate(
          1201, [&](const Tensor& u) { return u + u * r[0]; }, ones({2048}, f64)));
    })(x);
  });
  EXPECT_TRUE(near(slope({full({}, 1e-3, f64)})[0], {1201 * std::pow(1.001, 1200)}, 1e-10));
}

}  // namespace
}  // namespace pullback::test
