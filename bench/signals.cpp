// The gradient of the power in a spectrum. peers/signals.py has the same in JAX and PyTorch.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

namespace signals {
namespace {

namespace pb = pullback;

template <pb::Complex (*transform)(const pb::Tensor&)>
void time_gradient(benchmark::State& state, const pb::Shape& shape) {
  const auto gradient = pb::grad([](const pb::Tensor& x) { return pb::sum(pb::abs_squared(transform(x))); });
  pb::Rng rng{1};
  const pb::Tensor x = pb::randn(shape, rng);
  for ([[maybe_unused]] auto turn : state) benchmark::DoNotOptimize(gradient(x));
}

pb::Complex of_signal(const pb::Tensor& x) { return pb::fft(x); }
pb::Complex of_image(const pb::Tensor& x) { return pb::fft2(x); }
pb::Complex of_frames(const pb::Tensor& x) { return pb::stft(x, 2048, {.hop = 512, .window = pb::hann_window(2048)}); }

bool add_transform(const char* name, void (*time)(benchmark::State&, const pb::Shape&), const pb::Shape& shape) {
  return benchmark::RegisterBenchmark(name, time, shape)->UseRealTime()->Unit(benchmark::kMicrosecond) != nullptr;
}

[[maybe_unused]] const bool are_added = add_transform("signals/fft", time_gradient<of_signal>, {65'536}) &&
                                        add_transform("signals/fft2", time_gradient<of_image>, {512, 512}) &&
                                        add_transform("signals/stft", time_gradient<of_frames>, {16, 32'768});

}  // namespace
}  // namespace signals
