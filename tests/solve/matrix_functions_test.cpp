#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using OfMatrix = std::function<Tensor(const Tensor&)>;

Tensor square_of(const Values& elements) {
  const auto n = static_cast<std::int64_t>(std::sqrt(elements.size()));
  return tensor(elements, {n, n});
}

Tensor rotation_by(double angle) {
  return square_of({std::cos(angle), -std::sin(angle), std::sin(angle), std::cos(angle)});
}

Tensor rotation_part(const Tensor& a) { return polar_decomposition(a).u; }
Tensor pseudo_inverse(const Tensor& a) { return pinv(a); }

TEST(MatrixFunctions, HaveTheValuesOfClosedForms) {
  EXPECT_TRUE(near(matrix_exp(square_of({0, -30, 30, 0})), rotation_by(30), 1e-13));
  EXPECT_TRUE(near(matrix_exp(square_of({2, 1, 0, 2})), std::exp(2) * square_of({1, 1, 0, 1}), 1e-15));
  EXPECT_TRUE(near(matrix_log(rotation_by(3)), {0, -3, 3, 0}, 1e-13));
  EXPECT_TRUE(near(matrix_log(square_of({1e6, 1, 0, 1e6})), {std::log(1e6), 1e-6, 0, std::log(1e6)}, 1e-14));
  EXPECT_TRUE(near(matrix_sqrt(rotation_by(2)), rotation_by(1), 1e-15));
  EXPECT_TRUE(near(matrix_sqrt(square_of({4, 1, 0, 4})), {2, 0.25, 0, 2}, 1e-15));
  const Tensor stretch = square_of({3, 1, 1, 0.5});
  const auto [u, p] = polar_decomposition(matmul(rotation_by(1), stretch));
  EXPECT_TRUE(near(u, rotation_by(1), 1e-15));
  EXPECT_TRUE(near(p, stretch, 1e-15));
  EXPECT_TRUE(near(pinv(tensor({1.0, 2.0, 2.0, 4.0, 0.0, 0.0}, {3, 2})), {0.04, 0.08, 0, 0.08, 0.16, 0}, 1e-15));
}

TEST(MatrixFunctions, KeepModestElementsBesideHugeOnes) {
  EXPECT_TRUE(near(matrix_sqrt(square_of({1, 0, 0, 0, 1e-14, 0, 0, 0, 1e-28}))[1][1], {1e-7}, 1e-15));
  EXPECT_NEAR(matrix_log(square_of({1e16, 0, 0, 0, 1, 0, 0, 0, 1e-16}))[1][1].item(), 0, 1e-14);
  for (const double huge : {1e9, 1e17})
    EXPECT_TRUE(near(matrix_exp(square_of({-huge, 0, 0, -1})), {0, 0, 0, std::exp(-1)}, 1e-14));
  EXPECT_TRUE(near(matrix_exp(square_of({-50, 0, 0, -50})), std::exp(-50) * eye(2, f64), 1e-13));
  const Tensor logarithm = matrix_log(square_of({2, 1e17, 0, 3})) / square_of({1, 1e17, 1, 1});
  EXPECT_TRUE(near(logarithm, {std::log(2), std::log(1.5), 0, std::log(3)}, 1e-13));
  EXPECT_TRUE(near(rotation_part(square_of({1, 0, 0, 1e-20})), eye(2, f64), 1e-15));
}

TEST(MatrixFunctions, PinvHasTheDerivativesOfItsTruncation) {
  // With s = 1 kept and r = 0.4 dropped, they are r / (s (s² − r²)) and 1 / (s² − r²).
  const auto corner = [](const Tensor& a) { return pinv(a, 0.5)[0][1]; };
  const Tensor at = square_of({1, 0, 0, 0.4});
  const Values expected{0, 0.4 / 0.84, 1 / 0.84, 0};
  EXPECT_TRUE(near(slope_of(corner, at), expected, 1e-14));
  const auto fast = jit(grad(corner));
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(fast(at), expected, 1e-14));
  EXPECT_TRUE(near(vmap(grad(corner))(stack({at, at}))[1], expected, 1e-14));
  Rng rng{7};
  const Tensor tall =
      tensor({3.0, 0.0, 0.0, 0.0, 2.5, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0}, {4, 3}) + randn({2, 4, 3}, rng, f64) / 10;
  for (const double rtol : {0.6, 1e-6}) {
    for (const Tensor& matrix : {tall, transpose(tall)}) {
      const Parameter a = parameter(matrix);
      const GradientReport report = check_gradients([&] { return pinv(a, rtol); }, {a}, {.second_order = true});
      EXPECT_TRUE(report.ok()) << report;
    }
  }
}

TEST(MatrixFunctions, HaveSlopesAtEqualEigenvalues) {
  const auto root = [](const Tensor& a) { return matrix_sqrt((a + transpose(a)) / 2)[0][1]; };
  EXPECT_TRUE(near(slope_of(root, 4 * eye(2, f64)), {0, 0.125, 0.125, 0}, 1e-15));
  EXPECT_TRUE(
      near(slope_of([](const Tensor& a) { return rotation_part(a)[0][1]; }, eye(2, f64)), {0, 0.5, -0.5, 0}, 1e-15));
}

TEST(MatrixFunctions, MatchDifferencesToSecondOrder) {
  Rng rng{5};
  const Tensor noise = randn({2, 3, 3}, rng, f64) / 3;
  for (const OfMatrix& f : std::vector<OfMatrix>{matrix_exp, matrix_sqrt, matrix_log, rotation_part, pseudo_inverse}) {
    for (const Tensor& at : {eye(3, f64), 2 * eye(3, f64) + noise}) {
      const Parameter a = parameter(at);
      const GradientReport report = check_gradients([&] { return f(a); }, {a}, {.second_order = true});
      EXPECT_TRUE(report.ok()) << report;
    }
  }
  for (const Shape& shape : {Shape{4, 2}, Shape{2, 4}}) {
    const Parameter a = parameter(randn(shape, rng, f64));
    EXPECT_TRUE(
        check_gradients([&] { return transpose(pinv(a)) + rotation_part(a); }, {a}, {.second_order = true}).ok());
  }
}

TEST(MatrixFunctions, RunUnderJitAndVmap) {
  const auto all = [](const Tensor& a) {
    return matrix_exp(a) + matrix_sqrt(a) + matrix_log(a) + rotation_part(a) + pinv(a);
  };
  const auto fast = jit(all);
  Rng rng{6};
  const Tensor batch = 3 * eye(2, f64) + randn({3, 2, 2}, rng, f64) / 2;
  const Tensor expected = stack({all(batch[0]), all(batch[1]), all(batch[2])});
  EXPECT_TRUE(near(vmap(all)(batch), expected, 1e-13));
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(near(fast(batch[i]), expected[i], 1e-13));
  EXPECT_EQ(all(batch.to(f32)).dtype(), f32);
}

TEST(MatrixFunctions, RefuseWhatHasNoAnswer) {
  EXPECT_REFUSED(matrix_sqrt(square_of({-1, 0, 0, 2})),
                 "matrix_sqrt: a matrix is singular, is not finite, or has a neg");
  EXPECT_REFUSED(matrix_log(square_of({1, 1, 1, 1})), "matrix_log");
  EXPECT_REFUSED(polar_decomposition(square_of({1, 1, 1, 1})), "polar_decomposition");
  EXPECT_REFUSED(polar_decomposition(tensor({1.0, 2.0, 2.0, 4.0, 3.0, 6.0}, {3, 2})), "lacks full rank");
  EXPECT_REFUSED(polar_decomposition(square_of({1, 2, 3, 4, 5, 6, 7, 8, 9})), "lacks full rank");
  EXPECT_REFUSED(matrix_exp(ones({2, 3})), "matrix_exp");
}

}  // namespace
}  // namespace pullback::test
