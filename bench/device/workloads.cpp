#include "workloads.hpp"

#include <cmath>

namespace pullback::bench {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

class Builder {
 public:
  explicit Builder(DeviceWorkload& workload) : workload_(workload) {}

  void mlp(const std::vector<int>& widths, double lr) {
    std::vector<Layer> layers;
    for (std::size_t i = 0; i + 1 < widths.size(); ++i) layers.push_back(dense(widths[i], widths[i + 1]));
    classify({widths[0]}, 10);
    use_adam(lr);
    workload_.loss = [=](const Tensor& x, const Tensor& labels) {
      Tensor h = layers[0](x);
      for (const Layer& layer : std::span(layers).subspan(1)) h = layer(tanh(h));
      return cross_entropy(h, labels);
    };
  }

  void rnn() {
    const Layer entry = dense(32, 64);
    const Layer exit = dense(64, 1);
    const Parameter recurrent = weight({64, 64}, 0.125);
    use_sgd(0);
    workload_.data = [](std::int64_t samples) {
      Rng rng{2};
      return Dataset{randn({samples, 50, 32}, rng), randn({samples, 1}, rng)};
    };
    workload_.loss = [=](const Tensor& x, const Tensor& y) {
      Tensor h = zeros({x.shape()[0], 64});
      for (int t = 0; t < 50; ++t) h = tanh(entry(squeeze(narrow(x, 1, t, 1), 1)) + matmul(h, recurrent));
      return mse_loss(exit(h), y);
    };
  }

  void conv() {
    nn::Sequential network;
    for (const auto& [inputs, outputs] : {std::pair{1, 16}, {16, 32}})
      network.append(nn::Sequential(nn::Conv2d(inputs, outputs, 3, rng_, {.padding = 1}), relu, nn::MaxPool2d(2)));
    const Layer features = trained(network);
    const Layer exit = dense(32 * 49, 10);
    classify({1, 28, 28}, 10);
    use_adam(1e-3);
    workload_.loss = [=](const Tensor& x, const Tensor& labels) {
      return cross_entropy(exit(nn::flatten(features(x))), labels);
    };
  }

  /// A causal language model whose last layer is tied to its embedding.
  void transformer(int length, int width, int heads, int depth, int words) {
    const Parameter tokens = weight({words, width}, 0.02);
    const Parameter places = weight({length, width}, 0.02);
    const nn::TransformerOptions options{.feed_forward = std::int64_t{4} * width,
                                         .dropout = 0,
                                         .activation = gelu,
                                         .batch_first = true,
                                         .norm_first = true,
                                         .causal = true};
    std::vector<Layer> layers;
    for (int i = 0; i < depth; ++i) layers.push_back(trained(nn::TransformerBlock(width, heads, rng_, options)));
    layers.push_back(trained(nn::LayerNorm(width)));
    use_adam(1e-4);
    workload_.data = [=](std::int64_t samples) {
      Rng rng{2};
      return Dataset{randint(0, words, {samples, length}, rng), randint(0, words, {samples, length}, rng)};
    };
    workload_.loss = [=](const Tensor& x, const Tensor& next) {
      Tensor h = embedding(x, tokens) + places;
      for (const Layer& layer : layers) h = layer(h);
      return cross_entropy(matmul(reshape(h, {-1, width}), transpose(tokens)), reshape(next, {-1}));
    };
  }

  void resnet18() {
    const Layer stem = normalised_conv(3, 64, 7, 2);
    std::vector<Layer> blocks;
    for (int inputs = 64; const int outputs : {64, 64, 128, 128, 256, 256, 512, 512}) {
      const Layer first = normalised_conv(inputs, outputs, 3, outputs / inputs);
      const Layer second = normalised_conv(outputs, outputs, 3, 1);
      const Layer skip = inputs == outputs ? Layer(std::identity()) : normalised_conv(inputs, outputs, 1, 2);
      blocks.emplace_back([=](const Tensor& h) { return relu(second(relu(first(h))) + skip(h)); });
      inputs = outputs;
    }
    const Layer exit = dense(512, 1000);
    classify({3, 224, 224}, 1000);
    use_sgd(0.9);
    workload_.loss = [=](const Tensor& x, const Tensor& labels) {
      Tensor h = max_pool2d(relu(stem(x)), 3, {.stride = 2, .padding = 1});
      for (const Layer& block : blocks) h = block(h);
      return cross_entropy(exit(mean(h, {2, 3})), labels);
    };
  }

 private:
  Parameter weight(const Shape& shape, double scale) {
    return all_.emplace_back(parameter(randn(shape, rng_) * scale));
  }

  Layer dense(int inputs, int outputs) {
    const Parameter w = weight({inputs, outputs}, 1 / std::sqrt(inputs));
    const Parameter bias = all_.emplace_back(parameter(zeros({outputs})));
    return [=](const Tensor& h) { return matmul(h, w) + bias; };
  }

  template <class Module>
  Layer trained(const Module& module) {
    for (const Parameter& own : module.parameters()) all_.push_back(own);
    return module;
  }

  Layer normalised_conv(int inputs, int outputs, int size, int stride) {
    const nn::Conv2d convolution(inputs, outputs, size, rng_, {.stride = stride, .padding = size / 2, .bias = false});
    return trained(nn::Sequential(convolution, nn::BatchNorm(outputs)));
  }

  void classify(const std::vector<std::int64_t>& sample, int classes) {
    workload_.data = [=](std::int64_t samples) {
      std::vector<std::int64_t> shape = sample;
      shape.insert(shape.begin(), samples);
      Rng rng{2};
      return Dataset{randn(shape, rng), randint(0, classes, {samples}, rng)};
    };
  }

  void use_adam(double lr) { workload_.optimizer = std::make_unique<optim::Adam>(all_, optim::AdamOptions{.lr = lr}); }
  void use_sgd(double momentum) {
    workload_.optimizer = std::make_unique<optim::Sgd>(all_, optim::SgdOptions{.lr = 0.01, .momentum = momentum});
  }

  DeviceWorkload& workload_;
  Rng rng_{1};
  Parameters all_;
};

struct Entry {
  std::string_view name;
  std::int64_t rows, batches;
  void (*build)(Builder&);
};

constexpr std::array entries{
    Entry{"fashion", 128, 468,
          [](Builder& b) {
            b.mlp({784, 256, 128, 10}, 1e-3);
          }},
    Entry{"wide", 512, 200,
          [](Builder& b) {
            b.mlp({1024, 1024, 1024, 1024, 10}, 1e-3);
          }},
    Entry{"rnn", 16, 500, [](Builder& b) { b.rnn(); }},
    Entry{"conv", 64, 937, [](Builder& b) { b.conv(); }},
    Entry{"transformer", 16, 400, [](Builder& b) { b.transformer(64, 64, 4, 2, 256); }},
    Entry{"wide4096", 4096, 24,
          [](Builder& b) {
            b.mlp({4096, 4096, 4096, 4096, 10}, 1e-4);
          }},
    Entry{"resnet18", 64, 24, [](Builder& b) { b.resnet18(); }},
    Entry{"distilgpt2", 8, 16, [](Builder& b) { b.transformer(512, 768, 12, 6, 50257); }},
};

}  // namespace

DeviceWorkload::DeviceWorkload(const std::string& name) {
  const auto* const entry = std::ranges::find(entries, name, &Entry::name);
  if (entry == entries.end()) throw Error("there is no workload named " + name);
  rows = entry->rows;
  batches = entry->batches;
  Builder builder(*this);
  entry->build(builder);
}

}  // namespace pullback::bench
