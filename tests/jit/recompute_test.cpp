#include "support/expectations.hpp"

namespace pullback::test {
namespace {

Tensor block(const Tensor& x, const Tensor& w, Rng& rng) {
  Tensor y = x;
  for (int layer = 0; layer < 6; ++layer) y = tanh(matmul(dropout(y, 0.1, rng), w));
  return x + layer_norm(y, {32}, w[0], w[1]);
}

Tensor gradient_of_blocks(bool is_marked, const Tensor& x, const Tensor& w, Rng& rng) {
  const auto loss = [&](const Tensor& weight) {
    Tensor y = x;
    for (int part = 0; part < 8; ++part) y = is_marked ? recompute(block)(y, weight, rng) : block(y, weight, rng);
    return sum(square(y));
  };
  return grad(loss)(w);
}

TEST(JitWithRecompute, KeepsTheBitsInAFractionOfTheMemory) {
  Rng rng(1);
  const Tensor x = randn({256, 32}, rng);
  const Tensor w = randn({32, 32}, rng) / 6;
  const auto bytes_of_trace = [&](bool is_marked) {
    const auto jitted = jit(gradient_of_blocks);
    Rng own = rng;
    Rng twin = rng;
    for (int call = 0; call < 3; ++call)
      EXPECT_TRUE(same_bits(jitted(is_marked, x, w, own), gradient_of_blocks(false, x, w, twin)));
    EXPECT_EQ(jitted.statistics().direct_calls, 0) << jitted;
    return jitted.statistics().cache_bytes;
  };
  EXPECT_LT(2 * bytes_of_trace(true), bytes_of_trace(false));
}

// (x³)″ = 6x
TEST(JitWithRecompute, GivesAGradientThatCanBeDifferentiated) {
  const auto cube = [](const Tensor& x) { return recompute([](const Tensor& v) { return exp(3 * log(v)) * 1; })(x); };
  const auto jitted = jit(grad(cube));
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(slope_of(jitted, full({}, 2, f64)), {12}, 1e-14));
}

}  // namespace
}  // namespace pullback::test
