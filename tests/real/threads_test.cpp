#include <future>
#include <pullback/real.hpp>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

constexpr Real shared_scale = 3;

TEST(Real, ThreadsShareConstantsAndAJittedFunction) {
  const auto f = [](auto x) { return x[0] > 0 ? shared_scale * sin(x[0]) : x[0] * x[0]; };
  const auto fast = real::jit(f);
  const auto work = [&](double from) {
    for (int i = 0; i < 300; ++i) {
      const double x = from + 0.01 * i, expected = x > 0 ? 3 * std::cos(x) : 2 * x;
      Values replayed(1), taped(1);
      fast.gradient(Values{x}, replayed);
      real::gradient(f, Values{x}, taped);
      EXPECT_NEAR(replayed[0], expected, 1e-14);
      EXPECT_NEAR(taped[0], expected, 1e-14);
    }
  };
  const auto other = std::async(std::launch::async, work, -2);
  work(-1);
  other.wait();
}

TEST(Real, RefusesAValueOfAnotherThread) {
  const auto lends = [](std::span<const Real> x) {
    return std::async(std::launch::async, [&] { return Real(x[0] * 2); }).get();
  };
  Values slope(1);
  EXPECT_REFUSED(real::gradient(lends, Values{1}, slope), "another thread");
}

}  // namespace
}  // namespace pullback::test
