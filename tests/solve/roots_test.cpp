#include "support/expectations.hpp"

namespace pullback::test {
namespace {

Tensor root_of_square(const Tensor& p) {
  return find_root([&](const Tensor& x) { return x * x - p; }, 2);
}

TEST(FindRoot, HasTheDerivativesOfTheSolutionToAnyOrder) {
  // At 4 it starts on the root, and takes no step.
  for (const double p : {2.0, 4.0}) {
    const Tensor at = scalar(p);
    EXPECT_TRUE(near(root_of_square(at), {std::sqrt(p)}, 1e-15));
    EXPECT_TRUE(near(grad(root_of_square)(at), {std::pow(p, -0.5) / 2}, 1e-15));
    EXPECT_TRUE(near(grad(grad(root_of_square))(at), {-std::pow(p, -1.5) / 4}, 1e-15));
    EXPECT_TRUE(near(grad(grad(grad(root_of_square)))(at), {std::pow(p, -2.5) * 3 / 8}, 1e-14));
    EXPECT_TRUE(near(jvp(root_of_square, at, scalar(3.0)).second, {1.5 / std::sqrt(p)}, 1e-15));
  }
}

TEST(FindRoot, SolvesEachElementAloneAndUnderTransforms) {
  const Tensor p = tensor({1e-12, 0.5, 9.0, 1e12});
  const Tensor ones_like = ones({4}, f64);
  EXPECT_TRUE(near(root_of_square(p) / sqrt(p), ones_like, 1e-15));
  EXPECT_TRUE(near(vmap(grad(root_of_square))(p) * 2 * sqrt(p), ones_like, 1e-15));
  const auto fast = jit([](const Tensor& at) { return grad(root_of_square)(at); });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(near(fast(p[i]), 0.5 / sqrt(p[i]), 1e-15));
}

TEST(FindRoot, SolvesASystem) {
  // x₀ + x₁ = s and x₀ x₁ = q.
  const Parameter given = parameter(tensor({5.0, 6.0}));
  const auto solution = [&] {
    return find_root([&](const Tensor& x) { return stack({sum(x), prod(x)}) - given; }, tensor({1.0, 5.0}));
  };
  EXPECT_TRUE(near(solution(), {2, 3}, 1e-15));
  EXPECT_TRUE(near(solution()[0].backward()[given], {-2, 1}, 1e-14));
  EXPECT_TRUE(check_gradients(solution, {given}, {.second_order = true}).ok());
}

TEST(FindRoot, FindsARootAtZeroAndShortensStepsThatOvershoot) {
  EXPECT_NEAR(find_root([](const Tensor& x) { return atan(x); }, scalar(10.0)).item(), 0, 1e-14);
  EXPECT_NEAR(find_root([](const Tensor& x) { return exp(x) - 1; }, scalar(3.0)).item(), 0, 1e-14);
  EXPECT_NEAR(find_root([](const Tensor& x) { return log(x) + 5; }, scalar(9.0)).item(), std::exp(-5), 1e-16);
}

TEST(FindRoot, SaysWhereItFailed) {
  EXPECT_REFUSED(root_of_square(tensor({4.0, -1.0})), "did not converge. Where it stopped, element 1 of x");
  const auto fast = jit([](const Tensor& p) { return root_of_square(p); });
  fast(tensor({4.0}));
  EXPECT_REFUSED(fast(tensor({-1.0})), "did not converge");
  EXPECT_REFUSED(find_root([](const Tensor& x) { return sum(x); }, ones({2})), "an equation for each unknown");
  EXPECT_REFUSED(find_root([](const Tensor& x) { return stack({sum(x), sum(x) - 1}); }, ones({2})), "singular");
}

TEST(FindRoot, TakesNoUprightTangentForARoot) {
  const auto off_at_zero = [](const Tensor& x) { return sqrt(x) - 2; };
  EXPECT_REFUSED(find_root(off_at_zero, scalar(0.0)), "did not converge");
  EXPECT_REFUSED(at_root(off_at_zero, scalar(0.0)), "not a root");
  EXPECT_REFUSED(find_root([](const Tensor& x) { return sqrt(x) + sum(x) - 2; }, zeros({2}, f64)), "did not converge");
  // The first step is 6e-10 here, which is within the tolerance.
  EXPECT_NEAR(find_root([](const Tensor& x) { return cbrt(x - 1) - 2; }, scalar(1 + 1e-15)).item(), 9, 1e-13);
  // At a root it is no fault: x = p³.
  const auto cube = [](const Tensor& p) {
    return find_root([&](const Tensor& x) { return cbrt(x) - p; }, scalar(0.0));
  };
  EXPECT_TRUE(near(grad(cube)(scalar(0.0)), {0}));
}

TEST(FindRoot, TakesNoShortStepForARoot) {
  const auto single = [](double x) { return full({}, x, f32); };
  EXPECT_NEAR(find_root([](const Tensor& x) { return exp(x - 3000) - 2; }, single(3010)).item(), 3000 + std::log(2),
              1e-3);
  EXPECT_NEAR(find_root([](const Tensor& x) { return 1 / (x - 1) - 2; }, scalar(1 + 1e-9)).item(), 1.5, 1e-15);
  EXPECT_NEAR(find_root([](const Tensor& x) { return exp(1e7 * x) - 10; }, single(0)).item(), std::log(10) / 1e7,
              1e-13);
  const auto unlike = [](const Tensor& x) { return stack({x[0] - 1e7, exp(x[1]) - 10}); };
  EXPECT_NEAR(find_root(unlike, floats({1e7, 0}))[1].item(), std::log(10), 1e-6);
  const auto noisy = [](const Tensor& x) { return stack({square(x[0]) - 2e14, exp(x[1]) - 10}); };
  EXPECT_NEAR(find_root(noisy, floats({1e7, 0}))[1].item(), std::log(10), 1e-6);
  for (const double start : {1e4, 1e5})
    EXPECT_REFUSED(find_root([](const Tensor& x) { return cos(x) + 2; }, single(start)), "did not converge");
  EXPECT_REFUSED(find_root([](const Tensor& x) { return x * x + 1; }, single(1e7)), "did not converge");
}

TEST(FindRoot, FindsMultipleAndNoisyRoots) {
  for (const DType dtype : {f32, f64}) {
    const double epsilon = dtype == f32 ? 0x1p-23 : 0x1p-52;
    const Tensor p = linspace(0.5, 3, 200).to(dtype);
    const Tensor start = full({}, 4.0, dtype);
    EXPECT_TRUE(near(find_root([&](const Tensor& x) { return pow(x - p, 3); }, start), p, 4 * epsilon));
    EXPECT_TRUE(
        near(find_root([&](const Tensor& x) { return x * x - 2 * p * x + p * p; }, start), p, 2 * std::sqrt(epsilon)));
    EXPECT_TRUE(near(find_root([&](const Tensor& x) { return (x + 100) - 100 - p; }, start), p, 100 * epsilon));
    EXPECT_NEAR(find_root([](const Tensor& x) { return x * x; }, start).item(), 0, epsilon);
    EXPECT_NEAR(find_root([](const Tensor& x) { return cbrt(x); }, start).item(), 0, epsilon);
    const auto double_at_zero = [](const Tensor& x) { return stack({square(x[0]) - 2, square(x[1])}); };
    EXPECT_TRUE(near(find_root(double_at_zero, ones({2}, dtype)), {std::sqrt(2), 0}, 2 * epsilon));
  }
}

TEST(AtRoot, GivesAnotherSolversAnswerItsDerivative) {
  // The minimum of (x − p)² + eˣ has dx/dp = 2 / (2 + eˣ), and is at 0 for p = 1/2.
  const auto best = [](const Tensor& p) {
    return at_root(grad([&](const Tensor& x) { return square(x - p) + exp(x); }), scalar(0.0));
  };
  EXPECT_TRUE(near(grad(best)(scalar(0.5)), {2. / 3}, 1e-15));
  EXPECT_TRUE(near(grad(grad(best))(scalar(0.5)), {-4. / 27}, 1e-15));
  EXPECT_REFUSED(best(scalar(3.0)), "not a root");
}

}  // namespace
}  // namespace pullback::test
