// What ops make of their arguments: dtypes, shapes, and the errors for bad ones.
#include "support/expectations.hpp"

namespace pullback::test {
namespace {

TEST(Promotion, FollowsTheDocumentedTable) {
  const Tensor single = ones({2}), twice = ones({2}, f64), whole = tensor({1, 2}), flags = tensor({true, false});
  EXPECT_EQ((single + twice).dtype(), f64);
  EXPECT_EQ((single * 0.5).dtype(), f32);
  EXPECT_EQ((single + whole).dtype(), f32);
  EXPECT_EQ((whole + 1).dtype(), i64);
  EXPECT_EQ((flags * 0.5).dtype(), f64);
  EXPECT_EQ((flags * 0.5 * single).dtype(), f32);
  EXPECT_EQ(sum(flags).dtype(), i64);
  EXPECT_TRUE(same_bits(whole * 0.5, tensor({0.5, 1.0})));
  EXPECT_TRUE(same_bits(whole / tensor({2, 8}), tensor({0.5, 0.25})));
}

TEST(Promotion, AGradientHasItsParametersDtype) {
  const Parameter p = parameter(floats({3}));
  EXPECT_TRUE(same_bits(sum(p * tensor({2.0})).backward()[p], floats({2})));
}

TEST(Promotion, AScatteredMeanOfIntegersIsAFloatThoughItReachesOnlySomeRows) {
  const Tensor found = scatter_reduce(ones({2, 2}, i64), 1, zeros({1, 2}, i64), tensor({2, 4}, {1, 2}), Combine::mean);
  EXPECT_TRUE(near(found, {7.0 / 3, 1, 1, 1}, 1e-7));
}

TEST(Integers, KeepEveryBit) {
  const std::int64_t large = (std::int64_t{1} << 60) + 1;
  EXPECT_EQ(sum(tensor({large}) + 2).to_vector<std::int64_t>()[0], large + 2);
  EXPECT_TRUE(same_bits(matmul(tensor({1, 2, 3, 4}, {2, 2}), tensor({5, 6})), tensor({17, 39})));
  EXPECT_REFUSED(floats({not_a_number}).to(i64), "which no i64 holds");
  EXPECT_REFUSED(tensor({300}).to_vector<std::uint8_t>(), "300 does not fit");
}

TEST(Shapes, ErrorsNameTheOpTheRuleAndTheOperands) {
  EXPECT_EQ(error_from([] {
              matmul(zeros({32, 13}).named("x"), parameter(zeros({4, 13}), "W"));
            }),
            "matmul: inner sizes differ: x [32, 13] by W [4, 13]");
  EXPECT_REFUSED(zeros({2, 3}) + zeros({4}), "add: shapes do not broadcast: [2, 3] and [4]");
  EXPECT_REFUSED(sum(zeros({2, 3}), 2), "sum: there is no axis 2 in [2, 3]");
  EXPECT_REFUSED(sum(zeros({2, 3}), {1, -1}), "given twice");
  EXPECT_REFUSED(reshape(zeros({2, 3}), {4, -1}), "the numbers of elements differ");
  EXPECT_REFUSED(slice(zeros({2, 3}), 1, 0, 4), "[0, 4) does not lie within axis 1");
  EXPECT_REFUSED(concat({zeros({2, 3}), zeros({3, 3})}, 1), "[2, 3] and [3, 3]");
  EXPECT_REFUSED(take(zeros({3}), tensor({0, 3}), 0), "index 3 in row 1");
  EXPECT_REFUSED(max(zeros({0, 3}), 0), "an empty axis");
  EXPECT_REFUSED(where(ones({2}), 1, 2), "must be boolean");
  EXPECT_REFUSED(exp(Tensor()), "holds nothing");
}

TEST(Shapes, ImpossibleSettingsAreNamed) {
  Rng rng{1};
  const Tensor image = zeros({1, 4, 3, 3});
  EXPECT_REFUSED(conv2d(image, zeros({1, 4, 5, 5})),
                 "conv2d: the kernel is larger than its input: it spans 5, but [1, 4, 3, 3] has 3");
  EXPECT_REFUSED(conv2d(image, zeros({1, 3, 1, 1})), "the channels of [1, 4, 3, 3] do not fit the weight [1, 3, 1, 1]");
  EXPECT_REFUSED(conv2d(image, zeros({1, 4, 1, 1}), {}, {.stride = 0}), "stride must be from 1");
  EXPECT_REFUSED(conv1d(image, zeros({1, 4, 1})), "needs [batch, channels, length]");
  EXPECT_REFUSED(max_pool2d(image, 2, {.padding = 2}), "more than half the kernel");
  EXPECT_REFUSED(nn::Conv2d(4, 6, 3, rng, {.groups = 4}), "groups = 4 must divide");
  EXPECT_REFUSED(nn::MultiheadAttention(10, 4, rng), "4 heads do not divide a width of 10");
  EXPECT_REFUSED(attention(zeros({2, 3}), zeros({2, 4}), zeros({2, 4})), "[2, 3], [2, 4] and [2, 4]");
  EXPECT_REFUSED(layer_norm(image, {4}), "the last axes of [1, 4, 3, 3] are not [4]");
  EXPECT_REFUSED(dropout(image, 1.5, rng), "p must be in [0, 1]");
  EXPECT_REFUSED(embedding(tensor({-1}), eye(2)), "index -1 in row 0");
  EXPECT_REFUSED(split(image, 3, 1), "does not divide into 3");
  EXPECT_REFUSED(einsum("ij,jk", eye(2), eye(3)), "j is 2 in one place and 3");
  EXPECT_REFUSED(einsum("ij->k", eye(2)), "is in no operand");
  EXPECT_REFUSED(clip(image, 1, 0), "the low bound 1");
}

TEST(LinearSystems, RefuseWhatHasNoAnswer) {
  EXPECT_REFUSED(solve(reshape(arange(1, 10, f64) / 10, {3, 3}), ones({3})), "[3, 3] is singular");
  EXPECT_TRUE(near(solve(tensor({1e-20, 0.0, 0.0, 1e20}, {2, 2}), tensor({1e-20, 2e20})), {1, 2}));
  EXPECT_REFUSED(cholesky(tensor({1.0, 2.0, 2.0, 1.0}, {2, 2})), "not positive definite");
  EXPECT_REFUSED(cholesky(tensor({1.0, 0.5, 0.0, 1.0}, {2, 2})), "not symmetric");
  Rng rng{1};
  const Tensor a = randn({20, 20}, rng, f64), b = randn({20, 3}, rng, f64), gram = matmul(a, transpose(a));
  EXPECT_TRUE(near(matmul(a, solve(a, b)), b, 1e-12));
  EXPECT_TRUE(near(matmul(cholesky(gram), transpose(cholesky(gram))), gram, 1e-14));
}

TEST(Dropout, DropsItsShareAndDrawsANewMaskEachTime) {
  Rng rng{1};
  const Tensor kept = dropout(ones({100'000}), 0.25, rng);
  EXPECT_NEAR(mean(kept == 0).item(), 0.25, 0.005);
  EXPECT_NEAR(mean(kept).item(), 1, 0.007);
  EXPECT_FALSE(same_bits(kept, dropout(ones({100'000}), 0.25, rng)));
  EXPECT_TRUE(near(dropout(ones({2}), 1, rng), {0, 0}));
}

TEST(Shapes, LossesNeverBroadcast) {
  for (const auto loss : {squared_loss, mse_loss, l1_loss})
    EXPECT_REFUSED(loss(zeros({5, 1}), zeros({5}), {}), "prediction [5, 1] against target [5]");
  EXPECT_REFUSED(bce_with_logits(zeros({5, 1}), zeros({5})), "prediction [5, 1] against target [5]");
  EXPECT_REFUSED(cross_entropy(zeros({2, 3}), tensor({0, 3})), "label 3 in row 1");
  EXPECT_REFUSED(cross_entropy(zeros({2, 3}), tensor({-1, 0})), "label -1 in row 0");
}

TEST(Shapes, EmptyProductsAreCheckedAndZero) {
  EXPECT_TRUE(same_bits(matmul(zeros({2, 0}), zeros({0, 3})), zeros({2, 3})));
  EXPECT_REFUSED(matmul(zeros({0, 4}), zeros({5, 3})), "inner sizes differ");
}

TEST(Shapes, NormalisingNoFeaturesHasEmptyGradients) {
  const Tensor x = variable(zeros({3, 0}));
  const Tensor weight = variable(zeros({0}));
  for (const Tensor& y : {layer_norm(x, {0}, weight, weight), rms_norm(x, {0}, weight),
                          group_norm(x, 1, weight, weight), batch_norm(x, {}, {}, weight, weight)}) {
    const Gradients gradients = sum(y).backward();
    EXPECT_EQ(gradients[x].shape(), x.shape());
    EXPECT_EQ(gradients[weight].shape(), weight.shape());
  }
}

TEST(Shapes, OneAxisInBracesIsNotTakenForDegreesOfFreedom) {
  const Tensor x = tensor({1.0, 3.0, 2.0, 8.0}, {2, 2});
  EXPECT_TRUE(near(var(x, {1}), {1, 9}));
  EXPECT_TRUE(near(pullback::std(x, {1}), {1, 3}));
}

TEST(Shapes, OverflowIsRefused) {
  const std::int64_t large = std::int64_t{1} << 32;
  EXPECT_REFUSED(zeros({large, large}), "overflows");
  EXPECT_REFUSED(broadcast_to(zeros({1}), {large, 1}) + broadcast_to(zeros({1}), {large}), "overflows");
  EXPECT_REFUSED(zeros({-1}), "negative");
}

TEST(Creation, MakesRangesAndIdentities) {
  EXPECT_TRUE(same_bits(arange(5, 0, -2), tensor({5, 3, 1})));
  EXPECT_TRUE(same_bits(linspace(0, 1, 3), floats({0, 0.5, 1})));
  EXPECT_TRUE(near(eye(2), {1, 0, 0, 1}));
  EXPECT_TRUE(near(tensor({1, 2, 3, 4, 5, 6}, {2, 3}, {.column_major = true}), {1, 3, 5, 2, 4, 6}));
  EXPECT_REFUSED(tensor({1, 2, 3}, {2, 2}), "3 values do not fill the shape [2, 2]");
}

TEST(Random, DrawsHaveTheirMomentsAndFollowTheSeed) {
  Rng rng{3}, twin{3};
  const Tensor normal = randn({100'000}, rng, f64);
  EXPECT_TRUE(same_bits(normal, randn({100'000}, twin, f64)));
  EXPECT_NEAR(mean(normal).item(), 0, 0.015);
  EXPECT_NEAR(mean(square(normal)).item(), 1, 0.02);
  EXPECT_NEAR(mean(rand({100'000}, rng)).item(), 0.5, 0.005);
  EXPECT_NE(rng.split(0)(), rng.split(1)());
  EXPECT_THAT(randperm(5, rng).to_vector<int>(), testing::UnorderedElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(randint(-1, 1, {50}, rng).to_vector<int>(),
              AllOf(testing::Each(testing::AnyOf(-1, 0)), testing::Contains(-1), testing::Contains(0)));
}

}  // namespace
}  // namespace pullback::test
