// Fits a damped oscillation to 2,000 noisy points by the method of Levenberg and Marquardt.
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

int main() {
  const pb::DefaultDType guard(pb::f64);
  const pb::Tensor t = pb::linspace(0, 5, 2000);
  const auto curve = [&](const pb::Tensor& unknowns) {
    const std::vector<pb::Tensor> p = pb::split(unknowns, 4);
    return p[0] * pb::exp(-p[1] * t) * pb::cos(p[2] * t + p[3]);
  };
  pb::Rng rng{1};
  const pb::Tensor truth = pb::tensor({2.0, 0.5, 3.0, 0.4});
  const pb::Tensor measured = curve(truth) + 0.05 * pb::randn({2000}, rng);
  const auto residuals = [&](const pb::Tensor& unknowns) { return curve(unknowns) - measured; };
  const auto misfit = [&](const pb::Tensor& unknowns) { return pb::sum(pb::square(residuals(unknowns))).item(); };

  // With 4 unknowns and 2,000 residuals, the Jacobian takes one forward pass, on a batch of 4 directions.
  const auto slopes_at = pb::jacobian(residuals);
  pb::Tensor found = pb::tensor({1.0, 1.0, 2.5, 0.0}), normal;
  double damping = 1;
  for (int step = 1; step <= 50; ++step) {
    const pb::Tensor slopes = slopes_at(found);
    normal = pb::matmul(pb::transpose(slopes), slopes);
    const pb::Tensor move = pb::solve(normal * (1 + damping * pb::eye(4)), pb::matmul(residuals(found), slopes));
    const bool is_better = misfit(found - move) < misfit(found);
    if (is_better) found -= move;
    damping *= is_better ? 0.2 : 5;
    std::printf("step %2d: sum of squares %.6f\n", step, misfit(found));
    if (pb::norm(move).item() < 1e-7) break;
  }

  const pb::Tensor errors =
      pb::sqrt(pb::sum(pb::solve(normal, pb::eye(4)) * pb::eye(4), 0) * misfit(found) / (2000 - 4));
  for (int i = 0; const char* name : {"amplitude", "decay", "frequency", "phase"}) {
    std::printf("%-9s = %.4f ± %.4f  (true %.1f)\n", name, found.at({i}), errors.at({i}), truth.at({i}));
    ++i;
  }
  return pb::max(pb::abs(found - truth) / errors).item() < 3 ? 0 : 1;
}
