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

TEST(PointwiseKernel, AnElementDoesNotDependOnItsNeighbours) {
  std::vector<Tensor (*)(const Tensor&)> ops{sin, cos, tan, exp, expm1, log, log1p, tanh, erf, gelu, softplus, silu};
  ops.push_back([](const Tensor& x) { return pow(abs(x), x) + atan2(x, 3); });
  on_every_simd_target([&] {
    Rng rng{1};
    for (const DType dtype : {f32, f64}) {
      const Tensor x = randn({1000}, rng, dtype) * exp(3 * randn({1000}, rng, dtype));
      for (const double neighbour : {0.0, 2.0, 200.0, 1e6, 1e35, infinity, not_a_number}) {
        const Tensor mixed = stack({x, full({1000}, neighbour, dtype)}, 1);
        for (const auto op : ops)
          EXPECT_TRUE(same_bits(reshape(slice(op(mixed), 1, 0, 1), {1000}), op(x))) << neighbour;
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
