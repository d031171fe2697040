// Where ONNX's operators allow more than our ops do. The values are ONNX Runtime's, or follow from the specification.
#include "text_models.hpp"

namespace pullback::test {
namespace {

using OnnxOperatorRules = ReadsTextModels;

constexpr std::int64_t two_to_the(int power) { return std::int64_t{1} << power; }
Tensor longs(const std::vector<std::int64_t>& values) { return tensor(values); }

TEST_F(OnnxOperatorRules, CastsAnInfinityOnTheSideNotTaken) {
  const onnx::Model model = read(R"((int64[n] d) => (int64[n] y) <int64 two = {2}> {
        real = Cast <to = 1> (d)
        logarithm = Log(real)
        whole = Cast <to = 7> (logarithm)
        is_small = Less(d, two)
        y = Where(is_small, d, whole)
      })");
  const auto jitted = jit([](const onnx::Model& net, const Tensor& d) { return net(d); });
  EXPECT_TRUE(same_bits(model(tensor({0, 1, 9})), tensor({0, 1, 2})));
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(jitted(model, tensor({-3, 21})), tensor({-3, 3})));
}

TEST_F(OnnxOperatorRules, CastsWhatIsOutOfRangeAsX86Does) {
  const Tensor x = floats({not_a_number, infinity, 3e9, -1.5, 300.7});
  EXPECT_TRUE(same_bits(read("(float[n] x) => (int32[n] y) { y = Cast <to = 6> (x) }")(x),
                        longs({INT32_MIN, INT32_MIN, INT32_MIN, -1, 300})));
  EXPECT_TRUE(same_bits(read("(float[n] x) => (uint8[n] y) { y = Cast <to = 2> (x) }")(x), tensor({0, 0, 0, 255, 44})));
}

TEST_F(OnnxOperatorRules, ReducesAnEmptyAxis) {
  const auto reduced = [&](const std::string& op, const std::string& type, DType dtype) {
    return read("(" + type + "[2, 0] x) => (" + type + "[2] y) { y = " + op +
                " <axes = [1], keepdims = 0> (x) }")(zeros({2, 0}, dtype));
  };
  EXPECT_TRUE(same_bits(reduced("ReduceMax", "float", f32), floats({-infinity, -infinity})));
  EXPECT_TRUE(same_bits(reduced("ReduceMin", "float", f32), floats({infinity, infinity})));
  EXPECT_TRUE(same_bits(reduced("ReduceMax", "int8", i64), tensor({-128, -128})));
  EXPECT_TRUE(same_bits(reduced("ReduceMin", "bool", boolean), ones({2}, boolean)));
  EXPECT_TRUE(same_bits(reduced("ReduceMean", "int64", i64), tensor({0, 0})));
}

TEST_F(OnnxOperatorRules, EinsumStretchesAnExtentOfOne) {
  const auto contracted = [&](const std::string& equation, const Tensor& a, const Tensor& b) {
    return read("(float[i, j] a, float[k, l] b) => (float[m] y) { y = Einsum <equation = \"" + equation +
                "\"> (a, b) }")({{"a", a}, {"b", b}})
        .at("y");
  };
  const Tensor matrix = tensor({1.F, 2.F, 3.F, 4.F}, {2, 2});
  EXPECT_TRUE(near(contracted("ij,jk->ik", tensor({1.F, 10.F}, {2, 1}), matrix), {4, 6, 40, 60}));
  EXPECT_TRUE(near(contracted("...j, ...j -> ...", matrix, tensor({2.F}, {1, 1})), {6, 14}));
  EXPECT_REFUSED(contracted("ij,jk->ik", ones({2, 3}), matrix), "j is 3 in one place");
}

TEST_F(OnnxOperatorRules, ALoopOfNoTurnsStacksNoRowsOfTheDeclaredType) {
  const onnx::Model model = read(R"((int64 turns, int64[3] row) => (int64[n, 3] y) <bool yes = {1}> {
        y = Loop <body = turn (int64 i, bool before) => (bool after, int64[3] stacked) {
          after = Identity(before)
          stacked = Add(row, i)
        }> (turns, yes)
      })");
  const auto after = [&](int turns) {
    return model({{"turns", full({}, turns, i64)}, {"row", tensor({1, 2, 3})}}).at("y");
  };
  EXPECT_TRUE(same_bits(after(2), tensor({1, 2, 3, 2, 3, 4}, {2, 3})));
  EXPECT_EQ(after(0).shape(), (Shape{0, 3}));
  EXPECT_EQ(after(0).dtype(), i64);
}

TEST_F(OnnxOperatorRules, RaisesIntegersExactly) {
  const onnx::Model model = read("(int64[n] a, int64[n] b) => (int64[n] y) { y = Pow(a, b) }");
  const Named inputs{{"a", tensor({2, 3, -3, -1, 1, 2, 0, -1})}, {"b", tensor({60, 39, 3, -3, -5, -1, 0, 1001})}};
  EXPECT_TRUE(same_bits(model(inputs).at("y"), longs({two_to_the(60), 4052555153018976267, -27, -1, 1, 0, 1, -1})));
}

TEST_F(OnnxOperatorRules, MultipliesLargeIntegersExactly) {
  const Named inputs{{"a", longs({two_to_the(30) + 1, -7})}, {"b", longs({two_to_the(30) + 1, 3})}};
  for (const std::string op : {"MatMul", "Einsum <equation = \"i,i->\">"}) {
    const Tensor y = read("(int64[2] a, int64[2] b) => (int64 y) { y = " + op + " (a, b) }")(inputs).at("y");
    EXPECT_EQ(y.to_vector<std::int64_t>().at(0), two_to_the(60) + two_to_the(31) + 1 - 21) << op;
  }
  const onnx::Model rectifier = read("(int64[2] x) => (int64[2] y) { y = Relu(x) }");
  EXPECT_TRUE(same_bits(rectifier(longs({two_to_the(60) + 1, -1})), longs({two_to_the(60) + 1, 0})));
}

TEST_F(OnnxOperatorRules, CountsARangeInDoublePrecision) {
  const onnx::Model model = read("(float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }");
  const auto count = [&](double start, double limit, double step) {
    return model({{"a", full({}, start)}, {"b", full({}, limit)}, {"c", full({}, step)}}).at("y").size();
  };
  EXPECT_EQ(count(1, 2.2, 0.1), 13);
  EXPECT_EQ(count(0, 0.3, 0.1), 4);  // As f32s, these are 0.300000012 and 0.100000001.
  EXPECT_EQ(count(0, 1, 0.1), 10);
}

TEST_F(OnnxOperatorRules, CentresPoolingWhoseStrideLeavesElementsToSpare) {
  const auto pooled = [&](const std::string& op, const std::string& side, int kernel, int length) {
    const std::string settings = "<auto_pad = \"SAME_" + side + "\", kernel_shape = [" + std::to_string(kernel) +
                                 "], strides = [" + std::to_string(length) + "]>";
    const Tensor x = reshape(arange(1, length + 1).to(f32), {1, 1, length});
    return read("(float[1, 1, n] x) => (float[1, 1, 1] y) { y = " + op + settings + " (x) }")(x);
  };
  EXPECT_TRUE(near(pooled("MaxPool", "UPPER", 1, 3), {2}));
  EXPECT_TRUE(near(pooled("MaxPool", "LOWER", 1, 3), {1}));
  EXPECT_TRUE(near(pooled("AveragePool", "UPPER", 2, 6), {3.5}));
  EXPECT_TRUE(near(pooled("AveragePool", "LOWER", 2, 6), {2.5}));
}

TEST_F(OnnxOperatorRules, TakesSettingsThatLeaveLittle) {
  const Tensor x = floats({1, 2, 3});
  EXPECT_TRUE(near(read("(float[3] x) => (float[4] y) <int64[2] p = {-1, 2}> { y = Pad <mode = \"edge\"> (x, p) }")(x),
                   {2, 3, 3, 3}));
  EXPECT_TRUE(near(read("(float[3] x) => (float[3] y) { y = Clip <min = 2.0, max = 1.0> (x) }", 10)(x), {1, 1, 1}));
  EXPECT_EQ(read("(float[3] x) => (float[0] y) <float[1] s = {0.25}> { y = Resize(x, , s) }")(x).size(), 0);
}

}  // namespace
}  // namespace pullback::test
