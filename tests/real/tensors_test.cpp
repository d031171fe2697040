#include <pullback/real.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

const auto polar = []<class T>(std::span<const T> x) { return std::vector<T>{x[0] * cos(x[1]), x[0] * sin(x[1])}; };
const auto bump = [](auto x) { return x[0] * exp(-x[1] * x[1]); };

TEST(RealOp, MatchesTheSameTensorOpsToThirdOrder) {
  Rng rng{1};
  const Tensor radius = variable(randn({3, 1, 1}, rng, f64)), angle = variable(randn({4, 1}, rng, f64));
  Tensor ours = real::op("polar", polar, 2)(radius, angle),
         expected = concat({radius * cos(angle), radius * sin(angle)}, -1);
  EXPECT_EQ(ours.shape(), Shape({3, 4, 2}));
  for (int order = 0; order <= 3; ++order) {
    EXPECT_TRUE(near(ours, expected, 1e-12)) << order;
    for (Tensor* y : {&ours, &expected}) *y = grad(sum(sin(*y) * angle), angle);
  }
}

TEST(RealOp, KeepsTheDtypeAndTheKindsOfZero) {
  const real::RowOp root = real::op("root", [](auto x) { return sqrt(x[0]); });
  EXPECT_TRUE(same_bits(root(reshape(floats({4, 9}), {2, 1})), floats({2, 3})));
  EXPECT_EQ(root(zeros({0, 1})).shape(), Shape({0}));
  EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return root(x)[1]; }, tensor({0.0, 4.0}, {2, 1})), {0, 0.25}));
  EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return square(root(x)); }, scalar(0)), {not_a_number}));
}

TEST(RealOp, WorksUnderTheTransformsAndJit) {
  static const real::RowOp op = real::op("bump", bump);
  const auto f = [](const Tensor& x) { return op(x); };
  const auto same = [](const Tensor& x) { return x[0] * exp(-x[1] * x[1]); };
  const Tensor points = tensor({1.0, 0.5, -2.0, 0.3}, {2, 2});
  EXPECT_TRUE(near(hessian(f)(points[0]), hessian(same)(points[0]), 1e-14));
  const auto fast = jit(vmap(grad(f)));
  for (const double scale : {1, 2, 3}) EXPECT_TRUE(near(fast(points * scale), vmap(grad(same))(points * scale), 1e-14));
  EXPECT_EQ(fast.statistics().direct_calls, 0);
}

TEST(RealOp, HasTheSlopeOfTheForwardPassThoughWhatItCapturedIsGone) {
  for (const double start : {1.0, 0.0}) {  // At 0, every t gives the same value.
    const Tensor x = variable(tensor({start}));
    Tensor y = x;
    for (int t = 1; t <= 3; ++t) y = real::op("scale", [&](auto row) { return t * row[0]; })(y);
    EXPECT_EQ(y.backward()[x].item(), 6);
  }
}

TEST(RealOp, FollowsWhatChangesBetweenUsesOfOneOp) {
  Values weights;
  const real::RowOp dot = real::op("dot", [&](auto row) { return weights.at(0) * row[0] + weights.at(1) * row[1]; });
  const Tensor x = variable(ones({3, 2}));
  weights = {1, 2};
  const Tensor first = dot(x);
  weights = {10, 30};
  const Tensor second = vmap([&](const Tensor& row) { return dot(row); })(x);
  weights.clear();
  EXPECT_TRUE(near(sum(first + second).backward()[x], {11, 32, 11, 32, 11, 32}));
}

TEST(RealOp, RefusesAChangeWhereItMustCallTheFunctionAgain) {
  double factor = 2;
  const auto squares = [&]<class T>(std::span<const T> row) {
    std::vector<T> y;
    for (const T& element : row) y.push_back(factor * element * element);
    return y;
  };
  const Tensor wide = variable(full({2, 17}, 3, f64)), thin = variable(tensor({3.0}));
  EXPECT_TRUE(near(grad(sum(real::op("squares", squares, 17)(wide)), wide), Values(34, 12)));
  const Tensor total = sum(real::op("squares", squares, 17)(wide));
  const Tensor slope = grad(sum(real::op("squares", squares, 1)(thin)), thin);
  EXPECT_TRUE(near(grad(sum(slope), thin), {4}));
  factor = 5;
  EXPECT_REFUSED(total.backward(), "squares: its function does something else now than in the forward pass");
  EXPECT_REFUSED(sum(slope).backward(), "Capture that by value");
}

TEST(RealOp, RefusesAChangeThatOnlyHigherDerivativesShow) {
  for (const double centre : {0.0, 1.0}) {
    double factor = 2;
    const auto bowl = [&]<class T>(std::span<const T> x) { return T(factor * (x[0] - centre) * (x[0] - centre)); };
    const Tensor x = variable(tensor({centre}));
    const Tensor slope = grad(real::op("bowl", bowl)(x), x);
    EXPECT_TRUE(near(grad(sum(slope), x), {4}));
    factor = 5;
    EXPECT_REFUSED(grad(sum(slope), x), "Capture that by value");
  }
}

TEST(RealOp, KeepsAnInfiniteGradientFromInputsThatDoNotReachIt) {
  const real::RowOp both = real::op(
      "both",
      []<class T>(std::span<const T> x) {
        return std::vector<T>{x[0], 2 * x[1]};
      },
      2);
  EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return sqrt(both(x)); }, tensor({0.0, 2.0})), {infinity, 0.5}));
  EXPECT_EQ(both(variable(ones({2}))).dtype(), f32);
  EXPECT_TRUE(near(jvp([&](const Tensor& x) { return both(x); }, ones({2}), floats({1, 3})).second, {1, 6}));
}

TEST(RealOp, NamesWhatIsWrong) {
  EXPECT_REFUSED(real::op("polar", polar, 3)(ones({2})),
                 "polar: its function gave 2 outputs, but the op was made for 3");
  EXPECT_REFUSED(real::op("bump", bump)(ones({2, 1}), ones({3, 1})), "do not broadcast");
}

TEST(RealChecks, PassARightFunctionAndFindOneThatDropsASlope) {
  const Values x{1.5, 0.5};
  EXPECT_TRUE(check_gradients(polar, x, {.second_order = true}).ok());
  EXPECT_FALSE(check_gradients([](auto at) { return value_of(at[0]) * at[1]; }, x).ok());
  const double height = std::exp(-0.25);
  EXPECT_TRUE(compare_gradients(bump, x, Values{height, -1.5 * height}).ok());
  EXPECT_THAT(compare_gradients(bump, x, Values{-height, 1.5 * height}).text(), HasSubstr("opposite sign"));
}

TEST(RealEquations, ShowEachOpAndThenTheChainRule) {
  const auto f = [](auto x) {
    const auto wave = sin(x[0] * x[1]);
    return wave + 2 * x[0];
  };
  EXPECT_EQ(equations(f, Values{1, 2}, {"a", "b"}).text(), R"(Forward
  v₁ = a · b
  v₂ = sin(v₁)
  v₃ = 2 a
  f = v₂ + v₃
Backward
  G₁ = cos(v₁)
  ∂f/∂a = 2 + G₁ · b
  ∂f/∂b = G₁ · a
)");
  EXPECT_REFUSED(equations([](auto at) { return tgamma(at[0]); }, Values{1}), "tgamma has no tensor op");
}

TEST(RealCheck, SaysWhenThePointLiesOnATie) {
  const auto f = []<class T>(std::span<const T> x) {
    return x[0] == 0 || isnan(x[1]) ? T(0) : T(x[0] * x[1] + 0 * value_of(x[1]));
  };
  EXPECT_THAT(check_gradients(f, Values{0, 2}).text(), HasSubstr("exact tie: a comparison had 0 on both sides."));
  EXPECT_EQ(check_gradients(f, Values{1, 2}).warning, "");
}

}  // namespace
}  // namespace pullback::test
