#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(SolveOde, ControlsItsStepsForTheDerivativeToo) {
  // With p = 0 the solution stays at 0, so any step suits it.
  const double expected = (2 * std::sin(15) - 3 * std::cos(15) + 3 * std::exp(-10)) / 13;
  for (const bool stiff : {false, true}) {
    const auto last = [&](const Tensor& p) {
      const auto rate = [&](const Tensor& t, const Tensor& y) { return -2 * y + p * sin(3 * t); };
      return solve_ode(rate, scalar(0.0), tensor({0.0, 5.0}), {.stiff = stiff})[1];
    };
    EXPECT_TRUE(near(grad(last)(scalar(0.0)), {expected}, 1e-6));
    EXPECT_TRUE(near(jvp(last, scalar(0.0), scalar(1.0)).second, {expected}, 1e-6));
  }
}

TEST(SolveOde, HasDerivativesByRatesStartsAndTimes) {
  // x is the rate, the start and the last time.
  const auto exact = [](const Tensor& x) { return x[1] * exp(-x[0] * x[2]); };
  const Tensor at = tensor({0.7, 2.0, 1.5});
  for (const bool stiff : {false, true}) {
    const auto solved = [&](const Tensor& x) {
      const Tensor k = x[0];
      const Tensor times = stack({scalar(0.0), scalar(1.0), x[2]});
      return solve_ode([&](const Tensor&, const Tensor& y) { return -k * y; }, x[1], times, {.stiff = stiff})[2];
    };
    EXPECT_TRUE(near(solved(at), exact(at), 1e-7));
    EXPECT_TRUE(near(grad(solved)(at), grad(exact)(at), 1e-6));
    if (!stiff) {
      EXPECT_TRUE(near(hessian(solved)(at), hessian(exact)(at), 1e-5));
    }
  }
}

TEST(SolveOde, RunsBackwardsAndUnderJitAndVmap) {
  const auto angles = [](const Tensor& speed) {
    const auto turning = [&](const Tensor&, const Tensor& y) { return speed * stack({-y[1], y[0]}); };
    return solve_ode(turning, tensor({1.0, 0.0}), tensor({0.0, -1.0, -1.0, -3.0}), {.tolerance = 1e-10});
  };
  const auto expected = [](double speed) {
    const Tensor turned = speed * tensor({0.0, -1.0, -1.0, -3.0});
    return stack({cos(turned), sin(turned)}, 1);
  };
  const auto fast = jit(angles);
  for (const double speed : {1.0, 4.0}) EXPECT_TRUE(near(fast(scalar(speed)), expected(speed), 1e-8));
  EXPECT_TRUE(near(vmap(angles)(tensor({1.0, 4.0})), stack({expected(1), expected(4)}), 1e-8));
}

TEST(SolveOde, TakesLongStepsThroughAStiffEquation) {
  // y′ = −10⁶ (y − cos t) − sin t has the solution cos t.
  const auto rate = [](const Tensor& t, const Tensor& y) { return -1e6 * (y - cos(t)) - sin(t); };
  const Tensor start = tensor({1.0}), times = tensor({0.0, 10.0});
  EXPECT_TRUE(near(solve_ode(rate, start, times, {.stiff = true, .most_steps = 2000})[1], {std::cos(10)}, 1e-7));
  EXPECT_REFUSED(solve_ode(rate, start, times, {.most_steps = 2000}), "If the equation is stiff");
}

TEST(SolveOde, DoesNotStepOverAPulse) {
  const auto pulse = [](const Tensor& t, const Tensor&) { return exp(-square(t - 20)); };
  for (const bool stiff : {false, true})
    EXPECT_TRUE(
        near(solve_ode(pulse, scalar(0.0), tensor({0.0, 40.0}), {.stiff = stiff})[1], {std::tgamma(0.5)}, 1e-6));
}

TEST(SolveOde, WorksFarFromTimeZero) {
  const auto decay = [](const Tensor&, const Tensor& y) { return -y; };
  const Tensor times = tensor({1.7e9, 1.7e9 + 1});
  EXPECT_TRUE(near(solve_ode(decay, scalar(1.0), times)[1], {std::exp(-1)}, 1e-8));
  EXPECT_TRUE(near(solve_ode(decay, floats({1}), times)[1], {std::exp(-1)}, 1e-5));
  const auto wave = [](const Tensor& t, const Tensor&) { return cos(t - 1.7e9); };
  EXPECT_TRUE(near(solve_ode(wave, scalar(0.0), times)[1], {std::sin(1)}, 1e-6));
  EXPECT_REFUSED(solve_ode(wave, floats({0}), times), "Make y0 f64");
}

TEST(SolveOde, SaysWhereItFailed) {
  const auto explosive = [](const Tensor&, const Tensor& y) { return y * y; };
  EXPECT_THAT(
      error_from([&] {
        solve_ode(explosive, tensor({1.0}), tensor({0.0, 2.0}));
      }),
      testing::AnyOf(testing::ContainsRegex("at t = 1.*blow up"), testing::ContainsRegex("at t = 0\\.9999.*blow up")));
  EXPECT_REFUSED(solve_ode(explosive, tensor({1.0}), tensor({0.0, not_a_number})), "a time is not finite");
  EXPECT_REFUSED(solve_ode([](const Tensor&, const Tensor&) { return ones({3}); }, ones({2}), floats({0, 1})),
                 "the shape of y");
}

}  // namespace
}  // namespace pullback::test
