#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using X = const Tensor&;

const auto with_clipped_gradient =
    custom_vjp([](X x) { return x; }, [](X g, const Tensors& /*x*/, X /*y*/) { return Tensors{clip(g, -1, 1)}; });

Tensor clipped_loss(X x) { return sum(square(with_clipped_gradient(x))); }

TEST(CustomVjp, GivesItsRuleEagerlyAndUnderEveryTransform) {
  const Tensor x = floats({0.25, 3, -2});
  const Values expected{0.5, 1, -1};
  EXPECT_TRUE(near(grad(clipped_loss)(x), expected));
  EXPECT_TRUE(near(vmap(grad(clipped_loss))(x), expected));
  EXPECT_TRUE(near(grad([](X all) { return sum(vmap(clipped_loss)(all)); })(x), expected));
  EXPECT_TRUE(near(grad([](X all) { return sum(square(iterate(2, with_clipped_gradient, all))); })(x), expected));
  EXPECT_TRUE(near(compile(grad(clipped_loss))(x), expected));
  const auto inside = jit(grad(clipped_loss));
  const auto outside = jit(clipped_loss);
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(near(inside(x), expected));
    EXPECT_TRUE(near(slope_of(outside, x), expected));
  }
  EXPECT_EQ(inside.statistics().direct_calls + outside.statistics().direct_calls, 0);
}

TEST(CustomVjp, HasNoForwardModeUnlessItsRuleIsLinear) {
  const auto by_sign =
      custom_vjp([](X x) { return x; }, [](X g, const Tensors& /*x*/, X /*y*/) { return Tensors{sign(g)}; });
  EXPECT_REFUSED(jvp(by_sign, ones({2}), ones({2})), "linear");
  EXPECT_REFUSED(jvp(with_clipped_gradient, ones({2}), ones({2})), "linear");
  EXPECT_TRUE(near(jacobian([](X x) { return 5 * with_clipped_gradient(x) * ones({2}); })(ones({1})), {1, 1}));
}

TEST(CustomVjp, HasForwardModeWithinALoop) {
  const auto doubled = custom_vjp([](const Tensors& x) { return x[0] + 0; },
                                  [](X g, const Tensors& /*x*/, X /*y*/) { return Tensors{2 * g}; });
  const auto twice = [&](X x) {
    return iterate(
        2, [&](X u) { return doubled(Tensors{u}); }, x);
  };
  EXPECT_TRUE(near(jvp(twice, ones({3}), floats({1, 2, 3})).second, {4, 8, 12}));
}

TEST(CustomVjp, IsNotAppliedWhereNothingDependsOnItsResult) {
  const auto penalised =
      custom_vjp([](X x) { return x; }, [](X g, const Tensors& x, X /*y*/) { return Tensors{g + x[0]}; });
  const auto over_samples = [&](X w) {
    const auto of_one = [&](X a) {
      return cond(
          a > 0, [&] { return penalised(a * w); }, [&] { return a * w; });
    };
    return sum(vmap(of_one)(floats({1, -3})));
  };
  EXPECT_EQ(grad(over_samples)(ones({})).item(), 2 - 3);
  const auto with_unused_state = [&](X w) {
    return iterate(
        1,
        [&](const Tensors& h) {
          return Tensors{h[0] * w, penalised(h[1] * w)};
        },
        Tensors{ones({}), ones({})})[0];
  };
  EXPECT_EQ(grad(with_unused_state)(ones({})).item(), 1);
}

// Each sample's gradient by the shared w is clipped before they are added.
TEST(CustomVjp, AppliesItsRuleToEachSample) {
  const auto product = custom_vjp([](X w, X x) { return w * x; },
                                  [](X g, const Tensors& x, X /*y*/) {
                                    return Tensors{clip(g * x[1], -1, 1), Tensor()};
                                  });
  EXPECT_EQ(grad([&](X w) {
              return sum(vmap(product, {unbatched, 0})(w, floats({5, 0.5, 7})));
            })(ones({}))
                .item(),
            2.5);
}

TEST(CustomVjp, SeesWhatItsRuleCapturesNow) {
  double strength = 1;
  const Tensor offset = floats({10});
  const auto reversed = custom_vjp([](X x, int /*unused*/) { return x; },
                                   [&](X g, const Tensors& /*x*/, X /*y*/) { return Tensors{-strength * g + offset}; });
  for (; strength < 4; ++strength) {
    EXPECT_EQ(slope_of([&](X x) { return reversed(x, 0); }, ones({1})).item(), 10 - strength);
    EXPECT_EQ(slope_of(
                  [&](X x) {
                    return iterate(
                        1, [&](X u) { return reversed(u, 0); }, x);
                  },
                  ones({1}))
                  .item(),
              10 - strength);
  }
}

Tensor exponential(X x) {
  return custom_vjp([](X at) { return exp(at); },
                    [](X g, const Tensors& at, X /*y*/) { return Tensors{g * exponential(at[0])}; })(x);
}

TEST(CustomVjp, MayCallItselfInItsRule) {
  const Tensor x = tensor({0.5, 1.0}).to(f64);
  EXPECT_TRUE(near(vmap(grad(grad(grad(exponential))))(x), exp(x), 1e-14));
  EXPECT_TRUE(near(jvp(exponential, x, 2 * x).second, 2 * x * exp(x), 1e-14));
  EXPECT_REFUSED(vmap(grad(grad(grad(grad(grad(exponential))))))(x), "up to order 4");
}

TEST(CustomVjp, IsJudgedByTheChecker) {
  const Parameter p = parameter(floats({0.3, -1.2}));
  const auto check = [&](double factor) {
    const auto cube = custom_vjp([](X x) { return x * x * x; },
                                 [=](X g, const Tensors& x, X /*y*/) { return Tensors{factor * g * square(x[0])}; });
    return check_gradients([&] { return cube(p); }, {p}, {.second_order = true}).ok();
  };
  EXPECT_TRUE(check(3));
  EXPECT_FALSE(check(2));
}

TEST(CustomVjp, RefusesWhatWouldLoseAGradient) {
  const Parameter w = parameter(ones({2}));
  const auto passed_on = [](X g, const Tensors& /*x*/, X /*y*/) { return Tensors{g}; };
  EXPECT_REFUSED(custom_vjp([&](X x) { return x * w; }, passed_on)(ones({2})), "not among its arguments");
  EXPECT_REFUSED(custom_vjp([](X x) { return sum(x); }, passed_on)(w).backward(), "gave [] for input 0, which is [2]");
  EXPECT_REFUSED(sum(custom_vjp([](X a, X b) { return a + b; }, passed_on)(w, w)).backward(),
                 "1 gradients for 2 inputs");
}

}  // namespace
}  // namespace pullback::test
