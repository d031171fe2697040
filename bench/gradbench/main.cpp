// Times each way of each task on one thread, as TASK/SIZES/WAY.
// With --export=FOLDER it instead writes the inputs and each way's result as .npy files, for other tools to match.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <memory>
#include <pullback/io.hpp>
#include <pullback/runtime.hpp>
#include <string_view>

#include "tasks.hpp"

namespace bench {

Numbers numbers_of(const Tensors& tensors) {
  Numbers all;
  for (const Tensor& tensor : tensors) {
    const Numbers part = tensor.to_vector<double>();
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

namespace {

std::vector<Task> all_tasks() {
  return {gmm_task(),  ba_task(),  ht_task(),  lstm_task(),     kmeans_task(), lse_task(),
          llsq_task(), det_task(), ode_task(), particle_task(), saddle_task()};
}

Inputs seeded_inputs(const Task& task, const Sizes& sizes) {
  pb::Rng rng(1);
  return task.make_inputs(sizes, rng);
}

/// Such as "20x50x1000".
std::string text_of(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) {
    if (!text.empty()) text += 'x';
    text += std::to_string(size);
  }
  return text;
}

void export_task(const Task& task, const Sizes& sizes, const std::string& folder) {
  const std::string stem = folder + '/' + task.name + '.' + text_of(sizes);
  const auto write = [&](const std::string& name, const Tensor& values) {
    pb::io::write_npy(stem + '.' + name + ".npy", values);
  };
  const Inputs inputs = seeded_inputs(task, sizes);
  for (const auto& [name, values] : inputs) write("input." + name, values);
  for (const Way& way : task.ways) {
    const Call call = way.prepare(inputs);
    call();  // The first call traces, so a later one is what is timed.
    write("result." + way.name, pb::tensor(numbers_of(call())));
  }
}

double seconds_of(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  benchmark::DoNotOptimize(call());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A weighted sum, by which the results of two ways can be compared.
double checksum_of(const Tensors& result) {
  double total = 0;
  double weight = 1;
  for (const double number : numbers_of(result)) {
    total += weight * number;
    weight = weight < 7 ? weight + 1 : 1;
  }
  return total;
}

/// A call that has been traced and compiled. It is kept while Google Benchmark runs its case again to choose a count.
struct WarmCall {
  std::string name;
  Call call;
  double first_seconds = 0;
  double checksum = 0;
};

void time_call(benchmark::State& state, const WarmCall& warm) {
  double fastest = std::numeric_limits<double>::infinity();
  for ([[maybe_unused]] auto iteration : state) fastest = std::min(fastest, seconds_of(warm.call));
  state.counters["fastest_us"] = 1e6 * fastest;
  state.counters["first_call_ms"] = 1e3 * warm.first_seconds;
  state.counters["checksum"] = warm.checksum;
}

void register_way(const Task& task, const Sizes& sizes, const Way& way, const std::shared_ptr<WarmCall>& warm) {
  const std::string name = task.name + '/' + text_of(sizes) + '/' + way.name;
  const auto run = [=](benchmark::State& state) {
    if (warm->name != name) {
      *warm = {};
      pb::release_cached_memory();
      warm->name = name;
      warm->call = way.prepare(seeded_inputs(task, sizes));
      warm->first_seconds = seconds_of(warm->call);
      warm->checksum = checksum_of(warm->call());
    }
    time_call(state, *warm);
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  const pb::DefaultDType in_doubles(pb::f64);
  pb::set_threads(1);
  if (const std::string_view flag = "--export="; argc == 2 && std::string_view(argv[1]).starts_with(flag)) {
    for (const Task& task : all_tasks()) {
      for (const Sizes& sizes : task.sizes) export_task(task, sizes, argv[1] + flag.size());
    }
    return 0;
  }
  const auto warm = std::make_shared<WarmCall>();
  for (const Task& task : all_tasks()) {
    for (const Sizes& sizes : task.sizes) {
      for (const Way& way : task.ways) register_way(task, sizes, way, warm);
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  *warm = {};
}
