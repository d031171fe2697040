// Twenty steps of each optimizer and schedule against PyTorch's.
#include "support/machine.hpp"
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

template <class Make>
void expect_path(const std::string& name, Make make, double clip = infinity) {
  on_every_simd_target([&] {
    const Parameter a = parameter(filled({2}, 1)), b = parameter(filled({2}, 2));
    auto optimizer = make(Parameters{a, b});
    Tensors path;
    for (int i = 0; i < 20; ++i) {
      Gradients gradients = sum(square(a * b - 1) + sin(a)).backward();
      if (clip < infinity) optim::clip_grad_norm(gradients, clip);
      optimizer.step(gradients);
      path.insert(path.end(), {a, b});
    }
    EXPECT_TRUE(near(concat(path, 0), pytorch(name).get<Values>(), 1e-9)) << name;
  });
}

TEST(Optimizers, MatchPyTorch) {
  using namespace optim;
  using P = const Parameters&;
  expect_path("Sgd", [](P p) { return Sgd(p); });
  expect_path("SgdWithMomentum", [](P p) { return Sgd(p, {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1}); });
  expect_path("Nesterov", [](P p) { return Sgd(p, {.lr = 0.05, .momentum = 0.9, .nesterov = true}); });
  expect_path("Adam", [](P p) { return Adam(p); });
  expect_path("AdamWithDecay",
              [](P p) { return Adam(p, {.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.1}); });
  expect_path("AdamW", [](P p) { return AdamW(p); });
  expect_path("RmsProp", [](P p) { return RmsProp(p); });
  expect_path("RmsPropWithMomentum", [](P p) { return RmsProp(p, {.momentum = 0.5}); });
  expect_path("RmsPropCentered", [](P p) { return RmsProp(p, {.centered = true}); });
  expect_path("RmsPropWithAll",
              [](P p) { return RmsProp(p, {.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true}); });
  expect_path("Adagrad", [](P p) { return Adagrad(p); });
  expect_path("AdagradWithAll", [](P p) {
    return Adagrad(p, {.lr = 0.1, .lr_decay = 0.05, .weight_decay = 0.1, .initial_accumulator_value = 0.5});
  });
  expect_path(
      "Clipped", [](P p) { return Sgd(p, {.lr = 0.1}); }, 1);
  expect_path("Groups", [](P p) {
    AdamW adam({p[0]});
    adam.add_group({p[1]}, {.lr = 0.1, .weight_decay = 0});
    return adam;
  });
}

TEST(Schedules, MatchPyTorch) {
  optim::Plateau plateau({.factor = 0.5, .patience = 2, .cooldown = 1, .min_lr = 0.2});
  double lr = 1;
  const std::map<std::string, optim::Schedule> schedules{
      {"exponential", optim::exponential_decay(0.9)},
      {"step", optim::step_decay(6)},
      {"cosine", optim::cosine_decay(19, 0.1)},
      {"warm_up", optim::warm_up(5)},
      {"one_cycle", optim::one_cycle(20)},
      {"warm_then_cosine", optim::warm_up(5, 0.1, optim::cosine_decay(15))},
      {"plateau", [&](std::int64_t t) {
         return std::exchange(lr,
                              plateau.next_lr(static_cast<double>(std::abs(t - 3) + 1) - (t == 11 ? 20 / 2.4 : 0), lr));
       }}};
  for (const auto& [name, schedule] : schedules) {
    Values rates(20);
    for (std::size_t t = 0; t < rates.size(); ++t) rates[t] = schedule(static_cast<std::int64_t>(t));
    EXPECT_TRUE(near(tensor(rates), pytorch(name).get<Values>(), 1e-9)) << name;
  }
}

TEST(Lbfgs, FindsPyTorchsMinimumOfRosenbrocksFunction) {
  const Parameter x = parameter(scalar(-1.2)), y = parameter(scalar(1));
  int evaluations = 0;
  optim::Lbfgs({x, y}, {.max_iter = 200, .tolerance_grad = 1e-12, .tolerance_change = 1e-30}).step([&] {
    ++evaluations;
    return square(1 - x) + 100 * square(y - square(x));
  });
  EXPECT_TRUE(near(stack({x, y}), pytorch("Lbfgs").get<Values>(), 1e-9));
  EXPECT_LT(evaluations, 100);
}

}  // namespace
}  // namespace pullback::test
