// Bookkeeping that must take time in line with the number of things that it keeps.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

namespace {

namespace pb = pullback;

void many_groups(benchmark::State& state) {
  pb::Parameters parameters(static_cast<std::size_t>(state.range(0)));
  for (pb::Parameter& parameter : parameters) parameter = pb::parameter(pb::ones({1}));
  for ([[maybe_unused]] auto iteration : state) {
    pb::optim::Sgd sgd({parameters[0]});
    for (const pb::Parameter& parameter : parameters) sgd.add_group({parameter}, {.lr = 0.1});
  }
}

void many_columns(benchmark::State& state) {
  pb::io::Table table;
  for (std::int64_t i = 0; i < state.range(0); ++i) table.columns.push_back("c" + std::to_string(i));
  table.values = pb::zeros({2, state.range(0)}, pb::f64);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(table.select(table.columns));
}

void many_stages(benchmark::State& state) {
  pb::Rng rng{1};
  for ([[maybe_unused]] auto iteration : state) {
    pb::nn::Sequential model;
    for (std::int64_t i = 0; i < state.range(0); ++i) model.append(pb::nn::Linear(1, 1, rng));
    benchmark::DoNotOptimize(model.parameters());
  }
}

BENCHMARK(many_groups)->Arg(10'000)->Arg(40'000)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK(many_columns)->Arg(25'000)->Arg(100'000)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK(many_stages)->Arg(20'000)->Arg(80'000)->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
