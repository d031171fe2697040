// Each layer's names, shapes, output and gradients against PyTorch's.
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

Tensor flat_join(const Tensors& parts) {
  Tensors flat;
  for (const Tensor& part : parts) {
    if (part.defined()) flat.push_back(reshape(part, {-1}));
  }
  return concat(flat, 0);
}

void expect_as_pytorch(const std::string& name, const nn::Module& module, const nn::Activation& call) {
  SCOPED_TRACE(name);
  using Extents = std::vector<std::int64_t>;
  const nlohmann::json& reference = pytorch(name);
  std::map<std::string, Extents> layout;
  for (const auto& [key, value] : module.state()) {
    const Shape shape = value.shape();
    layout[key].assign(shape.begin(), shape.end());
  }
  ASSERT_EQ(nlohmann::json(layout), reference["state"]);

  Tensors inputs{variable(filled(reference["input"].get<Extents>(), 0))};
  for (const auto& [key, parameter] : std::map(module.named_parameters().begin(), module.named_parameters().end())) {
    parameter.assign(filled(parameter.shape(), static_cast<int>(inputs.size()) + 1) / 2);
    inputs.push_back(parameter);
  }
  const Tensor y = call(inputs[0]);
  EXPECT_TRUE(near(y, tensor(reference["output"].get<Values>(), reference["shape"].get<Extents>()), 1e-9));
  EXPECT_TRUE(near(flat_join(grad(y, inputs, filled(y.shape(), 1))), reference["gradients"].get<Values>(), 1e-9));
}

void expect_as_pytorch(const std::string& name, const nn::Layer& layer) {
  expect_as_pytorch(name, layer, std::cref(layer));
}

class Layers : public testing::Test {
 protected:
  Rng rng{1};
};

TEST_F(Layers, DenseOnesMatchPyTorch) {
  expect_as_pytorch("Linear", nn::Linear(3, 2, rng, {.dtype = f64}));
  const nn::Embedding table(4, 3, rng, f64);
  expect_as_pytorch("Embedding", table, [&](const Tensor& x) { return table(tensor({3, 0, 3})) * x; });
  expect_as_pytorch("Activations",
                    nn::Sequential([](const Tensor& x) { return leaky_relu(silu(gelu(elu(x)))); }, nn::flatten));
}

TEST_F(Layers, ConvolutionAndPoolingMatchPyTorch) {
  expect_as_pytorch("Conv1d",
                    nn::Conv1d(2, 4, 3, rng, {.stride = 2, .padding = 2, .dilation = 2, .groups = 2, .dtype = f64}));
  expect_as_pytorch("Conv2d", nn::Conv2d(2, 3, {2, 3}, rng, {.stride = {2, 1}, .padding = {0, 1}, .dtype = f64}));
  expect_as_pytorch("ConvTranspose1d", nn::ConvTranspose1d(2, 3, 3, rng, {.stride = 2, .bias = false, .dtype = f64}));
  expect_as_pytorch(
      "ConvTranspose2d",
      nn::ConvTranspose2d(4, 2, 2, rng,
                          {.stride = 2, .padding = 1, .dilation = 2, .groups = 2, .output_padding = 1, .dtype = f64}));
  expect_as_pytorch("MaxPool1d", nn::MaxPool1d(3, {.stride = 2, .padding = 1}));
  expect_as_pytorch("MaxPool2d", nn::MaxPool2d(2));
  expect_as_pytorch("AvgPool1d", nn::AvgPool1d(2));
  expect_as_pytorch("AvgPool2d", nn::AvgPool2d({2, 3}, {.stride = 1, .padding = 1}));
}

TEST_F(Layers, NormalisationMatchesPyTorch) {
  expect_as_pytorch("LayerNorm", nn::LayerNorm({2, 3}, {.dtype = f64}));
  expect_as_pytorch("RmsNorm", nn::RmsNorm(4, {.dtype = f64}));
  for (const auto& [name, channels] : {std::pair{"BatchNorm1d", 3}, {"BatchNorm2d", 2}}) {
    const nn::BatchNorm layer(channels, {.dtype = f64});
    expect_as_pytorch(name, layer, [&](const Tensor& x) {
      const Tensor trained = layer(x);
      layer.eval();
      return trained + layer(x);
    });
  }
}

TEST_F(Layers, RecurrentOnesMatchPyTorch) {
  const auto expect_unrolled = [](const std::string& name, const nn::Recurrent& layer) {
    expect_as_pytorch(name, layer, [&](const Tensor& x) {
      const nn::Unrolled first = layer(x), second = layer(x, first.hidden, first.cell);
      return flat_join({second.output, second.hidden, second.cell});
    });
  };
  expect_unrolled("Rnn", nn::Rnn(2, 3, rng, {.layers = 2, .dtype = f64}));
  expect_unrolled("Lstm", nn::Lstm(2, 2, rng, {.layers = 2, .batch_first = true, .bidirectional = true, .dtype = f64}));
  expect_unrolled("Gru", nn::Gru(2, 3, rng, {.dtype = f64}));
  expect_unrolled("GruWithoutBias", nn::Gru(2, 2, rng, {.bias = false, .dtype = f64}));
}

TEST_F(Layers, AttentionMatchesPyTorch) {
  const nn::MultiheadAttention heads(4, 2, rng, {.dtype = f64});
  expect_as_pytorch("MultiheadAttention", heads, [&](const Tensor& x) {
    return heads(x, slice(x, 0, 0, 2), 2 * slice(x, 0, 1, 3),
                 {.hidden = tensor({false, true, false, false, true, false}, {3, 2})});
  });
  const nn::TransformerBlock block(4, 2, rng, {.feed_forward = 3, .dtype = f64});
  block.eval();
  expect_as_pytorch("TransformerBlock", block);
  expect_as_pytorch("PreNormBlock", nn::TransformerBlock(4, 2, rng,
                                                         {.feed_forward = 3,
                                                          .dropout = 0,
                                                          .activation = gelu,
                                                          .batch_first = true,
                                                          .norm_first = true,
                                                          .causal = true,
                                                          .dtype = f64}));
}

}  // namespace
}  // namespace pullback::test
