// Scalar calls that bring their own derivative: custom functions, functions of tensors, and solvers.
#include <pullback/real.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

/// Holds every kind of derivative of `f` against those of a formula.
void expect_same_derivatives(const auto& f, const auto& formula, const Values& x, double tolerance) {
  const Values direction(x.size(), 0.5);
  const Tensor curvature = real::hessian(formula, x);
  EXPECT_TRUE(near(real::jacobian(f, x), real::jacobian(formula, x), tolerance));
  EXPECT_TRUE(near(tensor(real::jvp(f, x, direction).tangents), real::jvp(formula, x, direction).tangents, tolerance));
  EXPECT_TRUE(near(real::hessian(f, x), curvature, tolerance));
  EXPECT_TRUE(near(real::sparse_hessian(f, x).dense(), curvature, tolerance));
  EXPECT_TRUE(near(real::hvp(f, x, direction), matmul(curvature, tensor(direction)), tolerance));
  const auto fast = real::jit(f);
  const Values before(x.size(), 1.25);
  fast.hessian(before);
  EXPECT_TRUE(near(fast.hessian(x), curvature, tolerance));
  fast(before);
  EXPECT_TRUE(near(tensor({fast(x)}), real::jvp(formula, x, direction).values, tolerance));
}

constexpr auto own_exp =
    real::custom([](double x) { return std::exp(x); }, [](const auto&, const auto& y) { return y; });
constexpr auto own_angle =
    real::custom([](double y, double x) { return std::atan2(y, x); },
                 [](const auto& y, const auto& x) { return std::tuple(x / (x * x + y * y), -y / (x * x + y * y)); });

TEST(RealCustom, HasEveryKindOfDerivative) {
  const auto f = [](auto x) { return own_exp(x[0] * x[1]) * own_angle(x[0], x[1]) + own_angle(x[0], 2); };
  const auto formula = [](auto x) { return exp(x[0] * x[1]) * atan2(x[0], x[1]) + atan2(x[0], 2); };
  expect_same_derivatives(f, formula, {0.5, 2}, 1e-14);
  EXPECT_EQ(own_exp(1.0), std::exp(1.0));
}

TEST(RealCustom, MayCaptureNumbers) {
  const auto f = [](auto x) {
    double rate = 3;
    const auto growth = real::custom([rate](double t) { return std::exp(rate * t); },
                                     [rate](const auto&, const auto& y) { return rate * y; });
    return growth(x[0]) * x[1];
  };
  expect_same_derivatives(
      f, [](auto x) { return exp(3 * x[0]) * x[1]; }, {0.5, 2}, 1e-14);
}

TEST(RealCall, HasEveryKindOfDerivative) {
  const auto f = [](auto x) {
    const auto weighted = [](const Tensor& all, const Tensor& scale, const Tensor& fixed) {
      return scale * sum(fixed * sin(all));
    };
    return real::call(weighted, x, x[0] * x[1], tensor({2.0, 3.0}))[0];
  };
  expect_same_derivatives(
      f, [](auto x) { return x[0] * x[1] * (2 * sin(x[0]) + 3 * sin(x[1])); }, {0.5, 2}, 1e-14);
}

TEST(RealCall, GivesSeveralResultsAndStopsWhatNothingReaches) {
  const auto g = [](std::span<const Real> x) {
    const auto parts = real::call([](const Tensor& v) { return std::pair(sqrt(v), v * 3); }, x);
    return std::array{parts[0][1], parts[1][0]};
  };
  EXPECT_TRUE(near(real::jacobian(g, Values{0, 4}), {0, 0.25, 3, 0}));
}

TEST(RealSolvers, ARootHasEveryKindOfDerivative) {
  const auto f = [](auto p) { return real::find_root([&](const auto& x) { return p[1] * x * x - p[0]; }, 2); };
  const auto formula = [](auto p) { return sqrt(p[0] / p[1]); };
  expect_same_derivatives(f, formula, {4, 1}, 1e-14);
  const auto by_bisection = []<class T>(std::span<const T> p) {
    T low = 0;
    for (double width = 4; width > 1e-15; width /= 2) low += p[1] * (low + width) * (low + width) < p[0] ? width : 0;
    return real::at_root([&](const auto& x) { return p[1] * x * x - p[0]; }, low);
  };
  expect_same_derivatives(by_bisection, formula, {2, 1}, 1e-13);
  EXPECT_NEAR(real::find_root(
                  [](const auto& x) {
                    using std::cos;
                    return cos(x) - x;
                  },
                  1),
              0.7390851332151607, 1e-15);
}

TEST(RealSolvers, AnOdeMayBranch) {
  // It grows at the rate p₀ until t = 1, and then decays at the rate p₁.
  const auto f = []<class T>(std::span<const T> p) {
    const auto rate = [&]<class U>(const U& t, std::span<const U> y) {
      return std::array{t < 1 ? U(p[0] * y[0]) : U(-p[1] * y[0])};
    };
    return real::solve_ode(rate, std::array{T(1)}, std::array{0.0, 3.0}, {.tolerance = 1e-10})[1][0];
  };
  EXPECT_TRUE(near(real::jacobian(f, Values{0.5, 0.25}), {1, -2}, 1e-6));
}

TEST(RealSolvers, RefuseWhatTheyCannotDifferentiate) {
  const auto start_of_doubles = [](std::span<const Real> p) {
    return real::find_root([&](auto x) { return std::array{x[0] - p[0]}; }, Values{0})[0];
  };
  EXPECT_REFUSED(real::jacobian(start_of_doubles, Values{1}), "the start must have their type");
  const auto with_call = [](auto x) { return real::call([](const Tensor& v) { return v - 1; }, x); };
  EXPECT_REFUSED(real::find_root(with_call, Values{0}), "Write it in tensors");
}

}  // namespace
}  // namespace pullback::test
