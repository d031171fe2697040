// Copies, pointwise ops and reductions of views, at sizes that cross their tiles and bands.
#include <numeric>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

/// A random view of the numbers from 0 on, and the values that it must have.
std::pair<Tensor, Values> numbered_view(Rng& rng, DType dtype) {
  std::vector<std::int64_t> extents(2 + rng() % 3), order(extents.size());
  for (std::int64_t left = 40'000; std::int64_t & extent : extents) {
    const std::uint64_t most = std::min<std::uint64_t>(left, rng() % 3 == 0 ? 6 : 250);
    extent = 1 + static_cast<std::int64_t>(rng() % most);
    left /= extent;
  }
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[rng() % i]);
  const std::int64_t size = std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
  Tensor view = permute(reshape(arange(size, dtype), extents), order);
  Values values{0};
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t extent = view.shape()[axis],
                       stride = std::accumulate(extents.begin() + order.data()[axis] + 1, extents.end(),
                                                std::int64_t{1}, std::multiplies());
    const std::uint64_t kind = extent < 3 ? 0 : rng() % 7;
    const Shape whole = view.shape();
    if (kind >= 4)
      view = kind == 6 ? broadcast_to(slice(view, axis, 1, 2), whole) : slice(view, axis, 1, extent, kind - 3);
    Values next;
    for (const double start : values) {
      for (std::int64_t i = 0; i < view.shape()[axis]; ++i)
        next.push_back(
            start + static_cast<double>(
                        stride * (kind < 4 ? i : 1 + i * (static_cast<std::int64_t>(kind) - 3) * (kind < 6 ? 1 : 0))));
    }
    values = next;
  }
  return {view, values};
}

/// By a plain loop.
Values sums_along(const Values& values, const Shape& shape, const std::vector<std::int64_t>& axes) {
  Values sums;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::size_t place = 0, count = 1, rest = i;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const auto extent = static_cast<std::size_t>(shape[axis]);
      if (std::ranges::count(axes, static_cast<std::int64_t>(axis)) == 0)
        place += rest % extent * std::exchange(count, count * extent);
      rest /= extent;
    }
    sums.resize(count);
    sums[place] += values[i];
  }
  return sums;
}

TEST(Views, AreReadInOrderAndReducedAlongAnyAxes) {
  const ThreadCount three(3);
  Rng rng{1};
  on_every_simd_target([&] {
    for (int trial = 0; trial < 60; ++trial) {
      const DType dtype = trial % 2 == 0 ? f32 : f64;
      const auto [view, values] = numbered_view(rng, dtype);
      SCOPED_TRACE(to_string(view.shape()));
      EXPECT_EQ(view.to_vector<double>(), values);
      EXPECT_EQ((view * 1).to_vector<double>(), values);
      EXPECT_EQ(compile([](const Tensor& x) { return x * 2 - x; }, {.least_elements = 0})(view).to_vector<double>(),
                values);
      const Tensor plain = tensor(values, view.shape());
      EXPECT_TRUE(near(concat({view, view}, trial % view.rank()), concat({plain, plain}, trial % view.rank()), 0));
      std::vector<std::int64_t> axes;
      for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (rng() % 2 == 0) axes.push_back(axis);
      }
      EXPECT_EQ(sum(view.to(i64), axes).to_vector<double>(), sums_along(values, view.shape(), axes));
      // Integers are exact, and their extremes take plain loops.
      EXPECT_TRUE(near(sum(view, axes), sum(plain.to(i64), axes), dtype == f32 ? 1e-6 : 0));
      EXPECT_TRUE(near(max(view, axes), max(plain.to(i64), axes), 0));
      EXPECT_TRUE(near(argmin(view, -2), argmin(plain.to(i64), -2), 0));
      EXPECT_TRUE(near(square(norm(view, axes)), sum(square(plain.to(i64)), axes), 1e-6));
    }
  });
}

// Equal terms round the same way at each step, so a long chain of them drifts.
TEST(Sums, RoundAsLittleOnNarrowVectorsAsOnWideOnes) {
  on_every_simd_target([] {
    for (const float term : {0.1F, 0.7F, 15641.3F})
      EXPECT_TRUE(near(sum(full({1024}, term, f32)), {1024.0 * term}, 1e-6));
  });
}

TEST(Views, GiveTheGradientsOfManySlicesInBands) {
  Rng rng{1};
  for (const Shape& shape : {Shape{9000, 3}, {3, 9000}, {150, 200}}) {
    const Tensor weights = randint(1, 9, shape, rng).to(f32);
    for (const int axis : {0, 1}) {
      const std::int64_t extent = shape[axis];
      const auto parts = [&](const Tensor& x) {
        return concat({slice(x, axis, 1, extent), slice(x, axis, 0, extent, 2), slice(x, axis, 0, 2)}, axis);
      };
      Values uses(static_cast<std::size_t>(extent));
      for (std::size_t i = 0; i < uses.size(); ++i) uses[i] = (i > 0 ? 1 : 0) + (i % 2 == 0 ? 1 : 0) + (i < 2 ? 1 : 0);
      const Tensor expected = weights * tensor(uses, axis == 0 ? Shape{extent, 1} : Shape{extent});
      EXPECT_TRUE(near(slope_of([&](const Tensor& x) { return parts(x) * parts(weights); }, ones(shape)), expected, 0));
    }
  }
}

}  // namespace
}  // namespace pullback::test
