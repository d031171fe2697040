// Each way in which a trace could go out of date gives the eager result or an error.
#include <thread>

#include "support/jit_checks.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

struct Scaled : nn::Layer {
  explicit Scaled(Rng& rng)
      : first(add_module("first", nn::Linear(2, 2, rng))),
        drop(add_module("drop", nn::Dropout(0.5, rng))),
        activation(add_module("activation", nn::Activation(tanh))),
        shift(add_buffer("shift", zeros({2}))) {}

  Tensor forward(const Tensor& x) const override { return activation(drop(first(x))) * scale + shift.value(); }

  nn::Linear first;
  nn::Dropout drop;
  nn::Activation activation;
  nn::Buffer shift;
  double scale = 1;
};

constexpr auto descend = [](const Scaled& net, optim::Optimizer& optimizer, const Tensor& x, double weight) {
  const Tensor loss = weight * sum(square(net(x)));
  optimizer.step(loss.backward());
  return loss.detach();
};

struct Training {
  Rng rng{1};
  Scaled net{rng};
  optim::Adam adam{net.parameters(), {.lr = 0.05}};
  Tensor x = randn({3, 2}, rng);
  double weight = 1;
};

// An audit that found the change would throw.
void expect_seen(const std::function<void(Training&)>& change) {
  const auto jitted = jit(descend);
  Training eager, replayed;
  for (int call = 1; call < 12; ++call) {
    if (call == 9) {
      change(eager);
      change(replayed);
    }
    EXPECT_TRUE(same_bits(jitted(replayed.net, replayed.adam, replayed.x, replayed.weight),
                          descend(eager.net, eager.adam, eager.x, eager.weight)))
        << call;
  }
  EXPECT_TRUE(same_bits(values_of(replayed.net.parameters()), values_of(eager.net.parameters())));
  EXPECT_LE(jitted.statistics().direct_calls, 3);  // One before each trace.
}

TEST(JitSees, AChangedMember) {
  expect_seen([](Training& t) { t.net.scale = 2; });
}

TEST(JitSees, AChangedNumber) {
  expect_seen([](Training& t) { t.weight = 3; });
}

TEST(JitSees, AChangedShapeOrLayout) {
  expect_seen([](Training& t) { t.x = randn({5, 2}, t.rng); });
  expect_seen([](Training& t) { t.x = transpose(randn({2, 3}, t.rng)); });
  expect_seen([](Training& t) { t.net.shift.assign(broadcast_to(full({}, 2.0), {2})); });
}

TEST(JitSees, AChangedMode) {
  expect_seen([](Training& t) { t.net.eval(); });
  expect_seen([](Training& t) { t.net.drop.eval(); });
}

TEST(JitSees, AChangedDType) {
  expect_seen([](Training& t) { t.net.to(f64); });
}
TEST(JitSees, AFrozenParameter) {
  expect_seen([](Training& t) { t.net.first.bias.freeze(); });
}

TEST(JitSees, AReplacedPart) {
  expect_seen([](Training& t) { t.net.first.weight = parameter(eye(2)); });
  expect_seen([](Training& t) { t.net.activation = sigmoid; });
  expect_seen([](Training& t) { t.net.drop = nn::Dropout(0.1, t.rng); });
  expect_seen([](Training& t) { t.net.shift = nn::Buffer(ones({2})); });
}

TEST(JitSees, ANewGroup) {
  expect_seen([](Training& t) { t.adam.add_group({t.net.first.bias}, {.lr = 0.5, .weight_decay = 1}); });
}

TEST(JitSees, AStepThatOneParameterTookAlone) {
  expect_seen([](Training& t) { t.adam.step(sum(t.net.first.bias).backward()); });
}

TEST(JitSees, ALoadedCheckpoint) {
  const ScratchFolder folder;
  Training other;
  for (int step = 0; step < 3; ++step) descend(other.net, other.adam, other.x + 1, 2);
  other.net.shift.assign(ones({2}));
  save_checkpoint(folder.path("run"), {.model = &other.net, .optimizer = &other.adam});
  expect_seen([&](Training& t) { load_checkpoint(folder.path("run"), {.model = &t.net, .optimizer = &t.adam}); });
}

TEST(JitSees, AnotherModuleAtTheSameAddress) {
  const auto pooled = jit([](const nn::Layer& layer, const Tensor& x) { return layer(x); });
  for (const std::int64_t side : {2, 3, 6})
    EXPECT_EQ(pooled(nn::MaxPool2d(side), ones({1, 1, 6, 6})).size(), 36 / side / side);
}

TEST(JitSees, ArgumentsThatAreTheSame) {
  const auto slope = jit([](const Tensor& a, const Tensor& b) { return (a * b * b).backward()[a]; });
  const Tensor x = variable(scalar(2)), y = variable(scalar(3));
  EXPECT_EQ(slope(x, x).item(), 12);
  EXPECT_EQ(slope(x, y).item(), 9);
  EXPECT_EQ(slope(y, y).item(), 27);

  const auto sum_of = jit([](const Parameter& p, const Tensor& other) { return (p * other).backward()[p]; });
  const Parameter w = parameter(scalar(5));
  EXPECT_EQ(sum_of(w, w.value()).item(), 10);
  EXPECT_EQ(sum_of(w, y).item(), 3);

  const auto are_equal = jit([](Rng& a, Rng& b) { return rand({}, a) == rand({}, b); });
  Rng first{1}, second{1};
  EXPECT_EQ(are_equal(first, second).item(), 1);
  EXPECT_EQ(are_equal(first, first).item(), 0);
}

TEST(JitSees, AnArgumentThatWasAlsoAConstant) {
  static const Tensor constant = tensor({1.0, 2.0});
  const auto difference = jit([](const Tensor& x) { return sum(x - constant); });
  for (int call = 0; call < 2; ++call) EXPECT_EQ(difference(constant).item(), 0);
  EXPECT_EQ(difference(constant * 2).item(), 3);
}

TEST(JitSees, TheThreadsModes) {
  const auto made = jit([](const Parameter& w) { return std::pair(w * 2, zeros({})); });
  const Parameter w = parameter(ones({}));
  EXPECT_TRUE(made(w).first.tracked());
  const NoGrad no_grad;
  EXPECT_FALSE(made(w).first.tracked());
  const DefaultDType wide(f64);
  EXPECT_EQ(made(w).second.dtype(), f64);
}

TEST(JitSees, TheValuesOfGlobalParametersAndBuffers) {
  static const Parameter w = parameter(scalar(1));
  static const nn::Buffer total(scalar(0));
  total.assign(scalar(0));
  const auto add = jit([] { total.assign(total.value() + w); });
  for (const double value : {1, 2, 4, 8}) {
    w.assign(scalar(value));
    add();
  }
  EXPECT_EQ(total.value().item(), 15);
}

/// Calls it until an audit has found a change, and returns what that threw.
std::string error_of_audit(const std::function<void()>& call) {
  return error_from([&] {
    for (int calls = 0; calls < 10'000'000; ++calls) call();
  });
}

// The change comes after call 2, which is audited, and call 3, which is not.
TEST(JitAudit, FindsAChangedGlobalAndThenCallsTheFunction) {
  static double factor;
  static Tensor table;
  for (const bool changes_table : {false, true}) {
    factor = 2;
    table = ones({1000});
    const auto scaled = jit([](const Tensor& x) { return sum(x * table) * factor; });
    for (int call = 1; call <= 3; ++call) EXPECT_EQ(scaled(ones({})).item(), 2000);
    changes_table ? void(table = table * 2) : void(factor = 4);
    EXPECT_THAT(error_of_audit([&] { scaled(ones({})); }), HasSubstr("the function does not do what it did"));
    for (const double value : {1, 1, 1, 1, 2}) {
      factor = value;
      table = ones({1000});
      EXPECT_EQ(scaled(ones({})).item(), 1000 * value);
    }
  }
}

TEST(JitAudit, ChangesNothingWhenItThrows) {
  static double weight;
  weight = 1;
  Training t;
  const auto step = jit([](const Scaled& net, optim::Adam& adam, const Tensor& x) { descend(net, adam, x, weight); });
  for (int call = 0; call < 5; ++call) step(t.net, t.adam, t.x);
  weight = 2;
  Tensor before;
  const auto call = [&] {
    before = t.net.first.weight.value().detach() * 1;
    step(t.net, t.adam, t.x);
  };
  EXPECT_THAT(error_of_audit(call), HasSubstr("such as a global"));
  EXPECT_TRUE(same_bits(t.net.first.weight, before));
}

TEST(JitRefuses, ToReadWhatVaries) {
  const Parameter w = parameter(ones({1}));
  const nn::Buffer buffer(ones({1}));
  Rng rng{1};
  static Rng global{1};
  EXPECT_REFUSED(jit([](const Tensor& x) { return sum(x).item() > 0 ? x : -x; })(ones({2})), "use compile");
  EXPECT_REFUSED(jit([](const Parameter& p) { return scalar(p.value().item()); })(w), "use compile");
  EXPECT_REFUSED(jit([](const Parameter& p) { return tensor(p.value().to_vector<float>()); })(w), "use compile");
  EXPECT_REFUSED(jit([](const nn::Buffer& b) { return scalar(b.value().at({0})); })(buffer), "use compile");
  EXPECT_REFUSED(jit([](Rng& r) { return full({}, r() % 2); })(rng), "reads random bits");
  EXPECT_REFUSED(jit([] { return rand({}, global); })(), "Pass it as an argument");
  EXPECT_REFUSED(jit([](const Parameter& p) {
                   Gradients gradients = sum(p).backward();
                   return optim::clip_grad_norm(gradients, 1) > 5 ? p * 0 : p * 1;
                 })(w),
                 "the number that clip_grad_norm returns");
  EXPECT_EQ(rng.state()[1], 0);
  EXPECT_EQ(jit([] { return scalar(sum(arange(4)).item()); })().item(), 6);
}

TEST(JitCallsTheFunctionItself, IfItStoresATensorWhichThenHasItsElements) {
  static Tensor total;
  static Tensors seen;
  total = zeros({});
  seen.clear();
  const auto add = jit([](const Tensor& x) {
    seen.insert(seen.end(), {x, transpose(outer(x, 2 * x))});
    total = total + sum(x);
    return -total;
  });
  for (int call = 1; call <= 4; ++call) EXPECT_EQ(add(floats({1, 1.0 * call})).item(), -call * (call + 3) / 2);
  EXPECT_EQ(total.item(), 14);
  ASSERT_EQ(seen.size(), 8);
  EXPECT_TRUE(near(seen[0], {1, 1}));
  EXPECT_TRUE(near(seen[1], {2, 2, 2, 2}));
  EXPECT_TRUE(near(seen[7], {2, 8, 8, 32}));
  EXPECT_THAT(add.text(), HasSubstr("stores a tensor"));
}

TEST(JitRefuses, ABackwardPassThroughATensorThatItsTraceStored) {
  static Tensor kept;
  const Parameter w = parameter(full({}, 2));
  jit([](const Parameter& p) { kept = exp(p * p - 4); })(w);
  EXPECT_EQ(kept.item(), 1);
  EXPECT_REFUSED(kept.backward(), "released");
}

TEST(JitCallsTheFunctionItself, IfAReplayCouldNotRepeatIt) {
  Training eager, replayed;
  const auto scheduled = [](const Scaled& net, optim::Optimizer& optimizer, const Tensor& x) {
    optimizer.set_lr(optimizer.lr() / 2);
    return descend(net, optimizer, x, 1);
  };
  const auto both_modes = [](const Scaled& net, const Tensor& x) {
    const Tensor noisy = net(x);
    net.eval();
    const Tensor plain = net(x);
    net.train();
    return noisy + plain;
  };
  const auto first = jit(scheduled);
  const auto second = jit(both_modes);
  for (int call = 0; call < 5; ++call) {
    EXPECT_TRUE(same_bits(first(replayed.net, replayed.adam, replayed.x), scheduled(eager.net, eager.adam, eager.x)));
    EXPECT_TRUE(same_bits(second(replayed.net, replayed.x), both_modes(eager.net, eager.x)));
  }
  EXPECT_THAT(first.text(), HasSubstr("4 direct calls, since the function reads an optimizer's rate"));
  EXPECT_THAT(second.text(), HasSubstr("changes a module's mode"));
}

TEST(JitCallsTheFunctionItself, IfAPassGoesOnThroughAnArgument) {
  const Parameter w = parameter(scalar(3));
  const auto slope = jit([](const Parameter& p, const Tensor& h) { return (p * h).backward()[p]; });
  EXPECT_EQ(slope(w, square(w)).item(), 27);
  EXPECT_EQ(jit([](const Parameter& p, const Tensor& h) { return grad(p * h, p.value()); })(w, square(w)).item(), 27);
}

TEST(JitCallsTheFunctionItself, IfAPassCouldStopAtAResult) {
  const Tensor x = variable(scalar(3));
  const auto [h, y] = jit([](const Tensor& t) {
    const Tensor inner = 2 * t;
    return std::pair{inner, square(inner)};
  })(x);
  EXPECT_EQ(grad(y + h, h).item(), 13);
  const auto [v, z] = jit([](const Tensor& t) {
    const Tensor own = variable(t);
    return std::pair{own, square(own)};
  })(scalar(3));
  EXPECT_EQ(grad(z, v).item(), 6);
}

TEST(JitCallsTheFunctionItself, IfItReadsAGeneratorsState) {
  const auto counted = jit([](Rng& rng) {
    const Tensor drawn = rand({}, rng);
    return 0 * drawn + rng.state()[1];
  });
  Rng rng;
  for (int call = 1; call < 8; ++call) EXPECT_EQ(counted(rng).item(), call);
}

/// Counts its steps in a buffer, and refuses the third.
struct Counting : optim::Optimizer {
  Counting(const Parameter& w, nn::Buffer steps) : Optimizer({w}, 1), count(std::move(steps)) {}
  void update(optim::Slot&, const Tensor&) override {
    if (count.value().item() == 2) throw Error("enough");
    count.assign(count.value() + 1);
  }
  nn::Buffer count;
};

TEST(JitCallsTheFunctionItself, IfItGoesOnAfterACustomOptimizersStep) {
  const Parameter w = parameter(scalar(1)), v = parameter(scalar(1));
  struct Counter : nn::Module {
    nn::Buffer steps = add_buffer("steps", scalar(0));
  } counter;
  Counting custom(w, counter.steps);
  optim::Sgd sgd({v}, {.lr = 1});
  const auto reading = jit([](const Parameter& p, Counting& optimizer, const nn::Buffer& count) {
    optimizer.step(square(p).backward());
    return count.value() + 0;
  });
  for (int call = 1; call < 3; ++call) EXPECT_EQ(reading(w, custom, counter.steps).item(), call);
  const auto both = jit([](const Parameter& p, const Parameter& q, Counting& first, optim::Sgd& second) {
    const Gradients gradients = (p + q).backward();
    first.step(gradients);
    second.step(gradients);
  });
  EXPECT_REFUSED(both(w, v, custom, sgd), "enough");
  EXPECT_EQ(v.value().item(), 1);
}

TEST(Jit, GivesNoGradientToWhatIsOnlyRead) {
  const Parameter student = parameter(scalar(3)), teacher = parameter(scalar(1));
  const auto loss = jit([](const Parameter& s, const Parameter& t) { return square(s - (2 * t).detach()); });
  for (int call = 0; call < 3; ++call) {
    const Gradients gradients = loss(student, teacher).backward();
    EXPECT_EQ(gradients[student].item(), 2);
    EXPECT_FALSE(gradients.contains(teacher));
  }
  EXPECT_EQ(loss.statistics().direct_calls, 0);
}

TEST(Jit, RefusesATestOfTheClippedNorm) {
  const Parameter w = parameter(scalar(1));
  optim::Sgd sgd({w});
  const auto step = jit([](const Parameter& p, optim::Sgd& optimizer) {
    Gradients gradients = square(p).backward();
    if (!std::isnan(optim::clip_grad_norm(gradients, 1))) optimizer.step(gradients);
  });
  EXPECT_REFUSED(step(w, sgd), "clip_grad_norm");
  const auto skipping = jit([](const Parameter& p, optim::Sgd& optimizer) {
    Gradients gradients = square(p).backward();
    const auto norm = optim::clip_grad_norm(gradients, 1);
    if (std::isfinite(norm) && norm > 100) return;
    optimizer.step(gradients);
  });
  EXPECT_REFUSED(skipping(w, sgd), "clip_grad_norm");
  EXPECT_EQ(w.value().item(), 1);
}

TEST(Jit, SeesAllOfEachArgument) {
  struct Scaling {
    Tensor x;
    nn::Linear layer;  // It has no default.
    std::vector<int> factors;
    auto begin() const { return factors.begin(); }
    auto end() const { return factors.end(); }
  };
  const auto f = [](const Scaling& s, const char* text, const ConvOptions& conv, const AttentionOptions& attention,
                    const std::vector<bool>& flags) {
    return s.layer(s.x) * *s.begin() + (text != nullptr ? text[1] : 0) + conv.stride.width +
           attention.scale.value_or(0) + (flags[0] ? 1 : 0) + s.x.name().size();
  };
  const auto jitted = jit(f);
  Rng rng;
  Scaling s{ones({1}), nn::Linear(1, 1, rng), {2}};
  const char* text = "sum";
  ConvOptions conv;
  AttentionOptions attention;
  std::vector<bool> flags{true};
  const std::vector<std::function<void()>> changes{
      [&] { s.x = s.x + 1; },        [&] { s.x = s.x.named("x"); }, [&] { s.layer = nn::Linear(1, 1, rng); },
      [&] { s.factors[0] = 3; },     [&] { text = "sin"; },         [&] { text = nullptr; },
      [&] { conv.stride = {1, 2}; }, [&] { attention.scale = 4; },  [&] { flags[0] = false; }};
  for (const auto& change : changes) {
    for (int call = 0; call < 4; ++call) static_cast<void>(jitted(s, text, conv, attention, flags));
    change();
    EXPECT_TRUE(same_bits(jitted(s, text, conv, attention, flags), f(s, text, conv, attention, flags)));
  }
}

TEST(JitCallsTheFunctionItself, UntilItsStaticCustomOpIsDefined) {
  const auto doubled = jit([](const Tensor& x) {
    static const CustomOp twice =
        custom_op({.name = "twice", .kernel = [](auto y, const auto& in) { y[0] = 2 * in[0][0]; }});
    return twice(x);
  });
  for (const double x : {1, 2, 3, 4}) EXPECT_EQ(doubled(scalar(x)).item(), 2 * x);
  EXPECT_GE(doubled.statistics().hits, 2);
}

TEST(JitCache, IsBoundedAndStopsTracingWhatNeverRepeats) {
  const auto scaled = jit([](const Tensor& x, int factor) { return x * factor; }, {.cache_bytes = 50'000});
  for (int factor = 0; factor < 500; ++factor) EXPECT_EQ(scaled(ones({}), factor).item(), factor);
  EXPECT_LE(scaled.statistics().cache_bytes, 50'000);
  EXPECT_LT(scaled.statistics().traces, 80);
  EXPECT_THAT(scaled.text(), HasSubstr("too many signatures were new"));
}

TEST(JitCache, CountsWhatEachThreadKeeps) {
  const ThreadCount one(1);
  constexpr std::size_t limit = 10 << 20;
  const auto layered = [](const Tensor& x) { return sum(cumsum(cumsum(exp(x), 0), 0)); };
  const auto jitted = jit(layered, {.cache_bytes = limit});
  const Tensor x = zeros({512, 1024}) + linspace(0, 1, 1024).to(f32);
  release_cached_memory();
  const std::size_t before = kernels::pool_usage().reserved_bytes;
  jitted(x);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&] {
        for (int call = 0; call < 12; ++call) jitted(x);
      });
    }
  }
  EXPECT_LE(jitted.statistics().cache_bytes, limit);
  release_cached_memory();
  EXPECT_LE(kernels::pool_usage().reserved_bytes, before + limit + limit / 4);
}

TEST(Jit, TakesAndReturnsContainersAndStructs) {
  struct Spring {
    double stiffness;
    Tensor rest;
  };
  struct Pull {
    Tensor force;
    std::int64_t count;
    std::optional<Tensor> none;
  };
  const auto pull = jit([](const Spring& spring, std::span<const Tensor> ends,
                           const std::map<std::string, Tensor>& more, std::string_view name) {
    return Pull{
        spring.stiffness * (ends[0] + ends[1] - spring.rest) + more.at(std::string(name)), std::ssize(ends), {}};
  });
  for (const double k : {1, 1, 2, 1}) {
    const std::array ends{scalar(3 * k), scalar(4)};
    const Pull found = pull(Spring{k, scalar(k)}, std::span<const Tensor>(ends),
                            nn::State{{"a", scalar(10)}, {"b", scalar(20)}}, k == 1 ? "a" : "b");
    EXPECT_EQ(found.force.item(), k * (2 * k + 4) + 10 * k);
    EXPECT_EQ(found.count, 2);
  }
  EXPECT_EQ(pull.statistics().traces, 2);
}

}  // namespace
}  // namespace pullback::test
