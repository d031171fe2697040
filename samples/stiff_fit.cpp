// Fits the three rates of a stiff reaction, Robertson's, to noisy measurements. They span nine orders of magnitude.
//
//   A → B          B + B → B + C          B + C → A + C
#include <cmath>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

/// The amounts of A, B and C at each time. There is never much of B, so it is in units of 10⁻⁴.
pb::Tensor simulate(const pb::Tensor& log_rates, const pb::Tensor& times) {
  const pb::Tensor k = pb::exp(log_rates);
  const auto change = [&](const pb::Tensor& /*t*/, const pb::Tensor& y) {
    const pb::Tensor b = 1e-4 * y[1];
    const pb::Tensor first = k[0] * y[0];
    const pb::Tensor second = k[1] * b * b;
    const pb::Tensor third = k[2] * b * y[2];
    return pb::stack({third - first, 1e4 * (first - second - third), second});
  };
  // B settles within a millisecond, and the others take hours. An explicit method would need millions of steps.
  return pb::solve_ode(change, pb::tensor({1.0, 0.0, 0.0}), times, {.tolerance = 1e-6, .stiff = true});
}

}  // namespace

int main() {
  pb::Rng rng{1};
  const pb::Tensor times = pb::concat({pb::tensor({0.0}), pb::pow(10, pb::arange(-12, 17).to(pb::f64) / 4)}, 0);
  const pb::Tensor truth = pb::log(pb::tensor({0.04, 3e7, 1e4}));
  const double noise = 0.005;
  const pb::Tensor measured = simulate(truth, times) + noise * pb::randn({times.size(), 3}, rng, pb::f64);

  // The solver has the derivative of the solution, so a Jacobian through it is all that Gauss and Newton's method
  // needs.
  const auto residuals = [&](const pb::Tensor& log_rates) {
    return pb::reshape(simulate(log_rates, times) - measured, {-1});
  };
  pb::Tensor log_rates = pb::log(pb::tensor({0.2, 1e7, 1e5}));
  pb::Tensor slopes;
  for (int step = 1; step <= 30; ++step) {
    const pb::Tensor misfit = residuals(log_rates);
    slopes = pb::jacobian(residuals)(log_rates);
    const pb::Tensor move = pb::lstsq(slopes, misfit);
    const double length = pb::norm(move).item();
    std::printf("step %2d: misfit %.5f\n", step, pb::norm(misfit).item());
    if (length < 1e-5) break;
    log_rates -= move / std::fmax(1, length);
  }

  const pb::Tensor errors = noise * pb::sqrt(pb::diagonal(pb::inv(pb::matmul(pb::transpose(slopes), slopes))));
  for (int i = 0; i < 3; ++i) {
    std::printf("k%d = %.4g ± %.1f%%  (true %.4g)\n", i + 1, std::exp(log_rates.at({i})), 100 * errors.at({i}),
                std::exp(truth.at({i})));
  }
  return pb::max(pb::abs(log_rates - truth) / errors).item() < 3 ? 0 : 1;
}
