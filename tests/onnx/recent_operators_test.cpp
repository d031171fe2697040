// Operators that the installed node tests lack, or whose gradients and draws they do not check.
#include "text_models.hpp"

namespace pullback::test {
namespace {

using OnnxRecentOperators = ReadsTextModels;

// All scores are equal, so each query gets the mean of the values that it sees.
TEST_F(OnnxRecentOperators, CausalAttentionSeesThePastAndSharesKeysAmongHeads) {
  for (const std::string cap : {"", ", softcap = 3.0"}) {
    const onnx::Model model =
        read(R"((float[1,2,2] q, float[1,2,1] v, float[1,1,1,1] old) => (float[1,2,2] y, float[1,1,3,1] all) {
          y, keys, all = Attention <is_causal = 1, q_num_heads = 2, kv_num_heads = 1)" +
                 cap + "> (q, v, v, , old, old) }",
             23);
    const Named y =
        model({{"q", zeros({1, 2, 2})}, {"v", reshape(floats({3, 8}), {1, 2, 1})}, {"old", ones({1, 1, 1, 1})}});
    EXPECT_TRUE(near(y.at("y"), {2, 2, 4, 4}, 1e-6));
    EXPECT_TRUE(near(y.at("all"), {1, 3, 8}));
  }
}

TEST_F(OnnxRecentOperators, ACausalQuerySeesAllOfACacheButItsPadding) {
  const onnx::Model model = read(R"((float[1,1,1,1] q, float[1,1,3,1] v) => (float[1,1,1,1] y) <int64[1] count = {2}> {
        y = Attention <is_causal = 1> (q, v, v, , , , count) })",
                                 24);
  EXPECT_TRUE(near(model({{"q", zeros({1, 1, 1, 1})}, {"v", reshape(floats({2, 4, 99}), {1, 1, 3, 1})}}).at("y"), {3}));
}

TEST_F(OnnxRecentOperators, RotaryEmbeddingLooksItsAnglesUp) {
  const onnx::Model model =
      read(R"((float[1,1,2] x, int64[1,1] at) => (float[1,1,2] y) <float[2,1] c = {1, 0}, float[2,1] s = {0, 1}> {
        y = RotaryEmbedding <num_heads = 1> (x, c, s, at) })",
           23);
  EXPECT_TRUE(near(model({{"x", reshape(floats({3, 4}), {1, 1, 2})}, {"at", ones({1, 1}, i64)}}).at("y"), {-4, 3}));
  EXPECT_TRUE(model.parameters().empty());
}

TEST_F(OnnxRecentOperators, BitwiseOnesAgreeWithCpp) {
  const std::vector<std::int64_t> a{INT64_MIN, -1, 0x123456789ABCDEF, -77}, b{-5, INT64_MAX, -0xFEDCBA987654, 12};
  const Named y = read(R"((int64[4] a, int64[4] b) => (int64[4] both, int64[4] either, int64[4] one, int64[4] other) {
        both = BitwiseAnd(a, b) either = BitwiseOr(a, b) one = BitwiseXor(a, b) other = BitwiseNot(a) })",
                       18)({{"a", tensor(a)}, {"b", tensor(b)}});
  for (std::size_t i = 0; i < a.size(); ++i) {
    const auto found = [&](const char* name) { return y.at(name).to_vector<std::int64_t>()[i]; };
    EXPECT_EQ(found("both"), a[i] & b[i]);
    EXPECT_EQ(found("either"), a[i] | b[i]);
    EXPECT_EQ(found("one"), a[i] ^ b[i]);
    EXPECT_EQ(found("other"), ~a[i]);
  }
}

TEST_F(OnnxRecentOperators, AGradientPassesStraightThroughQuantisationWithinItsRange) {
  const onnx::Model model = read(
      R"((float[2,2] x) => (float[2,2] y, int8[2,2] levels, int8[2,2] doubled) <float scale = {0.5}, int8 zero = {120}> {
        levels = QuantizeLinear(x, scale, zero)
        doubled = Add(levels, levels)
        turned = Transpose(levels)
        y = DequantizeLinear(turned, scale, zero) })");
  const Tensor x = variable(reshape(floats({0.6, 3.7, 9, -1.25}), {2, 2}));
  const Named y = model({{"x", x}});
  EXPECT_TRUE(near(y.at("y"), {0.5, 3.5, 3.5, -1}));
  EXPECT_TRUE(same_bits(y.at("levels"), tensor({121, 127, 127, 118}, {2, 2})));
  EXPECT_TRUE(same_bits(y.at("doubled"), tensor({-14, -2, -2, -20}, {2, 2})));
  EXPECT_TRUE(near(grad(sum(y.at("y") * floats({1, 2})), x), {1, 1, 0, 2}));
}

TEST_F(OnnxRecentOperators, ADynamicallyQuantisedProductHasTheGradientOfItsWeights) {
  const onnx::Model model = read(R"((float[1,2] x) => (float[1,1] y) <int8[2,1] w = {3, -5}> {
        levels, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(levels, w, zero)
        real = Cast <to = 1> (sums)
        y = Mul(real, scale) })");
  const Tensor x = variable(reshape(floats({-1, 4}), {1, 2}));
  EXPECT_TRUE(near(model(x), {-23}, 1e-6));
  EXPECT_TRUE(near(grad(sum(model(x)), x), {3, -5}, 1e-6));
}

TEST_F(OnnxRecentOperators, ALongIntegerProductIsExact) {
  const Named y = read("(uint8[1,n] a, uint8[n,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }")(
      {{"a", full({1, 1001}, 255, i64)}, {"b", full({1001, 1}, 255, i64)}});
  EXPECT_TRUE(same_bits(y.at("y"), full({1, 1}, 1001 * 255 * 255, i64)));
}

TEST_F(OnnxRecentOperators, AWideIntegerConvolutionIsExact) {
  const Named y = read("(uint8[1,28,32,32] x, uint8[32,28,3,3] w) => (int32[1,32,30,30] y) { y = ConvInteger(x, w) }")(
      {{"x", ones({1, 28, 32, 32}, i64)}, {"w", ones({32, 28, 3, 3}, i64)}});
  EXPECT_TRUE(same_bits(y.at("y"), full({1, 32, 30, 30}, 28 * 9, i64)));
}

TEST_F(OnnxRecentOperators, LargeIntegersKeepTheirDigitsBesideFloats) {
  const Named y = read(R"((uint8[1,1] a, int32[1,1] large, float base) => (int32[2,1] joined, float[1,1] power) {
        product = MatMulInteger(a, a)
        joined = Concat <axis = 0> (product, large)
        power = Pow(base, large) })")(
      {{"a", full({1, 1}, 3, i64)}, {"large", full({1, 1}, 16777217, i64)}, {"base", full({}, -1.0)}});
  EXPECT_TRUE(same_bits(y.at("joined"), tensor({9, 16777217}, {2, 1})));
  EXPECT_EQ(y.at("power").item(), -1);
}

TEST_F(OnnxRecentOperators, APeriodicWindowOfOnePointStartsAtItsFoot) {
  EXPECT_TRUE(near(read("(int64 n) => (float[1] y) { y = HannWindow(n) }")(full({}, 1, i64)), {0}));
}

TEST_F(OnnxRecentOperators, DrawsHaveTheirDistributionsAndFollowTheSeed) {
  const auto message = parsed(
      R"((float[n] x) => (float[n] normal, float[4000] uniform, float[n] coins, int32[1,4000] picks) <float[1,2] logs = {0, 1.0986123}> {
        normal = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
        uniform = RandomUniform <low = 1.0, high = 3.0, shape = [4000]> ()
        coins = Bernoulli(x)
        picks = Multinomial <sample_size = 4000> (logs) })");
  const Named x{{"x", full({4000}, 0.2)}};
  const onnx::Model model = read(message), twin = read(message);
  const auto jitted = jit([](const onnx::Model& net, const Named& given) { return net(given); });
  Tensor last = zeros({});
  for (int call = 0; call < 3; ++call) {
    const Named y = model(x);
    EXPECT_NEAR(mean(y.at("normal")).item(), 2, 0.2);
    EXPECT_NEAR(pullback::std(y.at("normal")).item(), 3, 0.2);
    EXPECT_NEAR(mean(y.at("uniform")).item(), 2, 0.04);
    EXPECT_NEAR(mean(y.at("coins")).item(), 0.2, 0.03);
    EXPECT_NEAR(mean(y.at("picks")).item(), 0.75, 0.03);
    EXPECT_TRUE(same_bits(jitted(twin, x).at("normal"), y.at("normal")));
    EXPECT_FALSE(same_bits(std::exchange(last, y.at("normal")), y.at("normal")));
  }
  EXPECT_FALSE(same_bits(read(message, {.seed = 1})(x).at("normal"), read(message)(x).at("normal")));
}

TEST_F(OnnxRecentOperators, AnyInnerValueCanBeAnOutput) {
  const auto message =
      parsed("(float[2] x) => (float[2] y) { hidden = Relu(x) twice = Add(hidden, hidden) y = Unique(twice) }");
  const onnx::Model body = read(message, {.outputs = {"twice"}});
  EXPECT_THAT(body.inner_names(), testing::ElementsAre("hidden", "twice", "y"));
  EXPECT_TRUE(near(body(floats({-1, 2})), {0, 4}));
  EXPECT_THAT(written_and_read(body).output_names(), testing::ElementsAre("twice"));
  EXPECT_REFUSED(read(message, {.outputs = {"thrice"}}), "no node gives a value named \"thrice\"");
}

}  // namespace
}  // namespace pullback::test
