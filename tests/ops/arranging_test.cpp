// Indices, masks, orders and running products on awkward input.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(Arranging, ProductsHaveTheirDerivativesAtZeros) {
  const Tensor at = tensor({2.0, 0.0, 3.0, 0.0});
  EXPECT_TRUE(near(slope_of([](const Tensor& x) { return cumprod(x, 0); }, at), {1, 8, 0, 0}));
  const auto running = [](const Tensor& x) { return cumprod(x, 0)[-1]; };
  const auto scattered = [](const Tensor& x) {
    return scatter_reduce(ones({1}, f64), 0, zeros({4}, i64), x, Combine::prod)[0];
  };
  const Values curvature{0, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0, 0, 0, 6, 0, 0};
  EXPECT_TRUE(near(hessian(running)(at), curvature));
  EXPECT_TRUE(near(hessian(scattered)(at), curvature));
  EXPECT_TRUE(near(slope_of(scattered, tensor({2.0, 0.0, 3.0, 4.0})), {0, 24, 0, 0}));
}

TEST(Arranging, TiesAndNaN) {
  const Tensor x = floats({2, not_a_number, 1, 2});
  EXPECT_TRUE(near(argsort(x), {2, 0, 3, 1}));
  EXPECT_TRUE(near(argsort(x, 0, true), {1, 0, 3, 2}));
  EXPECT_TRUE(near(searchsorted(sort(x), x), {1, 3, 0, 1}));
  EXPECT_TRUE(near(searchsorted(sort(x), x, Side::right), {3, 4, 1, 3}));
  EXPECT_TRUE(near(searchsorted(zeros({0}), x), {0, 0, 0, 0}));
  const auto largest = [](const Tensor& v) {
    return scatter_reduce(zeros({2}), 0, tensor({0, 1, 1, 0}), v, Combine::max);
  };
  EXPECT_TRUE(near(largest(x), {2, not_a_number}));
  EXPECT_TRUE(near(slope_of(largest, floats({2, 3, 1, 2})), {0.5, 1, 0, 0.5}));
  EXPECT_TRUE(near(slope_of(
                       [](const Tensor& v) {
                         return scatter(zeros({1}), 0, tensor({0, 0}), v);
                       },
                       ones({2})),
                   {0, 1}));
  EXPECT_TRUE(all(zeros({0})).item());
  EXPECT_FALSE(pullback::any(zeros({0})).item());
  EXPECT_TRUE(near(all(tensor({1.0, not_a_number, 1.0, 0.0}, {2, 2}), 1), {1, 0}));
}

TEST(Arranging, ALinearResizeToTheSameSizeChangesNothing) {
  EXPECT_TRUE(
      near(interpolate(tensor({0.0, 1.0, 2.0}, {1, 1, 3}), {.scale = 1.2, .mode = Interpolation::linear}), {0, 1, 2}));
}

TEST(Arranging, WhatIsIgnoredMayHoldAnything) {
  const Tensor logits = tensor({0.0, 0.0, -infinity, not_a_number, 1.0, 1.0}, {2, 3});
  const auto loss = [](const Tensor& x) { return cross_entropy(x, tensor({0, 7}), {.ignore_index = 7}); };
  EXPECT_TRUE(near(loss(logits), {std::log(2)}, 1e-15));
  EXPECT_TRUE(near(slope_of(loss, logits), {-0.5, 0.5, 0, 0, 0, 0}));
  const Tensor chances = tensor({0.5, 0.5, 0.0});
  EXPECT_TRUE(near(cross_entropy(logits[0], chances), {std::log(2)}, 1e-15));
  EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return cross_entropy(x, chances); }, logits[0]), {0, 0, 0}));
  EXPECT_TRUE(near(kl_div(log(chances), chances), {0}));
}

TEST(Arranging, BadArgumentsAreNamed) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(x[2], "index 2 is outside axis 0");
  EXPECT_REFUSED(x[ones({3}, boolean)], "shape of the first axes");
  EXPECT_REFUSED(squeeze(x, 0), "does not have extent 1");
  EXPECT_REFUSED(unsqueeze(x, 3), "cannot go at 3");
  EXPECT_REFUSED(flatten(x, 1, 0), "comes after");
  EXPECT_REFUSED(repeat(x, -1, 0), "must not be negative");
  EXPECT_REFUSED(masked_fill(x, x, 0), "must be boolean");
  EXPECT_REFUSED(scatter(x, 1, full({2, 1}, 3, i64), ones({2, 1})), "index 3");
  EXPECT_REFUSED(pad(ones({0}), {{1, 0}}, PadMode::edge), "no elements");
  EXPECT_REFUSED(cross_entropy(x, tensor({0, 1}), {.weight = ones({2})}), "a weight for each of 3 classes");
  EXPECT_REFUSED(interpolate(ones({1, 1, 2}), {}), "either a .scale, or a .size");
  EXPECT_REFUSED(conv1d(ones({1, 1, 4}), ones({1, 1, 2}), {}, {.stride = 2, .same_padding = true}), "stride of 1");
  EXPECT_NE(error_from([&] { jit([](const Tensor& t) { return t[t > 0]; })(x); }), "no error");
  EXPECT_NE(error_from([&] { vmap([](const Tensor& t) { return t[t > 0]; })(x); }), "no error");
}

}  // namespace
}  // namespace pullback::test
