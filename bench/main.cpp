// Times the workloads. With --export=FOLDER it instead writes their inputs and first results, for the peers.
// With --profile=WORKLOAD it prints where that workload spends its time.
#include <benchmark/benchmark.h>

#include <fstream>
#include <iostream>
#include <string_view>

#include "resident_memory.hpp"
#include "thread_count.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

/// In one step, of the ops that do more than one operation for each element that they touch.
double product_arithmetic(const Workload& workload) {
  Inputs inputs;
  double total = 0;
  for (const auto& event : pb::profile(workload.make(inputs), 1).events)
    total += event.arithmetic > event.bytes / 4 ? event.arithmetic : 0;
  return total;
}

/// Three steps, so that the update is compared too. Each result is reduced to the sum of its magnitudes.
void export_workloads(const std::string& folder) {
  for (const Workload& workload : workloads()) {
    Inputs inputs(folder + '/' + workload.name);
    const Step step = workload.make(inputs);
    std::ofstream results(folder + '/' + workload.name + ".results");
    results.precision(17);
    std::ofstream(folder + '/' + workload.name + ".arithmetic") << product_arithmetic(workload);
    for (int i = 0; i < 3; ++i) {
      for (const pb::Tensor& result : step()) {
        if (result.defined()) results << pb::sum(pb::abs(result)).item() << '\n';
      }
    }
  }
}

int print_profiles(const std::string& name) {
  for (const Workload& workload : workloads()) {
    if (workload.name != name) continue;
    Inputs inputs;
    const Step step = workload.make(inputs);
    const auto planned = pb::compile(step);
    std::cout << "eager\n" << pb::profile(step, 20);
    for (int i = 0; i < 20; ++i) planned();
    std::cout << "\ncompiled\n" << planned.profile().text(40);
    return 0;
  }
  std::cerr << "There is no workload named " << name << '\n';
  return 1;
}

void time_workload(benchmark::State& state, const Workload& workload, std::string_view mode) {
  const bool compiled = mode == "compiled";
  const ThreadCount threads(state.range(0));
  pb::release_cached_memory();
  const PeakGrowth growth;
  Inputs inputs;
  inputs.jits = mode == "jit";
  const Step eager = workload.make(inputs);
  const auto planned = pb::compile(eager);
  const Step step = compiled ? planned : eager;
  for (int i = 0; i < (inputs.jits ? 4 : 2); ++i) step();
  pb::release_cached_memory();
  PeakGrowth::restart();
  step();
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(step());
  if (compiled) state.counters["planning_ms"] = planned.statistics().planning_seconds * 1e3;
  state.counters["peak_MB"] = growth.megabytes();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  if (const std::string_view flag = "--export="; argc == 2 && std::string_view(argv[1]).starts_with(flag)) {
    bench::export_workloads(argv[1] + flag.size());
    return 0;
  }
  if (const std::string_view flag = "--profile="; argc == 2 && std::string_view(argv[1]).starts_with(flag)) {
    return bench::print_profiles(argv[1] + flag.size());
  }
  for (const bench::Workload& workload : bench::workloads()) {
    for (const char* mode : {"eager", "compiled", "jit"}) {
      benchmark::RegisterBenchmark((workload.name + '/' + mode).c_str(), bench::time_workload, workload, mode)
          ->ArgName("threads")
          ->RangeMultiplier(2)
          ->Range(1, pullback::threads())
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::AddCustomContext("simd", std::string(pullback::simd_target()));
  benchmark::AddCustomContext("threads", std::to_string(pullback::threads()));
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
