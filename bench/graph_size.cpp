// Time and memory for each node, as the graph grows.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

#include "resident_memory.hpp"

namespace {

namespace pb = pullback;

/// Builds, differentiates and destroys a chain in which every other node has two consumers.
void nodes(benchmark::State& state) {
  pb::release_cached_memory();
  const bench::PeakGrowth growth;
  const pb::Tensor x = pb::variable(pb::scalar(1));
  const pb::Tensor rate = pb::scalar(1e-6);
  const auto differentiate = [&] {
    pb::Tensor y = x;
    for (std::int64_t made = 0; made < state.range(0); made += 2) y = y + rate * y;
    return y.backward();
  };
  benchmark::DoNotOptimize(differentiate());
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(differentiate());
  const auto count = static_cast<double>(state.range(0));
  state.counters["time_per_node"] = {count,
                                     benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
  state.counters["bytes_per_node"] = growth.megabytes() * (1 << 20) / count;
}

BENCHMARK(nodes)->Arg(100'000)->Arg(300'000)->Arg(1'000'000)->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
