// Jacobians, Hessians, gradients for each sample, and gradients that touch little. peers/derivatives.py has the same.
#include <benchmark/benchmark.h>

#include <pullback/pullback.hpp>

namespace {

namespace pb = pullback;
using X = const pb::Tensor&;

pb::Tensor normal(const pb::Shape& shape, pb::DType dtype = pb::f64) {
  static pb::Rng rng{1};
  return pb::randn(shape, rng, dtype);
}

void repeat(benchmark::State& state, const auto& work) {
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(work());
}

void tall_jacobian(benchmark::State& state) {
  const pb::Tensor t = pb::linspace(0, 1, state.range(0), pb::f64), y = normal(t.shape()), at = normal({3});
  const auto residuals = [&](X p) {
    return pb::slice(p, 0, 0, 1) * pb::exp(pb::slice(p, 0, 1, 2) * t) + pb::slice(p, 0, 2, 3) - y;
  };
  repeat(state, [&] { return pb::jacobian(residuals)(at); });
}

void dense_jacobian(benchmark::State& state) {
  const pb::Tensor a = normal({500, 500}) / 22, b = normal({500, 500}) / 22, at = normal({500});
  repeat(state,
         [&] { return pb::jacobian([&](X x) { return pb::tanh(pb::matmul(b, pb::tanh(pb::matmul(a, x)))); })(at); });
}

void banded_jacobian(benchmark::State& state) {
  const pb::Tensor at = normal({500});
  const auto bands = [](X x) {
    const pb::Tensor padded = pb::pad(x, {{1, 1}});
    return (3 - 2 * x) * x - pb::slice(padded, 0, 0, 500) - 2 * pb::slice(padded, 0, 2, 502) + 1;
  };
  repeat(state, [&] { return pb::jacobian(bands)(at); });
}

void logistic_hessian(benchmark::State& state) {
  const pb::Tensor x = normal({1000, 100}), y = (normal({1000}) > 0).to(pb::f64), at = normal({100}) / 10;
  repeat(state, [&] { return pb::hessian([&](X w) { return pb::bce_with_logits(pb::matmul(x, w), y); })(at); });
}

void rosenbrock_hessian(benchmark::State& state) {
  const pb::Tensor at = normal({100});
  const auto height = [](X x) {
    const pb::Tensor head = pb::slice(x, 0, 0, 99);
    return pb::sum(100 * pb::square(pb::slice(x, 0, 1, 100) - pb::square(head)) + pb::square(1 - head));
  };
  repeat(state, [&] { return pb::hessian(height)(at); });
}

void sample_gradients(benchmark::State& state) {
  const pb::DefaultDType guard(pb::f64);
  pb::Rng rng{1};
  const pb::nn::Sequential model(pb::nn::Conv2d(1, 8, 3, rng), pb::relu, pb::nn::MaxPool2d(2),
                                 pb::nn::Conv2d(8, 16, 3, rng), pb::relu, pb::nn::flatten,
                                 pb::nn::Linear(16 * 11 * 11, 10, rng));
  const pb::Tensor images = normal({128, 1, 1, 28, 28}), labels = pb::randint(0, 10, {128, 1}, rng);
  const auto of_one = [&](X image, X label) {
    const pb::Gradients gradients = pb::cross_entropy(model(image), label).backward();
    std::vector<pb::Tensor> each;
    for (const pb::Parameter& parameter : model.parameters()) each.push_back(gradients[parameter]);
    return each;
  };
  repeat(state, [&] { return pb::vmap(of_one)(images, labels); });
}

template <class Optimizer>
void embedding_step(benchmark::State& state) {
  pb::Rng rng{1};
  const pb::Parameter table = pb::parameter(normal({1'000'000, 32}, pb::f32));
  const std::vector<pb::Tensor> batches = pb::split(pb::randint(0, 1'000'000, {256 * state.range(0)}, rng), 256);
  Optimizer optimizer({table});
  std::size_t next = 0;
  const auto step = [&] {
    optimizer.step(pb::mean(pb::square(pb::embedding(batches[next++ % 256], table))).backward());
    return next;
  };
  step();
  repeat(state, step);
}

void slice_of_each(benchmark::State& state) {
  const pb::Tensor x = pb::variable(normal({state.range(0)}));
  repeat(state, [&] {
    pb::Tensor total = pb::zeros({1}, pb::f64);
    for (std::int64_t i = 0; i < x.size(); ++i) total += pb::square(pb::slice(x, 0, i, i + 1));
    return total.backward()[x];
  });
}

/// Each step is 37 ops on 2 elements, in a graph that branches and joins.
void runge_kutta(benchmark::State& state) {
  const pb::Tensor rates = pb::variable(pb::tensor({1.1, -0.8})), meeting = pb::variable(pb::tensor({-0.9, 0.5}));
  const auto slope = [&](X y) { return rates * y + meeting * pb::square(y) - pb::tanh(y); };
  const std::int64_t steps = state.range(0) / 37;
  repeat(state, [&] {
    constexpr double h = 1e-5;
    pb::Tensor y = pb::tensor({2.0, 1.0});
    for (std::int64_t step = 0; step < steps; ++step) {
      const pb::Tensor k1 = slope(y), k2 = slope(y + h / 2 * k1), k3 = slope(y + h / 2 * k2), k4 = slope(y + h * k3);
      y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    }
    return pb::sum(y).backward();
  });
  state.counters["time_per_op"] = {static_cast<double>(37 * steps),
                                   benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

void in_microseconds(benchmark::internal::Benchmark* run) { run->UseRealTime()->Unit(benchmark::kMicrosecond); }

BENCHMARK(tall_jacobian)->Arg(1000)->Arg(10'000)->Arg(100'000)->Apply(in_microseconds);
BENCHMARK(dense_jacobian)->Apply(in_microseconds);
BENCHMARK(banded_jacobian)->Apply(in_microseconds);
BENCHMARK(logistic_hessian)->Apply(in_microseconds);
BENCHMARK(rosenbrock_hessian)->Apply(in_microseconds);
BENCHMARK(sample_gradients)->Apply(in_microseconds);
BENCHMARK(embedding_step<pb::optim::Sgd>)->Name("embedding_sgd")->Arg(32)->Arg(4096)->Apply(in_microseconds);
BENCHMARK(embedding_step<pb::optim::SparseAdam>)
    ->Name("embedding_sparse_adam")
    ->Arg(32)
    ->Arg(4096)
    ->Apply(in_microseconds);
BENCHMARK(slice_of_each)->Arg(4000)->Arg(16'000)->Arg(64'000)->Apply(in_microseconds);
BENCHMARK(runge_kutta)->RangeMultiplier(10)->Range(1000, 1'000'000)->Apply(in_microseconds);

}  // namespace
