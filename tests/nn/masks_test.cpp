// What attention's masks mean, and that a hidden key is as good as absent.
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

class Masks : public testing::Test {
 protected:
  Rng rng{1};
  // The batch, the heads and the length are all 2, so that no shape tells one from another.
  const nn::MultiheadAttention layer{4, 2, rng, {.batch_first = true, .dtype = f64}};
  const Tensor x = randn({2, 2, 4}, rng, f64);
  const Tensor future = tensor({false, true, false, false}, {2, 2});
};

TEST_F(Masks, ALayerTakesABooleanOneOnlyUnderANameThatStatesItsSense) {
  EXPECT_REFUSED(layer(x, x, x, {.mask = future}), "Pass it as .hidden");
  const Tensor causal = layer(x, x, x, {.causal = true});
  EXPECT_TRUE(near(layer(x, x, x, {.hidden = future}), causal, 1e-14));
  EXPECT_TRUE(near(layer(x, x, x, {.visible = !future}), causal, 1e-14));
  EXPECT_TRUE(near(layer(x, x, x, {.mask = where(future, -infinity, 0)}), causal, 1e-14));
  const nn::TransformerBlock block(4, 2, rng, {.feed_forward = 3, .dropout = 0, .dtype = f64});
  EXPECT_REFUSED(block(x, future), "Pass it as .hidden");
  EXPECT_TRUE(near(block(x, {.hidden = future}), block(x, where(future, -infinity, 0)), 1e-14));
}

TEST_F(Masks, GoBySample) {
  const Tensor first = slice(x, 0, 0, 1), short_keys = slice(first, 1, 0, 1);
  const Tensor expected = concat({layer(first, short_keys, short_keys), layer(slice(x, 0, 1, 2))}, 0);
  const Tensor by_sample = broadcast_to(reshape(future, {2, 1, 2}), {2, 2, 2});
  EXPECT_TRUE(near(layer(x, x, x, {.key_padding = future}), expected, 1e-14));
  EXPECT_TRUE(near(layer(x, x, x, {.hidden = by_sample}), expected, 1e-14));
  EXPECT_REFUSED(layer(x, x, x, {.mask = where(by_sample, -infinity, 0)}), "could be the batch or the heads");
  EXPECT_REFUSED(layer(x, x, x, {.key_padding = by_sample}), "must be [batch, keys]");
}

/// The result and the gradients of q, k and v, then those of a function of the gradients.
Tensors attended(const Tensors& values, const AttentionOptions& options, std::int64_t queries, std::int64_t keys) {
  const Tensors x{variable(values[0]), variable(values[1]), variable(values[2])};
  Tensors all{slice(attention(x[0], x[1], x[2], options), 0, 0, queries)};
  const Tensors first = grad(sum(sin(all[0])), x), second = grad(sum(square(slice(first[0], 0, 0, queries))), x);
  for (const Tensors& order : {first, second}) {
    for (std::size_t i = 0; i < 3; ++i) all.push_back(slice(order[i], 0, 0, i == 0 ? queries : keys));
  }
  return all;
}

TEST_F(Masks, AHiddenKeyCountsForNothingWhateverItHolds) {
  const Tensors clean{randn({70, 3}, rng), randn({70, 3}, rng), randn({70, 2}, rng)};
  const Tensor is_real = reshape(arange(71) < 70, {1, 71});
  for (const double junk : {not_a_number, 1e38, infinity}) {
    const auto spoilt = [&](const Tensor& t) { return pad(t, {{0, 1}, {0, 0}}, junk); };
    const Tensors keys{clean[0], spoilt(clean[1]), spoilt(clean[2])}, all{spoilt(clean[0]), keys[1], keys[2]};
    const auto expect_same = [&](const Tensors& found, const Tensors& expected) {
      for (std::size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(near(found[i], expected[i], 1e-4)) << junk << " in " << i;
    };
    expect_same(attended(keys, {.mask = is_real}, 70, 70), attended(clean, {}, 70, 70));
    expect_same(attended(keys, {.mask = variable(zeros({71})), .visible = is_real}, 70, 70),
                attended(clean, {}, 70, 70));
    expect_same(attended(all, {.causal = true}, 70, 70), attended(clean, {.causal = true}, 70, 70));
  }
}

TEST_F(Masks, DropoutOnTheWeightsIsThatOfThePlainFormula) {
  const nn::MultiheadAttention dropping(4, 1, rng, {.dropout = 0.3, .bias = false, .batch_first = true, .dtype = f64});
  const Tensor h = variable(randn({2, 70, 4}, rng, f64));
  const nn::MultiheadAttention twin = dropping.clone();
  Rng draws = twin.named_generators()[0].second.next();
  const Tensors qkv = split(matmul(h, transpose(twin.in_proj_weight)), 3, -1);
  const Tensor scores =
      where(reshape(arange(70), {70, 1}) >= arange(70), matmul(qkv[0], transpose(qkv[1])) / 2, -infinity);
  Tensor expected = twin.out_proj(matmul(dropout(softmax(scores, -1), 0.3, draws), qkv[2]));
  Tensor found = dropping(h, h, h, {.causal = true});
  for (int order = 0; order < 3; ++order) {
    EXPECT_TRUE(near(found, expected, 1e-12)) << order;
    found = grad(sum(sin(found)), h);
    expected = grad(sum(sin(expected)), h);
  }
}

TEST_F(Masks, DropoutKeepsMemoryInLineWithTheLength) {
  const nn::TransformerBlock block(8, 2, rng, {.feed_forward = 8});
  const auto peak_at = [&](std::int64_t length) {
    const Tensor h = randn({length, 1, 8}, rng);
    return peak_bytes_of([&] { static_cast<void>(sum(block(h)).backward()); });
  };
  const ThreadCount one(1);
  EXPECT_LT(peak_at(1600), 5 * peak_at(400));
}

}  // namespace
}  // namespace pullback::test
