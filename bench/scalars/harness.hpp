// Times one tool's gradient of each workload, and reports what it computed so that the tools can be compared.
#pragma once

#include <benchmark/benchmark.h>

#include <numeric>
#include <string>

#include "workloads.hpp"

namespace bench {

using Numbers = std::vector<double>;

/// Points near the start, which is where a tool that replays makes its record.
template <class Workload>
std::vector<Numbers> points_for(int count) {
  std::vector<Numbers> points(static_cast<std::size_t>(count), Workload::start());
  for (int i = 0; Numbers & point : points) {
    for (double& number : point) number *= 1 + 0.05 * noise(i++);
  }
  return points;
}

/// The direction in which gradients are compared.
inline Numbers direction_for(const Numbers& point) { return noises(static_cast<int>(point.size()), 1); }

inline void report(benchmark::State& state, double value, const Numbers& slope) {
  state.counters["value"] = value;
  state.counters["slope"] = std::inner_product(slope.begin(), slope.end(), direction_for(slope).begin(), 0.0);
}

/// `gradient(x, slope)` returns the value.
template <class Workload>
void time_gradient(benchmark::State& state, auto gradient) {
  const std::vector<Numbers> points = points_for<Workload>(16);
  Numbers slope(points[0].size());
  gradient(Workload::start(), slope);
  for (std::size_t i = 0; [[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(gradient(points[i++ % 16], slope));
  const double value = gradient(points[0], slope);
  report(state, value, slope);
}

/// Registers `measure(workload, state)` for every workload.
template <bool takes_matrices = true>
void add_tool(const std::string& tool, auto measure) {
  const auto add = [&]<class Workload>(Workload workload) {
    const auto run = [=](benchmark::State& state) { measure(workload, state); };
    benchmark::RegisterBenchmark((Workload::name + ('/' + tool)).c_str(), run)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  add(Chain());
  add(Burgers<100, 110>());
  add(Lorenz());
  add(Network());
  add(Reservoir());
  add(Burgers<300, 3000>());
  if constexpr (takes_matrices) {
    add(Kalman());
    add(Factors());
  }
}

inline int run_benchmarks(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

}  // namespace bench
