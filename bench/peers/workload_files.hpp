// What the C++ peers share: reading what `pullback_bench --export` wrote, and reporting in one form.
//
//   PEER FOLDER WORKLOAD THREADS [benchmark flags]
#pragma once

#include <benchmark/benchmark.h>

#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "../resident_memory.hpp"

namespace bench {

struct InputFile {
  std::string path, dtype;
  std::vector<std::int64_t> shape;

  void read_into(void* elements, std::size_t bytes) const {
    std::ifstream(path, std::ios::binary).read(static_cast<char*>(elements), static_cast<std::streamsize>(bytes));
  }
};

/// In the order that Pullback made them: the data first, then the parameters.
inline std::vector<InputFile> input_files(const std::string& prefix) {
  std::vector<InputFile> files;
  std::ifstream index(prefix + ".txt");
  for (std::string line, name, dtype; std::getline(index, line);) {
    std::istringstream fields(line);
    fields >> name >> dtype;
    files.push_back({(prefix + '.').append(name), dtype, {std::istream_iterator<std::int64_t>(fields), {}}});
  }
  return files;
}

/// The sum of magnitudes of each of the first three steps' results goes into the report's context.
template <class Step, class Magnitude>
void report(const PeakGrowth& growth, const Step& step, Magnitude magnitude_of) {
  std::ostringstream results;
  results.precision(17);
  for (int i = 0; i < 3; ++i) {
    for (const auto& result : step()) results << magnitude_of(result) << ' ';
  }
  PeakGrowth::restart();
  benchmark::AddCustomContext("results", results.str());
  const auto time = [&](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(step());
    state.counters["peak_MB"] = growth.megabytes();
  };
  benchmark::RegisterBenchmark("step", time)->UseRealTime()->Unit(benchmark::kMicrosecond);
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace bench
