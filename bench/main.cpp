// Times the workloads. With --export=FOLDER it instead writes their inputs and first results, for the peers.
#include <benchmark/benchmark.h>

#include <fstream>
#include <string_view>

#include "resident_memory.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

/// Three steps, so that the update is compared too. Each result is reduced to the sum of its magnitudes.
void export_workloads(const std::string& folder) {
  for (const Workload& workload : workloads()) {
    Inputs inputs(folder + '/' + workload.name);
    const Step step = workload.make(inputs);
    std::ofstream results(folder + '/' + workload.name + ".results");
    results.precision(17);
    for (int i = 0; i < 3; ++i) {
      for (const pb::Tensor& result : step()) {
        if (result.defined()) results << pb::sum(pb::abs(result)).item() << '\n';
      }
    }
  }
}

void time_workload(benchmark::State& state, const Workload& workload) {
  pb::set_threads(static_cast<int>(state.range(0)));
  pb::release_cached_memory();
  const PeakGrowth growth;
  Inputs inputs;
  const Step step = workload.make(inputs);
  for (int i = 0; i < 3; ++i) step();
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(step());
  state.counters["peak_MB"] = growth.megabytes();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  if (const std::string_view flag = "--export="; argc == 2 && std::string_view(argv[1]).starts_with(flag)) {
    bench::export_workloads(argv[1] + flag.size());
    return 0;
  }
  for (const bench::Workload& workload : bench::workloads()) {
    benchmark::RegisterBenchmark((workload.name + "/eager").c_str(), bench::time_workload, workload)
        ->ArgName("threads")
        ->RangeMultiplier(2)
        ->Range(1, pullback::threads())
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::AddCustomContext("simd", std::string(pullback::simd_target()));
  benchmark::AddCustomContext("threads", std::to_string(pullback::threads()));
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
