// Streams of training steps whose shapes keep changing. Each counter is a way's time over that of eager steps, and
// includes every plan and trace that it made.
#include <benchmark/benchmark.h>

#include <ctime>
#include <map>
#include <pullback/pullback.hpp>

#include "thread_count.hpp"

namespace {

namespace pb = pullback;

/// Inputs of [length, width], with lengths that are drawn from a range.
struct Stream {
  std::int64_t steps;
  std::int64_t shortest;
  std::int64_t longest;
  std::int64_t width;
};

double processor_seconds(const std::function<void()>& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

pb::Tensor loss_of(const pb::nn::Lstm& lstm, const pb::Tensor& x) {
  return pb::mean(pb::square(lstm(pb::unsqueeze(x, 1), {}).output));
}

pb::Tensor loss_of(const pb::nn::Mlp& network, const pb::Tensor& x) { return pb::mean(pb::square(network(x))); }

template <class Model>
void compare_ways(benchmark::State& state, const Model& model, const Stream& stream) {
  const bench::ThreadCount threads(1);
  pb::Rng rng{1};
  std::vector<pb::Tensor> of_each_length;
  for (std::int64_t length = stream.shortest; length <= stream.longest; ++length)
    of_each_length.push_back(pb::randn({length, stream.width}, rng));
  std::vector<pb::Tensor> inputs(static_cast<std::size_t>(stream.steps));
  for (pb::Tensor& x : inputs) x = of_each_length[rng() % of_each_length.size()];
  const auto batch_of = [&](std::span<const std::int64_t> samples) {
    return std::vector{pb::unsqueeze(inputs[static_cast<std::size_t>(samples[0])], 0)};
  };
  const pb::Dataset data = pb::Dataset::on_demand(stream.steps, batch_of);

  pb::optim::Sgd sgd(model.parameters(), {.lr = 1e-6});
  const auto step = [](const Model& net, pb::optim::Sgd& optimizer, const pb::Tensor& x) {
    optimizer.step(loss_of(net, x).backward());
  };
  const auto loss = [](const Model& net, const pb::Tensor& batch) { return loss_of(net, batch[0]); };
  const auto in_loop = [&](const auto& function) {
    for (const pb::Tensor& x : inputs) function(model, sgd, x);
  };
  const auto in_fit = [&](const auto& function, bool compile) {
    pb::fit(function, data, sgd,
            {.batching = pb::Batching::stochastic(), .epochs = 1, .progress = false, .compile = compile});
  };
  const auto plain_loss = std::bind_front(loss, std::cref(model));
  const std::map<std::string, std::function<void()>> ways{
      {"eager", [&] { in_loop(step); }},          {"compile", [&] { in_loop(pb::compile(step)); }},
      {"jit", [&] { in_loop(pb::jit(step)); }},   {"fit_eager", [&] { in_fit(plain_loss, false); }},
      {"fit", [&] { in_fit(plain_loss, true); }}, {"fit_jit", [&] { in_fit(pb::jit(loss, model), true); }}};
  std::map<std::string, double> least;
  for ([[maybe_unused]] auto iteration : state) {
    for (const auto& [name, way] : ways) {
      const double seconds = processor_seconds(way);
      least[name] = least.contains(name) ? std::min(least[name], seconds) : seconds;
    }
  }
  state.counters["eager_us"] = least["eager"] / static_cast<double>(stream.steps) * 1e6;
  for (const char* name : {"compile", "jit"}) state.counters[name] = least[name] / least["eager"];
  for (const char* name : {"fit", "fit_jit"}) state.counters[name] = least[name] / least["fit_eager"];
}

void varying_lstm(benchmark::State& state, const Stream& stream) {
  pb::Rng rng{1};
  compare_ways(state, pb::nn::Lstm(stream.width, stream.width, rng, {.bidirectional = true}), stream);
}

void varying_mlp(benchmark::State& state, const Stream& stream, const std::vector<std::int64_t>& widths) {
  pb::Rng rng{1};
  compare_ways(state, pb::nn::Mlp(stream.width, widths, rng, {.activation = pb::tanh}), stream);
}

void three_times(benchmark::internal::Benchmark* run) { run->Iterations(3)->Unit(benchmark::kSecond); }

BENCHMARK_CAPTURE(varying_lstm, narrow, Stream{1000, 5, 150, 32})->Apply(three_times);
BENCHMARK_CAPTURE(varying_lstm, wide, Stream{200, 5, 60, 256})->Apply(three_times);
BENCHMARK_CAPTURE(varying_mlp, tiny, Stream{50'000, 1, 64, 13}, {4, 8, 1})->Apply(three_times);
BENCHMARK_CAPTURE(varying_mlp, small, Stream{5000, 1, 1000, 13}, {32, 32, 1})->Apply(three_times);
BENCHMARK_CAPTURE(varying_mlp, large, Stream{400, 16, 200, 784}, {256, 128, 10})->Apply(three_times);

}  // namespace
