#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

TEST(PointwiseKernel, AnElementDoesNotDependOnItsPlace) {
  on_every_simd_target([] {
    Rng rng{1};
    const Tensor x = randn({2100}, rng);
    const auto mixed = [](const Tensor& v) { return pow(softplus(v), sigmoid(v)) * tanh(v) + exp(sin(v)) / v; };
    const Tensor whole = mixed(x);
    for (const std::int64_t begin : {1, 7, 1023}) {
      for (const std::int64_t length : {1, 3, 17, 1030}) {
        EXPECT_TRUE(same_bits(mixed(slice(x, 0, begin, begin + length)), slice(whole, 0, begin, begin + length)));
      }
    }
  });
}

TEST(PointwiseKernel, BroadcastRowsOfAnyLengthLineUpAcrossBlocks) {
  for (const std::int64_t width : {3, 100, 1024, 1500}) {
    const std::int64_t rows = 5000 / width + 2;
    const Tensor numbered = reshape(arange(rows, f32) * width, {rows, 1}) + arange(width, f32);
    EXPECT_TRUE(same_bits(reshape(numbered, {-1}), arange(rows * width, f32)));
  }
}

}  // namespace
}  // namespace pullback::test
