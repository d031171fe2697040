// Each pass, by what it alone does to a plan.
#include "backend/cpu/region.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

template <class Function>
Plans planned(Function function) {
  auto compiled = compile(function, {.least_elements = 0});
  for (int call = 0; call < 3; ++call) compiled();
  return compiled;
}

class Passes : public testing::Test {
 protected:
  Rng rng{1};
  const Tensor x = randn({64, 64}, rng), y = randn({64, 64}, rng), row = randn({64}, rng);
};

TEST_F(Passes, DeadOpsAreDroppedEvenIfTracked) {
  const Tensor v = variable(x);
  const auto function = [&] {
    matmul(tanh(v), v);
    return exp(v);
  };
  EXPECT_THAT(planned(function).text(), HasSubstr("3 ops (0 merged, 2 dead) in 1 step;"));
}

TEST_F(Passes, EqualOpsAreMergedButEqualNumbersAreNot) {
  EXPECT_THAT(planned([&] {
                return Tensors{sin(matmul(x, y)), sin(matmul(x, y))};
              }).text(),
              HasSubstr("4 ops (2 merged"));
  EXPECT_THAT(planned([&] { return Tensors{x * 2, x * 2}; }).text(), HasSubstr("(0 merged"));
}

TEST_F(Passes, PointwiseOpsFuseWithSeveralOutputsAndIntoSums) {
  const auto function = [&] {
    const Tensor inner = tanh(x) * row;
    return Tensors{mean(square(inner)), inner + exp(y)};
  };
  EXPECT_THAT(planned(function).text(),
              AllOf(HasSubstr("in 1 step; arena 0 B"), HasSubstr("tanh + multiply + square + mean + exp + add")));
}

TEST_F(Passes, BiasActivationSlopeAndAccumulationFollowTheirProduct) {
  const Parameter w = parameter(y), b = parameter(row);
  const std::string text = planned([&] { return sum(matmul(tanh(matmul(x, w) + b), w)).backward(); }).text();
  EXPECT_THAT(text,
              AllOf(HasSubstr("matmul + add + tanh "), HasSubstr("matmul + tanh_chain"), HasSubstr("matmul + add  ")));
}

TEST_F(Passes, AWeightIsPackedOnce) {
  const std::string text = planned([&] { return matmul(matmul(x, transpose(y)), transpose(y)); }).text();
  EXPECT_THAT(text, testing::ContainsRegex("packs its weight\n.*reuses a packed weight"));
}

TEST_F(Passes, TheArenaHoldsOnlyWhatIsLive) {
  const auto chain = [&] {
    Tensor value = x;
    for (int i = 0; i < 10; ++i) value = softmax(value, 1);
    return value;
  };
  EXPECT_EQ(planned(chain).statistics().arena_bytes, 2 * 64 * 64 * 4);
}

TEST_F(Passes, ATemporaryBorrowsAResultThatIsNotYetWritten) {
  const Tensor large = randn({512, 512}, rng);
  EXPECT_EQ(planned([&] { return softmax(softmax(softmax(large, 1), 1), 1); }).statistics().arena_bytes, 512 * 512 * 4);
}

TEST_F(Passes, LongBranchesKeepTheirValuesApart) {
  const auto branches = [&](int length) {
    return [=, this] {
      const Tensor root = exp(x);
      Tensor left = root, right = root;
      for (int i = 0; i < length; ++i) left = tanh(matmul(left, x));
      for (int i = 0; i < length; ++i) right = tanh(matmul(right, y));
      return left + right;
    };
  };

  const auto compiled = compile(branches(12), {.least_elements = 0});
  for (int call = 0; call < 4; ++call) EXPECT_TRUE(same_bits(compiled(), branches(12)()));
}

TEST(Region, JoinsNeighbouringGaps) {
  detail::Region region(30);
  EXPECT_THAT((std::array{region.take(10), region.take(10), region.take(10), region.take(1)}),
              testing::ElementsAre(0, 10, 20, std::nullopt));
  region.give_back(0, 10);
  region.give_back(20, 10);
  EXPECT_EQ(region.take(11), std::nullopt);
  region.give_back(10, 10);
  EXPECT_EQ(region.take(30), 0);
}

TEST_F(Passes, APlanIsCountedDrawnAndProfiled) {
  const auto function = [&] { return relu(matmul(x, y)); };
  EXPECT_THAT(planned(function).text(), testing::StartsWith("hits 1, misses 2, plans 1"));
  const ScratchFolder folder;
  folder.write("plan.dot", planned(function).to_dot());
  if (has_shell) {
    EXPECT_TRUE(folder.runs("dot -Tsvg plan.dot | grep -q 'matmul + relu'"));
  }
  const Profile timed = compile(function, {.least_elements = 0}).profile();
  ASSERT_EQ(timed.events.size(), 1);
  EXPECT_EQ(timed.events[0].arithmetic, 64 * 64 * (2 * 64 + 1));
}

TEST_F(Passes, APlannedStepNeedsLessMemory) {
  const Parameter a = parameter(randn({1 << 20}, rng));
  const auto step = [&] { return mean(square(sigmoid(a) * tanh(a) + a)).backward(); };
  const auto compiled = compile(step);
  compiled();
  EXPECT_LT(3 * peak_bytes_of(compiled), peak_bytes_of(step));
}

}  // namespace
}  // namespace pullback::test
