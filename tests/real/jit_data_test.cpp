// What `real::jit` keeps the same from call to call, and what it must see change.
#include <pullback/eigen.hpp>

#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

using testing::ElementsAre;

TEST(RealJitPattern, IsTheSameWhereTheTapeAnswers) {
  on_every_simd_target([] {
    for (const double first : {1.0, 0.0}) {
      const auto fast = real::jit([]<class T>(std::span<const T> x) {
        return std::vector<T>{sqrt(x[0]), std::max(x[1], x[2])};
      });
      for (const double at : {first, 1 - first, first}) {
        const real::SparseMatrix rows = fast.sparse_jacobian(Values{at, 1, 2});
        EXPECT_THAT(rows.row_starts, ElementsAre(0, 1, 3));
        EXPECT_THAT(rows.column_indices, ElementsAre(0, 1, 2));
        EXPECT_THAT(rows.values, ElementsAre(at == 0 ? infinity : 0.5, 0, 1));
      }
    }
  });
}

TEST(RealJitPattern, OfAHessianIsTheSameForAnyTensorsAndPastTheCache) {
  on_every_simd_target([] {
    const auto fast = real::jit([](auto x, auto weight, int shift) {
      return weight[0] * x[0] * x[1] + relu(x[2]) * x[2] + sqrt(x[3]) + shift;
    });
    for (int shift = 0; shift < 12; ++shift) {
      const real::SparseMatrix rows = fast.sparse_hessian(Values{1, 1, -1, 0}, zeros({1}), shift);
      EXPECT_THAT(rows.column_indices, ElementsAre(1, 0, 2, 3));
      EXPECT_THAT(rows.values, ElementsAre(0, 0, 0, -infinity));
    }
  });
}

TEST(RealJitPattern, GrowsOnceForANewBranchAndNeverShrinks) {
  on_every_simd_target([] {
    const auto fast =
        real::jit([]<class T>(std::span<const T> x) { return x[0] > 0 ? T(2 * x[1]) : std::max(x[2], x[3]); });
    EXPECT_THAT(fast.sparse_jacobian(Values{1, 0, 0, 0}).column_indices, ElementsAre(1));
    for (int call = 0; call < 200; ++call) {  // Enough for the new branch to get the code.
      const double odd = call % 2;
      EXPECT_THAT(fast.sparse_jacobian(Values{-1, 0, odd, 0.5}).values, ElementsAre(0, odd, 1 - odd));
    }
    EXPECT_THAT(fast.sparse_jacobian(Values{1, 0, 0, 0}).values, ElementsAre(2, 0, 0));
  });
}

template <class Base>
struct WithScale : Base {
  WithScale(const Base& base, double factor) : Base(base), scale(factor) {}
  double scale;
};

TEST(RealJitData, SeesAMemberThatAContainerOrMatrixAdds) {
  const auto fast = real::jit([](auto x, const auto& data) { return data.scale * data[0] * x[0]; });
  const auto nested = real::jit([](auto x, const std::vector<WithScale<Values>>& all) { return all[0].scale * x[0]; });
  for (const double scale : {1, 2, 2, 2, 2, 3}) {
    EXPECT_EQ(fast(Values{1}, WithScale<Values>({5}, scale)), 5 * scale);
    EXPECT_EQ(fast(Values{1}, WithScale<Eigen::VectorXd>(Eigen::VectorXd::Constant(1, 5), scale)), 5 * scale);
    EXPECT_EQ(nested(Values{1}, std::vector(1, WithScale<Values>({5}, scale))), scale);
  }
}

template <int order>
void expect_only_stored_entries_count() {
  constexpr int size = 3000;
  Eigen::SparseMatrix<double, order> matrix(size, size);
  matrix.reserve(Eigen::VectorXi::Ones(size));
  for (int i = 0; i < size; ++i) matrix.insert(i, i) = 1;
  const auto fast = real::jit([]<class T>(std::span<const T> x, const Eigen::SparseMatrix<double, order>& a) {
    return a.coeff(0, 0) * x[0] + a.coeff(0, 1) * x[1];
  });
  const Values x{1, 10};
  EXPECT_LT(peak_bytes_of([&] { EXPECT_EQ(fast(x, matrix), 1); }), 2'000'000);
  matrix.coeffRef(0, 0) = 2;
  EXPECT_EQ(fast(x, matrix), 2);
  matrix.coeffRef(0, 1) = 3;
  EXPECT_EQ(fast(x, matrix), 32);
}

TEST(RealJitData, ASparseMatrixCostsOnlyItsEntries) {
  expect_only_stored_entries_count<Eigen::ColMajor>();
  expect_only_stored_entries_count<Eigen::RowMajor>();
}

}  // namespace
}  // namespace pullback::test
