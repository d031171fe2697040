// Random programs of nested loops and branches agree with their unrolled forms.
#include "support/random_loops.hpp"

#include "support/op_table.hpp"

namespace pullback::test {
namespace {

class RandomLoops : public testing::TestWithParam<std::uint64_t> {
 protected:
  static auto program(Control control) {
    return [control, seed = GetParam()](const Tensors& at) { return random_loops(seed, at, control); };
  }
  static auto loss(Control control) {
    return [control](const Tensors& at) { return probe(program(control)(at)); };
  }
  static void expect_near(const Tensors& found, const Tensors& expected) {
    ASSERT_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(near(found[i] + 1, expected[i] + 1, 1e-10)) << "tensor " << i;
  }

  const Tensors x = random_loop_inputs(GetParam());
};

TEST_P(RandomLoops, AgreeInValueAndTwoOrdersOfDerivativeAndTangents) {
  EXPECT_TRUE(same_bits(program(Control::as_ops)(x), program(Control::unrolled)(x)));
  expect_near(grad(loss(Control::as_ops))(x), grad(loss(Control::unrolled))(x));
  const auto second = [&](Control control) {
    return grad([&](const Tensors& at) {
      const Tensors first = grad(loss(control))(at);
      return probe(first[0]) + probe(first[1]) + probe(first[2]);
    })(x);
  };
  expect_near(second(Control::as_ops), second(Control::unrolled));
  const Tensors v = random_loop_inputs(GetParam() + 1000);
  expect_near({jvp(program(Control::as_ops), x, v).second}, {jvp(program(Control::unrolled), x, v).second});
  expect_near(jvp(grad(loss(Control::as_ops)), x, v).second, jvp(grad(loss(Control::unrolled)), x, v).second);
}

TEST_P(RandomLoops, AgreeInBatchesAndUnderJit) {
  const std::size_t batched = GetParam() % 3;
  const auto with = [&](const Tensor& sample) {
    Tensors inputs = x;
    inputs[batched] = sample;
    return inputs;
  };
  const Tensor samples = stack({x[batched], -x[batched], 1 - x[batched] / 2});
  const auto of_sample = [&](Control control) { return [=](const Tensor& one) { return loss(control)(with(one)); }; };
  Tensors values;
  Tensors gradients;
  for (const Tensor& sample : unbind(samples)) {
    const auto [value, gradient] = value_and_grad(of_sample(Control::unrolled))(sample);
    values.push_back(value);
    gradients.push_back(gradient);
  }
  const auto [value, gradient] = vmap(value_and_grad(of_sample(Control::as_ops)))(samples);
  const Tensor of_batch = grad([&](const Tensor& all) { return sum(vmap(of_sample(Control::as_ops))(all)); })(samples);
  expect_near({value, gradient, of_batch}, {stack(values), stack(gradients), stack(gradients)});

  const auto jitted = jit([](std::uint64_t seed, const Tensors& inputs) {
    return grad([&](const Tensors& at) { return probe(random_loops(seed, at, Control::as_ops)); })(inputs);
  });
  for (const Tensor& sample : unbind(samples)) {
    const Tensors inputs = with(sample * 1);
    expect_near(jitted(GetParam(), inputs), grad(loss(Control::unrolled))(inputs));
  }
  EXPECT_EQ(jitted.statistics().traces, 1) << jitted;
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLoops, testing::Range<std::uint64_t>(0, 30));

}  // namespace
}  // namespace pullback::test
