// Exports whose inputs may vary along several named axes.
#include "text_models.hpp"

namespace pullback::test {
namespace {

class OnnxFreeAxes : public testing::Test {
 protected:
  onnx::Model exported(const nn::Activation& function, const Tensor& example, const std::vector<std::string>& names) {
    onnx::write(path, function, example, {.free_axes = {names}});
    return onnx::read(path);
  }

  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  Rng rng{1};
};

TEST_F(OnnxFreeAxes, ATextModelTakesAnyBatchAndAnyLengthThatItsPositionsAllow) {
  const nn::Embedding tokens(20, 8, rng);
  const Tensor positions = randn({40, 8}, rng);
  const nn::TransformerBlock block(8, 2, rng, {.batch_first = true, .causal = true});
  block.eval();
  const auto model = [&](const Tensor& x) {
    return block(rotary_embedding(tokens(x)) + take(positions, arange(1, x.shape()[1] + 1), 0));
  };
  const onnx::Model read = exported(model, zeros({1, 4}, i64), {"batch", "length"});
  for (const Shape& shape : {Shape{1, 1}, Shape{2, 8}, Shape{5, 39}}) {
    const Tensor x = randint(0, 20, shape, rng);
    EXPECT_TRUE(near(read(x), model(x), 1e-5));
  }
  ::onnx::ModelProto message;
  ASSERT_TRUE(message.ParseFromString(contents_of(path)));
  const auto& declared = message.graph().output(0).type().tensor_type().shape();
  EXPECT_EQ(declared.dim(0).dim_param(), "batch");
  EXPECT_EQ(declared.dim(1).dim_param(), "length");
  EXPECT_EQ(declared.dim(2).dim_value(), 8);
}

TEST_F(OnnxFreeAxes, AnImageMayHaveAnySizeThroughStrides) {
  const nn::Sequential model(nn::Conv2d(2, 3, 3, rng, {.stride = 2, .padding = 1}), nn::MaxPool2d(2), nn::flatten);
  const onnx::Model read = exported(model, zeros({1, 2, 8, 8}), {"batch", "", "height", "width"});
  for (const Shape& shape : {Shape{1, 2, 3, 4}, Shape{3, 2, 22, 13}}) {
    const Tensor x = randn(shape, rng);
    EXPECT_TRUE(near(read(x), model(x), 1e-5));
  }
}

TEST_F(OnnxFreeAxes, ARecurrentLayerAndATransformTakeAnyLength) {
  const nn::Gru gru(2, 3, rng, {.batch_first = true});
  const auto model = [&](const Tensor& x) { return ifft(fft(gru(x).output, {.axis = 1}) * 2, {.axis = 1}).re; };
  const Tensor x = randn({2, 9, 2}, rng);
  EXPECT_TRUE(near(exported(model, zeros({1, 4, 2}), {"batch", "time"})(x), model(x), 1e-5));
}

TEST_F(OnnxFreeAxes, GroupedAttentionTakesACacheOfAnyLength) {
  const auto decode = [](const Tensors& x) {
    const Tensor all = concat({x[1], slice(x[0], 1, 0, 4, 2)}, 2);
    return Tensors{
        slice(attention(x[0], all, all, {.causal_from_end = true, .grouped = true}), 2, 0, x[0].shape()[2], 2)};
  };
  onnx::write(path, decode, {zeros({1, 4, 3, 2}), zeros({1, 2, 5, 2})},
              {.free_axes = {{"", "", "fresh"}, {"", "", "past"}}});
  for (const std::int64_t fresh : {1, 6}) {
    const Tensors x{randn({1, 4, fresh, 2}, rng), randn({1, 2, 7, 2}, rng)};
    EXPECT_TRUE(near(onnx::read(path)({{"input0", x[0]}, {"input1", x[1]}}).at("output"), decode(x)[0], 1e-5));
  }
}

TEST_F(OnnxFreeAxes, FindsWhatAFunctionDoesAtSpecialSizesOrInEachCall) {
  const Tensor x = ones({2, 8, 3});
  const std::vector<std::string> names{"batch", "length"};
  const auto by_length = [](const Tensor& at) { return narrow(at, 2, at.shape()[1] == 1 ? 0 : 1, 2); };
  const auto if_square = [](const Tensor& at) { return at.shape()[0] == at.shape()[1] ? sin(at) : cos(at); };
  const auto capped = [](const Tensor& at) { return narrow(at, 1, 0, std::min<std::int64_t>(at.shape()[1], 4096)); };
  EXPECT_REFUSED(exported(by_length, x, names), "length = 1 is not in line");
  const auto nan_when_long = [](const Tensor& at) {
    return at + full({1}, std::log(100.0 - static_cast<double>(at.shape()[0])));
  };
  EXPECT_REFUSED(exported(nan_when_long, x, {"batch"}), "the number nan follows a free axis");
  EXPECT_REFUSED(exported(if_square, x, names), "other ops");
  EXPECT_REFUSED(exported(capped, x, names), "length = 4099");
  EXPECT_REFUSED(exported([&](const Tensor& at) { return at + randn({3}, rng); }, x, {""}),
                 "differs from call to call");
}

TEST_F(OnnxFreeAxes, RefusesWhatItWouldFreeze) {
  const Tensor x = ones({2, 1, 8});
  const std::vector<std::string> names{"batch", "", "length"};
  EXPECT_REFUSED(exported([](const Tensor& at) { return adaptive_max_pool1d(at, 1); }, x, names), "other attributes");
  EXPECT_REFUSED(exported([](const Tensor& at) { return at * linspace(0, 1, at.shape()[2]); }, x, names),
                 "follows a free axis");
  EXPECT_REFUSED(exported([](const Tensor& at) { return narrow(at, 2, 0, at.shape()[2] / 2); }, x, names),
                 "not in line");
  EXPECT_REFUSED(exported(relu, x, {"size", "", "size"}), "differ along the size axis");
  EXPECT_REFUSED(exported(relu, x, {"", "", "", "time"}), "there is no time axis 3");
  EXPECT_REFUSED(onnx::write(path, relu, x, {.fixed_batch = true, .free_axes = {names}}), "only one of them");
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace pullback::test
