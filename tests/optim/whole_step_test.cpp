// A step updates every parameter or none.
#include "support/child_process.hpp"
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

/// It throws once it has updated a parameter whose gradient is negative.
class Fussy : public optim::Optimizer {
 public:
  explicit Fussy(const Parameters& parameters) : Optimizer(parameters, 1, {"total"}) {}

 private:
  void update(optim::Slot& slot, const Tensor& gradient) override {
    slot.buffers[0] = slot.buffers[0] + gradient;
    slot.parameter.assign(slot.parameter - gradient);
    if (gradient.item() < 0) throw Error("negative");
  }
};

TEST(WholeStep, ACustomRuleThatThrowsChangesNothing) {
  const auto step = [](optim::Optimizer& optimizer, const Tensor& x) {
    optimizer.step(sum(optimizer.parameters()[0] + x * optimizer.parameters()[1]).backward());
  };
  const auto jitted = jit(step);
  for (const bool is_jitted : {false, true}) {
    const Parameters both{parameter(floats({0})), parameter(floats({0}))};
    Fussy fussy(both);
    const auto take = [&](double x) { is_jitted ? jitted(fussy, floats({x})) : step(fussy, floats({x})); };
    for (int call = 0; call < 4; ++call) take(2);
    EXPECT_REFUSED(take(-1), "negative");
    EXPECT_TRUE(near(concat(values_of(both), 0), {-4, -8}));
    const optim::State state = fussy.state();
    EXPECT_TRUE(near(concat({state.at("0.total"), state.at("1.total")}, 0), {4, 8}));
    EXPECT_TRUE(near(state.at("0.steps"), {4}));
    EXPECT_TRUE(near(state.at("1.steps"), {4}));
  }
}

TEST(WholeStep, ARuleMustKeepItsBuffers) {
  class Forgetful : public optim::Optimizer {
   public:
    explicit Forgetful(const Parameters& parameters) : Optimizer(parameters, 1, {"total"}) {}

   private:
    void update(optim::Slot& slot, const Tensor& gradient) override {
      slot.parameter.assign(slot.parameter - gradient);
      slot.buffers.clear();
    }
  };
  const Parameter w = parameter(floats({3}));
  Forgetful forgetful({w});
  EXPECT_REFUSED(forgetful.step(sum(w).backward()), "one tensor in slot.buffers for each");
  EXPECT_TRUE(near(w, {3}));
  EXPECT_TRUE(near(forgetful.state().at("0.total"), {0}));
}

TEST(WholeStep, AReplayFollowsAnOptimizerThatWasMoved) {
  const Parameter w = parameter(floats({0}));
  const auto step = jit([](optim::Sgd& sgd) { sgd.step(sum(sgd.parameters()[0]).backward()); });
  auto first = std::make_unique<optim::Sgd>(Parameters{w}, optim::SgdOptions{.lr = 1, .momentum = 0.5});
  for (int call = 0; call < 2; ++call) step(*first);
  optim::Sgd second = std::move(*first);
  first.reset();
  second.set_lr(2);
  step(second);
  EXPECT_TRUE(near(w, {-(1 + 1.5 + 2 * 1.75)}));
  EXPECT_EQ(step.statistics().traces, 1);
}

TEST(WholeStep, ALoopUnderJitRefusesAStep) {
  const Parameter w = parameter(floats({1}));
  optim::Sgd sgd({w});
  const auto looping = jit([](optim::Sgd& optimizer, const Tensor& start) {
    const auto body = [&](const Tensor& x) {
      optimizer.step(sum(x * optimizer.parameters()[0]).backward());
      return x;
    };
    return iterate(3, body, start);
  });
  EXPECT_REFUSED(looping(sgd, floats({1})), "iterate: ");
  EXPECT_TRUE(near(w, {1}));
}

TEST(WholeStep, AReplayIsUndoneIfItsCustomRuleThrows) {
  const nn::BatchNorm norm(1);
  const Parameter scale = parameter(floats({1}));
  optim::Adam adam(norm.parameters());
  Fussy fussy({scale});
  Rng rng{1};
  const auto step = jit([](const nn::BatchNorm& layer, optim::Adam& first, Fussy& second, Rng& noise, const Tensor& x) {
    const Gradients gradients = (sum(exp(layer(randn({4, 1}, noise)))) + sum(x * second.parameters()[0])).backward();
    first.step(gradients);
    second.step(gradients);
  });
  const auto everything = [&] {
    Tensors all{scale * 1, tensor({rng.state()[1]})};
    for (const auto& state : {norm.state(), adam.state()}) {
      for (const auto& entry : state) all.push_back(entry.second * 1);
    }
    return all;
  };
  for (int call = 0; call < 4; ++call) step(norm, adam, fussy, rng, floats({1}));
  const Tensors before = everything();
  EXPECT_REFUSED(step(norm, adam, fussy, rng, floats({-1})), "negative");
  EXPECT_TRUE(same_bits(everything(), before));
}

#ifdef PULLBACK_HAS_FORK
TEST(WholeStep, RunningOutOfMemoryChangesNothing) {
  if (!can_limit_memory) GTEST_SKIP();
  for (const bool is_by_rows : {false, true}) {
    const int status = in_child([&] {
      set_threads(1);
      const Parameter small = parameter(zeros({1}));
      const Parameter large = parameter(zeros({1 << 15, 1 << 10}));
      optim::Sgd sgd({small, large}, {.lr = 1});
      const Gradients gradients = (sum(small) + sum(is_by_rows ? take(large, tensor({0}), 0) : large)).backward();
      const Tensor snapshot = large;  // So that the step needs an array of 128 MiB.
      limit_new_memory(32 << 20);
      try {
        sgd.step(gradients);
      } catch (const std::exception&) {
        if (small.value().item() == 0 && sgd.state().at("0.steps").item() == 0) return;
      }
      throw Error("a parameter has moved");
    });
    EXPECT_EQ(status, 0) << is_by_rows;
  }
}
#endif

}  // namespace
}  // namespace pullback::test
