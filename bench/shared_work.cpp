// Work that several heads or steps share, beside what it should cost.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

namespace {

namespace pb = pullback;

/// One query for each of 32 heads, which share 8 heads of 4,096 keys.
void grouped_attention(benchmark::State& state, bool is_folded_by_hand) {
  pb::Rng rng{1};
  const pb::Tensor q = pb::randn(is_folded_by_hand ? pb::Shape{1, 8, 4, 64} : pb::Shape{1, 32, 1, 64}, rng);
  const pb::Tensor k = pb::randn({1, 8, 4096, 64}, rng);
  const pb::Tensor v = pb::randn({1, 8, 4096, 64}, rng);
  for ([[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(pb::attention(q, k, v, {.grouped = !is_folded_by_hand}));
}

/// 500 uses of one layer, and their gradient. With `is_profiled`, the time is the one that the profile reports.
void shared_layer(benchmark::State& state, bool is_profiled) {
  pb::Rng rng{1};
  const pb::nn::Linear layer(512, 512, rng);
  const auto step = [&] {
    pb::Tensor h = pb::ones({1, 512});
    for (int use = 0; use < 500; ++use) h = pb::tanh(layer(h));
    return pb::sum(h).backward();
  };
  for ([[maybe_unused]] auto iteration : state) {
    if (is_profiled) {
      state.SetIterationTime(pb::profile(step, 1).seconds);
    } else {
      step();
    }
  }
}

BENCHMARK_CAPTURE(grouped_attention, grouped, false)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(grouped_attention, folded_by_hand, true)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(shared_layer, plain, false)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(shared_layer, profiled, true)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace
