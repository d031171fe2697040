#include <pullback/real.hpp>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

/// Σ (a i + b)² over i below `count`, with a = x₀ x₁ and b = x₂.
template <class T>
T squares_of_line(std::span<const T> x, std::int64_t count) {
  return real::parallel_sum(count, std::array<T, 2>{x[0] * x[1], x[2]},
                            [](std::span<const T> line, std::int64_t i) { return square(T(line[0] * i + line[1])); });
}

TEST(RealParallelSum, HasTheDerivativesOfItsFormula) {
  const Values x{0.3, -0.7, 1.1};
  for (const std::int64_t count : {0, 1, 63, 1000}) {
    const auto n = static_cast<double>(count);
    const auto formula = [&](auto p) {
      const auto a = p[0] * p[1];
      return a * a * (n - 1) * n * (2 * n - 1) / 6 + a * p[2] * n * (n - 1) + p[2] * p[2] * n;
    };
    const auto f = [&](auto p) { return squares_of_line(p, count); };
    EXPECT_TRUE(near(real::jacobian(f, x), real::jacobian(formula, x), 1e-13));
    EXPECT_TRUE(near(real::hessian(f, x), real::hessian(formula, x), 1e-13));
    EXPECT_TRUE(near(tensor(real::jvp(f, x, x).tangents), real::jvp(formula, x, x).tangents, 1e-13));
  }
  EXPECT_EQ(real::parallel_sum(100, Values{2}, [](auto p, std::int64_t i) { return p[0] * static_cast<double>(i); }),
            9900);
}

TEST(RealParallelSum, HasTheSameBitsOnAnyNumberOfThreads) {
  const auto on = [](int count) {
    const ThreadCount threads(count);
    return real::jacobian([](std::span<const Real> x) { return squares_of_line(x, 50'000); }, Values{0.3, -0.7, 1.1});
  };
  EXPECT_TRUE(same_bits(on(1), on(3)));
}

TEST(RealParallelSum, StopsTheSlopeOfWhatNoTermReads) {
  const auto f = [](std::span<const Real> x) {
    return real::parallel_sum(5, std::array{sqrt(x[0]), x[1]}, [](auto p, std::int64_t /*i*/) { return p[1]; });
  };
  EXPECT_TRUE(near(real::jacobian(f, Values{0, 1}), {0, 5}));
}

TEST(RealParallelSum, RefusesACapturedScalar) {
  const auto f = [](std::span<const Real> x) {
    return real::parallel_sum(5, x, [&](auto p, std::int64_t /*i*/) { return p[0] * x[0]; });
  };
  EXPECT_REFUSED(real::jacobian(f, Values{1}), "belongs to another call");
}

}  // namespace
}  // namespace pullback::test
