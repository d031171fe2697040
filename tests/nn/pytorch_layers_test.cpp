// Each layer's names, shapes, output and gradients against PyTorch's.
#include "support/pytorch_reference.hpp"

namespace pullback::test {
namespace {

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

TEST_F(Layers, ThoseByChannelMatchPyTorch) {
  const DefaultDType wide(f64);
  expect_as_pytorch("GroupNorm", nn::GroupNorm(2, 4));
  expect_as_pytorch("InstanceNorm", nn::InstanceNorm(2));
  expect_as_pytorch("PRelu", nn::PRelu(3));
  const Tensor dropped = nn::Dropout2d(0.25, rng)(ones({40, 50, 2, 3})), first = min(dropped, {2, 3});
  EXPECT_TRUE(same_bits(max(dropped, {2, 3}), first));
  EXPECT_NEAR(mean(first == 0).item(), 0.25, 0.03);
  EXPECT_DOUBLE_EQ(max(first).item(), 4.0 / 3);
}

TEST_F(Layers, PaddedTablesMatchPyTorch) {
  const DefaultDType wide(f64);
  const nn::Embedding table(4, 3, rng, {.padding_idx = -1});
  EXPECT_TRUE(near(table.weight[3], {0, 0, 0}));
  expect_as_pytorch("PaddedEmbedding", table, [&](const Tensor& x) { return table(tensor({3, 0, 3})) * x; });
  for (const auto& [name, mode] : {std::pair{"sum", Combine::sum}, {"mean", Combine::mean}, {"max", Combine::max}}) {
    const nn::EmbeddingBag bags(4, 2, rng, {mode, 1});
    expect_as_pytorch(std::string("EmbeddingBag ") + name, bags, [&](const Tensor& x) {
      return bags(tensor({3, 1, 0, 3, 2, 1}), tensor({0, 3, 3, 5})) * x;
    });
    EXPECT_TRUE(same_bits(bags(tensor({3, 1, 0, 2}, {2, 2})), bags(tensor({3, 1, 0, 2}), tensor({0, 2}))));
    EXPECT_REFUSED(bags(tensor({3, 1}), tensor({0, 3})), "offsets must start at 0");
  }
}

TEST_F(Layers, CellsAndLengthsMatchPyTorch) {
  const DefaultDType wide(f64);
  const nn::LstmCell lstm(2, 3, rng);
  expect_as_pytorch("LstmCell", lstm, [&](const Tensor& x) {
    const nn::CellState state = lstm(x[1], lstm(x[0]));
    return flat_join({state.hidden, state.cell});
  });
  const nn::GruCell gru(2, 3, rng);
  expect_as_pytorch("GruCell", gru, [&](const Tensor& x) { return gru(x[1], gru(x[0])); });
  const nn::Lstm layers(2, 2, rng, {.layers = 2, .bidirectional = true});
  expect_as_pytorch("LstmWithLengths", layers, [&](const Tensor& x) {
    const Tensor lengths = tensor({2, 4, 1}), is_padding = reshape(arange(4), {4, 1, 1}) >= unsqueeze(lengths, 1);
    const nn::Unrolled all = layers(masked_fill(x, is_padding, not_a_number), {}, {}, lengths);
    return flat_join({all.output, all.hidden, all.cell});
  });
  EXPECT_REFUSED(layers(ones({4, 1, 2}), {}, {}, tensor({5})), "length 5 in row 0");
}

TEST_F(Layers, SharedKeyHeadsAreAsRepeatedWeights) {
  const DefaultDType wide(f64);
  const nn::MultiheadAttention shared(8, 4, rng, {.bias = false, .key_heads = 2}), plain(8, 4, rng, {.bias = false});
  const Tensor of_keys = reshape(slice(shared.in_proj_weight, 0, 8, 16), {4, 2, 8});
  plain.in_proj_weight.assign(
      concat({slice(shared.in_proj_weight, 0, 0, 8), reshape(repeat(of_keys, 2, 0), {16, 8})}, 0));
  plain.out_proj.weight.assign(shared.out_proj.weight);
  EXPECT_TRUE(near(shared(filled({3, 2, 8}, 0)), plain(filled({3, 2, 8}, 0)), 1e-14));
}

TEST_F(Layers, AttentionMatchesPyTorch) {
  const nn::DecoderBlock decoder(4, 2, rng, {.feed_forward = 3, .dropout = 0, .dtype = f64});
  expect_as_pytorch("DecoderBlock", decoder, [&](const Tensor& x) { return decoder(x, 2 * slice(x, 0, 1, 3)); });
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
