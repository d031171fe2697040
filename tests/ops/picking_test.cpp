// Picking, adding at indices, and drawing, at sizes that cross their kernels' blocks.
#include <algorithm>
#include <numeric>

#include "support/array.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

TEST(IndexAdd, IsExactAlongAnyAxisOnAnyThreads) {
  Rng rng{1};
  for (const Shape& shape : {Shape{1, 300, 40}, {3, 50, 9}, {70, 40, 1}, {2, 30, 3}}) {
    const std::int64_t count = 5000 / shape[0], inner = shape[2];
    // Half the indices are one and the same.
    const Tensor rows = randint(0, shape[1], {count}, rng) * randint(0, 2, {count}, rng),
                 each = randint(0, shape[1], {shape[0], count, inner}, rng);
    const Tensor x = randint(-9, 9, shape, rng), values = randint(-9, 9, each.shape(), rng);
    for (const bool by_rows : {true, false}) {
      const Tensor indices = by_rows ? broadcast_to(reshape(rows, {1, count, 1}), each.shape()) : each;
      const std::vector<std::int64_t> places = indices.to_vector<std::int64_t>();
      const Values terms = values.to_vector<double>(), table = x.to_vector<double>();
      Values sums = table, picked;
      for (std::int64_t i = 0; i < values.size(); ++i) {
        const std::int64_t at = (i / inner / count * shape[1] + places.data()[i]) * inner + i % inner;
        sums.data()[at] += terms.data()[i];
        picked.push_back(table.data()[at]);
      }
      for (const int count_of_threads : {1, 3}) {
        const ThreadCount scope(count_of_threads);
        for (const DType dtype : {f32, f64, i64}) {
          EXPECT_TRUE(near(
              by_rows ? index_add(x.to(dtype), 1, rows, values) : scatter_add(x.to(dtype), 1, each, values), sums));
          EXPECT_TRUE(near(gather(x.to(dtype), 1, indices), picked));
        }
      }
    }
  }
  EXPECT_REFUSED(index_add(ones({3, 2}), 0, tensor({3}), ones({1, 2})), "index 3 in row 0 is outside [-3, 3)");
  EXPECT_REFUSED(index_add(ones({3, 2}), 0, tensor({1}), ones({2})), "values [1, 2]");
}

TEST(IndexAdd, DoesNotStallOnOneRow) {
  const Tensor sums = index_add(zeros({1, 8}), 0, zeros({1'000'000}, i64), broadcast_to(full({}, 0.1), {1'000'000, 8}));
  EXPECT_TRUE(near(sums, Values(8, 100'000), 1e-5));
}

TEST(SliceScatter, WritesInPlaceOnlyWhatNothingElseSees) {
  Tensor cache = zeros({1000, 1000});
  EXPECT_LT(peak_bytes_of([&] { cache = slice_scatter(std::move(cache), ones({1000, 1}), 1, 5); }), 1'000'000);
  const Tensor column = slice(cache, 1, 5, 7);
  cache = slice_scatter(std::move(cache), full({1000, 1}, 2), 1, 6);
  EXPECT_EQ(sum(column).item(), 1000);
  const Tensor copy = cache;
  cache = slice_scatter(std::move(cache), full({1, 1000}, 7), 0, -1);
  EXPECT_EQ(sum(copy).item(), 3000);
  EXPECT_EQ(sum(cache).item(), 9997);

  Tensor saved = ones({100});
  const Tensor w = variable(ones({100})), loss = sum(saved * w);
  saved = slice_scatter(std::move(saved), zeros({100}), 0, 0);
  EXPECT_EQ(sum(loss.backward()[w]).item(), 100);
  EXPECT_REFUSED(slice_scatter(ones({3}), ones({2}), 0, 2), "does not fit");
  EXPECT_REFUSED(slice_scatter(ones({3}, i64), full({1}, 0.5), 0, 0), "would lose digits");
}

TEST(TopK, IsTheStartOfAStableSortWithNanFirst) {
  Rng rng{1};
  const Values values = randint(0, 50, {500}, rng).to_vector<double>();
  for (const bool largest : {true, false}) {
    std::vector<std::size_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return largest ? -values[i] : values[i]; });
    for (const std::int64_t count : {0, 1, 7, 300, 500})
      EXPECT_TRUE(same_bits(topk(tensor(values), count, 0, largest).indices, slice(tensor(order), 0, 0, count)));
  }
  const Tensor x = floats({1, not_a_number, infinity, 0});
  EXPECT_TRUE(near(topk(x, 4).indices, {1, 2, 0, 3}));
  EXPECT_TRUE(near(topk(x, 4, 0, false).indices, {3, 0, 2, 1}));
  EXPECT_REFUSED(topk(x, 5), "cannot pick 5");
}

TEST(Multinomial, DrawsInProportion) {
  Rng rng{1};
  const Tensor weights = broadcast_to(floats({0, 1, 3, 0, 4, 0}), {20'000, 6});
  const auto shares = [](const Tensor& drawn) { return mean(one_hot(reshape(drawn, {-1}), 6), 0); };
  EXPECT_TRUE(near(shares(multinomial(weights, 1, rng)), {0, 0.125, 0.375, 0, 0.5, 0}, 0.03));
  EXPECT_TRUE(near(shares(multinomial(weights, 4, rng, true)), {0, 0.125, 0.375, 0, 0.5, 0}, 0.03));
  // The second is drawn from what the first left.
  const Tensor second = slice(multinomial(weights, 2, rng), 1, 1, 2);
  EXPECT_TRUE(near(shares(second),
                   {0, 0.375 / 5 + 0.5 / 4, 0.125 * 3 / 7 + 0.5 * 3 / 4, 0, 0.125 * 4 / 7 + 0.375 * 4 / 5, 0}, 0.03));
  EXPECT_REFUSED(multinomial(weights, 4, rng), "3 weights above 0");
  EXPECT_REFUSED(multinomial(floats({1, -1}), 1, rng), "not negative");
  EXPECT_REFUSED(multinomial(floats({1, not_a_number}), 1, rng), "finite");
}

}  // namespace
}  // namespace pullback::test
