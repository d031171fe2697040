// Hamiltonian Monte Carlo (Neal, 2011) on a hierarchical Student-t model, with data made from known parameters.
//
//   each group's level ~ Normal(mean, spread)        each value ~ its group's level + scale · StudentT(freedom)
#include <cmath>
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

constexpr int groups = 20, values_in_each = 50, shared = 4;

/// Up to a constant. `p` has the mean, the logarithms of the spread, scale and freedom, and then the groups' levels.
pb::Tensor log_density(const pb::Tensor& p, const pb::Tensor& y) {
  const pb::Tensor levels = pb::narrow(p, 0, shared, groups), freedom = pb::exp(p[3]);
  const pb::Tensor prior = -pb::sum(pb::square(pb::narrow(p, 0, 0, shared) / 5)) / 2;
  const pb::Tensor of_levels = -pb::sum(pb::square((levels - p[0]) * pb::exp(-p[1]))) / 2 - groups * p[1];
  const pb::Tensor misses = (y - pb::unsqueeze(levels, 1)) * pb::exp(-p[2]);
  const pb::Tensor each = pb::lgamma((freedom + 1) / 2) - pb::lgamma(freedom / 2) - p[3] / 2 - p[2];
  return prior + of_levels + y.size() * each - (freedom + 1) / 2 * pb::sum(pb::log1p(pb::square(misses) / freedom));
}

/// Follows one path, and returns its end, or `start` if that is refused. `strides` has a step's length for each
/// element.
pb::Tensor transition(const pb::Tensor& start, const pb::Tensor& strides, const pb::Tensor& y, pb::Rng& rng) {
  const auto slope = pb::grad([](const pb::Tensor& p, const pb::Tensor& data) { return log_density(p, data); });
  const auto energy = [&](const pb::Tensor& p, const pb::Tensor& speed) {
    return pb::sum(pb::square(speed)) / 2 - log_density(p, y);
  };
  const pb::Tensor push = pb::randn(start.shape(), rng);
  const pb::Tensor stride = strides * (0.5 + pb::rand({}, rng));
  // The speed is half a step ahead of the position.
  using State = std::pair<pb::Tensor, pb::Tensor>;
  const auto leap = [&](const State& state) {
    const pb::Tensor next = state.first + stride * state.second;
    return State(next, state.second + stride * slope(next, y));
  };
  const auto [p, speed_ahead] = pb::iterate(8, leap, State(start, push + stride / 2 * slope(start, y)));
  const pb::Tensor speed = speed_ahead - stride / 2 * slope(p, y);
  return pb::where(pb::log(pb::rand({}, rng)) < energy(start, push) - energy(p, speed), p, start);
}

}  // namespace

int main() {
  const pb::DefaultDType wide(pb::f64);
  pb::Rng rng{1};
  const std::array names{"mean", "spread", "scale", "freedom"};
  const std::array truths{2.0, 1.5, 0.5, 4.0};
  const pb::Tensor chi = pb::sqrt(pb::mean(pb::square(pb::randn({groups, values_in_each, 4}, rng)), 2));
  const pb::Tensor y =
      truths[0] + truths[1] * pb::randn({groups, 1}, rng) + truths[2] * pb::randn(chi.shape(), rng) / chi;

  // Each round's spread sets the strides of the next, and only the last round is kept.
  const auto jitted = pb::jit(transition);
  pb::Tensor p = pb::concat({pb::zeros({shared}), pb::mean(y, 1)}, 0);
  pb::Tensor strides = pb::full(p.shape(), 0.01);
  pb::Tensor draws;
  for (const int count : {300, 500, 4000}) {
    std::vector<pb::Tensor> chain;
    for (int i = 0; i < count; ++i) {
      p = jitted(p, strides, y, rng);
      chain.push_back(p);
    }
    draws = pb::stack(chain);
    strides = 0.25 * pb::std(pb::slice(draws, 0, count / 2, count), 0);
  }
  std::printf("%.0f%% of 4000 paths accepted\n%-8s %6s %7s   99%% interval\n",
              100 * pb::mean(pb::any(pb::diff(draws, 1, 0) != 0, 1)).item(), "", "truth", "median");
  bool recovers = true;
  for (int i = 0; i < shared; ++i) {
    const pb::Tensor own = pb::select(draws, 1, i);
    const pb::Tensor sorted = pb::sort(i == 0 ? own : pb::exp(own));
    const double low = sorted[20].item(), high = sorted[-20].item();
    std::printf("%-8s %6.2f %7.2f   %.2f to %.2f\n", names.at(i), truths.at(i), sorted[2000].item(), low, high);
    recovers = recovers && low < truths.at(i) && truths.at(i) < high;
  }
  return recovers ? 0 : 1;
}
