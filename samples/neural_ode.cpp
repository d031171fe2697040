// Trains a network through an ODE solver. From a few early sightings of a pendulum, the network guesses its starting
// speed, stiffness and friction. The solver swings the pendulum from those, and the loss compares the whole swing.
#include <cstdio>
#include <pullback/pullback.hpp>
#include <pullback/real.hpp>

namespace pb = pullback;

constexpr int sightings = 20, early = 8;

// The angle every 0.2 seconds, by the method of Runge and Kutta. This is plain scalar code.
const auto swing = []<class T>(std::span<const T> x) {
  const T &stiffness = x[1], &friction = x[2];
  using State = std::array<T, 2>;  // The angle and the speed.
  const auto rate = [&](const State& s, double ahead, const State& k) {
    const T angle = s[0] + ahead * k[0], speed = s[1] + ahead * k[1];
    return State{speed, -stiffness * sin(angle) - friction * speed};
  };
  const double h = 0.1;
  State s{0, x[0]};
  std::vector<T> angles;
  for (int step = 1; step <= 2 * sightings; ++step) {
    const State k1 = rate(s, 0, s);
    const State k2 = rate(s, h / 2, k1);
    const State k3 = rate(s, h / 2, k2);
    const State k4 = rate(s, h, k3);
    for (std::size_t i = 0; i < 2; ++i) s[i] += h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
    if (step % 2 == 0) angles.push_back(s[0]);
  }
  return angles;
};

int main() {
  // As an op, it takes each row of a [batch, 3] tensor to a row of a [batch, 20] one.
  const pb::real::RowOp solver = pb::real::op("swing", swing, sightings);

  pb::Rng rng{1};
  const pb::Tensor typical = pb::tensor({3.0F, 6.0F, 1.0F});
  const auto pendulums = [&](int count) { return typical * pb::exp(0.8 * pb::rand({count, 3}, rng) - 0.4); };
  const pb::Tensor training_swings = solver(pendulums(512)), typical_swing = solver(typical);

  // The network never sees the true settings. Its gradient comes back through the solver.
  const pb::nn::Mlp network(early, {32, 3}, rng, {.activation = pb::tanh});
  const auto guess = [&](const pb::Tensor& swings) {
    return typical * pb::exp(0.2 * network(5 * pb::narrow(swings - typical_swing, 1, 0, early)));
  };
  const auto loss = [&](const pb::Tensor& swings) { return pb::mean(pb::square(solver(guess(swings)) - swings)); };
  pb::optim::Adam adam(network.parameters(), {.lr = 0.01});
  pb::fit(loss, {training_swings}, adam, {.epochs = 100, .schedule = pb::optim::cosine_decay(100)});

  const pb::Tensor truth = pendulums(200);
  const pb::Tensor errors = pb::mean(pb::abs(guess(solver(truth)) / truth - 1), 0);
  std::printf("Mean errors on new pendulums: speed %.1f%%, stiffness %.1f%%, friction %.1f%%\n", 100 * errors.at({0}),
              100 * errors.at({1}), 100 * errors.at({2}));
  return pb::max(errors).item() < 0.05 ? 0 : 1;
}
