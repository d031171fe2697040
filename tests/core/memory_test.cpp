#include <thread>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

Tensor compound(Tensor y) {
  for (int i = 0; i < 1'000'000; ++i) y = y + 1e-6 * y;
  return y;
}

TEST(Depth, AMillionStepsDifferentiateAndAreDestroyedOnAnyThread) {
  const Tensor x = variable(scalar(1));
  EXPECT_NEAR(compound(x).backward()[x].item(), 2.7182805, 1e-7);
  std::thread([deep = compound(x)]() mutable { deep = {}; }).join();
}

TEST(Depth, SharedNodesAreVisitedOnce) {
  const Tensor x = variable(scalar(1));
  Tensor y = x;
  for (int i = 0; i < 60; ++i) y = y + y;
  EXPECT_EQ(y.backward()[x].item(), 0x1p60);
}

TEST(Memory, DroppedForwardPassesLeaveItFlat) {
  const Parameter w = parameter(ones({8, 8}));
  EXPECT_LT(peak_bytes_of([&] {
              for (int i = 0; i < 100'000; ++i) sum(tanh(matmul(w, w)));
            }),
            mebibyte);
}

TEST(Memory, EverChangingShapesLeaveItFlat) {
  EXPECT_LT(peak_bytes_of([] {
              for (int size = 1; size < 300'000; size += 97) slope_of(square, ones({size}));
            }),
            24 * mebibyte);
}

TEST(Memory, EinsumChoosesAnOrderWithSmallProducts) {
  Rng rng{1};
  const Tensor a = randn({100, 100}, rng, f64), b = randn({100, 100}, rng, f64), c = randn({100, 100}, rng, f64);
  Tensor chain;
  EXPECT_LT(peak_bytes_of([&] { chain = einsum("ij,kl,jk->il", a, b, c); }), 2 * mebibyte);
  EXPECT_TRUE(near(chain, matmul(matmul(a, c), b), 1e-13));
  const Tensor t = randn({3, 3, 3}, rng, f64);
  const double squares = sum(square(t)).item();
  EXPECT_TRUE(near(einsum("abc,def,ghi,abc,def,ghi->", t, t, t, t, t, t), {squares * squares * squares}, 1e-13));
  const Tensor cube = ones({2, 2, 2});
  EXPECT_TRUE(near(einsum("abc,def,ghi,adg,beh,cfi->", cube, cube, cube, cube, cube, cube), {512}));
}

TEST(Memory, AGraphKeepsOnlyWhatItsRulesRead) {
  const Tensor x = variable(ones({mebibyte}));
  EXPECT_LT(peak_bytes_of([&] {
              Tensor y = x;
              for (int i = 0; i < 20; ++i) y = y + 1;
            }),
            12 * mebibyte);
}

}  // namespace
}  // namespace pullback::test
