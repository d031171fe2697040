// What a model that was read can do, and which files are refused. The models are written in ONNX's text form.
#include <onnx/checker.h>

#include <chrono>
#include <cmath>

#include "support/machine.hpp"
#include "text_models.hpp"

namespace pullback::test {
namespace {

class OnnxImport : public ReadsTextModels {
 protected:
  /// y = 2 (x w + b), for each of the last vectors of x. The shapes are worked out as exporters do it.
  const ::onnx::ModelProto affine = parsed(R"((float[batch, length, 2] x) => (float[batch, length] y)
      <float[2, 1] w = {3, 4}, float[1] b = {5}, float two = {2}, int32[2] axes = {0, 1}> {
        shape = Shape(x)
        kept = Gather(shape, axes)
        product = MatMul(x, w)
        flat = Reshape(product, kept)
        shifted = Add(flat, b)
        y = Mul(shifted, two)
      })");
  const Tensor x = tensor({1.F, 0.F, 0.F, 1.F, 1.F, 1.F}, {1, 3, 2});
};

std::vector<std::string> names_in(const nn::State& state) {
  std::vector<std::string> names;
  for (const auto& entry : state) names.push_back(entry.first);
  return names;
}

TEST_F(OnnxImport, WorksOutShapesInEachCall) {
  const onnx::Model model = read(affine);
  EXPECT_EQ(model.inputs().at(0).shape, (std::vector<std::int64_t>{-1, -1, 2}));
  const auto jitted = jit([](const onnx::Model& net, const Named& inputs) { return net(inputs); });
  for (const Shape& shape : {Shape{1, 3}, Shape{3, 1}, Shape{1, 3}, Shape{1, 3}}) {
    const Named inputs{{"x", reshape(x, {shape[0], shape[1], 2})}};
    EXPECT_TRUE(same_bits(model(inputs).at("y"), tensor({16.F, 18.F, 24.F}, shape)));
    EXPECT_TRUE(same_bits(jitted(model, inputs).at("y"), tensor({16.F, 18.F, 24.F}, shape)));
  }
  EXPECT_EQ(jitted.statistics().hits, 2);
  EXPECT_TRUE(near(vmap(model)(stack({x, 0 * x})), {16, 18, 24, 10, 10, 10}));
}

TEST_F(OnnxImport, IsTrainedClonedAndWrittenBack) {
  const onnx::Model model = read(affine), before = model.clone();
  EXPECT_TRUE(near(slope_of(model, x), {6, 8, 6, 8, 6, 8}));
  EXPECT_THAT(equations(sum(model(x))).text(), HasSubstr("∂ℓ/∂w"));
  optim::Sgd(model.parameters(), {.lr = 0.5}).step(sum(model(x)).backward());
  onnx::write(folder.path("b.onnx"), model);
  ::onnx::checker::check_model(folder.path("b.onnx"));
  const onnx::Model again = onnx::read(folder.path("b.onnx"));
  EXPECT_TRUE(near(again.state().at("w"), {1, 2}));
  EXPECT_TRUE(near(again(reshape(x, {3, 1, 2})), {6, 8, 10}));
  EXPECT_TRUE(near(before(x), {16, 18, 24}));
}

TEST_F(OnnxImport, TellsWeightsFromConstants) {
  EXPECT_THAT(names_in(read(affine).state()), testing::ElementsAre("b", "w"));
  EXPECT_THAT(names_in(read(affine, {.also_parameters = {"two"}}).state()), testing::ElementsAre("b", "two", "w"));
  EXPECT_REFUSED(read(affine, {.also_parameters = {"axes"}}), "no stored tensor of floats is named \"axes\"");
  const onnx::Model model = read(R"((float[1, 1, n] x) => (float[1, 1, m] y)
      <float[2] same = {1, 1}, float[1] twice = {2}, float[1] gain = {6}, float[1] shift = {1}, float[1] centre = {2},
       float[1] spread = {4}> {
        scales = Concat <axis = 0> (same, twice)
        normal = BatchNormalization <epsilon = 0.0> (x, gain, shift, centre, spread)
        y = Resize(normal, , scales)
      })");
  EXPECT_THAT(names_in(model.state()), testing::ElementsAre("centre", "gain", "shift", "spread"));
  EXPECT_EQ(model.parameters().size(), 2);
  const auto jitted = jit([](const onnx::Model& net, const Tensor& input) { return net(input); });
  EXPECT_TRUE(near(jitted(model, tensor({3.F, 4.F}, {1, 1, 2})), {4, 4, 7, 7}));
}

TEST_F(OnnxImport, ConstantWeightsGiveTheSameBits) {
  Rng rng{1};
  const nn::Mlp mlp(200, {600, 70}, rng, {.activation = gelu});
  onnx::write(folder.path("a.onnx"), mlp, zeros({1, 200}));
  const onnx::Model usual = onnx::read(folder.path("a.onnx"));
  const onnx::Model constant = onnx::read(folder.path("a.onnx"), {.constant_weights = true});
  EXPECT_TRUE(constant.parameters().empty());
  const auto jitted = jit([](const onnx::Model& net, const Tensor& input) { return net(input); });
  for (const int rows : {16, 1, 5, 130, 16}) {
    const Tensor input = randn({rows, 200}, rng);
    EXPECT_TRUE(same_bits(jitted(constant, input), mlp(input))) << rows;
    EXPECT_TRUE(same_bits(constant(input), usual(input))) << rows;
    EXPECT_TRUE(near(slope_of(constant, input), slope_of(mlp, input), 1e-6)) << rows;
  }
  EXPECT_THAT(jitted.text(), HasSubstr("packed_matmul"));
}

TEST_F(OnnxImport, CallsASmallNetworkNearlyAsSoonAsOurOwn) {
#ifndef NDEBUG
  GTEST_SKIP() << "Only an optimised build is timed.";
#endif
  Rng rng{1};
  for (const std::vector<std::int64_t>& widths : {std::vector<std::int64_t>{32, 32, 1}, {4, 4, 4, 4, 4, 4}}) {
    const nn::Mlp own(13, widths, rng);
    const Tensor row = randn({1, 13}, rng);
    onnx::write(folder.path("a.onnx"), own, row);
    const onnx::Model imported = onnx::read(folder.path("a.onnx"));
    // The sides take turns, and only the best turn of each counts, so other work on the machine does not.
    const std::array<const nn::Layer*, 2> sides{&own, &imported};
    std::array best{infinity, infinity};
    for (std::size_t turn = 0; turn < 400; ++turn) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < 20; ++call) sides[turn % 2]->forward(row);
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      best[turn % 2] = std::min(best[turn % 2], taken.count());
    }
    EXPECT_LT(best[1], 3 * best[0]);
  }
}

TEST_F(OnnxImport, TakesNoLookAlikeForAGelu) {
  const auto at_one = [&](const std::string& root, const std::string& factor) {
    return read("(float x, float other) => (float y) <float root = {" + root +
                "}, float one = {1}, float half = {0.5}>" +
                "{ a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(" + factor +
                ", d) }")({{"x", full({}, 1)}, {"other", full({}, 3)}})
        .at("y");
  };
  const double chance = (1 + std::erf(std::sqrt(0.5))) / 2;
  EXPECT_TRUE(near(at_one("1.41421356", "x"), {chance}, 1e-6));
  EXPECT_TRUE(near(at_one("1.41421356", "other"), {3 * chance}, 1e-6));
  EXPECT_TRUE(near(at_one("1.4", "x"), {(1 + std::erf(1 / 1.4)) / 2}, 1e-6));
}

TEST_F(OnnxImport, IntegersKeepToTheirTypes) {
  const onnx::Model model = read(R"((int8[2] a, int8[2] b) => (int8[2] total, int8[2] ratio, uint8[2] cast) {
        total = Add(a, a)
        ratio = Div(a, b)
        cast = Cast <to = 2> (a)
      })");
  const Named y = model({{"a", tensor({100, -7})}, {"b", tensor({-3, 2})}});
  EXPECT_TRUE(same_bits(y.at("total"), tensor({-56, -14})));
  EXPECT_TRUE(same_bits(y.at("ratio"), tensor({-33, -3})));
  EXPECT_TRUE(same_bits(y.at("cast"), tensor({100, 249})));
  EXPECT_REFUSED(model({{"a", tensor({128, 0})}, {"b", tensor({1, 1})}}), "128 is outside");
  EXPECT_REFUSED(read("(int64[1] x) => (int64[1] y) { y = ReduceMean(x) }")(tensor({std::int64_t{1} << 60})),
                 "outside the supported range");
}

TEST_F(OnnxImport, FollowsTheOpsetOfTheFile) {
  const std::string graph = "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax <axis = 1> (x) }";
  EXPECT_TRUE(near(read(graph, 11)(ones({1, 2, 2})), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(near(read(graph, 21)(ones({1, 2, 2})), {0.5, 0.5, 0.5, 0.5}));
  EXPECT_REFUSED(read(graph, 1000), "opset 1000 is not supported");
}

TEST_F(OnnxImport, TakesOneBranchOfAnIf) {
  const onnx::Model model = read(R"((float[n] x) => (float[n] y) <int64 one = {1}> {
        doubled = Add(x, x)
        size = Size(x)
        is_long = Greater(size, one)
        y = If <then_branch = a () => (float[n] z) { z = Mul(doubled, x) },
                else_branch = b () => (float[n] z) { z = Neg(x) }> (is_long)
      })");
  EXPECT_TRUE(near(model(floats({3})), {-3}));
  EXPECT_TRUE(near(slope_of(model, floats({3, 5})), {12, 20}));
}

TEST_F(OnnxImport, NamesWhatItLacksOnReading) {
  const auto with = [&](const std::string& nodes) { return read("(float[2] x) => (float[2] y) {" + nodes + "}"); };
  EXPECT_REFUSED(with("a = Unique(x) b = com.example.Relu(a) c = Col2Im(b) y = Unique(c)"),
                 "these operators are not supported: Col2Im, Unique, com.example.Relu");
  EXPECT_REFUSED(with("y = Relu <slope = 2.0> (x)"), "Relu: the attribute slope is not supported");
  EXPECT_REFUSED(with("y = Elu <alpha = 2> (x)"), "the attribute alpha has the wrong type");
  EXPECT_REFUSED(with("y = Pad <mode = \"mirror\"> (x, x)"), "mode = \"mirror\" is not supported");
  EXPECT_REFUSED(with("y = Cast <to = 14> (x)"), "COMPLEX64 is not supported");
  EXPECT_REFUSED(with("y = Add(x)"), "it cannot have 1 inputs");
  EXPECT_REFUSED(with("y, z = Relu(x)"), "output 1 is not supported");
  EXPECT_REFUSED(with("a = Relu(y) y = Relu(a)"), "nothing before its use gives the value \"y\"");
  EXPECT_REFUSED(with("y = Relu(x) y = Neg(x)"), "two values are named \"y\"");
}

TEST_F(OnnxImport, NamesTheInputOrTheNodeAtFault) {
  const onnx::Model model = read(affine);
  EXPECT_REFUSED(model(Named{}), "the input \"x\" is missing");
  EXPECT_REFUSED(model({{"x", x}, {"z", x}}), "there is no input \"z\". The inputs are x");
  EXPECT_REFUSED(model(x.to(i64)), "must be f32, but is i64");
  EXPECT_REFUSED(model(ones({1, 2, 3})), "must be [-1, -1, 2]");
  ::onnx::ModelProto message = parsed("(float[a, b] x) => (float[a, b] y) { y = MatMul(x, x) }");
  message.mutable_graph()->mutable_node(0)->set_name("head");
  EXPECT_REFUSED(read(message)(ones({2, 3})), "a.onnx: MatMul \"head\": matmul: inner sizes differ");
}

TEST_F(OnnxImport, ReadsExternalWeightsOnlyFromItsOwnFolder) {
  const std::array weights{0.F, 1.F, 2.F};
  const std::string bytes(reinterpret_cast<const char*>(weights.data()), sizeof(weights));
  ASSERT_TRUE(
      folder.runs("mkdir -p own/data own2 links && ln -s ../own2/w own/out && mkfifo own/pipe && "
                  "ln -s ../own/a.onnx links/a.onnx && ln -s ../own/data links/data"));
  folder.write("own/data/w", bytes);
  const std::string outside = folder.write("own2/w", bytes);
  const auto from = [&](const std::string& location, const std::string& offset = "4") {
    ::onnx::ModelProto message = affine;
    ::onnx::TensorProto& stored = *message.mutable_graph()->mutable_initializer(0);
    stored.clear_float_data();
    stored.set_data_location(::onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      stored.add_external_data()->set_key(key);
      stored.mutable_external_data()->rbegin()->set_value(value);
    }
    return onnx::read(folder.write("own/a.onnx", message.SerializeAsString()));
  };
  onnx::write(folder.path("whole.onnx"), from("data/w"));
  for (const char* path : {"own/a.onnx", "links/a.onnx", "whole.onnx"})
    EXPECT_TRUE(near(onnx::read(folder.path(path))(x), {12, 14, 16})) << path;
  for (const std::string& location : {outside, std::string("../own2/w"), std::string("out"), std::string()})
    EXPECT_REFUSED(from(location), "must lie within the model's own folder");
  EXPECT_REFUSED(from("absent"), "cannot open the external data \"absent\"");
  EXPECT_REFUSED(from("pipe"), "is not a regular file");
  EXPECT_REFUSED(from("data/w", "8"), "it is truncated");
  EXPECT_REFUSED(from("data/w", "18446744073709551615"), "it is truncated");
  EXPECT_REFUSED(from("data/w", "-4"), "is not a count of bytes");
}

TEST_F(OnnxImport, ChecksADeclaredSizeBeforeItAllocates) {
  const auto with_rows = [&](std::int64_t rows) {
    ::onnx::ModelProto message = affine;
    message.mutable_graph()->mutable_initializer(0)->set_dims(0, rows);
    return read(message);
  };
  EXPECT_LT(peak_bytes_of([&] { EXPECT_REFUSED(with_rows(1 << 28), "needs 1073741824 bytes but has 8"); }), 1'000'000);
  EXPECT_REFUSED(with_rows(INT64_MAX), "the tensor \"w\"");
  EXPECT_REFUSED(with_rows(-2), "the tensor \"w\"");
  std::filesystem::resize_file(folder.path("a.onnx"), std::uintmax_t{3} << 30);
  EXPECT_REFUSED(onnx::read(folder.path("a.onnx")), "limit of 2 GiB");
}

TEST_F(OnnxImport, RefusesEveryTruncationAndSurvivesEveryChangedByte) {
  const std::string whole = affine.SerializeAsString();
  for (std::size_t i = 0; i < whole.size(); ++i) {
    EXPECT_REFUSED(onnx::read(folder.write("a.onnx", whole.substr(0, i))), "a.onnx: ") << i;
    std::string damaged = whole;
    damaged[i] = static_cast<char>(damaged[i] ^ 1 << i % 8);
    EXPECT_THAT(error_from([&] { onnx::read(folder.write("a.onnx", damaged))(x); }),
                testing::AnyOf("no error", HasSubstr("a.onnx: ")));
  }
  EXPECT_REFUSED(onnx::read(folder.path("absent.onnx")), "cannot open");
}

}  // namespace
}  // namespace pullback::test
