// Long loops: the gradient of a PDE over many steps, and the first call of a jitted LSTM.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

#include "resident_memory.hpp"

namespace {

namespace pb = pullback;
using pb::Tensor;

/// Diffusion with logistic growth on a ring of cells, by Euler's method. The gradient is by the first state and both
/// rates.
std::vector<Tensor> pde_gradient(std::int64_t steps, const std::vector<Tensor>& inputs) {
  const auto loss = [steps](const std::vector<Tensor>& x) {
    const auto step = [&](const Tensor& u) {
      const Tensor curvature = pb::roll(u, 1, 0) - 2 * u + pb::roll(u, -1, 0);
      return u + 1e-5 * (x[1] * curvature + x[2] * u * (1 - u));
    };
    return pb::sum(pb::square(pb::iterate(steps, step, x[0])));
  };
  return pb::grad(loss)(inputs);
}

void long_pde(benchmark::State& state) {
  const std::vector<Tensor> inputs{(0.5 + 0.4 * pb::sin(pb::arange(state.range(0)))).to(pb::f64),
                                   pb::full({}, 0.7, pb::f64), pb::full({}, 1.3, pb::f64)};
  const bench::PeakGrowth growth;
  for (auto _ : state) benchmark::DoNotOptimize(pde_gradient(state.range(1), inputs));
  state.counters["peak_MB"] = growth.megabytes();
}
BENCHMARK(long_pde)->Args({50, 100'000})->Args({3, 100'000})->Args({2000, 10'000})->Unit(benchmark::kMillisecond);

/// Each call is of a new jitted function, and so traces.
void first_jitted_lstm_gradient(benchmark::State& state) {
  pb::Rng rng(1);
  const pb::nn::Lstm lstm(32, 64, rng);
  const Tensor x = pb::randn({state.range(0), 16, 32}, rng);
  for (auto _ : state) {
    const auto jitted =
        pb::jit([](const pb::nn::Lstm& layer, const Tensor& rows) { return pb::sum(layer(rows).output).backward(); });
    benchmark::DoNotOptimize(jitted(lstm, x));
    state.counters["trace_bytes"] = static_cast<double>(jitted.statistics().cache_bytes);
    state.counters["tracing_ms"] = 1e3 * jitted.statistics().compiling_seconds;
  }
}
BENCHMARK(first_jitted_lstm_gradient)->Arg(10)->Arg(1000)->Unit(benchmark::kMillisecond);

}  // namespace
