#include <numeric>
#include <pullback/real.hpp>
#include <random>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

Values counting(std::size_t count) {
  Values x;
  for (std::size_t i = 0; i < count; ++i) x.push_back(0.5 + 0.01 * static_cast<double>(i));
  return x;
}

const auto rosenbrock = []<class T>(std::span<const T> x) {
  T total = 0;
  for (std::size_t i = 0; i + 1 < x.size(); ++i) total += 100 * square(x[i + 1] - x[i] * x[i]) + square(1 - x[i]);
  return total;
};

TEST(RealJacobian, IsRightInEitherDirection) {
  for (const int rows : {0, 1, 3, 11, 20}) {
    for (const int columns : {0, 1, 4, 9}) {
      // yᵢ = Σⱼ xⱼ^(i + 1) / (j + 1)
      const auto some_powers = []<class T>(std::span<const T> x, int count) {
        std::vector<T> y(count);
        for (std::size_t i = 0, n = x.size(); i < y.size() * n; ++i) y[i / n] += pow(x[i % n], i / n + 1) / (i % n + 1);
        return y;
      };
      const auto powers = [&](std::span<const Real> x) { return some_powers(x, rows); };
      const Values x = counting(columns);
      Values expected;
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < columns; ++j) expected.push_back((i + 1) * std::pow(x[j], i) / (j + 1));
      }
      EXPECT_EQ(real::jacobian(powers, x).shape(), Shape({rows, columns}));
      EXPECT_TRUE(near(real::jacobian(powers, x), expected, 1e-14));
      EXPECT_TRUE(near(real::sparse_jacobian(powers, x).dense(), expected, 1e-14));
      const auto fast = real::jit(some_powers);
      fast.jacobian(Values(columns), rows);
      EXPECT_TRUE(near(fast.jacobian(x, rows), expected, 1e-14));
    }
  }
}

TEST(RealJacobian, KeepsAnInfiniteSlopeToItsOwnEntry) {
  const auto tall = [](std::span<const Real> x) { return std::array<Real, 4>{sqrt(x[0]), x[1], x[1], 7}; };
  const auto wide = [](std::span<const Real> x) { return std::array<Real, 2>{sqrt(x[0]), x[1]}; };
  EXPECT_TRUE(near(real::jacobian(tall, Values{0, 1}), {infinity, 0, 0, 1, 0, 1, 0, 0}));
  EXPECT_TRUE(near(real::sparse_jacobian(tall, Values{0, 1}).dense(), {infinity, 0, 0, 1, 0, 1, 0, 0}));
  EXPECT_TRUE(near(real::jacobian(wide, Values{0, 1}), {infinity, 0, 0, 1}));
}

TEST(RealHessian, OfRosenbrocksFunctionHasThreeBandsAndTakesThreePasses) {
  constexpr std::size_t n = 50;
  const Values x = counting(n);
  Values expected(n * n);
  for (std::size_t i = 0; i + 1 < n; ++i) {
    expected[i * n + i] += 1200 * x[i] * x[i] - 400 * x[i + 1] + 2;
    expected[i * n + i + 1] = expected[(i + 1) * n + i] = -400 * x[i];
    expected[(i + 1) * n + i + 1] += 200;
  }
  EXPECT_TRUE(near(real::hessian(rosenbrock, x), expected, 1e-14));
  const real::SparseMatrix sparse = real::sparse_hessian(rosenbrock, x);
  EXPECT_TRUE(near(sparse.dense(), expected, 1e-14));
  EXPECT_EQ(sparse.values.size(), 3 * n - 2);
  EXPECT_EQ(sparse.passes, 3);
  const auto fast = real::jit(rosenbrock);
  EXPECT_EQ(fast.sparse_hessian(Values(n, 1.0)).column_indices, sparse.column_indices);
  EXPECT_TRUE(near(fast.hessian(x), expected, 1e-14));
  EXPECT_TRUE(near(real::hvp(rosenbrock, x, x), matmul(tensor(expected, {n, n}), tensor(x)), 1e-14));
}

TEST(RealHessian, WithOneFullRowAndColumnTakesFewPasses) {
  const auto arrow = []<class T>(std::span<const T> x) {
    T total = 0;
    for (const T& other : x.subspan(1)) total += x[0] * other * other;
    return total;
  };
  const Values x = counting(200);
  const real::SparseMatrix sparse = real::sparse_hessian(arrow, x);
  EXPECT_EQ(sparse.passes, 3);
  EXPECT_EQ(sparse.values.size(), 3 * 199);
  const Tensor all = sparse.dense();
  for (int i = 1; i < 200; ++i)
    EXPECT_EQ((Values{all.at({0, i}), all.at({i, 0}), all.at({i, i})}), (Values{2 * x[i], 2 * x[i], 2 * x[0]}));
}

TEST(RealSparseJacobian, KeepsAnEntryThatOnlyHappensToBeZero) {
  const auto g = [](std::span<const Real> x) { return std::vector<Real>{x[0] * x[1], 0 * x[0] + x[2]}; };
  const real::SparseMatrix sparse = real::sparse_jacobian(g, Values{2, 0, 1});
  EXPECT_THAT(sparse.row_starts, testing::ElementsAre(0, 2, 3));
  EXPECT_THAT(sparse.column_indices, testing::ElementsAre(0, 1, 2));
  EXPECT_THAT(sparse.values, testing::ElementsAre(0, 2, 1));
}

TEST(RealSparseJacobian, IsRightWhereAllRowsShareALongCalculation) {
  for (const std::size_t shared : {40U, 150U}) {
    // yᵢ = xᵢ s for each input past the shared ones, where s counts each shared one 7 times.
    const auto g = [&](std::span<const Real> x) {
      Real total = 0;
      for (std::size_t k = 0; k < 7 * shared; ++k) total += x[k % shared];
      std::vector<Real> y;
      for (const Real& own : x.subspan(shared)) y.emplace_back(own * total);
      return y;
    };
    const Values x = counting(shared + 400);
    const real::SparseMatrix sparse = real::sparse_jacobian(g, x);
    Values expected;
    std::vector<std::int64_t> columns;
    for (std::size_t own = shared; own < x.size(); ++own) {
      expected.insert(expected.end(), shared, 7 * x[own]);
      expected.push_back(7 * std::accumulate(x.data(), x.data() + shared, 0.0));
      for (std::size_t j = 0; j <= shared; ++j) columns.push_back(static_cast<std::int64_t>(j < shared ? j : own));
    }
    EXPECT_EQ(sparse.column_indices, columns);
    EXPECT_TRUE(near(tensor(sparse.values), expected, 1e-13));
    EXPECT_EQ(sparse.passes, shared + 1);
  }
}

TEST(RealSparseJacobian, AgreesWithForwardModeOnRandomPatterns) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    const auto g = [&]<class T>(std::span<const T> x) {
      std::mt19937 random(seed);
      std::vector<T> all(x.begin(), x.end());
      for (unsigned i = 0; i < 40 + 40 * seed; ++i) {
        const T a = all[random() % all.size()], b = all[all.size() - 1 - random() % 8];
        all.push_back(random() % 3 == 0 ? T(sin(a)) : T(0.5 * a * b + 0.3 * a));
      }
      return std::vector<T>(all.end() - 40, all.end());
    };
    const Values x = counting(70);
    const Tensor columns = transpose(real::sparse_jacobian(g, x).dense());
    for (int j = 0; j < 70; ++j) {
      Values direction(70);
      direction[j] = 1;
      EXPECT_TRUE(near(columns[j], real::jvp(g, x, direction).tangents, 1e-12)) << seed;
    }
  }
}

TEST(RealForSolvers, GiveValuesWithAJacobian) {
  const auto g = []<class T>(std::span<const T> p) { return std::array<T, 3>{p[0] * p[1], 7, sqrt(p[1])}; };
  const auto fast = real::jit(g);
  // At the second point a slope is not finite, so the tape answers for the jitted function too.
  for (const double b : {4, 0}) {
    const Values x{3, b}, outputs{3 * b, 7, std::sqrt(b)}, slopes{b, 3, 0, 0, 0, 0.5 / std::sqrt(b)};
    for (const bool is_jitted : {false, true}) {
      Values values(3, -1), rows(6, -1), again(3, -1);
      is_jitted ? fast.values_and_jacobian(x, values, rows) : real::values_and_jacobian(g, x, values, rows);
      EXPECT_EQ(values, outputs);
      EXPECT_EQ(rows, slopes);
      const real::SparseMatrix sparse =
          is_jitted ? fast.values_and_sparse_jacobian(x, again) : real::values_and_sparse_jacobian(g, x, again);
      EXPECT_EQ(again, outputs);
      EXPECT_TRUE(near(sparse.dense(), slopes));
    }
    Values three(3), five(5);
    EXPECT_REFUSED(fast.values_and_jacobian(x, three, five), "the Jacobian has 6 elements, but the room for it has 5");
    EXPECT_REFUSED(fast.values_and_sparse_jacobian(x, five), "result has 3 elements");
  }
}

TEST(RealForSolvers, GetValuesAndTheSamePatternFromCodeThatHadNoValues) {
  const auto fast = real::jit([]<class T>(std::span<const T> p) {
    return std::vector<T>{p[0] * p[0], p[0] > 0 ? T(p[1] * p[2]) : T(p[2])};
  });
  const real::SparseMatrix first = fast.sparse_jacobian(Values{1, 2, 3});
  Values values(2);
  for (int call = 0; call < 2; ++call) {
    const real::SparseMatrix later = fast.values_and_sparse_jacobian(Values{-2, 5, 7}, values);
    EXPECT_EQ(values, (Values{4, 7}));
    EXPECT_EQ(later.column_indices, first.column_indices);
    EXPECT_EQ(later.values, (Values{-4, 0, 1}));
  }
  EXPECT_EQ(fast.sparse_jacobian(Values{-1, 2, 3}).values, (Values{-2, 0, 1}));
}

TEST(RealForSolvers, KeepOneTriangleInAFixedPattern) {
  const auto f = []<class T>(std::span<const T> p) { return p[0] * p[0] * p[0] + (p[0] > 0 ? T(p[1] * p[2]) : T(0)); };
  const real::SparseMatrix wide = real::sparse_hessian(f, Values{1, 2, 3}).lower_triangle();
  const real::SparseMatrix narrow = real::sparse_hessian(f, Values{-1, 2, 3}).lower_triangle();
  EXPECT_TRUE(near(wide.dense(), {6, 0, 0, 0, 0, 0, 0, 1, 0}));
  Values values(2, 9);
  narrow.write_values(wide, values);
  EXPECT_EQ(values, (Values{-6, 0}));
  EXPECT_REFUSED(wide.write_values(narrow, std::span(values).first(1)), "row 2 and column 1");
}

TEST(RealHessian, AgreesWithATracedReversePassOnRandomPrograms) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const auto f = [&]<class T>(std::span<const T> x) {
      std::mt19937 random(seed);
      std::vector<T> all(x.begin(), x.end());
      all.insert(all.end(), {T(0), T(2)});
      for (int i = 0; i < 12; ++i) {
        const T a = all[random() % all.size()], b = all[random() % all.size()], c = all.back();
        const std::array<T, 8> choices{a * b,       a - b,         a / (2 + sin(b)), std::max(a, b),
                                       relu(a) * b, lerp(a, b, c), sqrt(abs(a)) * b, a + a};
        all.push_back(choices.at(random() % choices.size()));
      }
      return T(all.back() * all[all.size() - 2] + all[all.size() - 3]);
    };
    // A function with two outputs is differentiated within its trace.
    const auto by_trace = [&]<class T>(std::span<const T> x) {
      return real::jacobian([&](auto at) { return std::array{f(at), at[0]}; }, x)[0];
    };
    const Values x{0.7, -1.3, 0};
    const real::SparseMatrix expected = real::sparse_jacobian(by_trace, x);
    EXPECT_TRUE(near(real::hessian(f, x), expected.dense(), 1e-12)) << seed;
    EXPECT_TRUE(near(real::sparse_hessian(f, x).dense(), expected.dense(), 1e-12)) << seed;
    EXPECT_TRUE(near(real::hvp(f, x, Values{1, 2, 3}), real::jvp(by_trace, x, Values{1, 2, 3}).tangents, 1e-12))
        << seed;
  }
}

}  // namespace
}  // namespace pullback::test
