#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

struct Sizes {
  std::int64_t rows, depth, columns;
};

// Small whole numbers, so that every order of summation gives the exact product.
void expect_exact_products(const Sizes& sizes, Rng& rng) {
  const auto [rows, depth, columns] = sizes;
  SCOPED_TRACE(to_string(Shape{rows, depth, columns}));
  const Tensor a = randint(-3, 4, {rows, depth}, rng), b = randint(-3, 4, {depth, columns}, rng);
  const std::vector<int> left = a.to_vector<int>(), right = b.to_vector<int>();
  std::vector<int> product(static_cast<std::size_t>(rows * columns));
  for (std::int64_t i = 0; i < rows * depth; ++i) {
    int* sums = product.data() + i / depth * columns;
    const int* line = right.data() + i % depth * columns;
    const int factor = left[static_cast<std::size_t>(i)];
    for (std::int64_t j = 0; j < columns; ++j) sums[j] += factor * line[j];
  }
  const Tensor expected = tensor(product, {rows, columns});
  const auto laid_out = [](const Tensor& x, bool by_columns) { return by_columns ? transpose(transpose(x) + 0) : x; };
  on_every_simd_target([&] {
    for (const DType dtype : {f32, f64}) {
      for (const int flips : {0, 1, 2, 3}) {
        const Tensor result = matmul(laid_out(a.to(dtype), flips % 2 == 1), laid_out(b.to(dtype), flips / 2 == 1));
        ASSERT_EQ(sum(result != expected).item(), 0) << dtype << " layout " << flips;
      }
    }
  });
}

TEST(MatmulKernel, IsExactAroundEveryTileEdge) {
  Rng rng{1};
  for (const std::int64_t rows : {1, 2, 5, 7, 17}) {
    for (const std::int64_t depth : {1, 3, 33, 70}) {
      for (const std::int64_t columns : {1, 3, 8, 10, 17, 47, 64, 67})
        expect_exact_products({rows, depth, columns}, rng);
    }
  }
}

TEST(MatmulKernel, IsExactAcrossCacheBlocksAndThreads) {
  Rng rng{2};
  for (const Sizes& sizes : {Sizes{130, 530, 270},
                             {300, 129, 65},
                             {1, 800, 300},
                             {700, 300, 1},
                             {13, 9000, 4},
                             {150, 4500, 20},
                             {500, 300, 10},
                             {5, 333, 203},
                             {11, 600, 37},
                             {1, 5003, 1},
                             {300, 1, 1},
                             {1, 1, 9001},
                             {2, 131, 4500},
                             {60, 1100, 300}}) {
    expect_exact_products(sizes, rng);
  }
}

}  // namespace
}  // namespace pullback::test
