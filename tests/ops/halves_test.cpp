#include <cmath>

#include "support/expectations.hpp"
#include "support/machine.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

/// Every finite value of the format that is not negative, in order, from its definition.
Values all_of(int fraction_bits, int bias) {
  Values values;
  for (int bits = 0; bits < (2 * bias + 1) << fraction_bits; ++bits) {
    const int exponent = bits >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
    values.push_back(
        std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0), std::max(exponent, 1) - bias - fraction_bits));
  }
  return values;
}

TEST(Halves, HoldEveryValueAndRoundToTheNearestEven) {
  for (const auto& [dtype, values] : {std::pair{bf16, all_of(7, 127)}, {f16, all_of(10, 15)}}) {
    Values given, expected;
    for (std::size_t i = 0; i + 1 < values.size(); ++i) {
      const double middle = (values[i] + values[i + 1]) / 2;
      given.insert(given.end(), {values[i], -middle, std::nextafter(middle, 0), std::nextafter(middle, infinity)});
      expected.insert(expected.end(), {values[i], -values[i + i % 2], values[i], values[i + 1]});
    }
    given.insert(given.end(), {1.01 * values.back(), -infinity, not_a_number});
    expected.insert(expected.end(), {infinity, -infinity, not_a_number});
    on_every_simd_target([&] { EXPECT_TRUE(same_bits(tensor(given).to(dtype).to(f64), tensor(expected))); });
  }
}

TEST(Halves, AreWidenedInsideEachKindOfProduct) {
  Rng rng{1};
  for (const std::int64_t rows : {1, 3, 7, 20}) {
    const Tensor a = randint(-3, 4, {rows, 301}, rng), b = randint(-3, 4, {301, 150}, rng), expected = matmul(a, b);
    on_every_simd_target([&] {
      for (const DType dtype : {bf16, f16}) {
        for (const Tensor& stored : {b.to(dtype), transpose(transpose(b).to(dtype))}) {
          EXPECT_TRUE(same_bits(matmul(a.to(f32), stored), expected.to(f32)));
          EXPECT_TRUE(same_bits(matmul(transpose(stored), transpose(a).to(f32)), transpose(expected).to(f32)));
        }
        EXPECT_TRUE(near(matmul(ones({1, 20}), full({20, 20}, infinity, dtype)), Values(20, infinity)));
      }
    });
  }
}

TEST(Halves, MakeNoWideCopyOfAFrozenWeight) {
  Rng rng{1};
  const nn::Linear layer(2000, 2000, rng, {.dtype = bf16});
  layer.freeze();
  const Tensor x = variable(randn({16, 2000}, rng));
  Tensor slope;
  EXPECT_LT(peak_bytes_of([&] { slope = sum(slice(layer(x), 0, 0, 8)).backward()[x]; }), 4'000'000);
  EXPECT_TRUE(near(slice(slope, 0, 0, 1), sum(layer.weight, 0, true), 1e-5));
}

TEST(Halves, AreKeptByModulesAndCheckpointsButNeverUpdated) {
  const ScratchFolder folder;
  Rng rng{1};
  const nn::Sequential model(nn::Linear(3, 4, rng), nn::BatchNorm(4));
  model.to(bf16);
  EXPECT_EQ(model.state().at("0.weight").dtype(), bf16);
  EXPECT_EQ(model.state().at("1.running_var").dtype(), f32);
  optim::Sgd sgd(model.parameters());
  EXPECT_REFUSED(sgd.step(sum(model(randn({5, 3}, rng))).backward()), "Freeze it, or convert it to f32");

  const nn::State saved = model.state();
  save_checkpoint(folder.path("a"), {.model = &model});
  model.parameters()[0].assign(zeros({4, 3}, bf16));
  load_checkpoint(folder.path("a"), {.model = &model});
  EXPECT_TRUE(same_bits(model.parameters()[0], saved.at("0.weight")));
  EXPECT_REFUSED(DefaultDType(f16), "must be f32 or f64");
}

}  // namespace
}  // namespace pullback::test
