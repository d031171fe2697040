#include <cmath>
#include <numbers>

#include "kernels/array/philox.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/reference_maths.hpp"

namespace pullback::test {
namespace {

struct Function {
  const char* name;
  Tensor (*op)(const Tensor&);
  long double (*exact)(long double);
  double most_epsilons;
};

// Arguments of every size that the type has, and many near 1.
TEST(Elementary, IsWithinAFewRoundingsEverywhere) {
  using L = long double;
  const std::array<Function, 9> functions{{{"exp", exp, std::exp, 2.5},
                                           {"expm1", expm1, std::expm1, 4},
                                           {"tanh", tanh, std::tanh, 4},
                                           {"log", log, std::log, 2},
                                           {"log1p", log1p, std::log1p, 2},
                                           {"erf", erf, std::erf, 2.5},
                                           {"sin", sin, reference::sin, 3.5},
                                           {"cos", cos, reference::cos, 3.5},
                                           {"sigmoid", sigmoid, [](L x) { return 1 / (1 + std::exp(-x)); }, 3.5}}};
  for (const DType dtype : {f32, f64}) {
    Rng rng{1};
    const double epsilon = dtype == f32 ? 0x1p-23 : 0x1p-52, least = dtype == f32 ? 0x1p-126 : 0x1p-1022,
                 most = dtype == f32 ? 0x1p127 : 0x1p1023;
    const Tensor sizes = concat({ones({2000}, f64), full({1000}, 30, f64), full({500}, 300, f64),
                                 pow(2, (rand({1500}, rng, f64) - 0.5) * 1.9 * std::log2(most))},
                                0);
    const Tensor x = (randn({5000}, rng, f64) * sizes).to(dtype);
    const Values arguments = x.to_vector<double>();
    on_every_simd_target([&] {
      for (const Function& function : functions) {
        const Values found = function.op(x).to_vector<double>();
        double worst = 0;
        for (std::size_t i = 0; i < found.size(); ++i) {
          const L exact = function.exact(arguments[i]);
          ASSERT_EQ(std::isnan(found[i]), std::isnan(exact)) << function.name << " of " << arguments[i];
          if (std::abs(exact) < most && std::abs(exact) > 4 * least)
            worst = std::max(worst, static_cast<double>(std::abs(found[i] / exact - 1)) / epsilon);
        }
        EXPECT_LT(worst, function.most_epsilons) << function.name << " in " << dtype;
      }
    });
  }
}

TEST(Elementary, PowersOfFloatsHaveTheirSignsLimitsAndDigits) {
  Rng rng{2};
  const Tensor special = floats({0, -0.0, 1, -1, 2, -2, 0.5, 5, -5, 6, -2.5, 10, 1e-40, -3e38, 16777215, 3e38, infinity,
                                 -infinity, not_a_number});
  const Tensor x = concat({special, exp(4 * randn({80}, rng)), randn({20}, rng)}, 0);
  const Tensor p = concat({special, 8 * randn({80}, rng)}, 0);
  const Values bases = x.to_vector<double>(), exponents = p.to_vector<double>();
  on_every_simd_target([&] {
    const Values found = pow(unsqueeze(x, 1), p).to_vector<double>();
    for (std::size_t i = 0; i < found.size(); ++i) {
      const double base = bases[i / exponents.size()], exponent = exponents[i % exponents.size()];
      const double exact = static_cast<float>(std::pow(base, exponent));
      if (std::isnan(exact)) {
        ASSERT_TRUE(std::isnan(found[i])) << base << " to the " << exponent;
        continue;
      }
      const bool is_close = found[i] == exact || std::abs(found[i] - exact) <= 0x1p-23 * std::abs(exact) + 0x1p-149;
      ASSERT_TRUE(is_close && std::isinf(found[i]) == std::isinf(exact) &&
                  std::signbit(found[i]) == std::signbit(exact))
          << base << " to the " << exponent << " gave " << found[i];
    }
  });
}

TEST(Normal, IsBoxAndMullersTransformOfItsBits) {
  const std::uint64_t key = Rng(3)();
  Values expected;
  for (std::uint64_t i = 0; i < 600; ++i) {
    const kernels::RandomBits bits = kernels::philox(key, 0, i);
    const double radius = std::sqrt(-2 * std::log(1 - kernels::unit<double>(bits[0]))),
                 angle = 2 * std::numbers::pi * kernels::unit<double>(bits[1]);
    expected.insert(expected.end(), {radius * std::cos(angle), radius * std::sin(angle)});
  }
  expected.pop_back();
  on_every_simd_target([&] {
    Rng rng{3};
    EXPECT_TRUE(near(randn({1199}, rng, f64), expected, 1e-15));
  });
}

}  // namespace
}  // namespace pullback::test
