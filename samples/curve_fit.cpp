// Fits the four rates of a predator and its prey to noisy counts, by differentiating through the ODE solver.
//
//   prey′ = a·prey − b·prey·predators        predators′ = d·prey·predators − c·predators
#include <cmath>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

/// Both populations at 40 times, by the classical Runge-Kutta method.
pb::Tensor simulate(const pb::Tensor& rates) {
  const std::vector<pb::Tensor> r = pb::split(rates, 4);
  const pb::Tensor growth = pb::concat({r[0], -r[2]}, 0), meeting = pb::concat({-r[1], r[3]}, 0);
  const auto slope = [&](const pb::Tensor& y) { return growth * y + meeting * pb::prod(y); };
  constexpr double h = 0.05;
  pb::Tensor y = pb::tensor({2.0, 1.0});
  std::vector<pb::Tensor> path;
  for (int step = 1; step <= 160; ++step) {
    const pb::Tensor k1 = slope(y);
    const pb::Tensor k2 = slope(y + h / 2 * k1);
    const pb::Tensor k3 = slope(y + h / 2 * k2);
    const pb::Tensor k4 = slope(y + h * k3);
    y += h / 6 * (k1 + 2 * (k2 + k3) + k4);
    if (step % 4 == 0) path.push_back(y);
  }
  return pb::stack(path);
}

}  // namespace

int main() {
  pb::Rng rng{1};
  const pb::Tensor truth = pb::tensor({1.1, 0.9, 0.8, 0.5});
  const pb::Tensor counts = simulate(truth) + 0.05 * pb::randn({40, 2}, rng, pb::f64);

  const pb::Parameter rates = pb::parameter(pb::ones({4}, pb::f64), "rates");
  const auto half_squares = [&] { return pb::sum(pb::square(simulate(rates) - counts)) / 2; };
  pb::optim::Lbfgs({rates}, {.max_iter = 200, .tolerance_change = 1e-14}).step(half_squares);

  // At the minimum, the rates' covariance is the noise's variance times the inverse Hessian.
  const pb::Tensor loss = half_squares();
  const double variance = 2 * loss.item() / static_cast<double>(counts.size() - rates.size());
  const pb::Tensor covariance = variance * pb::solve(pb::hessian(loss, rates), pb::eye(4, pb::f64));
  double worst = 0;
  for (int i = 0; i < 4; ++i) {
    const double found = rates.value().at({i}), error = std::sqrt(covariance.at({i, i}));
    std::printf("%c = %.4f ± %.4f  (true %.1f)\n", 'a' + i, found, error, truth.at({i}));
    worst = std::max(worst, std::abs(found - truth.at({i})) / error);
  }
  std::printf("noise %.4f (true 0.05); the worst rate is off by %.2f standard errors\n", std::sqrt(variance), worst);
  return worst < 3 ? 0 : 1;
}
