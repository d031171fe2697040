// Sorting at lengths that take each method, against the standard library.
#include <numeric>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

template <class T>
void expect_stable_order(const Tensor& x) {
  const std::vector<T> values = x.to_vector<T>();
  const auto is_less = [](T a, T b) { return a == a && !(b <= a); };
  for (const bool descending : {false, true}) {
    std::vector<std::int64_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
      return descending ? is_less(values.data()[j], values.data()[i]) : is_less(values.data()[i], values.data()[j]);
    });
    EXPECT_TRUE(same_bits(argsort(x, 0, descending), tensor(order))) << x.size();
    order.resize(order.size() / 3);
    EXPECT_TRUE(same_bits(topk(x, order.size(), 0, descending).indices, tensor(order))) << x.size();
  }
}

void expect_stable_orders(const std::vector<std::int64_t>& lengths) {
  Rng rng{1};
  const Tensor special = tensor({0.0, -0.0, infinity, -infinity, not_a_number, -not_a_number, 5e-324, -1e308});
  for (const std::int64_t length : lengths) {
    const Tensor spread = randn({length}, rng, f64);
    const Tensor close = 1 + round(20 * spread) * 1e-15;
    const Tensor mixed = where(spread > 1, special[randint(0, 8, {length}, rng)], where(spread > -1, close, spread));
    for (const Tensor& x : {spread, close, mixed}) expect_stable_order<double>(x);
    expect_stable_order<float>(mixed.to(f32));
    const Tensor whole = randint(-50, 50, {length}, rng);
    expect_stable_order<std::int64_t>(whole);
    expect_stable_order<std::int64_t>(concat({whole, tensor({INT64_MAX, INT64_MIN})}, 0));
    EXPECT_TRUE(same_bits(argsort(whole > 0), argsort((whole > 0).to(i64))));
  }
}

TEST(Sort, IsStableForCloseEqualAndSpecialValues) {
  const ThreadCount threads(5);
  expect_stable_orders({257, 5000, 70'000});
}

TEST(Sort, IsStableInShortRowsOnEveryTarget) {
  on_every_simd_target([] { expect_stable_orders({3, 4, 8, 9, 12, 13, 17, 24, 25, 27, 28, 48, 49, 94, 96, 97}); });
}

}  // namespace
}  // namespace pullback::test
