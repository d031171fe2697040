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

using X = const pb::Tensor&;
using P = const pb::Parameters&;

/// `function` on `arguments`, which the step keeps.
template <class Function, class... Arguments>
Step step_of(const Inputs& inputs, Function function, Arguments... arguments) {
  if (inputs.jits) return pb::jit(function, std::move(arguments)...);
  return std::bind_front(function, std::move(arguments)...);
}

template <class Optimizer, class Loss, class... Arguments>
Step descend(const Inputs& inputs, Optimizer optimizer, Loss /*loss_of*/, Arguments... arguments) {
  const auto step = [](const std::shared_ptr<Optimizer>& rule, const Arguments&... given) {
    pb::Tensor loss = Loss()(given...);
    rule->step(loss.backward());
    return Results{std::move(loss), pb::Tensor(), pb::Tensor()};
  };
  return step_of(inputs, step, std::make_shared<Optimizer>(std::move(optimizer)), arguments...);
}

Step scalar(Inputs& inputs) {
  const auto chain = [](X x, X a) {
    pb::Tensor y = x;
    for (int i = 0; i < 1000; ++i) y = pb::tanh(y * a + x);
    const pb::Gradients gradients = y.backward();
    return Results{y, gradients[x], gradients[a]};
  };
  const pb::Tensor x = pb::variable(inputs.given("x", pb::scalar(0.5)));
  return step_of(inputs, chain, x, pb::variable(inputs.given("a", pb::scalar(0.9))));
}

Step housing(Inputs& inputs, int batch) {
  const auto loss = [](P p, pb::Tensor output, X y) {
    for (std::size_t i = 0; i < p.size(); i += 2) output = pb::sigmoid(pb::matmul(output, p[i]) - p[i + 1]);
    return pb::squared_loss(output, y);
  };
  const pb::Tensor x = inputs.normal("x", {batch, 13}), y = inputs.uniform("y", {batch, 1});
  const pb::Parameters p = dense_layers(inputs, {13, 4, 8, 1});
  return descend(inputs, pb::optim::Sgd(p, {.lr = 0.05}), loss, p, x, y);
}

Step classifier(Inputs& inputs, int batch, const std::vector<int>& widths) {
  const auto loss = [](P p, X x, X y) {
    pb::Tensor output = pb::matmul(x, p[0]) + p[1];
    for (std::size_t i = 2; i < p.size(); i += 2) output = pb::matmul(pb::tanh(output), p[i]) + p[i + 1];
    return pb::cross_entropy(output, y);
  };
  const pb::Tensor x = inputs.normal("x", {batch, widths.front()}), y = inputs.labels("y", {batch}, widths.back());
  const pb::Parameters p = dense_layers(inputs, widths);
  return descend(inputs, pb::optim::Adam(p), loss, p, x, y);
}

Step rnn(Inputs& inputs) {
  const auto loss = [](P p, const std::vector<pb::Tensor>& sequence, X y) {
    const pb::Parameter &w = p[0], &b = p[1], &u = p[2], &v = p[3], &c = p[4];
    pb::Tensor h = pb::zeros({16, 64});
    for (const pb::Tensor& x_t : sequence) h = pb::tanh(pb::matmul(x_t, w) + b + pb::matmul(h, u));
    return pb::squared_loss(pb::matmul(h, v) + c, y);
  };
  const pb::Tensor x = inputs.normal("x", {50, 16, 32}), y = inputs.normal("y", {16, 1});
  inputs.weight("W", {32, 64}, 0.15);
  inputs.weight("b", {64}, 0.1);
  inputs.weight("U", {64, 64}, 0.1);
  inputs.weight("V", {64, 1}, 0.1);
  inputs.weight("c", {1}, 0.1);
  std::vector<pb::Tensor> sequence(50);
  for (std::size_t t = 0; t < sequence.size(); ++t) sequence[t] = pb::reshape(pb::slice(x, 0, t, t + 1), {16, 32});
  return descend(inputs, pb::optim::Sgd(inputs.parameters, {.lr = 0.01}), loss, inputs.parameters, sequence, y);
}

Step pointwise(Inputs& inputs) {
  const auto slopes = [](const pb::Parameter& a, const pb::Parameter& b) {
    const pb::Tensor loss = pb::mean(pb::square(pb::sigmoid(a) * pb::tanh(b) + a * b));
    const pb::Gradients gradients = loss.backward();
    return Results{loss, gradients[a], gradients[b]};
  };
  const pb::Parameter a = inputs.weight("a", {1 << 22}, 1);
  return step_of(inputs, slopes, a, inputs.weight("b", {1 << 22}, 1));
}

Step conv(Inputs& inputs) {
  const auto loss = [](P p, pb::Tensor h, X y) {
    for (std::size_t i = 0; i < 4; i += 2)
      h = pb::max_pool2d(pb::relu(pb::conv2d(h, p[i], p[i + 1], {.padding = 1})), 2);
    return pb::cross_entropy(pb::matmul(pb::nn::flatten(h), p[4]) + p[5], y);
  };
  const pb::Tensor x = inputs.normal("x", {64, 1, 28, 28}), y = inputs.labels("y", {64}, 10);
  inputs.weight("K1", {16, 1, 3, 3}, 0.3);
  inputs.weight("c1", {16}, 0.1);
  inputs.weight("K2", {32, 16, 3, 3}, 0.08);
  inputs.weight("c2", {32}, 0.1);
  const pb::Parameters p = dense_layers(inputs, {32 * 7 * 7, 10});
  return descend(inputs, pb::optim::Adam(p), loss, p, x, y);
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
  const auto loss = [](const pb::nn::Sequential& net, P tables, X text, X next) {
    return pb::cross_entropy(pb::reshape(net(pb::embedding(text, tables[0]) + tables[1]), {-1, 256}), next);
  };
  return descend(inputs, pb::optim::Adam(inputs.parameters), loss, layers, pb::Parameters{tokens, positions}, x, y);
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
  const std::string path = prefix_ + '.' + name;
  if (value.dtype() == pb::f32) {
    write_elements<float>(value, path);
  } else if (value.dtype() == pb::f64) {
    write_elements<double>(value, path);
  } else {
    write_elements<std::int64_t>(value, path);
  }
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
