// Gradients through Eigen's large products and solvers, each beside the same code in doubles.
#include <benchmark/benchmark.h>

#include <pullback/eigen.hpp>

#include "../resident_memory.hpp"

namespace bench {
namespace {

namespace real = pullback::real;

constexpr int order = 100;
constexpr int grid_side = 100;

template <class T>
Eigen::MatrixX<T> square_from(std::span<const T> x) {
  return real::as_vector(x).reshaped(order, order);
}

const auto product = []<class T>(std::span<const T> x) -> T {
  const Eigen::MatrixX<T> a = square_from(x);
  return Eigen::MatrixX<T>(a * a).squaredNorm();
};

const auto cholesky = []<class T>(std::span<const T> x) -> T {
  return Eigen::LLT<Eigen::MatrixX<T>>(square_from(x)).matrixLLT().diagonal().array().log().sum();
};

const auto eigenvectors = []<class T>(std::span<const T> x) -> T {
  return Eigen::SelfAdjointEigenSolver<Eigen::MatrixX<T>>(square_from(x)).eigenvectors().col(0).array().pow(4).sum();
};

/// Heat on a square grid, where each cell loses it at a rate of its own.
const auto sparse_solve = []<class T>(std::span<const T> x) -> T {
  const int cells = grid_side * grid_side;
  std::vector<Eigen::Triplet<T>> entries;
  for (int i = 0; i < cells; ++i) {
    entries.emplace_back(i, i, 4 + x[static_cast<std::size_t>(i)] * x[static_cast<std::size_t>(i)]);
    if (i % grid_side > 0) entries.emplace_back(i, i - 1, -1);
    if (i >= grid_side) entries.emplace_back(i, i - grid_side, -1);
  }
  Eigen::SparseMatrix<T> matrix(cells, cells);
  matrix.setFromTriplets(entries.begin(), entries.end());
  const Eigen::SimplicialLDLT<Eigen::SparseMatrix<T>> solver(matrix);
  return Eigen::VectorX<T>(solver.solve(Eigen::VectorX<T>::Ones(cells))).squaredNorm();
};

/// As a matrix, it is symmetric and positive definite.
std::vector<double> point() {
  std::vector<double> x;
  for (int i = 0; i < order; ++i) {
    for (int j = 0; j < order; ++j) x.push_back(std::sin(1.0 + i * j) + (i == j ? order : 0));
  }
  return x;
}

template <class Function>
void eigen_doubles(benchmark::State& state, Function f) {
  const std::vector<double> x = point();
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(f(std::span(x)));
}

template <class Function>
void eigen_gradient(benchmark::State& state, Function f) {
  const std::vector<double> x = point();
  std::vector<double> slope(x.size());
  const PeakGrowth growth;
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(real::gradient(f, x, slope));
  state.counters["peak_MB"] = growth.megabytes();
}

#define PULLBACK_BOTH(name)                                                    \
  BENCHMARK_CAPTURE(eigen_doubles, name, name)->Unit(benchmark::kMillisecond); \
  BENCHMARK_CAPTURE(eigen_gradient, name, name)->Unit(benchmark::kMillisecond)
PULLBACK_BOTH(product);
PULLBACK_BOTH(cholesky);
PULLBACK_BOTH(eigenvectors);
PULLBACK_BOTH(sparse_solve);
#undef PULLBACK_BOTH

}  // namespace
}  // namespace bench
