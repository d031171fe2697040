// The incomplete gamma and beta functions and Bessel functions, on tensors and on scalars.
#include <fstream>
#include <nlohmann/json.hpp>
#include <numbers>
#include <pullback/real.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using Orders = std::vector<int>;

/// A function by its name, on any type. A Bessel function's order is fixed, and stands first among its arguments.
struct SpecialFunction {
  template <class T>
  T operator()(std::span<const T> x) const {
    if (name == "gammainc") return gammainc(x[0], x[1]);
    if (name == "gammaincc") return gammaincc(x[0], x[1]);
    if (name == "betainc") return betainc(x[0], x[1], x[2]);
    return name == "bessel_j" ? bessel_j(order, x[1]) : bessel_i(order, x[1]);
  }

  std::string name;
  double order = 0;
};

/// The arguments by which a derivative is taken, one after another.
std::vector<std::size_t> steps_of(const Orders& orders) {
  std::vector<std::size_t> steps;
  for (std::size_t i = 0; i < orders.size(); ++i) steps.insert(steps.end(), static_cast<std::size_t>(orders[i]), i);
  return steps;
}

double tensor_partial(const std::string& name, const Values& at, const Orders& orders) {
  Tensors x;
  for (const double number : at) x.push_back(variable(scalar(number)));
  Tensor result = SpecialFunction{name, at[0]}(std::span<const Tensor>(x));
  for (const std::size_t i : steps_of(orders)) result = grad(result, x[i]);
  return result.item();
}

/// Up to the third order.
double scalar_partial(const std::string& name, const Values& at, const Orders& orders) {
  const SpecialFunction function{name, at[0]};
  const std::vector<std::size_t> steps = steps_of(orders);
  Values slopes(at.size());
  const double value = real::gradient(function, at, slopes);
  if (steps.size() < 2) return steps.empty() ? value : slopes[steps[0]];
  const auto entry_of = [&](const Tensor& hessian) {
    return hessian.to_vector<double>()[steps[0] * at.size() + steps[1]];
  };
  if (steps.size() == 2) return entry_of(real::hessian(function, at));
  const auto last_slope = [&]<class T>(std::span<const T> x) {
    std::vector<T> inner(x.size());
    real::gradient(function, x, inner);
    return inner[steps[2]];
  };
  return entry_of(real::hessian(last_slope, at));
}

void expect_partial(const std::string& name, const Values& at, const Orders& orders, double expected,
                    double tolerance = 1e-14) {
  SCOPED_TRACE(name + " at " + testing::PrintToString(at) + ", orders " + testing::PrintToString(orders));
  EXPECT_TRUE(near(scalar(tensor_partial(name, at, orders)), {expected}, tolerance));
  if (steps_of(orders).size() > 3) return;
  EXPECT_TRUE(near(scalar(scalar_partial(name, at, orders)), {expected}, tolerance)) << "on scalars";
}

// Each error is relative to its own value, however far out in a tail that is.
TEST(SpecialFunctions, AgreeWithMpmath) {
  const auto rows = nlohmann::json::parse(std::ifstream(PULLBACK_SOURCE_DIR "/tests/data/special.json"));
  ASSERT_GT(rows.size(), 50);
  for (const auto& row : rows) {
    const auto at = row["at"].get<Values>();
    expect_partial(row["name"], at, Orders(at.size()), row["value"], 1e-12);
    for (const auto& partial : row["partials"]) {
      const auto orders = partial[0].get<Orders>();
      expect_partial(row["name"], at, orders, partial[1], steps_of(orders).size() < 3 ? 1e-11 : 1e-9);
    }
  }
}

TEST(SpecialFunctions, HaveSlopesByWholeShapes) {
  expect_partial("gammainc", {2, 3}, {1, 0}, -0.197, 3e-3);
  expect_partial("betainc", {2, 3, 0.4}, {1, 0, 0}, -0.241, 3e-3);
  expect_partial("betainc", {2, 3, 0.4}, {0, 1, 0}, 0.156, 3e-3);
  // I(a, 1, x) is xᵃ.
  expect_partial("betainc", {3, 1, 0.5}, {2, 0, 0}, std::numbers::ln2 * std::numbers::ln2 / 8);
}

// P(a, a) = 1/2 + 1 / (3 √(2πa)) + O(a^−3/2), and the distribution is nearly normal, with mean and variance a.
TEST(SpecialFunctions, TakeHugeShapes) {
  const double a = 1e12;
  const double peak = 1 / std::sqrt(2 * std::numbers::pi * a);
  expect_partial("gammainc", {a, a}, {0, 0}, 0.5 + peak / 3, 1e-12);
  expect_partial("gammainc", {a, a}, {1, 0}, -peak, 1e-8);
  expect_partial("gammaincc", {a, a + 5e6}, {0, 0}, std::erfc(5 / std::numbers::sqrt2) / 2, 1e-4);
  expect_partial("betainc", {a, a, 0.5}, {0, 0, 0}, 0.5, 1e-12);
  expect_partial("betainc", {1, a, 3 / a}, {0, 0, 0}, -std::expm1(a * std::log1p(-3 / a)));
  expect_partial("betainc", {a, a, 0.5}, {1, 0, 0}, -peak / std::numbers::sqrt2, 1e-8);
}

TEST(SpecialFunctions, HaveTheirLimitsAtZero) {
  for (const auto& [a, density, its_slope] :
       {std::array{0.5, infinity, -infinity}, {1, 1, -1}, {1.5, 0, infinity}, {2, 0, 1}, {3, 0, 0}}) {
    expect_partial("gammainc", {a, 0}, {0, 0}, 0);
    expect_partial("gammainc", {a, 0}, {1, 0}, 0);
    expect_partial("gammainc", {a, 0}, {0, 1}, density);
    expect_partial("gammainc", {a, 0}, {0, 2}, its_slope);
    expect_partial("gammainc", {a, 0}, {1, 1}, a > 1 ? 0 : -infinity);
  }
  expect_partial("gammainc", {2.5, 1e-250}, {0, 2}, 2e-125 * std::numbers::inv_sqrtpi, 1e-12);
  // By its shape at 0, Q grows as the exponential integral. This is E₁(1).
  expect_partial("gammaincc", {0, 1}, {1, 0}, 0.21938393439552027, 1e-13);

  expect_partial("bessel_j", {0, 0}, {0, 2}, -0.5);
  expect_partial("bessel_j", {1, 0}, {0, 1}, 0.5);
  expect_partial("bessel_i", {2, 0}, {0, 2}, 0.25);
  expect_partial("bessel_j", {0.5, 0}, {0, 1}, infinity);
  expect_partial("bessel_i", {0.5, 0}, {0, 2}, -infinity);
  expect_partial("bessel_i", {1.5, 0}, {0, 1}, 0);
}

// I(1, b, x) = 1 − (1 − x)ᵇ, and I(a, 1, x) = xᵃ.
TEST(SpecialFunctions, OfBetaHaveTheirLimitsAtBothEnds) {
  expect_partial("betainc", {1, 3, 0}, {0, 0, 1}, 3);
  expect_partial("betainc", {1, 3, 0}, {0, 0, 2}, -6);
  expect_partial("betainc", {1, 3, 0}, {0, 0, 3}, 6);
  expect_partial("betainc", {1, 3, 0}, {0, 1, 1}, 1);
  expect_partial("betainc", {1, 3, 1}, {0, 0, 2}, 0);
  expect_partial("betainc", {1, 3, 1}, {1, 0, 0}, 0);
  expect_partial("betainc", {2.5, 1, 1}, {0, 0, 2}, 3.75);
  expect_partial("betainc", {2.5, 1, 1}, {1, 0, 1}, 1);
  expect_partial("betainc", {2, 0.5, 1}, {0, 0, 1}, infinity);
}

TEST(SpecialFunctions, AreNanOutsideTheirDomains) {
  const Tensor a = tensor({-1.0, 2.0, 0.0, 0.0, 2.0, infinity, infinity, not_a_number});
  const Tensor x = tensor({1.0, -1.0, 0.0, 1.0, infinity, 1.0, infinity, 1.0});
  const double nan = not_a_number;
  EXPECT_TRUE(near(gammainc(a, x), {nan, nan, nan, 1, 1, 0, nan, nan}));
  EXPECT_TRUE(near(gammaincc(a, x), {nan, nan, nan, 0, 0, 1, nan, nan}));
  EXPECT_TRUE(near(slope_of([&](const Tensor& at) { return gammainc(a, at); }, x), {nan, nan, nan, 0, 0, 0, nan, nan}));
  EXPECT_TRUE(near(betainc(2, 3, tensor({-0.1, 0.0, 1.0, 1.1, nan})), {nan, 0, 1, nan, nan}));
  EXPECT_TRUE(near(betainc(tensor({-1.0, 0.0, infinity}), 3, 0.5), {nan, 1, 0}));
  EXPECT_TRUE(near(bessel_j(0.5, tensor({-1.0, infinity, nan})), {nan, 0, nan}));
  EXPECT_TRUE(near(bessel_i(1, tensor({-infinity, -800.0, 800.0})), {-infinity, -infinity, infinity}));
  EXPECT_TRUE(near(bessel_i(2.5, tensor({800.0, 1e300})), {infinity, infinity}));
  EXPECT_TRUE(near(bessel_j(-3000.5, tensor({10.0})), {infinity}));
  EXPECT_REFUSED(bessel_j(nan, x), "bessel_j: the order must be finite");
  EXPECT_REFUSED(real::bessel_i(infinity, 1.0), "bessel_i: the order must be finite");
}

TEST(SpecialFunctions, RefuseAFourthDerivativeOfGammaOrBeta) {
  EXPECT_REFUSED(tensor_partial("gammainc", {2, 3}, {2, 2}), "gammainc: has derivatives up to order 3");
  EXPECT_REFUSED(tensor_partial("betainc", {2, 3, 0.4}, {1, 1, 2}), "betainc: has derivatives up to order 3");
}

TEST(SpecialFunctions, TakePlainDoubles) {
  EXPECT_NEAR(real::gammainc(1, 2.0), 1 - std::exp(-2), 1e-15);
  EXPECT_NEAR(real::gammaincc(0.5, 4), std::erfc(2), 1e-17);
  EXPECT_NEAR(real::betainc(3, 1, 0.5), 0.125, 1e-16);
  EXPECT_NEAR(real::bessel_j(0.5, 2.0), std::sin(2) * std::numbers::inv_sqrtpi, 1e-15);
  EXPECT_NEAR(real::bessel_i(0.5, 2.0), std::sinh(2) * std::numbers::inv_sqrtpi, 1e-15);
}

}  // namespace
}  // namespace pullback::test
