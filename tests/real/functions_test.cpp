#include <pullback/real.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using real::Dual;
using real::Traced;

/// One function of two operands, on each type. It is erased so that the checks are compiled once.
struct ScalarCase {
  template <class Function>
  explicit ScalarCase(Function f)
      : on_tape([](const Real& a, const Real& b) -> Real { return Function()(a, b); }), on_duals(f), traced(f) {}

  Real operator()(std::span<const Real> x) const { return on_tape(x[0], x[1]); }
  Dual operator()(std::span<const Dual> x) const { return on_duals(x[0], x[1]); }
  Traced operator()(std::span<const Traced> x) const { return traced(x[0], x[1]); }

  template <class T>
  using On = T (*)(const T&, const T&);
  On<Real> on_tape;
  On<Dual> on_duals;
  On<Traced> traced;
};

struct SharedCase {
  SharedCase(const char* word, auto f) : name(word), scalar(f), on_tensors(f) {}

  const char* name;
  ScalarCase scalar;
  ScalarCase::On<Tensor> on_tensors;
};

// clang-format off
#define ONE(name) {#name, [](const auto& a, const auto& /*b*/) { return name(a); }}
#define TWO(name) {#name, [](const auto& a, const auto& b) { return name(a, b); }}

std::vector<SharedCase> shared_cases() {
  return {ONE(abs), ONE(sqrt), ONE(cbrt), ONE(exp), ONE(expm1), ONE(log), ONE(log1p), ONE(log2), ONE(log10), ONE(sin),
          ONE(cos), ONE(tan), ONE(asin), ONE(acos), ONE(atan), ONE(sinh), ONE(cosh), ONE(tanh), ONE(asinh), ONE(acosh),
          ONE(atanh), ONE(erf), ONE(erfc), ONE(floor), ONE(ceil), ONE(lgamma), ONE(square), ONE(rsqrt), ONE(sign),
          ONE(relu), ONE(sigmoid), ONE(softplus), ONE(logit), ONE(erfinv), ONE(log_ndtr), ONE(digamma), ONE(log_sigmoid),
          TWO(pow), TWO(atan2), TWO(hypot), TWO(maximum), TWO(minimum), TWO(logaddexp), TWO(xlogy),
          {"polygamma", [](const auto& a, const auto& /*b*/) { return polygamma(2, a); }},
          TWO(gammainc), TWO(gammaincc),
          {"betainc", [](const auto& a, const auto& b) { return betainc(a, 2.5, b); }},
          {"bessel_j", [](const auto& a, const auto& /*b*/) { return bessel_j(2, a); }},
          {"bessel_i", [](const auto& a, const auto& /*b*/) { return bessel_i(0.5, a); }},
          {"difference", [](const auto& a, const auto& b) { return -a - b + a * 3; }},
          {"product", [](const auto& a, const auto& b) { return a * b; }},
          {"quotient", [](const auto& a, const auto& b) { return a / b; }}};
}
// clang-format on

#undef ONE
#undef TWO

const ScalarCase* jitted_case = nullptr;
const auto call_jitted_case = [](auto x) { return (*jitted_case)(x); };

testing::AssertionResult agree(const Values& actual, const Values& expected, double tolerance = 1e-11) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double a = actual[i], b = expected[i];
    const bool is_near = std::isfinite(b) && std::abs(a - b) <= tolerance * std::max(std::abs(b), 0.01);
    if (a != b && !(std::isnan(a) && std::isnan(b)) && !is_near)
      return testing::AssertionFailure() << "number " << i << " is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

/// The value and both slopes, by the tape, forward mode and machine code.
void expect_first_order(const ScalarCase& f, const auto& fast, const Values& x, const Values& expected,
                        double tolerance = 1e-11) {
  Values taped(3), replayed(3);
  taped[0] = real::gradient(f, x, std::span(taped).last(2));
  EXPECT_TRUE(agree(taped, expected, tolerance)) << "on the tape";
  const real::ValuesAndTangents first = real::jvp(f, x, Values{1, 0});
  EXPECT_TRUE(
      agree({first.values[0], first.tangents[0], real::jvp(f, x, Values{0, 1}).tangents[0]}, expected, tolerance))
      << "forward";
  jitted_case = &f;
  replayed[0] = fast.gradient(x, std::span(replayed).last(2));
  EXPECT_TRUE(agree(replayed, expected, tolerance)) << "replayed";
}

TEST(RealFunctions, AgreeWithTheirTensorOpsToSecondOrder) {
  const Values special{0.3, -0.7, 1.8, 0, -0.0, 1, -1, 2, -9, 40, infinity, -infinity, not_a_number};
  for (const SharedCase& one : shared_cases()) {
    const auto fast = real::jit(call_jitted_case);
    const bool takes_two = one.on_tensors(scalar(1), variable(scalar(1))).tracked();
    const auto f = [&](const Tensor& x) { return one.on_tensors(x[0], x[1]); };
    for (const double a : special) {
      for (const double b : takes_two ? special : Values{1}) {
        SCOPED_TRACE(testing::Message() << one.name << " at " << a << " and " << b);
        const Tensor x = tensor({a, b}), slope = grad(f)(x);
        expect_first_order(one.scalar, fast, {a, b}, {f(x).item(), slope.at({0}), slope.at({1})});
        const auto row = [&](int i) { return grad([&](const Tensor& at) { return grad(f)(at)[i]; })(x); };
        const Values second = stack({row(0), row(1)}).to_vector<double>();
        EXPECT_TRUE(agree(real::hessian(one.scalar, Values{a, b}).to_vector<double>(), second)) << "second order";
        EXPECT_TRUE(agree(fast.hessian(Values{a, b}).to_vector<double>(), second)) << "second order, replayed";
      }
    }
  }
}

TEST(RealFunctions, OfCmathAloneAgreeWithDifferencesOfDoubles) {
  const auto check = [](auto f) {
    const ScalarCase scalar(f);
    const auto fast = real::jit(call_jitted_case);
    for (const auto& [a, b] : {std::pair(2.3, 0.7), {-3.6, 1.7}, {0.4, -2.2}}) {
      const double h = 1e-5;
      expect_first_order(scalar, fast, {a, b},
                         {f(a, b), (f(a + h, b) - f(a - h, b)) / (2 * h), (f(a, b + h) - f(a, b - h)) / (2 * h)}, 1e-7);
    }
  };
  using std::fabs, std::ldexp, std::fdim, std::fma, std::lerp, std::hypot, std::fmax, std::fmin, std::modf;
  using std::frexp, std::nextafter, std::round, std::trunc, std::nearbyint, std::exp2, std::tgamma, std::copysign,
      std::fmod, std::remainder;
  check([](const auto& a, const auto& b) { return round(a) * b + trunc(b) * a + nearbyint(a + b) * a; });
  check([](const auto& a, const auto& b) {
    return exp2(a) + tgamma(b) + copysign(a, b) + fmod(a, b) + 2 * remainder(a, b);
  });
  check([](const auto& a, const auto& b) {
    return fabs(a) + ldexp(b, 3) + fdim(a, b) + fma(a, b, a) + lerp(a, b, a) + hypot(a, b, 2.0);
  });
  check([](const auto& a, const auto& b) {
    auto whole = b;
    const auto rest = modf(a, &whole);
    int exponent = 0;
    const auto fraction = frexp(a, &exponent);
    return fraction * exponent + nextafter(a, b) + rest * whole + fmax(a, b) + 2 * fmin(a, b) + fmax(a, not_a_number) +
           fmin(not_a_number, b);
  });
}

TEST(RealFunctions, SplitAndScaleAsCmathDoesAtTheEndsOfTheRange) {
  for (const double x : {0.0, -2.5, 0x1.8p-1073, 0x1.0000000000005p-1020, 0x1.8p1023, infinity, -infinity}) {
    for (const int exponent : {-3000, -2090, -1030, -5, 0, 1022, 2060, 3000})
      EXPECT_EQ(value_of(ldexp(Real(x), exponent)), std::ldexp(x, exponent)) << x << ' ' << exponent;
    Real whole;
    double expected_whole = 0;
    EXPECT_EQ(value_of(modf(Real(x), &whole)), std::modf(x, &expected_whole)) << x;
    EXPECT_EQ(value_of(whole), expected_whole) << x;
    EXPECT_EQ(value_of(fdim(Real(x), x)), 0) << x;
  }
}

TEST(RealFunctions, ClassifyAsCmathDoes) {
  for (const double x : {0.0, -0.0, -2.5, infinity, -infinity, not_a_number}) {
    const Real a = x;
    EXPECT_EQ(std::tuple(isnan(a), isinf(a), isfinite(a), signbit(a)),
              std::tuple(std::isnan(x), std::isinf(x), std::isfinite(x), std::signbit(x)));
  }
}

TEST(RealFunctions, ThatAreSpecialTakeDoublesToo) { EXPECT_NEAR(real::log_ndtr(-8.0), -35.0134, 1e-4); }

}  // namespace
}  // namespace pullback::test
