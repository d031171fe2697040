// Time for each step of a whole run: fit on the small network, and compile on graphs that are large or never repeat.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

namespace {

namespace pb = pullback;

/// 1,000 steps of the housing network. The figure is in milliseconds, and so in microseconds a step.
void fit(benchmark::State& state, bool jits) {
  const std::int64_t batch = state.range(0);
  pb::Rng rng{1};
  const pb::Dataset data{pb::randn({1000 * batch, 13}, rng), pb::rand({1000 * batch, 1}, rng)};
  const pb::nn::Mlp network(13, {4, 8, 1}, rng, {.activation = pb::sigmoid, .output_activation = pb::sigmoid});
  pb::optim::Sgd sgd(network.parameters(), {.lr = 0.05});
  const auto loss = [](const pb::nn::Mlp& net, const pb::Tensor& x, const pb::Tensor& y) {
    return pb::squared_loss(net(x), y);
  };
  const auto jitted = pb::jit(loss, network);
  const pb::FitOptions options{
      .batching = pb::Batching::mini_batch(batch), .epochs = 1, .shuffle = false, .progress = false};
  for ([[maybe_unused]] auto iteration : state) {
    if (jits) {
      pb::fit(jitted, data, sgd, options);
    } else {
      pb::fit(std::bind_front(loss, std::cref(network)), data, sgd, options);
    }
  }
}

void housing_batches(benchmark::internal::Benchmark* run) {
  run->ArgName("batch")->Arg(1)->Arg(32)->Arg(506)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(fit, plain, false)->Apply(housing_batches);
BENCHMARK_CAPTURE(fit, jit, true)->Apply(housing_batches);

/// Each call applies another sequence of 24 ops.
void changing_graph(benchmark::State& state, bool compiled) {
  const pb::Tensor x = pb::variable(pb::linspace(0, 1, state.range(0)));
  pb::Rng rng{1};
  const auto step = [&] {
    pb::Tensor y = x;
    for (std::uint64_t bits = rng(), i = 0; i < 24; ++i) y = (bits >> i & 1U) != 0 ? y + x : y * x;
    return pb::sum(y).backward();
  };
  const auto planned = pb::compile(step);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(compiled ? planned() : step());
}

BENCHMARK_CAPTURE(changing_graph, eager, false)->Arg(16)->Arg(8192)->UseRealTime()->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(changing_graph, compiled, true)->Arg(16)->Arg(8192)->UseRealTime()->Unit(benchmark::kMicrosecond);

void planning(benchmark::State& state) {
  const pb::Tensor w = pb::variable(pb::eye(4));
  const auto step = [&] {
    pb::Tensor h = w;
    for (std::int64_t ops = 0; ops < state.range(0); ops += 7)
      h = pb::tanh(pb::matmul(h, w));  // 7 with the backward pass.
    return pb::sum(h).backward();
  };
  for ([[maybe_unused]] auto iteration : state) {
    const auto planned = pb::compile(step, {.least_elements = 0});
    planned();
    planned();
    state.SetIterationTime(planned.statistics().planning_seconds);
  }
}

BENCHMARK(planning)->ArgName("ops")->Arg(1000)->Arg(10'000)->Arg(100'000)->UseManualTime()->Unit(
    benchmark::kMillisecond);

}  // namespace
