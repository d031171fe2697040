// The incomplete gamma and beta functions and Bessel functions on a device, over all the range that it takes.
#include "core/node.hpp"
#include "device/test_device.hpp"

namespace pullback::test {
namespace {

/// Compares the value and every gradient, and returns whether the device gave them.
bool agrees_from_device(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs) {
  const Function with_slopes = [&](const Tensors& given) {
    Tensors x;
    for (const Tensor& input : given) x.push_back(variable(input));
    const Tensor y = function(x);
    Tensors results{y.detach()};
    for (const Tensor& slope : grad(sum(y), x)) results.push_back(slope.detach());
    return results;
  };
  const Tensors found = OnDevice(with_slopes)(inputs);
  const bool is_remote = detail::node_of(found[0]).is(detail::ValueState::remote);
  const Tensors expected = with_slopes(inputs);
  for (std::size_t i = 0; i < found.size(); ++i)
    EXPECT_TRUE(near(found[i] / expected[i], ones_like(found[i]), 1e-9)) << "result " << i;
  return is_remote;
}

TEST(DeviceSpecialFunctions, KeepTheirDigitsInTheTails) {
  const Tensor a = tensor({2.0, 0.001, 0.5, 1.0, 100.0, 1e4, 1e4});
  const Tensor x = tensor({3.0, 0.9, 300.0, 1e-20, 20.0, 1e4, 9000.0});
  EXPECT_TRUE(agrees_from_device([](const Tensors& at) { return gammainc(at[0], at[1]); }, {a, x}));
  EXPECT_TRUE(agrees_from_device([](const Tensors& at) { return gammaincc(at[0], at[1]); }, {a, x}));
  const Tensor b = tensor({3.0, 0.5, 40.0, 1.0, 7.0, 1e4, 0.5});
  const Tensor p = tensor({0.4, 0.3, 0.9, 1e-20, 0.1, 0.501, 0.999});
  EXPECT_TRUE(agrees_from_device([](const Tensors& at) { return betainc(at[0], at[1], at[2]); }, {a, b, p}));
  for (const double order : {0.0, -3.0, 0.3, -2.5, 60.0}) {
    const Tensor places = tensor({0.01, 2.5, 17.0, order == std::floor(order) ? -199.0 : 199.0});
    const auto both = [&](const Tensors& at) { return stack({bessel_j(order, at[0]), bessel_i(order, at[1])}); };
    EXPECT_TRUE(agrees_from_device(both, {places, places})) << order;
  }
}

TEST(DeviceSpecialFunctions, LeaveOtherArgumentsToTheCpu) {
  EXPECT_FALSE(
      agrees_from_device([](const Tensors& at) { return gammainc(at[0], at[1]); }, {tensor({1e9}), tensor({1e9})}));
  EXPECT_FALSE(agrees_from_device([](const Tensors& at) { return bessel_j(1, at[0]); }, {tensor({1e5})}));
}

}  // namespace
}  // namespace pullback::test
