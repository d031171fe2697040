// Prices an option by Monte Carlo, with its sensitivities, and holds them against a closed form.
#include <chrono>
#include <cstdio>
#include <pullback/pullback.hpp>
#include <pullback/real.hpp>

namespace pb = pullback;

constexpr int months = 12;

// What a call on the geometric mean of a year's monthly prices pays on one path, discounted to today.
// std::max needs no branch in a replay, so paths that pay and paths that do not can share a vector.
const auto payoff = []<class T>(std::span<const T> x, std::span<const T> draws, double strike) {
  const T &spot = x[0], &volatility = x[1], &rate = x[2];
  T growth = 0, mean_growth = 0;
  for (const T& draw : draws) {
    growth += (rate - volatility * volatility / 2) / months + volatility * draw / std::sqrt(months);
    mean_growth += growth / months;
  }
  return exp(-rate) * std::max(spot * exp(mean_growth) - strike, 0.0);
};

// The logarithm of that mean is normal, which gives a formula like that of Black and Scholes.
template <class T>
T exact_price(std::span<const T> x, double strike) {
  const T &spot = x[0], &volatility = x[1], &rate = x[2];
  const T centre = log(spot) + (rate - volatility * volatility / 2) * (months + 1) / (2 * months);
  const T width = volatility * std::sqrt((months + 1) * (2 * months + 1) / 6.0) / months;
  const T d = (centre - std::log(strike)) / width;
  return exp(-rate) * (exp(centre + width * width / 2 + log_ndtr(d + width)) - strike * exp(log_ndtr(d)));
}

int main() {
  const std::vector market{100.0, 0.25, 0.03};
  const double strike = 105;
  const int paths = 400'000;
  pb::Rng rng{1};
  const pb::Tensor draws = pb::randn({paths, months}, rng, pb::f64);

  // All paths share the point. Each takes its own row of the draws.
  const auto start = std::chrono::steady_clock::now();
  const pb::real::Batch batch = pb::real::jit(payoff).gradients(pb::tensor(market), draws, strike);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;

  const pb::Tensor by_path = pb::concat({pb::unsqueeze(batch.values, 1), batch.slopes}, 1);
  const pb::Tensor means = pb::mean(by_path, 0), errors = pb::sqrt(pb::var(by_path, 0) / paths);
  std::vector<double> exact(4);
  exact[0] = pb::real::gradient([&](auto x) { return exact_price(x, strike); }, market, std::span(exact).last(3));

  std::printf("%d paths with their gradients took %.0f ms\n", paths, took.count());
  for (std::size_t i = 0; const char* name : {"price", "delta", "vega", "rho"}) {
    std::printf("%-5s = %8.4f ± %.4f  (exact %8.4f)\n", name, means.at({i}), errors.at({i}), exact[i]);
    ++i;
  }
  return pb::max(pb::abs(means - pb::tensor(exact)) / errors).item() < 4 ? 0 : 1;
}
