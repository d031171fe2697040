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

TEST(Optimizer, GivesEachParameterItsOwnStateInAnyOrder) {
  for (const char* name : {"", "b"}) {
    const Parameter a = parameter(floats({1})), b = parameter(floats({5}), name);
    optim::Sgd first({a, b}, {.lr = 0, .momentum = 0.5}), second({b, a}, {.momentum = 0.5});
    first.step(sum(a + 3 * b).backward());
    second.load_state(first.state());
    EXPECT_TRUE(near(second.state().at("0.momentum_buffer"), {3}));
    EXPECT_REFUSED(optim::Sgd({a, parameter(floats({1}), "c")}, {.momentum = 0.5}).load_state(first.state()),
                   "no parameter named c");
  }
}

TEST(Optimizer, LoadsAStateThatHasNoNames) {
  optim::Sgd sgd({parameter(floats({1}))}, {.momentum = 0.5});
  sgd.load_state({{"lr", scalar(0.5)}, {"0.steps", full({}, 3, i64)}, {"0.momentum_buffer", floats({7})}});
  EXPECT_TRUE(near(sgd.state().at("0.momentum_buffer"), {7}));
  EXPECT_EQ(sgd.lr(), 0.5);
}

TEST(Optimizer, AGroupThatIsAddedInAWarmUpGetsTheRateAskedFor) {
  for (const double first : {0.001, 0.0}) {
    const Parameter a = parameter(floats({0})), b = parameter(tensor({0.0}));
    optim::Sgd sgd({a}, {.lr = 0.1});
    sgd.set_lr(first);
    sgd.add_group({b}, {.lr = 0.5});
    for (const auto& [lr, moved] : {std::pair{first, 0.5}, {0.05, 0.5}, {0.1, 0.5}, {0.01, 0.05}, {0.1, 0.5}}) {
      sgd.set_lr(lr);
      b.assign(tensor({0.0}));
      sgd.step(sum(b).backward());
      EXPECT_TRUE(near(b, {-moved}, 1e-14)) << lr;
    }
  }
}

// With a steady gradient, the steps of these three do not depend on its size.
TEST(Optimizer, AGroupKeepsItsRatioAtEachNewPeakOfTheRate) {
  const Parameter a = parameter(zeros({}, f64)), b = a.clone();
  const auto with_group = [&] {
    auto sgd = std::make_unique<optim::Sgd>(Parameters{a}, optim::SgdOptions{.lr = 1});
    sgd->add_group({b}, {.lr = 10});
    return sgd;
  };
  auto sgd = with_group();
  for (const double lr : {1, 2, 4, 8, 1, 8}) {
    sgd->set_lr(lr);
    sgd->step((a + b).backward());
    EXPECT_EQ(b.value().item(), 10 * a.value().item()) << lr;
    const optim::State saved = sgd->state();
    sgd = with_group();
    sgd->load_state(saved);
  }
}

TEST(Optimizer, TakesGradientsWhoseSquaresAreOutOfRange) {
  for (const auto& [dtype, size] : {std::pair{f32, 1e-18}, {f32, 1e-24}, {f32, 1e25}, {f64, 1e200}}) {
    const Parameter a = parameter(zeros({2}, dtype)), r = a.clone(), g = a.clone();
    optim::Adam adam({a}, {.lr = 0.1, .eps = 1e-30});
    optim::RmsProp rms({r}, {.lr = 0.1, .alpha = 0.75, .eps = 1e-30});
    optim::Adagrad adagrad({g}, {.lr = 0.1, .eps = 1e-30});
    const Gradients gradients = sum((a + r + g) * tensor({size, 1.0}).to(dtype)).backward();
    for (int step = 1; step <= 3; ++step) {
      for (optim::Optimizer* optimizer : std::vector<optim::Optimizer*>{&adam, &rms, &adagrad})
        optimizer->step(gradients);
      EXPECT_TRUE(near(a, {-0.1 * step, -0.1 * step}, 1e-5)) << size;
      for (const Tensor& p : values_of({r, g})) EXPECT_NEAR(p.at({0}), p.at({1}), 1e-5) << size;
    }
  }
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

TEST(Clipping, CountsOnlyParametersAndTakesNoLimit) {
  const Parameter p = parameter(zeros({2}));
  const Tensor input = variable(zeros({1}));
  Gradients gradients = sum(p * floats({3, 4}) + 100 * input).backward();
  EXPECT_EQ(optim::clip_grad_norm(gradients, infinity), 5);
  optim::clip_grad_value(gradients, infinity);
  EXPECT_EQ(optim::clip_grad_norm(gradients, 1), 5);
  optim::clip_grad_value(gradients, 0.7);
  EXPECT_TRUE(near(gradients[p], {0.6, 0.7}, 1e-6));
  EXPECT_TRUE(near(gradients[input], {200}));
  EXPECT_REFUSED(optim::clip_grad_norm(gradients, not_a_number), "must not be negative or NaN");
}

TEST(Lbfgs, FindsAMinimumThatRoundingHidesAtFirst) {
  for (const auto& [start, target] : {std::pair{0.0, 2e7}, {1e9, -3e9}}) {
    const Parameter p = parameter(floats({start}));
    optim::Lbfgs({p}).step([&] { return sum(square(p - target)); });
    EXPECT_TRUE(near(p, {target}, 1e-6));
  }
}

TEST(Lbfgs, BacksAwayFromWhereTheLossThrows) {
  const Parameter p = parameter(full({1, 1}, 0.5));
  optim::Lbfgs lbfgs({p});
  for (int i = 0; i < 3; ++i) lbfgs.step([&] { return sum(2 * log(cholesky(p)) + 0.01 / p); });
  EXPECT_TRUE(near(p, {0.01}, 1e-3));
  int calls = 0;
  const Tensor before = p;
  EXPECT_REFUSED(lbfgs.step([&] { return sum(calls++ == 0 ? p.value() : cholesky(0 * p)); }), "not positive definite");
  EXPECT_TRUE(same_bits(p, before));
}

TEST(Lbfgs, TakesItsHistoryInAnyOrderOfTheParameters) {
  const Parameter a = parameter(tensor({1.0, 2.0}), "a"), b = parameter(tensor({3.0}), "b"), c = a.clone(),
                  d = b.clone();
  const auto loss_of = [](const Tensor& x, const Tensor& y) {
    return sum(exp(x * tensor({1.0, -2.0})) + square(x - y));
  };
  optim::Lbfgs first({a, b}, {.max_iter = 2}), second({d, c}, {.max_iter = 2});
  first.step([&] { return loss_of(a, b); });
  c.assign(a);
  d.assign(b);
  second.load_state(first.state());
  first.step([&] { return loss_of(a, b); });
  second.step([&] { return loss_of(c, d); });
  EXPECT_TRUE(near(c, a, 1e-12));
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
  EXPECT_EQ(optim::warm_up(0)(0), 1);
  EXPECT_EQ(optim::warm_up(0, 0.2, optim::exponential_decay(0.5))(1), 0.5);
}

TEST(Plateau, StopsCuttingAtItsEps) {
  for (const auto& [eps, last] : {std::pair{1e-8, 1e-8}, {1e-5, 1e-5}}) {
    optim::Plateau plateau({.patience = 0, .eps = eps});
    double lr = 0.1;
    for (int i = 0; i < 60; ++i) lr = plateau.next_lr(1, lr);
    EXPECT_NEAR(lr, last, last * 1e-9);
  }
}

}  // namespace
}  // namespace pullback::test
