// Solves u″ = −π² sin πx with u(0) = u(1) = 0, by training a network on the equation itself. The answer is sin πx.
#include <cstdio>
#include <numbers>
#include <pullback/pullback.hpp>

namespace pb = pullback;
using std::numbers::pi;

int main() {
  pb::Rng rng{1};
  const pb::nn::Mlp u(1, {24, 24, 1}, rng, {.activation = pb::tanh, .dtype = pb::f64});
  const auto points = [](int count) { return pb::reshape(pb::linspace(0, 1, count, pb::f64), {count, 1}); };

  // Each output depends on its own x alone, so the gradient of their sum holds the slope at every point.
  const pb::Tensor x = pb::variable(points(64));
  const auto loss = [&] {
    const pb::Tensor slope = pb::grad(pb::sum(u(x)), x);
    const pb::Tensor residual = pb::grad(pb::sum(slope), x) + pi * pi * pb::sin(pi * x);
    return pb::mean(pb::square(residual)) + pb::sum(pb::square(u(points(2))));
  };
  const auto report = [&](const char* stage) {
    const double error = pb::max(pb::abs(u(points(1001)) - pb::sin(pi * points(1001)))).item();
    std::printf("after %-7s loss %.2e  largest error %.2e\n", stage, loss().item(), error);
    return error;
  };

  // Adam finds the valley, and L-BFGS goes down it.
  pb::optim::Adam adam(u.parameters(), {.lr = 3e-3});
  for (int step = 0; step < 1000; ++step) adam.step(loss);
  report("Adam");
  pb::optim::Lbfgs(u.parameters(), {.max_iter = 500, .tolerance_change = 1e-14}).step(loss);
  return report("L-BFGS") < 1e-3 ? 0 : 1;
}
