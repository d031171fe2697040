// A module's plain C++ members, stages that capture, and globals: each change gives the eager result.
#include "support/jit_checks.hpp"

namespace pullback::test {
namespace {

constexpr auto apply_layer = [](const auto& layer, const Tensor& x) { return layer(x); };

struct WarmingUp : nn::Layer {
  Tensor forward(const Tensor& x) const override { return ++steps > 100 ? 2 * x : x; }
  mutable int steps = 0;
};

TEST(JitMembers, ACounterInForwardCountsEachCall) {
  const WarmingUp alone;
  const nn::Sequential nested(relu, WarmingUp());
  const auto jitted = jit(apply_layer);
  for (int call = 1; call <= 300; ++call) {
    ASSERT_EQ(jitted(alone, ones({})).item(), call > 100 ? 2 : 1) << call;
    ASSERT_EQ(jitted(nested, ones({})).item(), call > 100 ? 2 : 1) << call;
  }
  EXPECT_EQ(alone.steps, 300);
}

TEST(JitMembers, ATensorThatForwardAssignsToHasItsElements) {
  struct Summing : nn::Layer {
    Tensor forward(const Tensor& x) const override { return total = total + x; }
    mutable Tensor total = zeros({});
  };
  const Summing layer;
  const auto jitted = jit(apply_layer);
  for (int call = 1; call <= 50; ++call) ASSERT_EQ(jitted(layer, ones({})).item(), call);
  EXPECT_EQ(layer.total.item(), 50);
}

struct Affine : nn::Layer {
  Tensor forward(const Tensor& x) const override { return scale * x + 2 * shift + last(x); }
  double scale = 1;
  Tensor shift = zeros({});
  nn::Activation last = relu;  // It is not registered.
};

struct Stacked : nn::Layer {
  Stacked() { layers.push_back(add_module("0", Affine())); }
  Tensor forward(const Tensor& x) const override { return layers[0](x); }
  std::vector<Affine> layers;
};

template <class Layer>
void expect_members_are_seen(const Layer& layer, Affine& changed) {
  const auto jitted = jit(apply_layer, {.machine_code = false});
  const auto expect_calls = [&](int calls, double expected) {
    for (int call = 0; call < calls; ++call) ASSERT_EQ(jitted(layer, scalar(-1)).item(), expected) << call;
  };
  expect_calls(1100, -1);
  changed.scale = 3;
  expect_calls(900, -3);
  changed.scale = 1;
  expect_calls(5, -1);
  for (const double shift : {1, 2, 3}) {
    changed.shift = {};  // The next tensor may take its address.
    changed.shift = full({}, shift, f32);
    expect_calls(5, 2 * shift - 1);
  }
  changed.last = nullptr;
  changed.last = +[](const Tensor& x) { return -x; };
  expect_calls(5, 6);
  changed.last = nullptr;
  changed.last = +[](const Tensor& x) { return x; };
  expect_calls(5, 4);
  EXPECT_GT(jitted.statistics().hits, 2000) << jitted;
}

TEST(JitMembers, ANumberATensorOrAnActivationMayChange) {
  Affine alone;
  expect_members_are_seen(alone, alone);
  Stacked stacked;
  expect_members_are_seen(stacked, stacked.layers[0]);
  const nn::Sequential stages{Affine()};
  expect_members_are_seen(stages, stages[0].as<Affine>());
}

TEST(JitMembers, ALayerMayBeGivenABias) {
  Rng rng{1};
  nn::Linear layer(1, 1, rng, {.bias = false});
  const auto jitted = jit(apply_layer);
  for (int call = 0; call < 5; ++call) EXPECT_EQ(jitted(layer, zeros({1})).item(), 0);
  layer.bias = parameter(ones({1}));
  EXPECT_EQ(jitted(layer, zeros({1})).item(), 1);
}

TEST(JitMembers, AreSeenBehindABaseClass) {
  Affine layer;
  const auto jitted = jit(apply_layer);
  for (const double scale : {1, 1, 1, 1, 1, 2, 3}) {
    layer.scale = scale;
    EXPECT_EQ(jitted(static_cast<const nn::Layer&>(layer), scalar(-1)).item(), -scale);
  }
  EXPECT_THAT(jitted.text(), HasSubstr("Pass it as its own class"));
}

TEST(JitStages, MayCapture) {
  double factor = 0;
  const auto scaled = [&](const Tensor& x) { return factor * x; };
  const nn::Sequential stages(relu, nn::Sequential(scaled));
  Affine unregistered;
  unregistered.last = scaled;
  const auto jitted = jit(apply_layer);
  for (int call = 0; call < 100; ++call) {
    factor = call < 50 ? 1 : call;
    ASSERT_EQ(jitted(stages, ones({})).item(), factor);
    ASSERT_EQ(jitted(unregistered, ones({})).item(), 1 + factor);
  }
  EXPECT_THAT(jitted.text(), HasSubstr("captures something"));
}

TEST(JitGlobals, AreSeenAtOnceUnderLargeOps) {
  static double factor;
  const auto jitted = jit([](const Tensor& x) { return factor * matmul(x, x); });
  const Tensor x = ones({200, 200});
  for (const double value : {1, 1, 1, 1, 1, 2, 2, 1}) {
    factor = value;
    EXPECT_EQ(jitted(x).at({0, 0}), 200 * value);
  }
}

// An audit takes the old results of large ops on constants, which it must not do once any of their inputs is new.
TEST(JitGlobals, AreSeenAtOnceThroughLargeOpsOnConstants) {
  static Tensor table, row;
  static double factor;
  static std::int64_t axis;
  constexpr auto weighted = [](const Tensor& x) {
    return matmul(x, cumsum(factor * table, axis) + 1) + broadcast_to(row, x.shape());
  };
  Rng rng{1};
  table = randn({200, 200}, rng);
  row = zeros({200});
  factor = 1;
  axis = 0;
  const std::vector<std::function<void()>> changes{
      [] { factor = 2; },
      [] { axis = 1; },
      [] { table = transpose(table); },
      [] {
        table = reshape(reshape(table, {-1}), {200, 200});
      },
      [] {
        table = slice_scatter(std::move(table), ones({1, 200}), 0, 199);
      },
      [] { row = slice_scatter(std::move(row), ones({1}), 0, 199); },
  };
  const Tensor x = randn({200, 200}, rng);
  for (const std::function<void()>& change : changes) {
    const auto fresh = jit(weighted);
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(fresh(x), weighted(x)));
    EXPECT_EQ(fresh.statistics().audits, 2);
    change();
    EXPECT_TRUE(same_bits(fresh(x), weighted(x)));
  }
}

TEST(JitCache, KeepsNoResultOfWhatOnlyTheFirstCallDid) {
  static Tensor table;
  table = {};
  const auto jitted = jit([](const Tensor& x) {
    if (!table.defined()) table = exp(cumsum(zeros({512, 512}), 0));
    return matmul(x, table);
  });
  const Tensor x = ones({512, 512});
  jitted(x);
  const std::size_t at_first = jitted.statistics().cache_bytes;
  EXPECT_EQ(jitted(x).at({0, 0}), 512);
  EXPECT_EQ(jitted.statistics().audits, 1);
  EXPECT_LE(jitted.statistics().cache_bytes, at_first - sizeof(float) * 512 * 512);
}

TEST(JitGlobals, OneThatChangesOnEveryCallIsNeverStale) {
  static int calls;
  calls = 0;
  const auto jitted = jit([](const Tensor& x) { return ++calls * x; });
  for (int call = 1; call < 20; ++call) EXPECT_EQ(jitted(ones({})).item(), call);
}

/// The least of (w − 1)² + β w² is at 1 / (1 + β).
struct Penalised : nn::Module {
  Parameter w = add_parameter("w", zeros({1}));
  double beta = 1;
};

TEST(JitFit, SeesAMemberThatACallbackSets) {
  Penalised net;
  optim::Sgd sgd(net.parameters(), {.lr = 0.125});
  const auto loss = [](const Penalised& n, const Tensor& x) { return sum(square(n.w - x) + n.beta * square(n.w)); };
  const auto anneal = [&](const Epoch& epoch) { net.beta = epoch.number < 130 ? 1 : 0; };
  fit(jit(loss, net), {ones({1})}, sgd, {.epochs = 250, .on_epoch = anneal, .progress = false});
  EXPECT_TRUE(near(net.w, {1}, 1e-6));
}

TEST(JitFit, SeesAGlobalThatACallbackSetsOrThatChangesBetweenRuns) {
  static double target;
  const auto loss = [](const Parameter& p, const Tensor& x) { return sum(square(p * x - target)); };
  const Parameter w = parameter(zeros({1}));
  optim::Sgd sgd({w}, {.lr = 0.5});  // Each step reaches the target.
  const auto jitted = jit(loss, w);
  const Dataset data{ones({20})};
  const auto move_target = [&](const Epoch& epoch) {
    EXPECT_EQ(epoch.loss, epoch.number % 5 == 1 ? 1.0 / 20 : 0);
    EXPECT_EQ(epoch.validation_loss, 0);
    if (epoch.number % 5 == 0) ++target;
  };
  target = 1;
  fit(jitted, data, sgd,
      {.batching = Batching::stochastic(),
       .epochs = 15,
       .validation = data,
       .on_epoch = move_target,
       .progress = false});
  EXPECT_GT(jitted.statistics().hits, 150);
  target = 7;
  fit(jitted, data, sgd, {.batching = Batching::stochastic(), .epochs = 1, .progress = false});
  EXPECT_EQ(w.value().item(), 7);
}

}  // namespace
}  // namespace pullback::test
