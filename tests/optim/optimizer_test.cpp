#include <cmath>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

/// A gradient of `slope` for every element of each parameter.
Gradients constant_gradients(const Parameters& parameters, double slope) {
  Gradients gradients;
  for (const Parameter& p : parameters) gradients.set(p, full(p.shape(), slope, p.dtype()));
  return gradients;
}

TEST(Sgd, FollowsTheMomentumFormulas) {
  for (const bool nesterov : {false, true}) {
    const Parameter p = parameter(scalar(1));
    optim::Sgd sgd({p}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = nesterov});
    double value = 1, velocity = 0;
    for (int i = 0; i < 5; ++i) {
      sgd.step(square(p).backward());
      const double g = 2 * value + 0.01 * value;
      velocity = 0.9 * velocity + g;
      value -= 0.1 * (nesterov ? g + 0.9 * velocity : velocity);
      EXPECT_NEAR(p.value().item(), value, 1e-15);
    }
  }
}

TEST(Adam, EachParameterMovesByTheRateOnTheFirstStep) {
  const Parameters parameters{parameter(floats({1})), parameter(floats({1}))};
  optim::Adam(parameters, {.lr = 0.1}).step(constant_gradients(parameters, 1));
  for (const Parameter& p : parameters) EXPECT_TRUE(near(p, {0.9}, 1e-6));
}

TEST(AdamW, DecaysWithoutAGradient) {
  const Parameter w = parameter(floats({1}));
  optim::AdamW({w}, {.lr = 0.001, .weight_decay = 0.1}).step(constant_gradients({w}, 0));
  EXPECT_TRUE(near(w, {0.9999}, 1e-7));
}

TEST(Optimizer, MomentsNeverGoSubnormal) {
  const Parameter p = parameter(floats({1}));
  optim::Adam adam({p}, {.beta2 = 0.9});
  optim::Sgd sgd({p}, {.momentum = 0.9});
  for (optim::Optimizer* optimizer : std::array<optim::Optimizer*, 2>{&adam, &sgd}) {
    for (int i = 0; i < 5000; ++i) {
      optimizer->step(constant_gradients({p}, i == 0 ? 1 : 0));
      for (const auto& [name, value] : optimizer->state())
        ASSERT_NE(std::fpclassify(static_cast<float>(value.item())), FP_SUBNORMAL) << name;
    }
  }
}

TEST(Optimizer, UpdatesARepeatedParameterOnceAndAnUnusedOneNever) {
  const Parameter used = parameter(floats({1})), unused = parameter(floats({1}));
  optim::Sgd sgd({used, used, unused}, {.lr = 0.25, .momentum = 0.5, .weight_decay = 1});
  sgd.step(constant_gradients({used}, 1));
  EXPECT_TRUE(near(used, {0.5}));
  EXPECT_TRUE(near(unused, {1}));
  EXPECT_TRUE(near(sgd.state().at("1.steps"), {0}));
  EXPECT_REFUSED(sgd.step(Gradients()), "none of the optimizer's 2 parameters has a gradient");
}

TEST(Optimizer, NeverChangesAValueThatIsHeld) {
  const Tensor start = ones({100});
  const Parameter p = parameter(start);
  optim::Sgd sgd({p}, {.lr = 1, .momentum = 0.5});
  sgd.step(constant_gradients({p}, 1));
  const Tensor view = slice(p, 0, 0, 1).detach();
  const optim::State state = sgd.state();
  sgd.step(constant_gradients({p}, 1));
  EXPECT_TRUE(same_bits(start, ones({100})));
  EXPECT_TRUE(near(view, {0}));
  EXPECT_TRUE(same_bits(state.at("0.momentum_buffer"), ones({100})));
}

TEST(Optimizer, ResumesFromItsState) {
  const Parameter a = parameter(floats({1, 2}));
  optim::Adam first({a}, {.lr = 0.1});
  first.step(sum(square(a)).backward());
  const Parameter b = a.clone();
  optim::Adam second({b});
  second.load_state(first.state());
  first.step(sum(square(a)).backward());
  second.step([&] { return sum(square(b)); });
  EXPECT_TRUE(same_bits(a, b));
  EXPECT_REFUSED(optim::Sgd({a}).load_state(first.state()), "extra: 0.exp_avg");
}

TEST(Optimizer, RefusesImpossibleSettings) {
  const Parameter p = parameter(floats({1}));
  EXPECT_REFUSED(optim::Sgd({p}, {.lr = -1}), "lr must be finite and not negative");
  EXPECT_REFUSED(optim::Sgd({p}, {.nesterov = true}), "nesterov needs a momentum");
  EXPECT_REFUSED(optim::Adam({p}, {.beta1 = 1}), "beta1 must be in [0, 1)");
  EXPECT_REFUSED(optim::Adam({}), "empty");
}

TEST(Clipping, DoesNotOverflow) {
  const Parameter p = parameter(zeros({2}));
  Gradients gradients;
  gradients.set(p, floats({3e20, 4e20}));
  EXPECT_NEAR(optim::clip_grad_norm(gradients, 1), 5e20, 1e14);
  EXPECT_TRUE(near(gradients[p], {0.6, 0.8}, 1e-6));
  optim::clip_grad_value(gradients, 0.75);
  EXPECT_TRUE(near(gradients[p], {0.6, 0.75}, 1e-6));
}

TEST(Lbfgs, BacksAwayFromWhereTheLossIsNotFiniteAndResumes) {
  const auto closure_for = [](const Parameter& p) { return [=] { return sum(floats({100, 3}) * p - log(p)); }; };
  const Parameter a = parameter(tensor({0.3, 2.0}));
  optim::Lbfgs first({a}, {.max_iter = 3, .tolerance_change = 0});
  first.step(closure_for(a));
  const Parameter b = a.clone();
  optim::Lbfgs second({b}, {.max_iter = 3, .tolerance_change = 0});
  second.load_state(first.state());
  for (int i = 0; i < 15; ++i) {
    first.step(closure_for(a));
    second.step(closure_for(b));
    EXPECT_TRUE(same_bits(a, b));
  }
  EXPECT_TRUE(near(a, {0.01, 1.0 / 3}, 1e-6));
  EXPECT_REFUSED(first.step(closure_for(a)().backward()), "call step(closure)");
}

/// Moves against the sign of a running mean of the gradient. It uses only public names.
class SignDescent : public optim::Optimizer {
 public:
  explicit SignDescent(const Parameters& parameters) : Optimizer(parameters, 0.125, {"mean"}) {}

 private:
  void update(optim::Slot& slot, const Tensor& gradient) override {
    slot.buffers[0] = (slot.buffers[0] + gradient) / 2;
    slot.parameter.assign(slot.parameter - slot.lr * sign(slot.buffers[0]));
  }
};

TEST(Optimizer, OneFromOutsideWorksWithEveryBatching) {
  for (const auto& [batching, steps] :
       {std::pair{Batching::stochastic(), 10}, {Batching::mini_batch(2), 6}, {Batching::full(), 2}}) {
    const Parameter p = parameter(floats({0}));
    SignDescent descent({p});
    fit([&](const Tensor& y) { return mean(square(y - p)); }, {full({5}, 9)}, descent,
        {.batching = batching, .epochs = 2, .progress = false});
    EXPECT_TRUE(near(p, {0.125 * steps}));
    EXPECT_FALSE(descent.state().at("0.mean").tracked());
  }
}

TEST(Schedules, FollowTheirFormulas) {
  EXPECT_DOUBLE_EQ(optim::exponential_decay(0.5)(3), 0.125);
  EXPECT_DOUBLE_EQ(optim::inverse_time_decay(0.5)(6), 0.25);
  EXPECT_DOUBLE_EQ(optim::step_decay(3, 0.5)(8), 0.25);
  EXPECT_DOUBLE_EQ(optim::cosine_decay(10, 0.2)(5), 0.6);
  EXPECT_DOUBLE_EQ(optim::warm_up(4, 0.2)(2), 0.6);
  EXPECT_DOUBLE_EQ(optim::warm_up(4, 0.2, optim::exponential_decay(0.5))(5), 0.5);
}

}  // namespace
}  // namespace pullback::test
