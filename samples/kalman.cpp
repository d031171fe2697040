// Finds the noise levels of a Kalman filter by maximum likelihood. The filter is ordinary Eigen code.
#include <cstdio>
#include <pullback/eigen.hpp>
#include <random>

namespace real = pullback::real;

using Track = std::vector<Eigen::Vector2d>;

// The negative log-likelihood of a body's measured positions in a plane, where random forces change its velocity.
// Nothing here is written for Pullback. With T = double, it is the filter that you would have anyway.
template <class T>
T misfit(const T& force, const T& blur, const Track& seen) {
  using std::log;
  Eigen::Matrix4d motion = Eigen::Matrix4d::Identity();
  motion(0, 2) = motion(1, 3) = 1;
  Eigen::Matrix<T, 4, 1> state = Eigen::Matrix<T, 4, 1>::Zero();
  Eigen::Matrix<T, 4, 4> spread = Eigen::Matrix<T, 4, 4>::Identity();
  T total = 0;
  for (const Eigen::Vector2d& position : seen) {
    state = motion * state;
    spread = motion * spread * motion.transpose();
    spread.diagonal().tail(2).array() += force * force;

    const Eigen::Matrix<T, 2, 1> surprise = position - state.template head<2>();
    const Eigen::Matrix<T, 2, 4> shared = spread.template topRows<2>();
    const Eigen::LLT<Eigen::Matrix<T, 2, 2>> expected(shared.template leftCols<2>() +
                                                      blur * blur * Eigen::Matrix2d::Identity());
    const Eigen::Matrix<T, 2, 1> weighted = expected.solve(surprise);
    total += surprise.dot(weighted) / 2 + log(expected.matrixLLT().diagonal().prod());
    state += shared.transpose() * weighted;
    spread -= shared.transpose() * expected.solve(shared);
  }
  return total;
}

int main() {
  const Eigen::Vector2d truth(0.05, 0.8);
  std::mt19937 random(1);
  const auto noise = [&] {
    return Eigen::Vector2d{std::normal_distribution()(random), std::normal_distribution()(random)};
  };
  Track seen;
  for (Eigen::Vector2d position(0, 0), velocity(0.5, 0); seen.size() < 1000; velocity += truth[0] * noise()) {
    position += velocity;
    seen.emplace_back(position + truth[1] * noise());
  }

  // The unknowns are logarithms, which keeps both levels positive.
  const auto f = [&](auto x) { return misfit(exp(x[0]), exp(x[1]), seen); };
  Eigen::Vector2d x(-1, 0), slope;
  Eigen::Matrix2d curvature;
  for (int step = 1; step <= 30; ++step) {
    const double value = real::gradient(f, real::as_span(x), real::as_span(slope));
    curvature = pullback::to_eigen(real::hessian(f, real::as_span(x)));
    std::printf("step %2d: misfit %.4f, slope %.1e\n", step, value, slope.norm());
    if (slope.norm() < 1e-6) break;
    const Eigen::Vector2d move = curvature.llt().solve(slope);
    x -= move / std::max(1.0, move.norm());  // Newton's step, kept short while the minimum is far.
  }

  const Eigen::Array2d found = x.array().exp();
  const Eigen::Array2d errors = found * curvature.llt().solve(Eigen::Matrix2d::Identity()).diagonal().array().sqrt();
  std::printf("force = %.4f ± %.4f  (true %.2f)\n", found[0], errors[0], truth[0]);
  std::printf("blur  = %.4f ± %.4f  (true %.2f)\n", found[1], errors[1], truth[1]);
  return ((found - truth.array()).abs() < 3 * errors).all() ? 0 : 1;
}
