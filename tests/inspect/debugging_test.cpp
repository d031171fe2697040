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

std::ptrdiff_t count_of(const Profile& found, const std::string& op) {
  return std::ranges::count(found.events, op, &Profile::Event::op);
}

// A weight that the steps of a loop share gets its gradient from a few deep products, and needs no sum for each step.
TEST(Profile, ShowsTheOpsThatRunWithoutIt) {
  Rng rng{1};
  const nn::Linear layer(64, 64, rng, {.bias = false});
  const auto step = [&] {
    Tensor h = ones({1, 64});
    for (int use = 0; use < 50; ++use) h = layer(h);
    return sum(h).backward();
  };
  const Profile found = profile(step, 1);
  EXPECT_LT(count_of(found, "matmul"), 105);
  EXPECT_LT(count_of(found, "add"), 5);

  const nn::Rnn recurrent(64, 64, rng);
  EXPECT_GT(count_of(profile([&] { recurrent(ones({9, 16, 64})); }, 1), "scan"), 0);
  EXPECT_EQ(count_of(profile([&] { randn({5}, rng); }, 1), "randn"), 1);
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
