// Sparse matrices in scalar code, whose time and memory must grow in line with their entries.
#include <benchmark/benchmark.h>

#include <pullback/eigen.hpp>
#include <pullback/runtime.hpp>

#include "resident_memory.hpp"

namespace {

namespace pb = pullback;
using pb::Real;

/// Each row has an input of its own, and all share a sum of as many terms as there are rows, over a few other inputs.
void shared_sum(benchmark::State& state) {
  const auto rows = static_cast<std::size_t>(state.range(0));
  const auto shared = static_cast<std::size_t>(state.range(1));
  const auto g = [&](std::span<const Real> x) {
    Real total = 0;
    for (std::size_t k = 0; k < rows; ++k) total += x[k % shared];
    std::vector<Real> y;
    for (const Real& own : x.subspan(shared)) y.emplace_back(own * total);
    return y;
  };
  const std::vector<double> x(shared + rows, 0.5);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(pb::real::sparse_jacobian(g, x));
}

/// Each row is the one before it and one more term, as in a time series of 40 parameters.
void running_sum(benchmark::State& state) {
  const auto g = [&](std::span<const Real> x) {
    std::vector<Real> y{x[0]};
    while (std::ssize(y) < state.range(0)) y.emplace_back(0.9 * y.back() + x[y.size() % x.size()]);
    return y;
  };
  const std::vector<double> x(40, 0.5);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(pb::real::sparse_jacobian(g, x));
}

void jit_of_sparse_data(benchmark::State& state) {
  Eigen::SparseMatrix<double> matrix(state.range(0), state.range(0));
  matrix.setIdentity();
  const auto fast = pb::real::jit([]<class T>(std::span<const T> x, const Eigen::SparseMatrix<double>& a) {
    T total = 0;
    for (int j = 0; j < a.outerSize(); ++j) {
      for (Eigen::SparseMatrix<double>::InnerIterator entry(a, j); entry; ++entry)
        total += entry.value() * x[static_cast<std::size_t>(entry.row())] * x[static_cast<std::size_t>(j)];
    }
    return total;
  });
  const std::vector<double> x(static_cast<std::size_t>(state.range(0)), 0.5);
  std::vector<double> slope(x.size());
  pb::release_cached_memory();
  const bench::PeakGrowth growth;
  fast.gradient(x, slope, matrix);
  for ([[maybe_unused]] auto iteration : state) fast.gradient(x, slope, matrix);
  state.counters["peak_MB"] = growth.megabytes();
}

BENCHMARK(shared_sum)->ArgsProduct({{3'000, 30'000}, {40, 400}})->Unit(benchmark::kMillisecond);
BENCHMARK(running_sum)->Arg(3'000)->Arg(30'000)->Unit(benchmark::kMillisecond);
BENCHMARK(jit_of_sparse_data)->Arg(3'000)->Arg(30'000)->Unit(benchmark::kMillisecond);

}  // namespace
