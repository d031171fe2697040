// The scalar workloads in Pullback, and the derivatives of higher order.
#include <pullback/eigen.hpp>
#include <pullback/runtime.hpp>

#include "harness.hpp"

namespace bench {
namespace {

namespace real = pullback::real;

template <class Workload>
void time_forward(Workload f, benchmark::State& state) {
  const Numbers x = points_for<Workload>(1)[0], direction = direction_for(x);
  real::ValuesAndTangents result;
  for ([[maybe_unused]] auto iteration : state) result = real::jvp(f, x, direction);
  state.counters["value"] = result.values[0];
  state.counters["slope"] = result.tangents[0];
}

template <class Workload>
void time_lanes(Workload f, benchmark::State& state) {
  const int count = Workload::name == std::string("long") ? 4 : 64;
  Numbers all;
  for (const Numbers& point : points_for<Workload>(count)) all.insert(all.end(), point.begin(), point.end());
  const pullback::Tensor points = pullback::tensor(all, {count, Workload::start().size()});
  const auto fast = real::jit(f);
  real::Batch batch = fast.gradients(points);
  while (state.KeepRunningBatch(count)) batch = fast.gradients(points);
  report(state, batch.values.at({0}), batch.slopes[0].to_vector<double>());
}

const auto rosenbrock = []<class T>(std::span<const T> x) {
  T total = 0;
  for (std::size_t i = 0; i + 1 < x.size(); ++i) total += 100 * square(x[i + 1] - square(x[i])) + square(1 - x[i]);
  return total;
};

const auto bands = []<class T>(std::span<const T> x) {
  std::vector<T> y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    y[i] = (3 - 2 * x[i]) * x[i] - (i > 0 ? x[i - 1] : 0) - 2 * (i + 1 < x.size() ? x[i + 1] : 0) + 1;
  return y;
};

/// At a point of each size.
void add_sizes(const char* name, const std::vector<int>& sizes, auto work) {
  auto* const all = benchmark::RegisterBenchmark(name, [=](benchmark::State& state) {
    const Numbers x = noises(static_cast<int>(state.range(0)), 1);
    work(x);
    work(x);
    for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(work(x));
  });
  for (const int size : sizes) all->Arg(size)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  pullback::set_threads(1);
  add_tool("forward", [](auto f, benchmark::State& state) { time_forward(f, state); });
  add_tool("gradient", [](auto f, benchmark::State& state) {
    time_gradient<decltype(f)>(state, [&](const Numbers& x, Numbers& slope) { return real::gradient(f, x, slope); });
  });
  add_tool("jit", [](auto f, benchmark::State& state) {
    static const auto fast = real::jit(f);
    time_gradient<decltype(f)>(state, [&](const Numbers& x, Numbers& slope) { return fast.gradient(x, slope); });
  });
  add_tool("lanes", [](auto f, benchmark::State& state) { time_lanes(f, state); });
  add_sizes("rosenbrock/hessian", {100}, [](const Numbers& x) { return real::hessian(rosenbrock, x); });
  add_sizes("rosenbrock/sparse_hessian", {100, 10'000},
            [](const Numbers& x) { return real::sparse_hessian(rosenbrock, x); });
  add_sizes("rosenbrock/hvp", {2, 100, 10'000}, [](const Numbers& x) { return real::hvp(rosenbrock, x, x); });
  add_sizes("bands/jacobian", {500}, [](const Numbers& x) { return real::jacobian(bands, x); });
  add_sizes("bands/sparse_jacobian", {500, 50'000}, [](const Numbers& x) { return real::sparse_jacobian(bands, x); });
  const auto fast_rosenbrock = real::jit(rosenbrock);
  const auto fast_bands = real::jit(bands);
  add_sizes("rosenbrock/jit_hessian", {100}, [=](const Numbers& x) { return fast_rosenbrock.hessian(x); });
  add_sizes("rosenbrock/jit_sparse_hessian", {100, 10'000},
            [=](const Numbers& x) { return fast_rosenbrock.sparse_hessian(x); });
  add_sizes("bands/jit_jacobian", {500}, [=](const Numbers& x) { return fast_bands.jacobian(x); });
  add_sizes("bands/jit_sparse_jacobian", {500, 50'000},
            [=](const Numbers& x) { return fast_bands.sparse_jacobian(x); });
  // Each input adds 8 ops.
  add_sizes("rosenbrock/tape", {1250, 12'500, 125'000, 1'250'000}, [](const Numbers& x) {
    Numbers slope(x.size());
    return real::gradient(rosenbrock, x, slope);
  });
  add_sizes("rosenbrock/compiling", {1250, 12'500, 125'000}, [](const Numbers& x) {
    Numbers slope(x.size());
    return real::jit(rosenbrock).gradient(x, slope);
  });
  return run_benchmarks(argc, argv);
}
