#include <gtest/gtest-spi.h>

#include <cmath>
#include <pullback/testing.hpp>

#include "support/classical_network.hpp"
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

using Rule = std::function<Tensor(const Tensor& g, const Tensor& x, const Tensor& y)>;

/// An op with the values of `right`, and whatever rule it is given.
CustomOp with_rule(const std::function<Tensor(const Tensor&)>& right, const Rule& rule) {
  return custom_op(
      {.name = "suspect",
       .kernel = [=](std::span<double> y,
                     const KernelInputs<double>& x) { right(tensor(x[0], x.shapes[0])).copy_to(y); },
       .derivative = [=](const Tensor& g, const Tensors& x, const Tensor& y) { return Tensors{rule(g, x[0], y)}; }});
}

GradientReport::Entry checked(const std::function<Tensor(const Tensor&)>& function, const Tensor& at,
                              const CheckOptions& options = {}) {
  const Parameter x = parameter(at);
  return check_gradients([&] { return function(x); }, {x}, options).entries.back();
}

TEST_P(EveryOp, PassesTheCheckerToSecondOrder) {
  Parameters parameters;
  for (const Array& array : GetParam().inputs()) parameters.push_back(parameter(tensor_of(array, f32)));
  if (GetParam().name == "detach") {
    EXPECT_FALSE(check_gradients([&] { return GetParam().apply(values_of(parameters)); }, parameters).ok());
    return;
  }
  const GradientReport report =
      check_gradients([&] { return GetParam().apply(values_of(parameters)); }, parameters, {.second_order = true});
  EXPECT_THAT(report.entries, testing::Each(testing::Field(&GradientReport::Entry::verdict, Verdict::pass))) << report;
}

TEST(CheckGradients, PassesAFloat32ModelAndLeavesItAsItWas) {
  EXPECT_EQ(checked(square, floats({100})).verdict, Verdict::pass);
  EXPECT_EQ(checked([](const Tensor& x) { return exp(x.to(f32)); }, floats({1})).verdict, Verdict::pass);
  Rng rng{1};
  const ClassicalNetwork network = ClassicalNetwork::random({13, 4, 8, 1}, rng, f32);
  const Tensor x = randn({32, 13}, rng), y = rand({32, 1}, rng);
  const Tensors before = values_of(network.parameters);
  PULLBACK_EXPECT_OK(check_gradients([&] { return network(x, y); }, network.parameters));
  EXPECT_TRUE(same_bits(values_of(network.parameters), before));
}

TEST(CheckGradients, PassesAwkwardButSmoothPoints) {
  EXPECT_EQ(checked(log, floats({1e-6})).verdict, Verdict::pass);
  EXPECT_EQ(checked(relu, floats({1e-5, -1e-7})).verdict, Verdict::pass);
  for (const int power : {3, 4, 5})
    EXPECT_EQ(checked([&](const Tensor& x) { return pow(x, power); }, floats({0})).verdict, Verdict::pass);
  EXPECT_EQ(checked([](const Tensor& x) { return sum(x - mean(x)); }, floats({0.1, 7, -3.3})).verdict, Verdict::pass);
  EXPECT_EQ(checked([](const Tensor& x) { return sin(1000 * x); }, floats({0.3})).verdict, Verdict::pass);
}

TEST(CheckGradients, TellsAKinkFromAFailure) {
  for (const auto op : std::vector<Tensor (*)(const Tensor&)>{relu, abs, step, sqrt})
    EXPECT_EQ(checked(op, floats({0})).verdict, Verdict::kink);
  EXPECT_THAT(checked(relu, floats({0})).note, HasSubstr("0 to the left and 1 to the right"));
  const CustomOp steep = with_rule(relu, [](auto g, auto, auto) { return 3 * g; });
  EXPECT_EQ(checked(steep, floats({0})).verdict, Verdict::fail);
}

TEST(CheckGradients, FailsEachBrokenRule) {
  const auto soft = [](const Tensor& x) { return softmax(x, 0); };
  for (const CustomOp& broken : {
           with_rule(soft, [](auto, auto, auto) { return Tensor(); }),
           with_rule(soft, [](auto g, auto, auto y) { return g * y * (1 - y); }),
           with_rule(cos, [](auto g, auto x, auto) { return g * sin(x); }),
           with_rule(square, [](auto g, auto x, auto) { return g * x; }),
           with_rule(sigmoid, [](auto g, auto x, auto) { return g * x * (1 - x); }),
           with_rule(exp, [](auto, auto, auto y) { return y; }),
           with_rule(exp, [](auto g, auto, auto y) { return g * y * 1.0001; }),
           with_rule(exp, [](auto g, auto, auto) { return g * not_a_number; }),
           with_rule(exp, [](auto g, auto, auto) { return g * infinity; }),
       }) {
    for (const int size : {3, 500}) EXPECT_EQ(checked(broken, linspace(-1, 2, size)).verdict, Verdict::fail);
  }
}

TEST(CheckGradients, JudgesATinyGradientAtItsOwnScale) {
  const CustomOp tiny =
      with_rule([](const Tensor& x) { return 1 + 2.2e-4 * x; }, [](auto g, auto, auto) { return 4.8e-5 * g; });
  const GradientReport::Entry entry = checked(tiny, floats({1}));
  EXPECT_EQ(entry.verdict, Verdict::fail);
  EXPECT_NEAR(entry.reference, 2.2e-4, 1e-10);
  EXPECT_DOUBLE_EQ(entry.engine, 4.8e-5);
}

TEST(CheckGradients, SeesAWrongRuleBehindKinksRoundingAndSteepness) {
  const CustomOp backwards = with_rule([](const Tensor& x) { return x; }, [](auto g, auto, auto) { return -g; });
  EXPECT_EQ(checked([&](const Tensor& x) { return sum(abs(x)) + sum(backwards(slice(x, 0, 190, 200))); },
                    relu(linspace(-1, 1, 200)))
                .verdict,
            Verdict::fail);
  EXPECT_EQ(checked([](const Tensor& x) { return sum(abs(x)); }, relu(linspace(-1, 1, 200))).verdict, Verdict::kink);
  EXPECT_EQ(checked([&](const Tensor& x) { return backwards(x) + 1e12; }, floats({0.3})).verdict, Verdict::fail);
  EXPECT_THAT(checked([&](const Tensor& x) { return backwards(x) + 1e18; }, floats({0.3})).note,
              HasSubstr("rounding in the function hides"));
  EXPECT_EQ(checked([&](const Tensor& x) { return log(backwards(x)); }, floats({1e-9})).verdict, Verdict::fail);
  EXPECT_THAT(checked([](const Tensor& x) { return relu(x) - relu(-x); }, floats({0})).note,
              HasSubstr("kinks may cancel"));
}

TEST(CheckGradients, FindsARuleThatIsRightOnlyToFirstOrder) {
  const CustomOp shallow = with_rule(exp, [](auto g, auto, auto y) { return g * y.detach(); });
  EXPECT_EQ(checked(shallow, floats({0.5, 1})).verdict, Verdict::pass);
  EXPECT_EQ(checked(shallow, floats({0.5, 1}), {.second_order = true}).verdict, Verdict::fail);
}

TEST(CheckGradients, FindsOneWrongElementAmongManyInFewCalls) {
  const Tensor wrong = reshape(arange(40'000) == 12'345, {200, 200});
  const CustomOp nearly = with_rule(square, [&](auto g, auto x, auto) { return g * x * where(wrong, 3, 2); });
  int calls = 0;
  const GradientReport::Entry entry = checked(
      [&](const Tensor& x) {
        ++calls;
        return sum(nearly(x));
      },
      ones({200, 200}));
  EXPECT_EQ(entry.verdict, Verdict::fail);
  EXPECT_EQ(entry.worst, (Shape{61, 145}));
  EXPECT_LT(calls, 800);  // Against 160,000 for every element.
}

TEST(CheckGradients, RefusesAFunctionThatIsNotRepeatable) {
  Rng rng{1};
  const Parameter x = parameter(floats({1}));
  EXPECT_REFUSED(check_gradients([&] { return x * rand({1}, rng); }, {x}), "not repeatable");
  EXPECT_EQ(x.dtype(), f32);
}

TEST(CompareGradients, NamesEachSlip) {
  Rng rng{1};
  const Parameter w = parameter(randn({3, 3}, rng, f64), "W"), b = parameter(randn({3}, rng, f64), "b");
  const Tensor x = randn({5, 3}, rng, f64), y = randn({5, 3}, rng, f64);
  const Tensor z = matmul(x, w) + b, loss = squared_loss(z, y);
  const Tensor g = (z - y) / 5, dw = matmul(transpose(x), g);
  const auto note = [&](const Tensor& of, const Tensor& hand) {
    const GradientReport report = compare_gradients(loss, {{of, hand}});
    return report.ok() ? "ok" : report.entries[0].note;
  };
  EXPECT_EQ(note(w, dw), "ok");
  EXPECT_EQ(note(z, g), "ok");
  EXPECT_EQ(note(w, -dw), "opposite sign");
  EXPECT_EQ(note(w, 5 * dw), "too large by a factor of 5, the batch size");
  EXPECT_EQ(note(w, -dw / 2), "opposite sign; too small by a factor of 2");
  EXPECT_EQ(note(w, transpose(dw)), "transposed");
  EXPECT_EQ(note(b, sum(g, 0, true)), "wrong shape: [1, 3], not [3]");
  EXPECT_EQ(note(b, g), "wrong shape: [5, 3], not [3]; the sum over the batch is missing");
  EXPECT_EQ(note(w, dw * not_a_number), "");
  PULLBACK_EXPECT_OK(compare_gradients(loss, {{w, -0.1 * dw}}, {.rate = 0.1}));

  const GradientReport::Entry entry = compare_gradients(loss, {{w, dw + reshape(arange(9) == 5, {3, 3})}}).entries[0];
  EXPECT_EQ(entry.worst, (Shape{1, 2}));
  EXPECT_NEAR(entry.reference - entry.engine, 1, 1e-12);
  PULLBACK_EXPECT_NEAR(loss.backward()[w], dw, 1e-12);
}

TEST(CompareGradients, JudgesATinyGradientAtItsOwnScale) {
  const Parameter large = parameter(ones({2})), tiny = parameter(floats({1, 2}));
  EXPECT_FALSE(compare_gradients(sum(large * 1e7 + tiny * tiny), {{large, full({2}, 1e7)}, {tiny, ones({2})}}).ok());
}

TEST(Assertions, FailWithTheReport) {
  const Parameter x = parameter(floats({1}), "x");
  EXPECT_NONFATAL_FAILURE(PULLBACK_EXPECT_OK(compare_gradients(square(x), {{x, floats({-2})}})), "opposite sign");
  EXPECT_NONFATAL_FAILURE(PULLBACK_EXPECT_NEAR(floats({1, 2}), floats({1, 3}), 0.1), "element [1] is 2, not 3");
  EXPECT_FATAL_FAILURE(PULLBACK_ASSERT_NEAR(zeros({2}), zeros({2, 1}), 0.1), "the shape is [2], not [2, 1]");
}

}  // namespace
}  // namespace pullback::test
