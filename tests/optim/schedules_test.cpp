#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(Schedules, AWarmUpMayTakeTheWholeRun) {
  const optim::Schedule cosine = optim::warm_up(10, 0.1, optim::cosine_decay(0, 0.25));
  EXPECT_DOUBLE_EQ(optim::warm_up(10, 0.1, optim::cosine_decay(0))(5), 0.55);
  EXPECT_EQ(cosine(10), 0.25);
  EXPECT_EQ(cosine(11), 0.25);
  const optim::Schedule cycle = optim::warm_up(4, 0, optim::one_cycle(0, {.last = 0.5}));
  EXPECT_EQ(cycle(1), 0.25);
  EXPECT_EQ(cycle(4), 0.5);
  EXPECT_REFUSED(optim::cosine_decay(-1), "length");
}

}  // namespace
}  // namespace pullback::test
