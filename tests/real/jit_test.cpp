#include <pullback/real.hpp>
#include <random>

#include "kernels/codegen/machine_code.hpp"
#include "support/jit_checks.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

/// A program with branches, which the seed picks. Its values stay near 1, and many are alive at once.
const auto random_program = []<class T>(std::span<const T> x, unsigned seed) {
  using std::sin, std::exp, std::tanh, std::log, std::sqrt, std::atan2, std::pow, std::fmax, std::abs;
  std::mt19937 random(seed);
  std::vector<T> all(x.begin(), x.end());
  for (int i = 0; i < 60; ++i) {
    const T a = all[random() % all.size()], b = all[random() % all.size()] + 0.01 * (i + 1);
    // clang-format off
    switch (random() % 12) {
      case 0: all.push_back(0.5 * a - 0.7 * b); break;
      case 1: all.push_back(tanh(a * b)); break;
      case 2: all.push_back(a / (1 + b * b)); break;
      case 3: all.push_back(sin(a) * b); break;
      case 4: all.push_back(exp(-a * a)); break;
      case 5: all.push_back(log(1.5 + a * a)); break;
      case 6: all.push_back(sqrt(1 + abs(b))); break;
      case 7: all.push_back(atan2(a, 2 + b * b)); break;
      case 8: all.push_back(pow(1 + tanh(a) / 2, b) - pow(tanh(b), 3)); break;
      case 9: all.push_back(std::max(a, b) - std::min(a, b) / 3 + fmax(a, b) / 5); break;
      default: all.push_back(i % 2 == 0 && a < b ? T(a * 0.3) : T(-b)); break;
    }
    // clang-format on
  }
  T total = 0;
  for (const T& value : all) total = 0.9 * total + value;
  return total;
};

TEST(RealJit, RandomProgramsAgreeWithTheTapeForwardModeAndDifferences) {
  real::JitStatistics all;
  for (unsigned seed = 0; seed < 25; ++seed) {
    SCOPED_TRACE(seed);
    const auto f = [&](auto x) { return random_program(x, seed); };
    const auto fast = real::jit(random_program);
    Rng rng{seed};
    const Tensor moves = 0.2 * randn({10, 4}, rng, f64), points = moves + randn({4}, rng, f64);
    const real::Batch batch = fast.gradients(points, seed);
    for (int row = 0; row < 10; ++row) {
      const Values x = points[row].to_vector<double>();
      Values taped(4), replayed(4), forward, differences;
      const double value = f(std::span<const double>(x));
      EXPECT_NEAR(real::gradient(f, x, taped), value, 1e-13);
      EXPECT_NEAR(fast.gradient(x, replayed, seed), value, 1e-12);
      EXPECT_NEAR(fast(x, seed), value, 1e-12);
      EXPECT_NEAR(batch.values.at({row}), value, 1e-12);
      for (int i = 0; i < 4; ++i) {
        Values direction(4), above = x, below = x;
        direction[i] = 1;
        above[i] += 1e-6;
        below[i] -= 1e-6;
        forward.push_back(real::jvp(f, x, direction).tangents[0]);
        differences.push_back((f(std::span<const double>(above)) - f(std::span<const double>(below))) / 2e-6);
      }
      EXPECT_TRUE(near(tensor(taped), differences, 1e-6));
      EXPECT_TRUE(near(fast.hessian(x, seed), real::hessian(f, x), 1e-10));
      for (const Tensor& other : {tensor(replayed), tensor(forward), batch.slopes[row]})
        EXPECT_TRUE(near(other, taped, 1e-11));
    }
    all.replays += fast.statistics().replays;
    all.taped += fast.statistics().taped;
  }
  EXPECT_GT(all.taped, 0);
  EXPECT_EQ(all.replays > all.taped, has_machine_code());
}

TEST(RealJit, GuardsWhatTheFunctionReadsAsANumber) {
  const auto fast = real::jit([](auto x) {
    const std::array table{10.0, 20.0, 30.0};
    return table.at(static_cast<std::size_t>(x[0])) * x[0] + value_of(x[1]) * x[1];
  });
  Values slope(2);
  for (const auto& [a, b] : {std::pair(0.5, 1.0), {0.7, 1}, {1.5, 1}, {0.5, 2}}) {
    fast.gradient(Values{a, b}, slope);
    EXPECT_EQ(slope, (Values{a < 1 ? 10.0 : 20.0, b}));
  }
  EXPECT_EQ(fast.statistics().replays, has_machine_code() ? 2 : 0);
}

TEST(RealJit, TracesAgainWhenTheBranchesHaveMovedForGood) {
  const auto fast = real::jit([](auto x) { return x[0] < 0 ? -x[0] : x[0] * x[0]; });
  EXPECT_EQ(fast(Values{-1}), 1);
  for (int i = 0; i < 300; ++i) EXPECT_EQ(fast(Values{1.0 * i}), i * i);
  EXPECT_EQ(fast.statistics().replays > 150, has_machine_code());
}

TEST(RealJit, FollowsItsDataAsTheyChange) {
  struct Model {
    int power;
    Values weights;
  };
  const auto fast = real::jit([]<class T>(std::span<const T> x, const Model& model, std::span<const T> shifts) {
    T total = 0;
    for (std::size_t i = 0; i < x.size(); ++i) total += model.weights[i] * pow(x[i] + shifts[i], model.power);
    return total;
  });
  Model model{2, {1, 1, 1}};
  EXPECT_EQ(fast(Values{1, 2}, model, tensor({0.0, 0.0})), 5);
  EXPECT_EQ(fast(Values{1, 2}, model, floats({1, 1})), 13);
  EXPECT_EQ(fast.statistics().traces, has_machine_code() ? 1 : 0);
  EXPECT_EQ(fast(Values{1, 2, 3}, model, zeros({3})), 14);
  model.power = 3;
  for (int i = 0; i < 300; ++i) {
    model.weights[1] = i;
    Values slope(2);
    fast.gradient(Values{1, 2}, slope, model, zeros({2}));
    EXPECT_EQ(slope, (Values{3, 12.0 * i}));
  }
  EXPECT_LT(fast.statistics().traces, 12);
}

double global_factor = 1;

TEST(RealJit, FindsThatAGlobalHasChanged) {
  const auto fast = real::jit([](auto x) { return global_factor * x[0]; });
  global_factor = 2;
  EXPECT_EQ(fast(Values{1}), 2);
  global_factor = 3;
  if (has_machine_code()) {
    EXPECT_REFUSED(fast(Values{1}), "a global variable");
  }
  EXPECT_EQ(fast(Values{1}), 3);
}

TEST(RealJit, MayWriteTheSlopeOverThePoint) {
  const auto fast = real::jit([](auto x) { return x[0] > 0 ? x[0] * x[1] : x[0] * x[0] * x[1]; });
  Values x{2, -3};
  fast.gradient(x, x);
  EXPECT_EQ(x, (Values{-3, 2}));
  fast.gradient(x, x);
  EXPECT_EQ(x, (Values{-12, 9}));
}

const auto payoff = [](auto x, auto draw) { return std::max(x[0] * exp(x[1] * draw[0]) - 1, 0.0); };

TEST(RealJit, BatchIsRightOnEveryTargetAndHasTheSameBitsOnAnyThreads) {
  const Tensor draws = linspace(-2, 2, 4001, f64), grown = exp(0.3 * draws), pays = 1.1 * grown > 1;
  on_every_simd_target([&] {
    const auto fast = real::jit(payoff);
    const real::Batch batch = fast.gradients(tensor({1.1, 0.3}), draws);
    EXPECT_TRUE(near(batch.slopes, stack({pays * grown, pays * 1.1 * grown * draws}, 1), 1e-14));
    EXPECT_EQ(fast.statistics().taped, has_machine_code() ? 0 : 4001);
    const ThreadCount one(1);
    EXPECT_TRUE(same_bits(fast.gradients(tensor({1.1, 0.3}), draws).slopes, batch.slopes));
  });
}

TEST(RealJit, BatchChecksItsShapes) {
  const auto fast = real::jit(payoff);
  EXPECT_EQ(fast.gradients(ones({0, 2}), ones({0})).slopes.shape(), Shape({0, 2}));
  EXPECT_REFUSED(fast.gradients(ones({3, 2}), ones({4})), "rows differ: [3, 2] and [4]");
  EXPECT_REFUSED(fast.gradients(ones({3, 2, 1}), ones({3})), "must be [count, inputs]");
  EXPECT_REFUSED(fast.gradients(ones({2}), scalar(1)), "a row for each call");
}

}  // namespace
}  // namespace pullback::test
