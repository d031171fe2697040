// Special and inverse functions far out, at poles, and on special values.
#include <cmath>
#include <numbers>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/reference_maths.hpp"

namespace pullback::test {
namespace {

template <class T>
void expect_as_cmath(const char* name, Tensor (*op)(const Tensor&), double (*formula)(double)) {
  std::vector<T> points{0,
                        INFINITY,
                        NAN,
                        1,
                        0.5,
                        1.5,
                        2.5,
                        3,
                        9.125,
                        26.5,
                        89,
                        710,
                        1000,
                        std::numeric_limits<T>::max(),
                        std::numeric_limits<T>::min(),
                        std::numeric_limits<T>::denorm_min()};
  for (int power = -30; power < 36; power += 3) points.push_back(static_cast<T>(1.3 * std::pow(10, power)));
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  const std::vector<T> found = op(tensor(points)).template to_vector<T>();
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto expected = static_cast<T>(formula(points[i]));
    EXPECT_TRUE(found[i] == expected || (std::isnan(found[i]) && std::isnan(expected)) ||
                (std::isfinite(expected) &&
                 std::abs(found[i] - expected) <= 8 * std::numeric_limits<T>::epsilon() * std::abs(expected) +
                                                      2 * std::numeric_limits<T>::denorm_min()))
        << name << "(" << points[i] << ") is " << found[i] << ", not " << expected;
  }
}

TEST(Tails, AgreeWithCmath) {
  const auto both = [](const char* name, Tensor (*op)(const Tensor&), double (*formula)(double)) {
    expect_as_cmath<float>(name, op, formula);
    expect_as_cmath<double>(name, op, formula);
  };
  on_every_simd_target([&] {
    both("asin", asin, std::asin);
    both("acos", acos, std::acos);
    both("atan", atan, std::atan);
    both("sinh", sinh, std::sinh);
    both("cosh", cosh, std::cosh);
    both("asinh", asinh, std::asinh);
    both("acosh", acosh, std::acosh);
    both("atanh", atanh, std::atanh);
    both("cbrt", cbrt, std::cbrt);
    both("log2", log2, std::log2);
    both("log10", log10, std::log10);
    both("floor", floor, std::floor);
    both("ceil", ceil, std::ceil);
    both("round", round, std::nearbyint);
    both("erfc", erfc, std::erfc);
    both("lgamma", lgamma, reference::lgamma);
  });
}

// The values are mpmath's.
TEST(Tails, OfTheNormalDistribution) {
  const auto slope = [](const Tensor& x) { return grad(sum(log_ndtr(x)), x); };
  on_every_simd_target([&] {
    for (const auto& [dtype, tolerance] : {std::pair{f32, 3e-6}, {f64, 1e-13}}) {
      for (const auto& [at, value, first, second] : std::vector<std::array<double, 4>>{
               {-1000000.0, -500000000014.73444, 1000000.000001, -0.999999999999},
               {-40.0, -804.6084420137538, 40.02496884720726, -0.9993773316214086},
               {-24.0, -292.0987210032078, 24.041523230735745, -0.998281716348631},
               {-9.0, -43.628149113332114, 9.108523105002869, -0.9884852093452828},
               {-8.0, -35.01343715991455, 8.121368112236112, -0.9856751165566591},
               {0.0, -0.6931471805599453, 0.7978845608028654, -0.6366197723675814},
               {9.0, -1.1285884059538405e-19, 1.0279773571668915e-18, -9.251796214502023e-18}}) {
        const Tensor x = full({}, at, dtype);
        EXPECT_TRUE(near(log_ndtr(x), {value}, tolerance)) << at;
        EXPECT_TRUE(near(slope_of(log_ndtr, x), {first}, tolerance)) << at;
        EXPECT_TRUE(near(slope_of(slope, x), {second}, 20 * tolerance)) << at;
      }
    }
    EXPECT_TRUE(near(log_ndtr(tensor({-infinity, infinity, not_a_number})), {-infinity, 0, not_a_number}));
  });
  EXPECT_TRUE(near(erfinv(tensor({1.0, -1.0, 1.5, 1 - 0x1p-50})),
                   {infinity, -infinity, not_a_number, 5.686128441310391}, 1e-14));
}

// One step of Newton's method, in more digits, says how far each result is from the truth.
TEST(Tails, OfTheInverseErrorFunction) {
  const Tensor sizes =
      concat({linspace(0.001, 0.999, 999, f64), 1 - exp(linspace(-15, -1, 500, f64)), tensor({1e-30})}, 0);
  on_every_simd_target([&] {
    for (const auto& [dtype, rounding] : {std::pair{f32, 0x1p-23}, {f64, 0x1p-52}}) {
      const Tensor x = sizes.to(dtype);
      EXPECT_TRUE(same_bits(erfinv(-x), -erfinv(x)));
      const Values points = x.to_vector<double>(), found = erfinv(x).to_vector<double>();
      for (std::size_t i = 0; i < points.size(); ++i) {
        const long double y = found[i], miss = points[i] < 0.5 ? std::erf(y) - points[i] : 1 - points[i] - std::erfc(y);
        EXPECT_LE(std::abs(miss * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi)), 4 * rounding * y) << points[i];
      }
    }
  });
}

TEST(Tails, OfTheGammaFunction) {
  for (const auto& [at, first, second, third] : std::vector<std::array<double, 4>>{
           {1e-08, -100000000.57721564, 1.0000000000000002e+16, -2e+24},
           {0.75, -1.0858608797864722, 2.5418796476716063, -5.3026332163376395},
           {3.0, 0.9227843350984671, 0.39493406684822646, -0.15411380631918858},
           {-2.25, 4.158583564657972, 19.37941051186914, 123.89694977406016},
           {1000000000000.0, 27.63102111592805, 1.0000000000005e-12, -1.000000000001e-24}}) {
    const Tensor x = variable(scalar(at)), slope = grad(lgamma(x), x), curvature = grad(slope, x);
    EXPECT_TRUE(near(slope, {first}, 1e-13)) << at;
    EXPECT_TRUE(near(curvature, {second}, 1e-13)) << at;
    EXPECT_TRUE(near(grad(curvature, x), {third}, 1e-13)) << at;
  }
  EXPECT_TRUE(near(digamma(tensor({0.0, -2.0, infinity})), {-infinity, not_a_number, infinity}));
  EXPECT_TRUE(near(polygamma(1, tensor({0.0, -2.0, infinity})), {infinity, infinity, 0}));
  EXPECT_REFUSED(polygamma(-1, ones({})), "order must be from 0");
}

TEST(Tails, OfLogarithms) {
  const Tensor a = tensor({-infinity, infinity, -infinity, 1e300}), b = tensor({-infinity, infinity, 2.0, 1e300});
  EXPECT_TRUE(near(logaddexp(a, b), {-infinity, infinity, 2, 1e300}));
  EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return logaddexp(x, b); }, a), {0.5, 0.5, 0, 0.5}));
  EXPECT_TRUE(near(xlogy(0, tensor({0.0, infinity, not_a_number})), {0, 0, not_a_number}));
  EXPECT_TRUE(near(slope_of([](const Tensor& y) { return xlogy(0, y); }, scalar(0)), {0}));
  EXPECT_TRUE(near(logit(scalar(0.5 + 0x1p-40)), {0x1p-38}, 1e-15));
  EXPECT_TRUE(near(logit(tensor({0.0, 1.0, 2.0, 0x1p-1070})),
                   {-infinity, infinity, not_a_number, -1070 * std::numbers::ln2}, 1e-15));
  EXPECT_TRUE(near(log_sigmoid(floats({-1000, 1000})), {-1000, 0}));
  for (const auto activation : {mish, hardswish}) {
    EXPECT_TRUE(near(activation(floats({-infinity, 100, infinity, not_a_number})), {0, 100, infinity, not_a_number}));
    EXPECT_TRUE(near(slope_of(activation, floats({-infinity, 100, infinity})), {0, 1, 1}));
  }
}

TEST(Tails, OfDivisionOnEitherSideOfAWholeQuotient) {
  Rng rng{1};
  const Tensor divisors = randn({2000}, rng), multiples = divisors * randint(-20, 20, {2000}, rng);
  const Tensor b = concat({divisors, divisors}, 0), a = concat({multiples, 9 * randn({2000}, rng)}, 0);
  const Values tops = a.to_vector<double>(), bottoms = b.to_vector<double>();
  Values wholes, rests;
  for (std::size_t i = 0; i < tops.size(); ++i) {
    wholes.push_back(std::floor(tops[i] / bottoms[i]));
    rests.push_back(std::copysign(tops[i] - wholes[i] * bottoms[i], bottoms[i]));
  }
  on_every_simd_target([&] {
    EXPECT_TRUE(same_bits(floor_divide(a, b), floats(wholes)));
    EXPECT_TRUE(same_bits(remainder(a, b), floats(rests)));
    EXPECT_TRUE(near(log2(floats({0x1p-140, 0.125, 1, 8, 0x1p127})), {-140, -3, 0, 3, 127}));
  });
}

TEST(Tails, OfDivision) {
  EXPECT_TRUE(same_bits(floor_divide(tensor<std::int64_t>({7, -7, 7, INT64_MIN}), tensor({2, 2, -2, -1})),
                        tensor<std::int64_t>({3, -4, -4, INT64_MIN})));
  EXPECT_TRUE(
      same_bits(remainder(tensor<std::int64_t>({7, -7, 7, INT64_MIN}), tensor({2, 2, -2, -1})), tensor({1, 1, -1, 0})));
  EXPECT_REFUSED(remainder(tensor({1, 2}), tensor({1, 0})), "divided by 0");
  EXPECT_EQ(floor_divide(scalar(1), 0.1).item(), 9);
  EXPECT_EQ(remainder(scalar(1), 0.1).item(), std::fmod(1, 0.1));
  EXPECT_EQ(remainder(scalar(1e300), 1e-300).item(), std::fmod(1e300, 1e-300));
  EXPECT_TRUE(
      near(remainder(tensor({1.0, 1.0, -1.0}), tensor({0.0, infinity, infinity})), {not_a_number, 1, infinity}));
}

}  // namespace
}  // namespace pullback::test
