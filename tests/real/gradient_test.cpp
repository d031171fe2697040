#include <pullback/real.hpp>
#include <sstream>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

static_assert(sizeof(Real) == 16);

Values gradient_of(const auto& f, const Values& x) {
  Values slope(x.size());
  real::gradient(f, x, slope);
  return slope;
}

/// The tape, forward mode, machine code and a nested call must all give it.
void expect_gradient(const auto& f, const Values& x, const Values& expected) {
  const auto check = [&](const Values& slope) { return near(tensor(slope), expected, 1e-14); };
  EXPECT_TRUE(check(gradient_of(f, x)));
  Values slope(x.size());
  real::jit(f).gradient(x, slope);
  EXPECT_TRUE(check(slope)) << "jit";
  for (std::size_t i = 0; i < x.size(); ++i) {
    Values direction(x.size());
    direction[i] = 1;
    slope[i] = real::jvp(f, x, direction).tangents[0];
  }
  EXPECT_TRUE(check(slope)) << "forward";
  const std::vector<Real> constants(x.begin(), x.end());
  std::ranges::transform(real::jacobian(f, constants)[0], slope.begin(), real::value_of<Real>);
  EXPECT_TRUE(check(slope)) << "nested";
}

template <class T>
T cube(T x) {
  T result = 1;
  for (int i = 0; i < 3; ++i) result *= x;
  return x < 0 ? -abs(result) : result;
}

TEST(Real, GivesTheValueAndGradientOfArithmetic) {
  const auto f = [](auto x) { return (x[0] * x[1] - 3) / (x[1] + 0.5F) + -x[0] / 4 + 2 / x[0] - (1 - x[1]); };
  Values slope(2);
  EXPECT_EQ(real::gradient(f, Values{2, 1.5}, slope), 0.0 - 0.5 + 1 + 0.5);
  expect_gradient(f, {2, 1.5}, {0.75 - 0.25 - 0.5, 1 + 1});
}

TEST(Real, ServesWhereADoubleDoes) {
  const auto f = []<class T>(std::span<const T> x) {
    auto kept = x[0] * x[1];
    const auto before = kept;
    const auto longer = before + x[0] * x[0];
    kept += x[0] * x[0] * x[0];
    T count = 0;
    for (T i = 0; i < 3; ++i) count++;
    T total = kept + cube(x[0] - x[1]) + count * x[1];
    total += x[0] > 1 ? longer : before;
    total += x[0] < 1 ? x[0] * x[1] * x[1] : x[0] + x[1];
    total += (x[0] != 2 ? 0.0 : x[0] * x[1]) + (x[1] == 3 ? x[1] : x[0] * 2);
    total +=
        std::max(x[0] - x[1], T(0)) + std::min(x[0] * 2, 7.0) + std::max(x[0], x[1]) + std::clamp(x[1], x[0], T(5));
    return total + std::min(std::numeric_limits<T>::max(), x[0]) + static_cast<int>(x[1]) * x[0];
  };
  // ab + a³ + (a − b)³ + 3b + (ab + a²) + (a + b) + ab + b + 2a + b + b + a + 3a, at a = 2 and b = 3.
  expect_gradient(f, {2, 3}, {3 + 12 + 3 + 7 + 1 + 3 + 2 + 1 + 3, 2 - 3 + 3 + 2 + 1 + 2 + 1 + 2});
}

template <class T>
T max(const T& a, const T& b) {
  return a + b;
}

template <class T>
const T& larger(const T& a, const T& b) {
  return std::max(a, b);
}

TEST(Real, LeavesAUsersOwnFunctionsAsTheyAre) {
  expect_gradient([](auto x) { return max(x[0], x[1]) + 2 * larger(x[0], x[1]); }, {1, 2}, {1, 3});
  expect_gradient([](auto x) { return std::tie(x[0], x[1]) < std::tie(x[1], x[0]) ? x[0] : x[1]; }, {1, 2}, {1, 0});
}

TEST(Real, TakesAnExpressionOfAnyLength) {
  const auto f = [](auto x) {
    return x[0] * x[1] * x[0] * x[1] * x[0] * (x[1] * x[0] * x[1] * x[0] * x[1] * x[0]) * x[1] + x[0] + x[1];
  };
  expect_gradient(f, {1, 2}, {6 * 64 + 1, 6 * 32 + 1});
}

TEST(Real, IsReadAndWrittenByStreams) {
  std::stringstream stream("2.5 x");
  Real x = 1;
  stream >> x;
  stream >> x;
  std::ostringstream out;
  out << x << ' ' << x * x;
  EXPECT_EQ(out.str(), "2.5 6.25");
}

TEST(Real, GivesZerosForWhatItDoesNotUse) {
  expect_gradient([](auto x) { return x[1]; }, {2, 3}, {0, 1});
  const auto constant = [](auto /*x*/) { return 4; };
  expect_gradient(constant, {2}, {0});
  expect_gradient(constant, {}, {});
}

TEST(Real, LetsOnlyASelectedZeroStopAnInfiniteSlope) {
  const auto untaken = []<class T>(std::span<const T> x) {
    const T root = sqrt(x[0]);
    return x[0] > 0 ? root : x[1];
  };
  expect_gradient(untaken, {0, 1}, {0, 1});
  expect_gradient([](auto x) { return maximum(sqrt(x[0]), x[1]); }, {0, 1}, {0, 1});
  expect_gradient([](auto x) { return 0 * sqrt(x[0]) + 0 / (1 + sqrt(x[0])) + x[1]; }, {0, 1}, {0, 1});
  expect_gradient([](auto x) { return sqrt(x[0]) + x[1]; }, {0, 1}, {infinity, 1});
  expect_gradient([](auto x) { return square(sqrt(x[0])); }, {0}, {not_a_number});
  EXPECT_THAT(gradient_of([](auto x) { return sqrt(x[0]) * -x[1]; }, {0, 0}), ElementsAre(IsNan(), 0));
}

TEST(Real, RefusesAValueOfAnotherCall) {
  Real old;
  gradient_of([&](auto x) { return old = x[0] * 2; }, {1});
  const auto refused = "belongs to another call";
  EXPECT_REFUSED(gradient_of([&](auto x) { return x[0] * old; }, {1}), refused);
  EXPECT_REFUSED(gradient_of([&](auto /*x*/) { return old; }, {1}), refused);
  EXPECT_REFUSED(real::hessian([&](auto x) { return x[0] * x[0] * old; }, Values{1}), refused);
  EXPECT_REFUSED(Real(old + 1), refused);
  const auto drops_a_slope = [](auto x) { return gradient_of([&](auto y) { return y[0] * x[0]; }, {1})[0]; };
  EXPECT_REFUSED(gradient_of(drops_a_slope, {1}), refused);
  const auto mixes_tangents = [](auto x) {
    return real::jvp([&](auto y) { return y[0] * x[0]; }, Values{1}, Values{1}).tangents[0];
  };
  EXPECT_REFUSED(real::jvp(mixes_tangents, Values{1}, Values{1}), refused);
  EXPECT_THAT(gradient_of([&](auto x) { return x[0] * value_of(old); }, {1}), ElementsAre(2));
}

TEST(Real, RefusesASlopeOfAnotherLength) {
  Values slope(3);
  EXPECT_REFUSED(real::gradient([](auto x) { return x[0]; }, Values{1, 2}, slope),
                 "the slope has 3 elements, but the point has 2");
}

TEST(Real, TapeGrowsInStepWithTheOps) {
  const auto peak_for = [](int steps) {
    return peak_bytes_of([&] {
      const auto f = [&]<class T>(std::span<const T> x) {
        T total = 0;
        for (int i = 0; i < steps; ++i) total += x[0] * x[1];
        return total;
      };
      EXPECT_THAT(gradient_of(f, {2, 3}), ElementsAre(3.0 * steps, 2.0 * steps));
    });
  };
  const std::size_t small = peak_for(20'000);
  EXPECT_LT(peak_for(160'000), 9 * small);
}

constexpr auto quartic = [](auto x) { return pow(x[0], 4) * x[1]; };

TEST(Real, CallsNestInOneAnother) {
  // d/dx [x · d/dy (x y²) at y = x] = d/dx 2x³
  const auto f = []<class T>(std::span<const T> x) {
    std::vector<T> slope(1);
    real::gradient([&](auto y) { return x[0] * y[0] * y[0]; }, x, slope);
    return x[0] * slope[0];
  };
  expect_gradient(f, {2}, {24});
  EXPECT_TRUE(near(real::hessian(f, Values{2}), {24}));

  expect_gradient([](auto x) { return real::hessian(quartic, x)[0][1]; }, {2, 3}, {48, 0});
  expect_gradient([](auto x) { return real::hvp(quartic, x, Values{1, 0})[0]; }, {2, 3}, {144, 48});
  expect_gradient([](auto x) { return x[0] * gradient_of(quartic, {1, 2})[0]; }, {5}, {8});
}

TEST(Real, GoesOnAfterAnInnerCallThrows) {
  const auto f = [](std::span<const Real> x) {
    const Real before = x[0] * x[0];
    EXPECT_THROW(gradient_of([](auto y) { return polygamma(-1, y[0] * y[0]); }, {1}), Error);
    return before * x[0];
  };
  EXPECT_THAT(gradient_of(f, {2}), ElementsAre(12));
}

}  // namespace
}  // namespace pullback::test
