// The matrix product by shape, layout and number of threads.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

#include "thread_count.hpp"

namespace {

namespace pb = pullback;

enum class Transposed { neither, left, right };

void matmul(benchmark::State& state, Transposed transposed) {
  const std::int64_t rows = state.range(0), depth = state.range(1), columns = state.range(2);
  const bench::ThreadCount threads(state.range(3));
  pb::Rng rng{1};
  const auto matrix = [&](std::int64_t height, std::int64_t width, bool flipped) {
    return flipped ? pb::transpose(pb::randn({width, height}, rng)) : pb::randn({height, width}, rng);
  };
  const pb::Tensor a = matrix(rows, depth, transposed == Transposed::left);
  const pb::Tensor b = matrix(depth, columns, transposed == Transposed::right);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(pb::matmul(a, b));
  state.counters["FLOP"] = {2 * static_cast<double>(rows * depth * columns),
                            benchmark::Counter::kIsIterationInvariantRate};
}

void shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"m", "k", "n", "threads"})->UseRealTime()->Unit(benchmark::kMicrosecond)->MinTime(0.2);
  const std::vector<std::array<std::int64_t, 3>> sizes{
      {16, 64, 64},  {64, 64, 64},    {128, 784, 256}, {784, 128, 256}, {512, 1024, 1024},
      {1, 784, 256}, {1024, 1024, 1}, {506, 13, 4},    {13, 506, 4},    {512, 1024, 10}};
  for (const auto& [rows, depth, columns] : sizes) {
    benchmark->Args({rows, depth, columns, 1});
    if (pb::threads() > 1 && rows * depth * columns >= 1'000'000)
      benchmark->Args({rows, depth, columns, pb::threads()});
  }
}

BENCHMARK_CAPTURE(matmul, plain, Transposed::neither)->Apply(shapes);
BENCHMARK_CAPTURE(matmul, left_transposed, Transposed::left)->Apply(shapes);
BENCHMARK_CAPTURE(matmul, right_transposed, Transposed::right)->Apply(shapes);

}  // namespace
