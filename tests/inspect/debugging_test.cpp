#include <set>
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(FindNan, NamesTheForwardOpAndItsInputs) {
  const Parameter x = parameter(floats({1, 200}), "x");
  const auto origin = find_nan([&] { return sum(exp(x) - exp(x)); });
  ASSERT_TRUE(origin);
  EXPECT_EQ(origin->text, "forward: exp made inf at [1] in [2], from x [2] = 200");
}

TEST(FindNan, NamesTheRuleInTheBackwardPass) {
  const Parameter x = parameter(floats({1, 0}), "x");
  const auto origin = find_nan([&] { return sum(sqrt(x)); });
  ASSERT_TRUE(origin);
  EXPECT_TRUE(origin->backward);
  EXPECT_EQ(origin->op, "sqrt");
  EXPECT_THAT(origin->text, HasSubstr("backward of sqrt(x [2])"));
}

TEST(FindNan, PassesOverMasksAndBranchesNotTaken) {
  const Parameter x = parameter(floats({1, -1}), "x");
  const auto harmless = [&] { return sum(where(x > 0, log(x), 0) * softmax(where(x > 0, x, -infinity), 0)); };
  EXPECT_FALSE(find_nan(harmless));
  EXPECT_EQ(find_nan([&] { return harmless() + sum(sqrt(x)); }).value().op, "sqrt");
}

TEST(FindNan, BlamesDataThatCameWithIt) {
  const Parameter x = parameter(floats({1, 1}));
  const Tensor data = floats({1, not_a_number}).named("prices");
  EXPECT_EQ(find_nan([&] { return sum(x * data); }).value().text, "the input prices [2] already holds nan at [1]");
}

TEST(FindNan, IsReportedByFit) {
  const Parameter x = parameter(floats({1}), "x");
  optim::Sgd sgd({x}, {.lr = 2});
  EXPECT_REFUSED(fit([&](const Tensor& y) { return log(x * y); }, {floats({1})}, sgd, {.progress = false}),
                 "at step 2 (epoch 2): the loss is nan (forward: log made nan");
}

TEST(Profile, CountsEachOpOfBothPasses) {
  const Parameter w = parameter(ones({20, 30}), "W");
  const Tensor x = ones({10, 20});
  const Profile found = profile([&] { return sum(matmul(x, w)).backward(); }, 3);
  std::vector<bool> passes;
  for (const Profile::Event& event : found.events) {
    if (event.op != "matmul") continue;
    passes.push_back(event.pass == "backward");
    EXPECT_EQ(event.arithmetic, 2 * 10 * 20 * 30);
  }
  EXPECT_THAT(passes, testing::ElementsAre(false, true, false, true, false, true));
  EXPECT_EQ(found.events[0].bytes, 4 * (200 + 600 + 300));
  EXPECT_THAT(found.text(), AllOf(HasSubstr("[10, 20], W [20, 30]"), HasSubstr("GFLOP/s")));
}

TEST(TimeByThreads, TriesEachCountAndPutsItBack) {
  const int usual = threads();
  std::set<int> seen;
  EXPECT_EQ(time_by_threads([&] { seen.insert(threads()); }, 3, 0).seconds.size(), 3);
  EXPECT_THAT(seen, testing::ElementsAre(1, 2, 3));
  EXPECT_EQ(threads(), usual);
}

}  // namespace
}  // namespace pullback::test
