#include "workloads.hpp"

#include <cmath>
#include <fstream>
#include <memory>

namespace bench {
namespace {

/// A weight and a bias for each layer.
pb::Parameters dense_layers(Inputs& inputs, const std::vector<int>& widths) {
  for (std::size_t n = 1; n < widths.size(); ++n) {
    inputs.weight("W" + std::to_string(n), {widths[n - 1], widths[n]}, 1 / std::sqrt(widths[n - 1]));
    inputs.weight("b" + std::to_string(n), {widths[n]}, 0.1);
  }
  return inputs.parameters;
}

template <class Optimizer, class Loss>
Step descend(Optimizer optimizer, Loss loss_of) {
  return [optimizer = std::make_shared<Optimizer>(std::move(optimizer)), loss_of] {
    pb::Tensor loss = loss_of();
    optimizer->step(loss.backward());
    return Results{std::move(loss), pb::Tensor(), pb::Tensor()};
  };
}

Step scalar(Inputs& inputs) {
  const pb::Tensor x = pb::variable(inputs.given("x", pb::scalar(0.5)));
  const pb::Tensor a = pb::variable(inputs.given("a", pb::scalar(0.9)));
  return [=] {
    pb::Tensor y = x;
    for (int i = 0; i < 1000; ++i) y = pb::tanh(y * a + x);
    const pb::Gradients gradients = y.backward();
    return Results{y, gradients[x], gradients[a]};
  };
}

Step housing(Inputs& inputs, int batch) {
  const pb::Tensor x = inputs.normal("x", {batch, 13});
  const pb::Tensor y = inputs.uniform("y", {batch, 1});
  const pb::Parameters p = dense_layers(inputs, {13, 4, 8, 1});
  return descend(pb::optim::Sgd(p, {.lr = 0.05}), [=] {
    pb::Tensor output = x;
    for (std::size_t i = 0; i < p.size(); i += 2) output = pb::sigmoid(pb::matmul(output, p[i]) - p[i + 1]);
    return pb::squared_loss(output, y);
  });
}

Step classifier(Inputs& inputs, int batch, const std::vector<int>& widths) {
  const pb::Tensor x = inputs.normal("x", {batch, widths.front()});
  const pb::Tensor y = inputs.labels("y", {batch}, widths.back());
  const pb::Parameters p = dense_layers(inputs, widths);
  return descend(pb::optim::Adam(p), [=] {
    pb::Tensor output = pb::matmul(x, p[0]) + p[1];
    for (std::size_t i = 2; i < p.size(); i += 2) output = pb::matmul(pb::tanh(output), p[i]) + p[i + 1];
    return pb::cross_entropy(output, y);
  });
}

Step rnn(Inputs& inputs) {
  const pb::Tensor x = inputs.normal("x", {50, 16, 32});
  const pb::Tensor y = inputs.normal("y", {16, 1});
  const pb::Parameter w = inputs.weight("W", {32, 64}, 0.15), b = inputs.weight("b", {64}, 0.1);
  const pb::Parameter u = inputs.weight("U", {64, 64}, 0.1);
  const pb::Parameter v = inputs.weight("V", {64, 1}, 0.1), c = inputs.weight("c", {1}, 0.1);
  std::vector<pb::Tensor> sequence(50);
  for (std::size_t t = 0; t < sequence.size(); ++t) sequence[t] = pb::reshape(pb::slice(x, 0, t, t + 1), {16, 32});
  return descend(pb::optim::Sgd(inputs.parameters, {.lr = 0.01}), [=] {
    pb::Tensor h = pb::zeros({16, 64});
    for (const pb::Tensor& x_t : sequence) h = pb::tanh(pb::matmul(x_t, w) + b + pb::matmul(h, u));
    return pb::squared_loss(pb::matmul(h, v) + c, y);
  });
}

Step pointwise(Inputs& inputs) {
  const pb::Parameter a = inputs.weight("a", {1 << 22}, 1), b = inputs.weight("b", {1 << 22}, 1);
  return [=] {
    const pb::Tensor loss = pb::mean(pb::square(pb::sigmoid(a) * pb::tanh(b) + a * b));
    const pb::Gradients gradients = loss.backward();
    return Results{loss, gradients[a], gradients[b]};
  };
}

Step conv(Inputs& inputs) {
  const pb::Tensor x = inputs.normal("x", {64, 1, 28, 28});
  const pb::Tensor y = inputs.labels("y", {64}, 10);
  inputs.weight("K1", {16, 1, 3, 3}, 0.3), inputs.weight("c1", {16}, 0.1);
  inputs.weight("K2", {32, 16, 3, 3}, 0.08), inputs.weight("c2", {32}, 0.1);
  const pb::Parameters p = dense_layers(inputs, {32 * 7 * 7, 10});
  return descend(pb::optim::Adam(p), [=] {
    pb::Tensor h = x;
    for (std::size_t i = 0; i < 4; i += 2)
      h = pb::max_pool2d(pb::relu(pb::conv2d(h, p[i], p[i + 1], {.padding = 1})), 2);
    return pb::cross_entropy(pb::matmul(pb::nn::flatten(h), p[4]) + p[5], y);
  });
}

Step transformer(Inputs& inputs) {
  const pb::Tensor x = inputs.labels("x", {16, 64}, 256), y = inputs.labels("y", {16 * 64}, 256);
  const pb::Parameter tokens = inputs.weight("tokens", {256, 64}, 1),
                      positions = inputs.weight("positions", {64, 64}, 1);
  pb::Rng rng{7};
  const pb::nn::TransformerOptions options{.feed_forward = 256,
                                           .dropout = 0,
                                           .activation = pb::gelu,
                                           .batch_first = true,
                                           .norm_first = true,
                                           .causal = true};
  const pb::nn::Sequential layers{pb::nn::TransformerBlock(64, 4, rng, options),
                                  pb::nn::TransformerBlock(64, 4, rng, options), pb::nn::LayerNorm(64),
                                  pb::nn::Linear(64, 256, rng)};
  for (const auto& [name, parameter] : layers.named_parameters()) {
    inputs.given(name, parameter);
    inputs.parameters.push_back(parameter);
  }
  return descend(pb::optim::Adam(inputs.parameters), [=] {
    return pb::cross_entropy(pb::reshape(layers(pb::embedding(x, tokens) + positions), {-1, 256}), y);
  });
}

template <class T>
void write_elements(const pb::Tensor& tensor, const std::string& path) {
  const std::vector<T> values = tensor.to_vector<T>();
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size() * sizeof(T)));
}

}  // namespace

// PREFIX.txt gets a line "name dtype extents...", and PREFIX.name the raw elements.
pb::Tensor Inputs::given(const std::string& name, const pb::Tensor& value) const {
  if (prefix_.empty()) return value;
  std::ofstream index(prefix_ + ".txt", std::ios::app);
  index << name << ' ' << value.dtype();
  for (const std::int64_t extent : value.shape()) index << ' ' << extent;
  index << '\n';
  const auto write = value.dtype() == pb::f32   ? write_elements<float>
                     : value.dtype() == pb::f64 ? write_elements<double>
                                                : write_elements<std::int64_t>;
  write(value, prefix_ + '.' + name);
  return value;
}

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all{
      {"scalar", scalar},
      {"housing1", [](Inputs& inputs) { return housing(inputs, 1); }},
      {"housing32", [](Inputs& inputs) { return housing(inputs, 32); }},
      {"housing506", [](Inputs& inputs) { return housing(inputs, 506); }},
      {"fashion",
       [](Inputs& inputs) {
         return classifier(inputs, 128, {784, 256, 128, 10});
       }},
      {"wide",
       [](Inputs& inputs) {
         return classifier(inputs, 512, {1024, 1024, 1024, 1024, 10});
       }},
      {"rnn", rnn},
      {"pointwise", pointwise},
      {"conv", conv},
      {"transformer", transformer},
  };
  return all;
}

}  // namespace bench
