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

enum class Way { eager, jit };

template <class Function, class... Arguments>
void repeat(benchmark::State& state, Way way, Function function, const Arguments&... arguments) {
  const auto jitted = pb::jit(function);
  // Past the first audits, each of which costs about as much as an eager call.
  for (int call = 0; way == Way::jit && call < 64; ++call) jitted(arguments...);
  repeat(state, [&] { return way == Way::jit ? jitted(arguments...) : function(arguments...); });
}

void tall_jacobian(benchmark::State& state, Way way) {
  const auto residuals = [](X p, X t, X y) {
    return pb::slice(p, 0, 0, 1) * pb::exp(pb::slice(p, 0, 1, 2) * t) + pb::slice(p, 0, 2, 3) - y;
  };
  const std::int64_t rows = state.range(0);
  repeat(state, way, pb::jacobian(residuals), normal({3}), pb::linspace(0, 1, rows, pb::f64), normal({rows}));
}

void dense_jacobian(benchmark::State& state, Way way) {
  const auto layers = [](X x, X a, X b) { return pb::tanh(pb::matmul(b, pb::tanh(pb::matmul(a, x)))); };
  repeat(state, way, pb::jacobian(layers), normal({500}), normal({500, 500}) / 22, normal({500, 500}) / 22);
}

void banded_jacobian(benchmark::State& state, Way way) {
  const auto bands = [](X x) {
    const pb::Tensor padded = pb::pad(x, {{1, 1}});
    return (3 - 2 * x) * x - pb::slice(padded, 0, 0, 500) - 2 * pb::slice(padded, 0, 2, 502) + 1;
  };
  repeat(state, way, pb::jacobian(bands), normal({500}));
}

void logistic_hessian(benchmark::State& state, Way way) {
  const auto loss = [](X w, X x, X y) { return pb::bce_with_logits(pb::matmul(x, w), y); };
  repeat(state, way, pb::hessian(loss), normal({100}) / 10, normal({1000, 100}), (normal({1000}) > 0).to(pb::f64));
}

void rosenbrock_hessian(benchmark::State& state, Way way) {
  const auto height = [](X x) {
    const pb::Tensor head = pb::slice(x, 0, 0, 99);
    return pb::sum(100 * pb::square(pb::slice(x, 0, 1, 100) - pb::square(head)) + pb::square(1 - head));
  };
  repeat(state, way, pb::hessian(height), normal({100}));
}

void sample_gradients(benchmark::State& state, Way way) {
  const pb::DefaultDType guard(pb::f64);
  pb::Rng rng{1};
  const pb::nn::Sequential model(pb::nn::Conv2d(1, 8, 3, rng), pb::relu, pb::nn::MaxPool2d(2),
                                 pb::nn::Conv2d(8, 16, 3, rng), pb::relu, pb::nn::flatten,
                                 pb::nn::Linear(16 * 11 * 11, 10, rng));
  const auto of_one = [](const pb::nn::Sequential& net, X image, X label) {
    const pb::Gradients gradients = pb::cross_entropy(net(image), label).backward();
    std::vector<pb::Tensor> each;
    for (const pb::Parameter& parameter : net.parameters()) each.push_back(gradients[parameter]);
    return each;
  };
  repeat(state, way, pb::vmap(of_one), model, normal({128, 1, 1, 28, 28}), pb::randint(0, 10, {128, 1}, rng));
}

/// The likelihood of 1,000 positions in a plane, by the logarithms of the two kinds of noise.
void kalman_filter(benchmark::State& state, Way way) {
  const auto misfit = [](X noises, X motion, X seen) {
    const pb::Tensor sensor = pb::slice(pb::eye(4, pb::f64), 0, 0, 2), variances = pb::exp(noises);
    const pb::Tensor drift = pb::slice(variances, 0, 0, 1) * pb::eye(4, pb::f64);
    const pb::Tensor blur = pb::slice(variances, 0, 1, 2) * pb::eye(2, pb::f64);
    pb::Tensor mean = pb::zeros({4, 1}, pb::f64), spread = pb::eye(4, pb::f64), total = pb::scalar(0);
    for (const pb::Tensor& position : pb::split(seen, 1000)) {
      mean = pb::matmul(motion, mean);
      spread = pb::matmul(pb::matmul(motion, spread), pb::transpose(motion)) + drift;
      const pb::Tensor surprise = position - pb::matmul(sensor, mean), across = pb::matmul(sensor, spread);
      const pb::Tensor expected = pb::matmul(across, pb::transpose(sensor)) + blur;
      const pb::Tensor gain = pb::transpose(pb::solve(expected, across));
      total += pb::sum(surprise * pb::solve(expected, surprise)) / 2 +
               pb::sum(pb::log(pb::sum(pb::cholesky(expected) * pb::eye(2, pb::f64), 1)));
      mean += pb::matmul(gain, surprise);
      spread -= pb::matmul(gain, across);
    }
    return total;
  };
  const pb::Tensor motion = pb::eye(4, pb::f64) + 0.1 * pb::pad(pb::eye(2, pb::f64), {{0, 2}, {2, 0}});
  repeat(state, way, pb::grad(misfit), normal({2}), motion, normal({2000, 1}));
}

/// Two layers whose gates have one weight for each unit, over 1,024 steps of 14 bits.
void narrow_lstm(benchmark::State& state, Way way) {
  const auto misfit = [](X weights, X text) {
    const std::vector<pb::Tensor> w = pb::split(weights, 19), letters = pb::split(text, 1025);
    std::vector<pb::Tensor> hidden(2, pb::zeros({14}, pb::f64)), cell = hidden;
    pb::Tensor total = pb::scalar(0);
    for (std::size_t t = 0; t < 1024; ++t) {
      pb::Tensor x = letters[t] * w[16];
      for (const std::size_t layer : {0U, 1U}) {
        const pb::Tensor *own = &w[8 * layer], h = hidden[layer];
        cell[layer] = cell[layer] * pb::sigmoid(x * own[0] + own[4]) +
                      pb::sigmoid(h * own[1] + own[5]) * pb::tanh(h * own[3] + own[7]);
        x = hidden[layer] = pb::sigmoid(x * own[2] + own[6]) * pb::tanh(cell[layer]);
      }
      const pb::Tensor scores = x * w[17] + w[18];
      total -= pb::sum(letters[t + 1] * (scores - pb::log(pb::sum(pb::exp(scores)) + 2)));
    }
    return total / 1024;
  };
  repeat(state, way, pb::grad(misfit), normal({19 * 14}), (normal({1025 * 14}) > 0).to(pb::f64));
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
pb::Tensor runge_kutta_slope(X rates, X meeting, std::int64_t ops) {
  const auto slope = [&](X y) { return rates * y + meeting * pb::square(y) - pb::tanh(y); };
  constexpr double h = 1e-5;
  pb::Tensor y = pb::tensor({2.0, 1.0});
  for (std::int64_t step = 0; step < ops / 37; ++step) {
    const pb::Tensor k1 = slope(y), k2 = slope(y + h / 2 * k1), k3 = slope(y + h / 2 * k2), k4 = slope(y + h * k3);
    y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
  }
  const pb::Gradients gradients = pb::sum(y).backward();
  return gradients[rates] + gradients[meeting];
}

void count_ops(benchmark::State& state) {
  state.counters["time_per_op"] = {static_cast<double>(state.range(0)),
                                   benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

void runge_kutta(benchmark::State& state, Way way) {
  const pb::Tensor rates = pb::variable(pb::tensor({1.1, -0.8})), meeting = pb::variable(pb::tensor({-0.9, 0.5}));
  repeat(state, way, runge_kutta_slope, rates, meeting, state.range(0));
  count_ops(state);
}

/// The first call of the same, which traces and compiles.
void tracing(benchmark::State& state) {
  const pb::Tensor rates = pb::variable(pb::tensor({1.1, -0.8})), meeting = pb::variable(pb::tensor({-0.9, 0.5}));
  repeat(state, [&] { return pb::jit(runge_kutta_slope)(rates, meeting, state.range(0)); });
  count_ops(state);
}

/// The likelihood's gradient, by the logarithms of the kernel's height and length and of the noise.
void gaussian_process(benchmark::State& state, Way way) {
  const auto misfit = [](X logs, X squares, X y) {
    const pb::Tensor scales = pb::exp(logs);
    const pb::Tensor factor =
        pb::cholesky(scales[0] * pb::exp(squares * -scales[1]) + scales[2] * pb::eye(y.size(), pb::f64));
    return pb::matmul(y, pb::cholesky_solve(y, factor)) / 2 + pb::sum(pb::log(pb::diagonal(factor)));
  };
  const pb::Tensor points = normal({state.range(0), 2});
  repeat(state, way, pb::grad(misfit), pb::zeros({3}, pb::f64), pb::square(pb::cdist(points, points)),
         normal({state.range(0)}));
}

/// A regression of 100,000 counts on 10 columns. The last parameter is the logarithm of the dispersion.
void negative_binomial(benchmark::State& state, Way way) {
  const auto misfit = [](X p, X x, X counts) {
    const pb::Tensor log_mean = pb::matmul(x, pb::slice(p, 0, 0, 10)), size = pb::exp(p[10]);
    return -pb::sum(pb::lgamma(counts + size) - pb::lgamma(size) + size * p[10] + counts * log_mean -
                    (counts + size) * pb::logaddexp(log_mean, p[10]));
  };
  repeat(state, way, pb::grad(misfit), normal({11}) / 4, normal({100'000, 10}),
         pb::floor(pb::exp(1 + normal({100'000}))));
}

void in_microseconds(benchmark::internal::Benchmark* run) { run->UseRealTime()->Unit(benchmark::kMicrosecond); }

#define BOTH_WAYS(name, settings)                                              \
  BENCHMARK_CAPTURE(name, eager, Way::eager) settings->Apply(in_microseconds); \
  BENCHMARK_CAPTURE(name, jit, Way::jit) settings->Apply(in_microseconds)

BOTH_WAYS(tall_jacobian, ->Arg(1000)->Arg(10'000)->Arg(100'000));
BOTH_WAYS(dense_jacobian, );
BOTH_WAYS(banded_jacobian, );
BOTH_WAYS(logistic_hessian, );
BOTH_WAYS(rosenbrock_hessian, );
BOTH_WAYS(sample_gradients, );
BOTH_WAYS(kalman_filter, );
BOTH_WAYS(narrow_lstm, );
BOTH_WAYS(gaussian_process, ->Arg(500)->Arg(1000));
BOTH_WAYS(negative_binomial, );
BENCHMARK(embedding_step<pb::optim::Sgd>)->Name("embedding_sgd")->Arg(32)->Arg(4096)->Apply(in_microseconds);
BENCHMARK(embedding_step<pb::optim::SparseAdam>)
    ->Name("embedding_sparse_adam")
    ->Arg(32)
    ->Arg(4096)
    ->Apply(in_microseconds);
BENCHMARK(slice_of_each)->Arg(4000)->Arg(16'000)->Arg(64'000)->Apply(in_microseconds);
BOTH_WAYS(runge_kutta, ->RangeMultiplier(10)->Range(1000, 1'000'000));
BENCHMARK(tracing)->RangeMultiplier(10)->Range(1000, 1'000'000)->Apply(in_microseconds);

}  // namespace
