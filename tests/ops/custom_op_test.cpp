#include "support/expectations.hpp"

namespace pullback::test {
namespace {

/// a·b + c·d, to have more inputs than a node holds in itself.
CustomOp cross_op() {
  return custom_op({.name = "cross",
                    .kernel =
                        [](auto y, const auto& x) {
                          for (std::size_t i = 0; i < y.size(); ++i) y[i] = x[0][i] * x[1][i] + x[2][i] * x[3][i];
                        },
                    .derivative =
                        [](const Tensor& g, const Tensors& x, const Tensor&) {
                          return Tensors{g * x[1], g * x[0], g * x[3], g * x[2]};
                        }});
}

TEST(CustomOp, OutlivesItsHandleAndWorksEverywhere) {
  const Parameter x = parameter(floats({2, 3}), "x");
  const Tensor loss = sum(cross_op()(x, x, square(x), x));  // x² + x³
  EXPECT_TRUE(same_bits(loss, reshape(floats({48}), {})));
  EXPECT_TRUE(near(hessian(loss, x), {14, 0, 0, 20}));
  EXPECT_THAT(equations(loss).text(), HasSubstr("ℓ = Σ cross(x, x, O₁, x)"));
  EXPECT_EQ(summary(loss).rows[1].op, "cross");
  EXPECT_TRUE(near(loss.backward()[x], {16, 33}));
  EXPECT_TRUE(check_gradients([&] { return cross_op()(x, x, square(x), x); }, {x}, {.second_order = true}).ok());
}

TEST(CustomOp, HasAShapeRuleAndReadsViewsInOrder) {
  const CustomOp first_row =
      custom_op({.name = "first_row",
                 .shape = [](const std::vector<Shape>& x) { return Shape{x[0][1]}; },
                 .kernel = [](std::span<double> y,
                              const KernelInputs<double>& x) { std::copy_n(x[0].begin(), y.size(), y.begin()); }});
  EXPECT_TRUE(same_bits(first_row(transpose(reshape(floats({1, 2, 3, 4}), {2, 2}))), floats({1, 3})));
  EXPECT_REFUSED(sum(first_row(variable(eye(2)))).backward(), "first_row: it was defined without a derivative");
}

TEST(CustomOp, RefusesWrongShapesAndCounts) {
  EXPECT_REFUSED(cross_op()(ones({2}), ones({3})), "cross: shapes differ");
  const auto backward_with = [](const Tensors& gradients) {
    const CustomOp op = custom_op(
        {.name = "op", .kernel = [](auto, const auto&) {}, .derivative = [=](auto&&...) { return gradients; }});
    return sum(op(variable(ones({2})))).backward();
  };
  EXPECT_REFUSED(backward_with({}), "gave 0 gradients for 1 inputs");
  EXPECT_REFUSED(backward_with({ones({3, 2})}), "gave [3, 2] for input 0, which is [2]");
}

}  // namespace
}  // namespace pullback::test
