// That exports are valid ONNX and can be read back, and what is refused. ./run interop checks their values in ONNX
// Runtime.
#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <cmath>
#include <pullback/onnx.hpp>

#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

::onnx::ModelProto checked_model(const std::string& path) {
  ::onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(contents_of(path)));
  ::onnx::checker::check_model(model);
  ::onnx::ModelProto inferred = model;
  ::onnx::shape_inference::InferShapes(inferred, ::onnx::OpSchemaRegistry::Instance(), {true, 1});
  return model;
}

/// The only output, for inputs in the file's order.
Tensor result_of(const onnx::Model& model, const Tensors& x) {
  std::map<std::string, Tensor> named;
  for (std::size_t i = 0; i < x.size(); ++i) named[model.inputs().at(i).name] = x[i];
  return model(named).at("output");
}

void expect_same_once_read(const OpCase& row, const std::string& path) {
  const Tensors x = variables_of(row.inputs(), f32);
  const Tensor found = result_of(onnx::read(path), x), expected = row.apply(x);
  EXPECT_EQ(found.dtype(), expected.dtype());
  EXPECT_TRUE(near(found, expected, 1e-5));
  // An input that the result does not depend on gets a gradient of 0.
  const auto slopes_of = [&](const Tensor& y) {
    Tensor loss = probe(y);
    for (const Tensor& input : x) loss += 0 * sum(input);
    return loss.backward();
  };
  const Gradients found_slopes = slopes_of(found), expected_slopes = slopes_of(expected);
  for (const Tensor& input : x) EXPECT_TRUE(near(found_slopes[input], expected_slopes[input], 1e-5)) << input.name();
}

TEST_P(EveryOp, ComesBackFromOnnxOrIsNamed) {
  const ScratchFolder folder;
  const std::string error = error_from([&] {
    onnx::write(folder.path("a.onnx"), [](const Tensors& x) { return Tensors{GetParam().apply(x)}; },
                variables_of(GetParam().inputs(), f32), {.fixed_batch = true});
  });
  const std::string family = GetParam().name.substr(0, GetParam().name.find('_'));
  std::map<std::string, std::string> without_export{{"digamma", "polygamma"},
                                                    {"quotient", "floor_divide"},
                                                    {"inv", "solve"},
                                                    {"triangular", "solve_triangular"},
                                                    {"meet", "scatter_reduce"}};
  for (const char* op :
       {"atan2", "solve", "cholesky", "dropout", "cbrt", "erfc", "erfinv", "lgamma", "polygamma", "qr", "lstsq", "eigh",
        "svd", "slogdet", "searchsorted", "cumprod", "gammainc", "gammaincc", "betainc"})
    without_export[op] = op;
  if (without_export.contains(family)) {
    EXPECT_THAT(error, HasSubstr("the op " + without_export.at(family) + " cannot be exported"));
  } else if (family == "sparse") {
    EXPECT_THAT(error, testing::ContainsRegex("the op sparse_(matmul|solve) cannot be exported"));
  } else if (family == "adaptive") {
    EXPECT_THAT(error, HasSubstr("only to a size that divides its input"));
  } else if (GetParam().name == "log_ndtr" || family == "bessel") {
    EXPECT_THAT(error, HasSubstr("the op " + GetParam().name + " cannot be exported"));
  } else {
    ASSERT_EQ(error, "no error");
    EXPECT_EQ(checked_model(folder.path("a.onnx")).graph().input_size(), GetParam().shapes.size());
    expect_same_once_read(GetParam(), folder.path("a.onnx"));
  }
}

TEST_P(EveryOp, ExportsItsDerivativeByAnInput) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  const Tensors x = variables_of(GetParam().inputs(), f32);
  const auto value = [](const Tensors& at) { return Tensors{GetParam().apply(at)}; };
  const auto slope = [](const Tensors& at) { return Tensors{grad(probe(GetParam().apply(at)) + sum(at[0]), at[0])}; };
  if (error_from([&] { onnx::write(path, value, x, {.fixed_batch = true}); }) != "no error") return;
  const std::string error = error_from([&] { onnx::write(path, slope, x, {.fixed_batch = true}); });
  for (const std::string name : {"hardswish", "det", "logsumexp", "logsumexp_outer_axes"}) {
    if (GetParam().name != name) continue;
    EXPECT_THAT(error, HasSubstr("cannot be exported"));
    return;
  }
  ASSERT_EQ(error, "no error");
  checked_model(path);
  EXPECT_TRUE(near(result_of(onnx::read(path), x), slope(x)[0], 1e-5));
}

TEST(Onnx, NamesItsWeightsAndLetsTheBatchVary) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Sequential model(nn::Dropout(0.5, rng), nn::flatten, nn::Linear(6, 2, rng));
  onnx::write(folder.path("a.onnx"), model, zeros({1, 2, 3}), {.output_names = {"logits"}});
  const ::onnx::GraphProto graph = checked_model(folder.path("a.onnx")).graph();
  EXPECT_EQ(graph.output(0).name(), "logits");
  EXPECT_EQ(graph.output(0).type().tensor_type().shape().dim(0).dim_param(), "batch");
  EXPECT_THAT(graph.initializer(), testing::Contains(testing::Property(&::onnx::TensorProto::name, "2.weight")));
}

std::ptrdiff_t count_of(const std::string& type, const std::string& path) {
  return std::ranges::count(checked_model(path).graph().node(), type, &::onnx::NodeProto::op_type);
}

TEST(Onnx, WritesARecurrentLayerAsOneNodeForEachDirection) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  Rng rng{1};
  const auto check = [&](const nn::Recurrent& layer, const std::string& type, int count, std::int64_t states) {
    const auto all = [&](const Tensors& x) {
      const auto [output, hidden, cell] = layer(x[0], x[1], {}, x[2]);
      const Tensor last = nn::flatten(transpose(cell.defined() ? hidden + 2 * cell : hidden, 0, 1));
      return Tensors{concat({nn::flatten(transpose(output, 0, 1)), last}, 1)};
    };
    onnx::write(path, all, {zeros({4, 1, 2}), zeros({states, 1, 3}), tensor({4})}, {.batch_axes = {1, 1, 0}});
    EXPECT_EQ(count_of(type, path), count);
    EXPECT_EQ(count_of("MatMul", path) == 0, count > 0);
    const Tensors x{randn({4, 3, 2}, rng), randn({states, 3, 3}, rng), tensor({4, 0, 2})};
    EXPECT_TRUE(near(result_of(onnx::read(path), x), all(x)[0], 1e-5)) << type;
  };
  check(nn::Lstm(2, 3, rng, {.layers = 2, .bidirectional = true}), "LSTM", 4, 4);
  check(nn::Gru(2, 3, rng, {.bidirectional = true}), "GRU", 2, 2);
  check(nn::Rnn(2, 3, rng, {.bias = false, .activation = relu}), "RNN", 1, 1);
  check(nn::Rnn(2, 3, rng, {.activation = [](const Tensor& x) { return tanh(x + x); }}), "RNN", 0, 1);
}

TEST(Onnx, TakesABatchAxisForEachInput) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  const auto scaled = [](const Tensors& x) { return Tensors{mean(x[0] * transpose(x[1]) + x[2], 0)}; };
  const Tensors examples{ones({5, 2}), ones({2, 5}), ones({2})};
  onnx::write(path, scaled, examples, {.batch_axes = {0, 1, unbatched}});
  EXPECT_TRUE(near(result_of(onnx::read(path), {2 * ones({7, 2}), 3 * ones({2, 7}), floats({1, 2})}), {7, 8}));
  EXPECT_REFUSED(onnx::write(path, scaled, examples, {.batch_axes = {0, 1}}), "2 batch axes were given for 3 inputs");
  EXPECT_REFUSED(onnx::write(path, scaled, examples, {.batch_axes = {0, 1, 1}}), "there is no batch axis 1");
  EXPECT_REFUSED(onnx::write(path, scaled, examples, {.fixed_batch = true, .batch_axes = {0, 1, 0}}), "only one");
}

TEST(Onnx, WritesANetworksDerivativeForAnyBatch) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Sequential image(nn::Conv2d(1, 2, 3, rng, {.padding = 1}), tanh, nn::MaxPool2d(2), nn::AvgPool2d(2));
  const nn::Lstm lstm(2, 3, rng, {.batch_first = true});
  const auto total = [&](const Tensor& x) { return sum(lstm(reshape(image(x), {-1, 4, 2})).output); };
  const auto slope = [&](const Tensor& x) { return grad(total)(x); };
  onnx::write(folder.path("a.onnx"), slope, zeros({1, 1, 9, 8}));
  checked_model(folder.path("a.onnx"));
  const Tensor x = randn({3, 1, 9, 8}, rng);
  EXPECT_TRUE(near(onnx::read(folder.path("a.onnx"))(x), slope(x), 1e-5));
}

TEST(Onnx, WritesADerivativeThatKeepsItsSelectedZeros) {
  const ScratchFolder folder;
  const auto exported_slope = [&](const nn::Activation& function) {
    const Tensor x = floats({-1, 0, 4});
    onnx::write(
        folder.path("a.onnx"), [&](const Tensor& at) { return grad(sum(function(at)), at); }, x);
    checked_model(folder.path("a.onnx"));
    return onnx::read(folder.path("a.onnx"))(x);
  };
  EXPECT_TRUE(near(exported_slope([](const Tensor& x) { return where(x > 0, sqrt(x), 0); }), {0, 0, 0.25}));
  EXPECT_TRUE(near(exported_slope([](const Tensor& x) { return where(x != 0, 1 / x, x); }), {-1, 1, -0.0625}));
  EXPECT_TRUE(near(exported_slope([](const Tensor& x) { return sqrt(maximum(x, 1e-30) * (x > 1)); }), {0, 0, 0.25}));
  EXPECT_TRUE(near(exported_slope([](const Tensor& x) { return square(sqrt(x)); }), {not_a_number, not_a_number, 1}));
  EXPECT_TRUE(near(exported_slope([](const Tensor& x) { return sqrt(relu(x)); }), {0, 0, 0.25}));
  // Only the last row of the product is used, and 1 / x is infinite in another.
  const auto last_row = [](const Tensor& x) { return matmul(unsqueeze(1 / x, 1), reshape(sum(x), {1, 1})); };
  EXPECT_TRUE(near(exported_slope([&](const Tensor& x) { return where(unsqueeze(x, 1) > 0, last_row(x), 0); }),
                   {0.25, 0.25, 0.0625}));
}

TEST(Onnx, WritesOneProductWhereAStoredWeightIsFinite) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Sequential net(nn::Linear(3, 4, rng), relu, nn::Linear(4, 1, rng));
  onnx::write(
      folder.path("a.onnx"), [&](const Tensor& x) { return grad(sum(net(x)), x); }, ones({1, 3}));
  EXPECT_EQ(count_of("MatMul", folder.path("a.onnx")), 4);  // One for each layer in each pass.
  EXPECT_EQ(count_of("Abs", folder.path("a.onnx")), 0);
}

// ONNX Runtime refuses any other.
TEST(Onnx, KeepsOutputPaddingBelowTheStride) {
  const ScratchFolder folder;
  const auto function = [](const Tensor& x) {
    return conv_transpose1d(x, ones({1, 1, 2}), {}, {.padding = 1, .dilation = 3, .output_padding = 2});
  };
  const Tensor x = reshape(floats({1, 2, 3}), {1, 1, 3});
  onnx::write(folder.path("a.onnx"), function, x);
  const ::onnx::GraphProto graph = checked_model(folder.path("a.onnx")).graph();
  const auto node = std::ranges::find(graph.node(), "ConvTranspose", &::onnx::NodeProto::op_type);
  const auto padding = std::ranges::find(node->attribute(), "output_padding", &::onnx::AttributeProto::name);
  EXPECT_THAT(padding->ints(), testing::Each(0));
  EXPECT_TRUE(near(onnx::read(folder.path("a.onnx"))(x), {2, 3, 1, 2, 3, 0}));
}

TEST(Onnx, LeavesNoOperatorThatRuntimesLackInF64) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  onnx::write(
      path, [](const Tensor& x) { return x * cos(arange(3) * 0.5); }, ones({1, 3}));
  EXPECT_EQ(count_of("Cos", path), 0);
  EXPECT_TRUE(near(onnx::read(path)(ones({1, 3})), {1, std::cos(0.5), std::cos(1)}, 1e-7));

  onnx::write(
      path, [](const Tensor& ids) { return ones({1}) * cos(ids * 1000.1) * erf(ids / 2); }, tensor({1}));
  EXPECT_EQ(count_of("Cos", path), 0);
  EXPECT_TRUE(near(onnx::read(path)(tensor({3})), {std::cos(3000.3) * std::erf(1.5)}, 1e-6));
  const ::onnx::GraphProto graph = checked_model(path).graph();
  const auto error_function = std::ranges::find(graph.node(), "Erf", &::onnx::NodeProto::op_type);
  EXPECT_EQ(std::prev(error_function)->attribute(0).i(), ::onnx::TensorProto::FLOAT);
}

// Down, the second window hangs over the edge. Across, a third would start past it.
TEST(Onnx, WritesPoolingThatRoundsUpWithTheRightShape) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  const Tensor x = reshape(arange(24).to(f32), {1, 1, 4, 6});
  const auto exported = [&](const nn::Activation& function) {
    onnx::write(path, function, x);
    checked_model(path);
    return onnx::read(path)(x);
  };
  const nn::MaxPool2d pool(2, {.stride = 3, .ceil_mode = true});
  EXPECT_TRUE(near(exported(pool), {7, 10, 19, 22}));
  EXPECT_TRUE(near(exported(nn::AvgPool2d(2, {.stride = 3, .ceil_mode = true})), {3.5, 6.5, 18.5, 21.5}));
  const Tensor slope = exported([&](const Tensor& at) { return grad(sum(pool(at)), at); });
  EXPECT_TRUE(near(nonzero(flatten(slope))[0], {7, 10, 19, 22}));
}

TEST(Onnx, RefusesWhatItWouldFreeze) {
  const ScratchFolder folder;
  const auto write = [&](const nn::Activation& function) {
    onnx::write(folder.path("a.onnx"), function, ones({2, 3}));
  };
  EXPECT_REFUSED(write([](const Tensor& x) { return sum(x).item() > 0 ? x : -x; }), "stands for any value");
  EXPECT_REFUSED(write([](const Tensor& x) { return split(x, x.shape()[0])[0]; }), "other ops at other batch sizes");
  EXPECT_REFUSED(write([](const Tensor& x) { return transpose(x) * linspace(0, 1, x.shape()[0]); }),
                 "follows the batch");
  EXPECT_REFUSED(write([](const Tensor& x) { return x / std::sqrt(x.shape()[0]); }), "follows the batch");
  EXPECT_REFUSED(write([](const Tensor& x) { return x.shape()[0] > 1 ? x - mean(x, 0) : x; }),
                 "other ops at a batch size of 1");
  EXPECT_REFUSED(write([](const Tensor& x) { return x / std::min<std::int64_t>(x.shape()[0], 64); }),
                 "follows the batch");
  EXPECT_REFUSED(write(custom_op({.name = "mine", .kernel = [](auto, const auto&) {}})),
                 "the op mine cannot be exported");
  for (const std::int64_t multiple : {16, 128}) {
    const auto padded = [&](const Tensor& x) { return concat({x, zeros({multiple - x.shape()[0] % multiple, 3})}, 0); };
    EXPECT_REFUSED(write(padded), "the batch size cannot vary");
  }
  EXPECT_REFUSED(write([](const Tensor& x) { return slice(x, 0, 0, std::min<std::int64_t>(x.shape()[0], 512)); }),
                 "at a batch size of 1000");
  for (const Tensors& examples : {Tensors{ones({5, 3}), ones({1, 3})}, Tensors{ones({3}), ones({5, 3})}}) {
    EXPECT_REFUSED(onnx::write(
                       folder.path("a.onnx"), [](const Tensors& x) { return Tensors{mean(x[0] + x[1])}; }, examples),
                   "differ along the batch axis");
  }
  EXPECT_FALSE(std::filesystem::exists(folder.path("a.onnx")));
}

TEST(Onnx, OrdersAndChoosesBooleansAsNumbers) {
  const ScratchFolder folder;
  const auto logic = [](const Tensors& x) {
    const Tensor a = x[0] > 0, b = x[0] < 1;
    return Tensors{max(a, 1), min(a), a > b, a <= b, argmax(a, 1), where(a, b, a)};
  };
  onnx::write(folder.path("a.onnx"), logic, {ones({2, 3})});
  EXPECT_EQ(checked_model(folder.path("a.onnx")).graph().output(2).type().tensor_type().elem_type(),
            ::onnx::TensorProto::BOOL);
  // Here a is [[0, 1, 1], [0, 0, 0]] and b is [[1, 1, 0], [1, 1, 1]].
  const onnx::Model model = onnx::read(folder.path("a.onnx"));
  const auto found = model({{model.inputs()[0].name, reshape(floats({-1, 0.5, 2, -1, -2, -3}), {2, 3})}});
  const std::vector<Values> expected{{1, 0}, {0}, {0, 0, 1, 0, 0, 0}, {1, 1, 0, 1, 1, 1}, {1, 0}, {0, 1, 0, 0, 0, 0}};
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_EQ(found.at("output" + std::to_string(i)).to_vector<double>(), expected[i]) << i;
}

TEST(Onnx, LeavesWhatTheFunctionAssignsAsItWas) {
  const ScratchFolder folder;
  const nn::Buffer last(zeros({3})), calls(zeros({}, i64));
  const auto remembering = [&](const Tensor& x) {
    last.assign(mean(x, 0));
    calls.assign(calls.value() + 1);
    return x - last.value();
  };
  onnx::write(folder.path("a.onnx"), remembering, ones({2, 3}));
  EXPECT_TRUE(near(last, {0, 0, 0}));
  EXPECT_TRUE(near(calls, {0}));
}

TEST(Onnx, WidensHalfWeightsForAProduct) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Linear layer(3, 2, rng);
  layer.to(bf16);
  onnx::write(folder.path("a.onnx"), layer, ones({1, 3}));
  EXPECT_EQ(checked_model(folder.path("a.onnx")).graph().initializer(0).data_type(), ::onnx::TensorProto::BFLOAT16);
}

TEST(Onnx, StoresEachWeightWholeAndCopiesNone) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Linear layer(1000, 1000, rng);
  EXPECT_LT(peak_bytes_of([&] { onnx::write(folder.path("a.onnx"), layer, ones({1, 1000})); }), 1'000'000);
  const ::onnx::TensorProto stored = checked_model(folder.path("a.onnx")).graph().initializer(0);
  const std::vector<float> weights = layer.weight.value().to_vector<float>();
  EXPECT_TRUE(stored.raw_data() == std::string_view(reinterpret_cast<const char*>(weights.data()), 4 * weights.size()));
}

}  // namespace
}  // namespace pullback::test
