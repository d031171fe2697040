#include <cmath>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(Jacobian, OfASquaredProductIsItsFormula) {
  const Tensor a = tensor({1.0, 2.0, 3.0, 4.0, 5.0, 6.0}, {3, 2});
  const Tensor x = variable(tensor({1.0, -2.0}));
  const Tensor y = square(matmul(a, x));  // Row i of the Jacobian is 2 (aᵢ·x) aᵢ.
  EXPECT_TRUE(near(jacobian(y, x), tensor({-6, -12, -30, -40, -70, -84}, {3, 2}), 0));
  const NoGrad guard;
  EXPECT_TRUE(near(jvp(y, x, tensor({1.0, 1.0})), {-18, -70, -154}));
}

TEST(Hessian, OfRosenbrocksFunctionIsItsFormula) {
  const Parameter p = parameter(tensor({2.0, 3.0}));
  const Tensor x = slice(p, 0, 0, 1), y = slice(p, 0, 1, 2);
  const Tensor height = sum(square(1 - x) + 100 * square(y - square(x)));
  EXPECT_TRUE(near(hessian(height, p), tensor({3602, -800, -800, 200}, {2, 2}), 0));
  EXPECT_TRUE(near(hvp(height, p, tensor({1.0, 2.0})), {2002, -400}));
  EXPECT_TRUE(near(hessian(sum(3 * p), p), {0, 0, 0, 0}));
  EXPECT_REFUSED(hvp(height, p, ones({3})), "hvp: shapes differ");
}

TEST(Jvp, IsZeroThroughAFlatOp) {
  const Tensor x = variable(floats({1}));
  EXPECT_TRUE(near(jvp(step(x), x, floats({1})), {0}));
}

TEST(PerSampleGradients, AreKeptApart) {
  const Parameter w = parameter(floats({3}));
  const std::vector<Gradients> each = per_sample_gradients(40, [&](std::size_t i) { return square(w) * i; });
  for (std::size_t i = 0; i < 40; ++i) EXPECT_TRUE(near(each.at(i)[w], {6.0 * static_cast<double>(i)}));
}

}  // namespace
}  // namespace pullback::test
