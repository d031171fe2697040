/// @file
/// What stands in for one of Eigen's sparse or iterative solvers. Not for users.
///
/// The same solver runs on the values. A solution is one call, whose derivative is another solution with the same
/// factors.
#pragma once

#include <pullback/real/eigen/passing.hpp>
#include <pullback/real/eigen/sparse_triangles.hpp>
#include <pullback/real/known_factors.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

template <class Solver>
concept Iterative = requires(Solver solver) {
  solver.tolerance();
};

/// A matrix of doubles with its solver.
template <class Solver, bool is_symmetric>
class SystemWith final : public LinearSystem {
 public:
  template <class Given>
  SystemWith(const Eigen::SparseMatrixBase<Given>& values, const std::function<void(Solver&)>& set_up)
      : values_(values.derived()), set_up_(set_up) {
    order = static_cast<std::size_t>(values_.rows());
    rows.assign(values_.innerIndexPtr(), values_.innerIndexPtr() + values_.nonZeros());
    for (std::int32_t j = 0; j < values_.cols(); ++j)
      columns.resize(static_cast<std::size_t>(values_.outerIndexPtr()[j + 1]), j);
    set_up(solver);
    solver.compute(values_);
    is_factorised = solver.info() == Eigen::Success;
  }

  void solve(std::span<const double> b, std::span<double> x, bool is_transposed) const override {
    const Eigen::Map<const Eigen::VectorXd> side(b.data(), values_.rows());
    Eigen::Map<Eigen::VectorXd> solution(x.data(), values_.rows());
    if constexpr (!is_symmetric) {
      if (is_transposed) return solve_transposed(b, x);
    }
    solution = solver.solve(side);
    if constexpr (Iterative<Solver>) {
      if ((values_ * solution - side).norm() <= std::max(16 * solver.tolerance(), 1e-7) * side.norm() ||
          !side.allFinite())
        return;
      throw Error(
          "Eigen: the iterative solver did not converge on a derivative. Allow it more iterations, or use a direct "
          "one");
    }
  }

  mutable Solver solver;
  bool is_factorised = false;

 private:
  void solve_transposed(std::span<const double> b, std::span<double> x) const {
    if constexpr (Iterative<Solver>) {
      if (transposed_ == nullptr) transposed_ = std::make_unique<SystemWith>(values_.transpose(), set_up_);
      transposed_->solve(b, x, false);
    } else {
      const Eigen::Map<const Eigen::VectorXd> side(b.data(), values_.rows());
      Eigen::Map<Eigen::VectorXd>(x.data(), values_.rows()) = solver.transpose().solve(side);
    }
  }

  Eigen::SparseMatrix<double> values_;
  std::function<void(Solver&)> set_up_;
  mutable std::unique_ptr<SystemWith> transposed_;
};

/// `stored` says which triangles of a symmetric matrix are read. It is 0 for any other matrix.
template <class Derived, class Input, class Solver, int stored>
class LinearSolver {
 public:
  using MatrixType = Input;
  using Scalar = typename Input::Scalar;
  using RealScalar = Scalar;

  LinearSolver() = default;
  template <class Given>
  explicit LinearSolver(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
  }

  template <class Given>
  Derived& compute(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
    return derived();
  }
  template <class Given>
  Derived& analyzePattern(const Eigen::EigenBase<Given>& /*matrix*/) {
    return derived();
  }
  template <class Given>
  Derived& factorize(const Eigen::EigenBase<Given>& matrix) {
    return compute(matrix);
  }

  template <class Right>
  Eigen::Matrix<Scalar, Eigen::Dynamic, Right::ColsAtCompileTime> solve(const Eigen::MatrixBase<Right>& b) const {
    return solved(b.template cast<Scalar>(),
                  [&](const Eigen::MatrixXd& sides) { return system().solver.solve(sides); });
  }

  template <class Right>
  Eigen::SparseMatrix<Scalar> solve(const Eigen::SparseMatrixBase<Right>& b) const {
    return Eigen::MatrixX<Scalar>(solve(Eigen::MatrixX<Scalar>(b))).sparseView();
  }

  /// The guess changes only how soon the solution is found.
  template <class Right, class Guess>
  Eigen::Matrix<Scalar, Eigen::Dynamic, Right::ColsAtCompileTime> solveWithGuess(const Eigen::MatrixBase<Right>& b,
                                                                                 const Guess& guess) const {
    const Eigen::MatrixXd start = values_in<Scalar>(guess.template cast<Scalar>());
    return solved(b.template cast<Scalar>(),
                  [&](const Eigen::MatrixXd& sides) { return system().solver.solveWithGuess(sides, start); });
  }

  Eigen::Index rows() const { return a_.rows(); }
  Eigen::Index cols() const { return a_.cols(); }
  Eigen::ComputationInfo info() const { return info_; }

  Derived& setTolerance(const Scalar& tolerance) {
    return set([number = tolerance.number](Solver& solver) { solver.setTolerance(number); });
  }
  Derived& setMaxIterations(Eigen::Index count) {
    return set([count](Solver& solver) { solver.setMaxIterations(count); });
  }
  double tolerance() const { return system().solver.tolerance(); }
  Eigen::Index maxIterations() const { return system().solver.maxIterations(); }
  Eigen::Index iterations() const { return iterations_; }
  double error() const { return error_; }

 protected:
  Eigen::SparseMatrix<Scalar> a_;  ///< With both triangles.
  std::size_t matrices_taken_ = 0;

 private:
  using System = SystemWith<Solver, stored != 0>;

  Derived& derived() { return static_cast<Derived&>(*this); }
  const System& system() const {
    return system_ != nullptr ? *system_ : throw Error("Eigen: the solver has no matrix yet");
  }

  Derived& set(const std::function<void(Solver&)>& change) {
    set_up_ = [earlier = set_up_, change](Solver& solver) {
      earlier(solver);
      change(solver);
    };
    if (system_ != nullptr) make_system();
    return derived();
  }

  template <class Given>
  void take(const Given& matrix) {
    if (matrix.rows() != matrix.cols()) throw Error("Eigen: this solver needs a square matrix");
    if constexpr (DenseMatrix<Given>) {
      a_ = matrix.sparseView();
    } else {
      a_ = matrix;
    }
    if constexpr (stored == Eigen::Lower || stored == Eigen::Upper) a_ = with_both_triangles();
    a_.makeCompressed();
    ++matrices_taken_;
    make_system();
  }

  /// Going through rows puts each column's entries in order.
  Eigen::SparseMatrix<Scalar, Eigen::RowMajor> with_both_triangles() const {
    return Eigen::SparseMatrix<Scalar>(a_.template selfadjointView<stored>());
  }

  void make_system() {
    std::vector<double> numbers = numbers_of(entries());
    const Eigen::Map<Eigen::SparseMatrix<double>> values(rows(), cols(), a_.nonZeros(), a_.outerIndexPtr(),
                                                         a_.innerIndexPtr(), numbers.data());
    system_ = std::make_shared<const System>(values, set_up_);
    info_ = system_->solver.info();
  }

  std::span<const Scalar> entries() const { return {a_.valuePtr(), static_cast<std::size_t>(a_.nonZeros())}; }

  Eigen::MatrixX<Scalar> solved(const Eigen::MatrixX<Scalar>& b, const auto& in_doubles) const {
    if (b.rows() != rows()) throw Error("Eigen: the right side does not have the rows of the matrix");
    if (!system().is_factorised)
      throw Error("Eigen: the matrix could not be factorised, so there is no solution. Check info()");
    const Eigen::MatrixXd sides = values_in(b);
    const Eigen::MatrixXd x = in_doubles(sides);
    if constexpr (Iterative<Solver>) {
      info_ = system_->solver.info();
      iterations_ = system_->solver.iterations();
      error_ = system_->solver.error();
    }
    std::vector<Scalar> point(entries().begin(), entries().end());
    point.insert(point.end(), b.data(), b.data() + b.size());
    const std::vector<Scalar> all =
        results_of(solution_of(system_, {x.data(), x.data() + x.size()}), std::span<const Scalar>(point));
    return Eigen::Map<const Eigen::MatrixX<Scalar>>(all.data(), x.rows(), x.cols());
  }

  std::function<void(Solver&)> set_up_ = [](Solver& /*solver*/) {};
  std::shared_ptr<const System> system_;
  mutable Eigen::ComputationInfo info_ = Eigen::Success;
  mutable Eigen::Index iterations_ = 0;
  mutable double error_ = 0;
};

}  // namespace pullback::real::inner
// NOLINTEND(readability-identifier-naming)
/// @endcond
