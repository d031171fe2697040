// Training through a snapshot that its parameter has left behind.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

class Snapshots : public testing::Test {
 protected:
  static Tensor loss_of(const Tensor& weight) { return sum(square(weight - 3)); }

  const Parameter w = parameter(zeros({1, 1}), "w");
  optim::Sgd sgd{{w}, {.lr = 0.25}};
};

TEST_F(Snapshots, OneThatIsMadeOnceIsRefusedBeforeAWrongUpdate) {
  const std::vector<Tensor> all{w};
  sgd.step(loss_of(all[0]).backward());
  EXPECT_REFUSED(sgd.step(loss_of(all[0]).backward()), "outdated snapshot of w");
  EXPECT_REFUSED(sgd.step(sum_gradients(2, [&](std::size_t) { return loss_of(all[0]); })), "outdated snapshot");
  EXPECT_REFUSED(optim::Lbfgs({w}).step([&] { return loss_of(all[0]); }), "outdated snapshot");
  EXPECT_REFUSED(fit([&](const Tensor& x) { return loss_of(x * all[0]); }, {ones({1, 1})}, sgd, {.progress = false}),
                 "outdated snapshot");
  EXPECT_TRUE(near(w, {1.5}));
}

TEST_F(Snapshots, OneFromBeforeALoadedValueIsRefused) {
  const Tensor kept = w;
  w.assign(ones({1, 1}));
  EXPECT_REFUSED(sgd.step(loss_of(kept).backward()), "outdated snapshot");
}

TEST_F(Snapshots, WhatWasMadeFromOneOnceIsRefused) {
  for (const nn::Activation& derive : std::vector<nn::Activation>{[](const Tensor& x) { return transpose(x); },
                                                                  [](const Tensor& x) { return x + 1; }}) {
    const Tensor kept = derive(w), released = derive(w);
    sgd.step(loss_of(kept).backward({.keep_graph = true}) + loss_of(released).backward());
    EXPECT_REFUSED(sgd.step(loss_of(kept).backward({.keep_graph = true})), "outdated snapshot");
    EXPECT_REFUSED(loss_of(released).backward(), "compute the value again");
  }
}

TEST_F(Snapshots, ALoopWithoutAnOptimizerIsRefusedToo) {
  const auto descend = [&](const std::function<Tensor()>& slope) {
    for (int i = 0; i < 5; ++i) w.assign(w - 0.25 * slope());
  };
  const Tensor kept = w;
  EXPECT_REFUSED(descend([&] { return loss_of(kept).backward()[w]; }), "outdated snapshot");
  const Tensor turned = transpose(w);
  EXPECT_REFUSED(descend([&] { return grad(loss_of(turned), w); }), "outdated snapshot");
}

TEST_F(Snapshots, OnesThatAreTakenOnPurposeStayLegal) {
  const Tensor anchor = w.value().detach();
  const Tensor first = loss_of(w), second = loss_of(w), third = sum(square(grad(loss_of(w), w))) / 4;
  for (const Tensor& old : {first, first, second, third}) sgd.step(old.backward({.keep_graph = true}));
  EXPECT_TRUE(near(w, {6}));
  const Gradients once = sum(square(w - anchor)).backward();
  for (int i = 0; i < 3; ++i) sgd.step(once);
  EXPECT_TRUE(near(w, {-3}));
  const Tensor before = w;
  sgd.step(loss_of(w).backward());
  EXPECT_EQ(norm(w - before).item(), 3);
  EXPECT_TRUE(near(grad(loss_of(before), before), {-12}));
}

}  // namespace
}  // namespace pullback::test
