// Time and memory to read a file, at 10 and 100 MB.
#include <benchmark/benchmark.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <pullback/pullback.hpp>

#include "resident_memory.hpp"

namespace {

namespace pb = pullback;

void write_sample(std::string_view format, const std::string& path, std::int64_t bytes) {
  pb::Rng rng{1};
  if (format == "npy") return pb::io::write_npy(path, pb::rand({bytes / 4}, rng));
  if (format == "safetensors") return pb::io::write_safetensors(path, {{"x", pb::rand({bytes / 4}, rng)}});
  std::ofstream file(path, std::ios::binary);
  if (format == "idx") {
    file.write("\0\0\x0D\1", 4);
    for (const int shift : {24, 16, 8, 0}) file.put(static_cast<char>(bytes / 4 >> shift));
    file << std::string(static_cast<std::size_t>(bytes), '\0');
    return;
  }
  for (std::int64_t cell = 1; cell <= bytes / 10; ++cell)
    file << "0." << 1'000'000 + rng() % 9'000'000 << (cell % 10 == 0 ? '\n' : ',');
}

void read_file(benchmark::State& state, std::string_view format) {
  const std::string path = std::filesystem::temp_directory_path() / ("pullback-bench-" + std::to_string(getpid()));
  write_sample(format, path, state.range(0) * 1'000'000);
  pb::release_cached_memory();
  const bench::PeakGrowth growth;
  for ([[maybe_unused]] auto iteration : state) {
    if (format == "csv") pb::io::read_csv(path);
    if (format == "idx") pb::io::read_idx(path);
    if (format == "npy") pb::io::read_npy(path);
    if (format == "safetensors") pb::io::read_safetensors(path);
  }
  state.counters["peak_MB"] = growth.megabytes();
  std::filesystem::remove(path);
}

void sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("MB")->Arg(10)->Arg(100)->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(read_file, csv, "csv")->Apply(sizes);
BENCHMARK_CAPTURE(read_file, idx, "idx")->Apply(sizes);
BENCHMARK_CAPTURE(read_file, npy, "npy")->Apply(sizes);
BENCHMARK_CAPTURE(read_file, safetensors, "safetensors")->Apply(sizes);

}  // namespace
