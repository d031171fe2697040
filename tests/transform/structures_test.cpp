// Derivatives by structures and modules, and modules as functions of their tensors.
#include <thread>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

struct Line {
  Tensor slope, offset, count, unused;
};

Tensor squared_height(const Line& line, const Tensor& x) { return square(line.slope * x + line.offset) * line.count; }

TEST(Grad, ByAStructHasItsStructure) {
  const Line line{full({}, 2), full({}, 1), tensor({10})[0], ones({2})};
  const auto [value, gradient] = value_and_grad(squared_height)(line, full({}, 3));
  EXPECT_EQ(value.item(), 490);
  EXPECT_EQ(gradient.slope.item(), 420);
  EXPECT_EQ(gradient.offset.item(), 140);
  EXPECT_TRUE(same_bits({gradient.count, gradient.unused}, {zeros({}, i64), zeros({2})}));
  EXPECT_FALSE(gradient.slope.tracked());
  EXPECT_EQ(grad(squared_height, 1)(line, full({}, 3)).item(), 280);
  EXPECT_EQ(jit(grad(squared_height))(line, full({}, 3)).slope.item(), 420);
  EXPECT_TRUE(near(vmap(grad(squared_height), {unbatched, 0})(line, floats({0, 3})).offset, {20, 140}));

  const auto swapped = [](const Tensor& x, const Line& given) { return squared_height(given, x); };
  EXPECT_EQ(grad<1>(swapped)(full({}, 3), line).slope.item(), 420);
  EXPECT_REFUSED(grad(swapped, 1)(full({}, 3), line), "grad<1>(f)");
}

TEST(Grad, ByAVectorOrAMapKeepsEqualTensorsApart) {
  const Parameter w = parameter(full({}, 3));
  const Tensors gradients = grad([](const Tensors& x) { return x[0] * square(x[1]); })(std::vector{w, w});
  EXPECT_TRUE(near(stack(gradients), {9, 18}));
  EXPECT_EQ(gradients[1].backward()[w].item(), 12);
  using Map = std::map<std::string, Tensor>;
  EXPECT_EQ(grad([](const Map& x) { return x.at("a") / x.at("b"); })(Map{{"a", full({}, 8)}, {"b", full({}, 2)}})
                .at("b")
                .item(),
            -2);
}

TEST(Jvp, TakesAndGivesStructures) {
  const auto both = [](const Tensors& x) { return std::pair(x[0] * x[1], x[0] + x[1]); };
  const auto [value, tangent] = jvp(both, Tensors{full({}, 2), full({}, 5)}, Tensors{full({}, 1), full({}, 10)});
  EXPECT_TRUE(near(stack({value.first, value.second, tangent.first, tangent.second}), {10, 7, 25, 11}));
  EXPECT_REFUSED(jvp(both, Tensors{ones({}), ones({})}, Tensors{ones({})}), "same structure");
}

class FunctionalCall : public testing::Test {
 protected:
  Rng rng{1};
  const nn::Sequential net{nn::Linear(3, 4, rng, {.dtype = f64}), tanh, nn::Linear(4, 1, rng, {.dtype = f64})};
  const Tensor x = randn({5, 3}, rng, f64);

  static Tensor loss_of(const nn::Sequential& model, const Tensor& input) { return mean(square(model(input) - 1)); }
};

TEST_F(FunctionalCall, GradAndJvpByAModuleAreThoseByItsParameters) {
  net.named_parameters()[1].second.freeze();
  const Gradients expected = loss_of(net, x).backward();
  const auto jitted = jit(grad(loss_of));
  for (const nn::State& found : {grad(loss_of)(net, x), jitted(net, x), jitted(net, x)}) {
    EXPECT_EQ(found.size(), 3);
    for (const auto& [name, p] : net.named_parameters())
      EXPECT_TRUE(p.frozen() || near(found.at(name), expected[p], 1e-14)) << name;
  }
  const nn::State direction = grad(loss_of)(net, x);
  Tensor length = scalar(0);
  for (const auto& entry : direction) length += sum(square(entry.second));
  EXPECT_TRUE(
      near(jvp([&](const nn::Sequential& model) { return loss_of(model, x); }, net, direction).second, length, 1e-13));
}

TEST_F(FunctionalCall, PassesAMetaGradientThroughAnInnerLoop) {
  const Parameter rate = parameter(full({}, 0.1, f64));
  const auto inner_loss = [&](const nn::State& state) { return mean(square(nn::functional_call(net, state, x) - 1)); };
  const auto step = [&](nn::State state) {
    const nn::State gradients = grad(inner_loss)(state);
    for (auto& [name, value] : state) value = value - rate * gradients.at(name);
    return state;
  };
  const auto adapted = [&] { return inner_loss(iterate(3, step, nn::trainable_state(net))); };
  EXPECT_TRUE(near(adapted(), inner_loss(step(step(step(nn::trainable_state(net))))), 1e-13));
  Parameters all = net.parameters();
  all.push_back(rate);
  EXPECT_TRUE(check_gradients(adapted, all).ok());
  EXPECT_GT(sum(abs(adapted().backward()[all[0]])).item(), 1e-3);
}

TEST_F(FunctionalCall, LeavesTheModuleAsItWas) {
  const nn::BatchNorm norm(3, {.dtype = f64});
  const nn::State before = norm.state();
  nn::State other = before;
  other.at("weight") = 2 * other.at("weight");
  const Tensor doubled = nn::functional_call(norm, other, x);
  for (const auto& [name, value] : norm.state()) EXPECT_TRUE(same_bits(value, before.at(name))) << name;
  EXPECT_TRUE(near(doubled, 2 * norm(x), 1e-14));
  EXPECT_REFUSED(nn::functional_call(net, {{"9.bias", ones({1})}}, x), "no parameter or buffer named 9.bias");
  EXPECT_REFUSED(nn::functional_call(net, {{"0.bias", ones({1})}}, x), "0.bias is f64 [4], but was given f32 [1]");
}

TEST_F(FunctionalCall, GivesACloneTheTensorsThatStandIn) {
  const Tensor shifted = detail::with_state(net, {{"2.bias", net.parameters()[3] + 1}}, [&] { return net.clone()(x); });
  EXPECT_TRUE(near(shifted, net(x) + 1, 1e-14));
}

TEST_F(FunctionalCall, ThreadsShareAModule) {
  const Tensor plain = net(x).detach();
  std::vector<std::thread> threads;
  for (const int shift : {1, 2, 3}) {
    threads.emplace_back([&, shift] {
      const nn::State state{{"2.bias", net.parameters()[3] + shift}};
      for (int call = 0; call < 50; ++call) EXPECT_TRUE(near(nn::functional_call(net, state, x), plain + shift, 1e-14));
    });
  }
  for (int call = 0; call < 50; ++call) EXPECT_TRUE(same_bits(net(x), plain));
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace pullback::test
