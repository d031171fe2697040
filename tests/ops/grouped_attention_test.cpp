// Attention whose heads share keys and values, against the same with a copy of those for each head.
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

void expect_as_with_copies(const Tensors& x, AttentionOptions options) {
  const auto copied = [&](const Tensor& shared) { return repeat(shared, x[0].shape()[-3] / shared.shape()[-3], -3); };
  const Tensor expected = attention(x[0], copied(x[1]), copied(x[2]), options);
  options.grouped = true;
  const Tensor found = attention(x[0], x[1], x[2], options);
  EXPECT_TRUE(near(found, expected, 1e-13));
  const Tensors slopes = grad(probe(found), x);
  const Tensors expected_slopes = grad(probe(expected), x);
  for (std::size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(near(slopes[i], expected_slopes[i], 1e-12));
}

TEST(GroupedAttention, IsAsIfEachHeadHadItsOwnCopy) {
  Rng rng{1};
  const auto drawn = [&](const Shape& shape) { return variable(randn(shape, rng, f64)); };
  for (const std::int64_t queries : {1, 3, 64}) {
    for (const auto& [key_heads, value_heads] : {std::pair{2, 2}, {1, 1}, {3, 1}, {2, 3}}) {
      SCOPED_TRACE(testing::Message() << queries << " queries, heads " << key_heads << " and " << value_heads);
      const std::int64_t keys = queries + 2;
      const Tensors x{drawn({2, 6, queries, 3}), drawn({2, key_heads, keys, 3}), drawn({value_heads, keys, 2})};
      expect_as_with_copies(x, {});
      expect_as_with_copies(x, {.causal = true});
      for (const Shape& shape : {Shape{keys}, {queries, keys}, {6, 1, keys}, {2, 1, 1, keys}, {2, 6, queries, 1}}) {
        AttentionOptions options;
        options.mask = randn(shape, rng, f64);
        expect_as_with_copies(x, options);
        options.causal_from_end = true;
        expect_as_with_copies(x, options);
      }
    }
  }
}

TEST(GroupedAttention, CopiesNoCache) {
  const Tensor cache = narrow(ones({1, 2, 600, 8}), 2, 0, 500);
  for (const std::int64_t queries : {1, 4, 64}) {
    const Tensor q = ones({1, 8, queries, 8});
    AttentionOptions options;
    options.causal_from_end = true;
    options.grouped = true;
    int readers = 0;
    for (const Profile::Event& event : profile([&] { attention(q, cache, cache, options); }, 1).events) {
      if (event.inputs.find("500, 8]") == std::string::npos) continue;
      ++readers;
      EXPECT_TRUE(event.op == "attention" || event.bytes == 0) << event.op;
    }
    EXPECT_GT(readers, 0);
  }
}

}  // namespace
}  // namespace pullback::test
