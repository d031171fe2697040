// Overflow, zeros, ties and NaN.
#include <cmath>
#include <numbers>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/reference_maths.hpp"

namespace pullback::test {
namespace {

template <class T>
Values special_values() {
  using Limits = std::numeric_limits<T>;
  Values values{not_a_number};
  for (const double size :
       Values{0, Limits::denorm_min(), Limits::min(), 0.5, 1, 2, 3, 89, 200, 800, Limits::max(), infinity}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

template <class T>
void expect_like_cmath(const Tensor& actual, const std::function<T(std::size_t)>& expected, const std::string& name) {
  const std::vector<T> values = actual.to_vector<T>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const T want = expected(i);
    const bool close =
        std::isfinite(want) && std::abs(values[i] - want) <= 4 * std::numeric_limits<T>::epsilon() * std::abs(want) +
                                                                 std::numeric_limits<T>::min();
    EXPECT_TRUE(close || values[i] == want || (std::isnan(values[i]) && std::isnan(want)))
        << name << " case " << i << ": " << values[i] << ", not " << want;
  }
}

template <class T>
void expect_special_values() {
  const Tensor x = tensor(special_values<T>()).to(dtype_of<T>);
  const std::vector<T> in = x.to_vector<T>();
  const auto unary = [&](const std::string& name, Tensor (*op)(const Tensor&), T (*formula)(T)) {
    expect_like_cmath<T>(
        op(x), [&](std::size_t i) { return formula(in[i]); }, name);
  };
  unary("exp", exp, std::exp);
  unary("log", log, std::log);
  unary("sqrt", sqrt, std::sqrt);
  unary("sin", sin, reference::sin);
  unary("cos", cos, reference::cos);
  unary("tanh", tanh, std::tanh);
  unary("tan", tan, reference::tan);
  unary("erf", erf, std::erf);
  unary("expm1", expm1, std::expm1);
  unary("log1p", log1p, std::log1p);
  unary("abs", abs, std::abs);
  unary("square", square, [](T v) { return v * v; });
  unary("sigmoid", sigmoid, [](T v) { return 1 / (1 + std::exp(-v)); });
  unary("softplus", softplus, [](T v) { return v > 40 ? v : std::log1p(std::exp(v)); });
  unary("relu", relu, [](T v) { return v <= 0 ? 0 : v; });
  const auto binary = [&](const std::string& name, Tensor (*op)(const Operand&, const Operand&), T (*formula)(T, T)) {
    expect_like_cmath<T>(
        op(reshape(x, {-1, 1}), x), [&](std::size_t i) { return formula(in[i / in.size()], in[i % in.size()]); }, name);
  };
  binary("pow", pow, reference::pow);
  binary("atan2", atan2, std::atan2);
  binary("add", operator+, [](T a, T b) { return a + b; });
  binary("subtract", operator-, [](T a, T b) { return a - b; });
  binary("multiply", operator*, [](T a, T b) { return a * b; });
  binary("divide", operator/, [](T a, T b) { return a / b; });
  binary("maximum", maximum, [](T a, T b) { return std::isunordered(a, b) ? a + b : std::max(a, b); });
  binary("minimum", minimum, [](T a, T b) { return std::isunordered(a, b) ? a + b : std::min(a, b); });
}

TEST(Range, PointwiseOpsAgreeWithCmathOnSpecialValues) {
  on_every_simd_target(expect_special_values<float>);
  on_every_simd_target(expect_special_values<double>);
}

TEST(Range, SaturatedActivationsHaveFiniteValuesAndSlopes) {
  EXPECT_TRUE(near(sigmoid(floats({-90, 89})), {0, 1}, 1e-30));
  EXPECT_TRUE(near(slope_of(sigmoid, floats({-90, 89, 0})), {0, 0, 0.25}, 1e-30));
  EXPECT_TRUE(near(tanh(floats({-100, 100})), {-1, 1}));
  EXPECT_TRUE(near(slope_of(tanh, floats({-100, 100})), {0, 0}));
  EXPECT_TRUE(near(softplus(floats({100})), {100}));
  EXPECT_TRUE(near(slope_of(softplus, floats({100})), {1}));
}

TEST(Range, BinaryCrossEntropyIsRightAtZeroAndFarFromIt) {
  const auto loss = [](const Tensor& x) { return bce_with_logits(x, floats({0})); };
  EXPECT_TRUE(near(loss(floats({0})), {std::numbers::ln2}, 1e-7));
  EXPECT_TRUE(near(slope_of(loss, floats({0})), {0.5}));
  EXPECT_TRUE(near(slope_of(loss, floats({17})), {1}, 1e-7));
}

TEST(Range, CrossEntropySurvivesHugeLogits) {
  const auto loss = [](const Tensor& x) { return cross_entropy(reshape(x, {1, 2}), tensor({1})); };
  EXPECT_TRUE(near(loss(floats({1e8, 1e8})), {std::numbers::ln2}, 1e-7));
  EXPECT_TRUE(near(slope_of(loss, floats({1e8, 1e8})), {0.5, -0.5}));
}

TEST(Range, TheSlopeOfATinyQuotientDoesNotUnderflow) {
  EXPECT_TRUE(near(slope_of([](const Tensor& b) { return floats({1e-30}) / b; }, floats({1e-30})), {-1e30}, 1e-6));
}

TEST(Zeros, TheBranchNotTakenGivesNoNan) {
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return where(x >= 0, x, sqrt(-x)); }, floats({1})), {1}));
  for (const auto op :
       std::vector<Tensor (*)(const Tensor&)>{exp, log, sqrt, sin, cos, tanh, sigmoid, softplus, square, abs, relu}) {
    const auto masked = [&](const Tensor& x) { return where(x == 1, op(x), 0); };
    EXPECT_TRUE(near(slope_of(masked, floats({0, -1, infinity, not_a_number})), {0, 0, 0, 0}));
  }
}

TEST(Zeros, AZeroGradientKeepsItsOwnDerivative) {
  const Tensor x = variable(floats({0}));
  EXPECT_TRUE(near(grad(grad(square(sin(x)), x), x), {2}));
}

TEST(Zeros, PowersHaveTheirLimitsAsSlopes) {
  EXPECT_TRUE(near(slope_of(
                       [](const Tensor& x) {
                         return pow(x, floats({0, 1, 2, 2}));
                       },
                       floats({0, 0, 0, -3})),
                   {0, 1, 0, -6}));
  for (const int power : {0, 1, 2}) {
    EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return pow(x, power); }, floats({0})), {power == 1 ? 1.0 : 0.0}));
  }
}

TEST(Zeros, NormsAndProductsHaveFiniteSlopes) {
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return norm(x); }, floats({0, 0})), {0, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return std(x); }, floats({3, 3})), {0, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return prod(x); }, floats({0, 2, 3})), {6, 0, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return atan2(x, x); }, floats({0})), {0}));
}

TEST(Range, NormsNeitherOverflowNorUnderflow) {
  for (const double scale : {1e-200, 1e200}) EXPECT_TRUE(near(norm(tensor({3.0, 4.0}) * scale), {5 * scale}, 1e-15));
  EXPECT_TRUE(near(norm(floats({3e30, 4e30})), {5e30}, 1e-7));
}

TEST(Range, GeluKeepsItsDigitsInTheTail) {
  on_every_simd_target([] {
    const Tensor x = linspace(-10, 10, 2001), wide = x.to(f64);
    Values expected = wide.to_vector<double>();
    for (double& value : expected) value *= std::erfc(-value / std::numbers::sqrt2) / 2;
    // Rounding x² alone moves the result by x²/2 units in the last place.
    EXPECT_LT(max(abs(gelu(x) - tensor(expected)) / (abs(tensor(expected)) + 1e-300) / (8 + square(wide) / 2)).item(),
              0x1p-24);
    EXPECT_TRUE(near(gelu(floats({-infinity, -3e38, 0, 0x1p127, infinity, not_a_number})),
                     {0, 0, 0, 0x1p127, infinity, not_a_number}));
    EXPECT_TRUE(near(slope_of(gelu, floats({-infinity, 0, infinity})), {0, 0.5, 1}, 3e-7));
  });
}

TEST(LongSums, VarianceDoesNotCancel) { EXPECT_TRUE(near(var(floats({10000, 10001, 10002, 10003})), {1.25})); }

TEST(Ties, ShareTheGradient) {
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return max(x); }, floats({2, 2, 1})), {0.5, 0.5, 0}));
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return maximum(x, x); }, floats({3})), {1}));
  EXPECT_EQ(argmax(floats({1, 2, 2})).item(), 1);
}

TEST(Softmax, HandlesMasksNanAndLargeOffsets) {
  on_every_simd_target([] {
    const auto soft = [](const Tensor& x) { return softmax(x, 0); };
    EXPECT_TRUE(near(soft(floats({-infinity, -infinity})), {0, 0}));
    EXPECT_TRUE(near(slope_of(
                         [&](const Tensor& x) {
                           return soft(x) * floats({1, 2});
                         },
                         floats({-infinity, -infinity})),
                     {0, 0}));
    EXPECT_TRUE(near(soft(floats({0, -infinity})), {1, 0}));
    EXPECT_TRUE(near(soft(floats({not_a_number, -infinity})), {not_a_number, not_a_number}));
    EXPECT_TRUE(near(soft(floats({-2e4, -2e4})), {0.5, 0.5}));
  });
}

TEST(Nan, ReluAndMaxPassItOnFromEveryPlace) {
  on_every_simd_target([] {
    for (std::size_t length = 1; length <= 17; ++length) {
      for (std::size_t place = 0; place < length; ++place) {
        Values values(length, 1);
        values[place] = not_a_number;
        EXPECT_TRUE(near(relu(floats(values)), values));
        EXPECT_TRUE(near(max(floats(values)), {not_a_number}));
      }
    }
  });
}

// The slopes are those of PyTorch's `max`, `min`, `maximum` and `minimum`.
TEST(Nan, TakesTheGradientOfAnExtreme) {
  using X = const Tensor&;
  const Tensor x = floats({1, not_a_number, 3, not_a_number});
  on_every_simd_target([&] {
    EXPECT_TRUE(near(slope_of([](X t) { return max(t); }, x), {0, 0.5, 0, 0.5}));
    EXPECT_TRUE(near(slope_of([](X t) { return min(t); }, x), {0, 0.5, 0, 0.5}));
    EXPECT_TRUE(near(slope_of([](X t) { return maximum(t, 2); }, x), {0, 1, 1, 1}));
    EXPECT_TRUE(near(slope_of([](X t) { return minimum(2, t); }, x), {1, 1, 0, 1}));
    EXPECT_TRUE(near(slope_of([&](X t) { return maximum(x, t); }, full({4}, 2)), {1, 1, 0, 1}));
  });
}

TEST(LongSums, DoNotStall) {
  const Tensor all_ones = ones({20'000'000, 2});
  EXPECT_TRUE(near(mean(all_ones, 0), {1, 1}));
  EXPECT_TRUE(near(slope_of([&](const Tensor& bias) { return all_ones + bias; }, zeros({2})), {2e7, 2e7}));
  EXPECT_TRUE(near(matmul(transpose(all_ones), all_ones), {2e7, 2e7, 2e7, 2e7}));
}

// One running sum of these tenths would be 1% too large.
TEST(LongSums, KeepTheirDigitsInSparseProducts) {
  constexpr std::int64_t n = 1'000'000;
  const SparseTensor row = sparse_from_csr(tensor<std::int64_t>({0, n}), arange(n), full({n}, 0.1), {1, n});
  const SparseTensor column = sparse_from_csr(arange(n + 1), zeros({n}, i64), full({n}, 0.1), {n, 1});
  for (const std::int64_t width : {1, 3}) {
    EXPECT_TRUE(near(matmul(row, ones({n, width})), full({1, width}, n / 10.0), 1e-5));
    EXPECT_TRUE(near(matmul(ones({width, n}), column), full({width, 1}, n / 10.0), 1e-5));
  }
  const auto scaled = [](const Tensor& value) {
    return matmul(sparse_from_csr(tensor({0, 1}), tensor({0}), value, {1, 1}), full({1, n}, 0.1));
  };
  EXPECT_TRUE(near(slope_of(scaled, ones({1})), {n / 10.0}, 1e-5));
}

TEST(LongSums, KeepTheirDigitsInDistances) {
  constexpr std::int64_t n = 1'000'000;
  const auto to_many = [](const Tensor& point) { return cdist(point, broadcast_to(floats({3, 4}), {n, 2})); };
  const auto to_wide = [](const Tensor& point) { return cdist(point, full({1, n}, 0.1)); };
  on_every_simd_target([&] {
    EXPECT_TRUE(near(slope_of(to_many, zeros({1, 2})), {-0.6 * n, -0.8 * n}, 1e-5));
    const auto [distance, tangent] = jvp(to_wide, zeros({1, n}), ones({1, n}));
    EXPECT_TRUE(near(distance, {0.1 * std::sqrt(n)}, 1e-5));
    EXPECT_TRUE(near(tangent, {-std::sqrt(n)}, 1e-5));
  });
}

}  // namespace
}  // namespace pullback::test
