/// @file
/// Eigen's sparse and iterative solvers, on the scalars. Not for users.
#pragma once

#include <Eigen/Sparse>
#include <pullback/real/eigen/eigenvalues.hpp>
#include <pullback/real/eigen/linear_solver.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

using SparseDoubles = Eigen::SparseMatrix<double>;

/// The same preconditioner for doubles.
template <class Preconditioner>
struct ForDoubles {
  using Type = Preconditioner;
};
template <template <class...> class Preconditioner, Scalar T, class... Others>
struct ForDoubles<Preconditioner<T, Others...>> {
  using Type = Preconditioner<double>;
};
template <Scalar T, int stored, class Ordering>
struct ForDoubles<Eigen::IncompleteCholesky<T, stored, Ordering>> {
  using Type = Eigen::IncompleteCholesky<double>;
};

template <class Preconditioner>
using GradientsInDoubles =
    Eigen::ConjugateGradient<SparseDoubles, Eigen::Lower | Eigen::Upper, typename ForDoubles<Preconditioner>::Type>;

/// With this ordering, a solver is Eigen's own on the scalars too.
template <class Ordering>
struct OnScalars : Ordering {
  static constexpr bool is_on_scalars = true;
};

template <class Ordering>
concept UsualOrdering = !requires {
  Ordering::is_on_scalars;
};

/// Its factors and its determinant come from Eigen's own solver, which runs on the scalars only if they are asked for.
template <class Derived, class Input, class Solver, class OwnSolver, int stored>
class DirectSolver : public LinearSolver<Derived, Input, Solver, stored> {
 public:
  using DirectSolver::LinearSolver::LinearSolver;

  auto matrixL() const { return factors().matrixL(); }
  auto matrixU() const { return factors().matrixU(); }
  auto vectorD() const { return factors().vectorD(); }
  const auto& permutationP() const { return factors().permutationP(); }
  const auto& permutationPinv() const { return factors().permutationPinv(); }
  auto determinant() const { return factors().determinant(); }
  auto absDeterminant() const { return factors().absDeterminant(); }
  auto logAbsDeterminant() const { return factors().logAbsDeterminant(); }

 private:
  OwnSolver& factors() const {
    if (factors_ == nullptr || factorised_at_ != this->matrices_taken_) {
      factors_ = std::make_shared<OwnSolver>(this->a_);
      factorised_at_ = this->matrices_taken_;
    }
    return *factors_;
  }

  mutable std::shared_ptr<OwnSolver> factors_;
  mutable std::size_t factorised_at_ = 0;
};

/// The best fit, by the normal equations.
template <class Derived, class Input, class Solver>
class FittingSolver : public LinearSolver<Derived, Input, Solver, Eigen::Lower | Eigen::Upper> {
  using T = typename Input::Scalar;
  using Base = typename FittingSolver::LinearSolver;

 public:
  FittingSolver() = default;
  template <class Given>
  explicit FittingSolver(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
  }

  template <class Given>
  Derived& compute(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
    return static_cast<Derived&>(*this);
  }
  template <class Given>
  Derived& factorize(const Eigen::EigenBase<Given>& matrix) {
    return compute(matrix);
  }

  Eigen::Index rows() const { return transposed_.cols(); }

  template <class Right>
  auto solve(const Eigen::MatrixBase<Right>& b) const {
    return Base::solve((transposed_ * b.template cast<T>()).eval());
  }
  template <class Right>
  auto solve(const Eigen::SparseMatrixBase<Right>& b) const {
    return Base::solve(Eigen::SparseMatrix<T>(transposed_ * b));
  }
  template <class Right, class Guess>
  auto solveWithGuess(const Eigen::MatrixBase<Right>& b, const Guess& guess) const {
    return Base::solveWithGuess((transposed_ * b.template cast<T>()).eval(), guess);
  }

 private:
  template <class Given>
  void take(const Given& matrix) {
    if (matrix.rows() < matrix.cols())
      throw Error("Eigen: on Pullback's scalars, this solver needs as many rows as columns, or more");
    if constexpr (DenseMatrix<Given>) {
      transposed_ = matrix.transpose().sparseView();
    } else {
      transposed_ = matrix.transpose();
    }
    Base::compute(Eigen::SparseMatrix<T>(transposed_ * Eigen::SparseMatrix<T>(transposed_.transpose())));
  }

  Eigen::SparseMatrix<T> transposed_;
};

}  // namespace pullback::real::inner

namespace Eigen {

#define PULLBACK_SIMPLICIAL(Name)                                                                                    \
  template <pullback::real::inner::HoldsScalars Input, int stored, pullback::real::inner::UsualOrdering Ordering>    \
  class Name<Input, stored, Ordering>                                                                                \
      : public pullback::real::inner::DirectSolver<                                                                  \
            Name<Input, stored, Ordering>, Input, Name<pullback::real::inner::SparseDoubles, Lower, Ordering>,       \
            Name<SparseMatrix<typename Input::Scalar>, Lower, pullback::real::inner::OnScalars<Ordering>>, stored> { \
   public:                                                                                                           \
    using Name::DirectSolver::DirectSolver;                                                                          \
  }
PULLBACK_SIMPLICIAL(SimplicialLLT);
PULLBACK_SIMPLICIAL(SimplicialLDLT);
#undef PULLBACK_SIMPLICIAL

template <pullback::real::inner::HoldsScalars Input, pullback::real::inner::UsualOrdering Ordering>
class SparseLU<Input, Ordering>
    : public pullback::real::inner::DirectSolver<
          SparseLU<Input, Ordering>, Input, SparseLU<pullback::real::inner::SparseDoubles, Ordering>,
          SparseLU<SparseMatrix<typename Input::Scalar>, pullback::real::inner::OnScalars<Ordering>>, 0> {
 public:
  using SparseLU::DirectSolver::DirectSolver;
};

template <pullback::real::inner::HoldsScalars Input, int stored, class Preconditioner>
class ConjugateGradient<Input, stored, Preconditioner>
    : public pullback::real::inner::LinearSolver<ConjugateGradient<Input, stored, Preconditioner>, Input,
                                                 pullback::real::inner::GradientsInDoubles<Preconditioner>, stored> {
 public:
  using ConjugateGradient::LinearSolver::LinearSolver;
};

template <pullback::real::inner::HoldsScalars Input, class Preconditioner>
class BiCGSTAB<Input, Preconditioner> : public pullback::real::inner::LinearSolver<
                                            BiCGSTAB<Input, Preconditioner>, Input,
                                            BiCGSTAB<pullback::real::inner::SparseDoubles,
                                                     typename pullback::real::inner::ForDoubles<Preconditioner>::Type>,
                                            0> {
 public:
  using BiCGSTAB::LinearSolver::LinearSolver;
};

template <pullback::real::inner::HoldsScalars Input, class Preconditioner>
class LeastSquaresConjugateGradient<Input, Preconditioner>
    : public pullback::real::inner::FittingSolver<
          LeastSquaresConjugateGradient<Input, Preconditioner>, Input,
          pullback::real::inner::GradientsInDoubles<DiagonalPreconditioner<double>>> {
 public:
  using LeastSquaresConjugateGradient::FittingSolver::FittingSolver;
};

template <pullback::real::inner::HoldsScalars Input, class Ordering>
class SparseQR<Input, Ordering> {
  static_assert(
      pullback::real::inner::has_right_derivatives<Input>,
      "On Pullback's scalars, SparseQR would give wrong derivatives. Use SparseLU, or LeastSquaresConjugateGradient");
};

// Any other iterative solver, such as those of Eigen's unsupported modules.
template <class Solver>
requires pullback::real::inner::HoldsAnyScalars<typename internal::traits<Solver>::MatrixType>
class IterativeSolverBase<Solver> {
  static_assert(pullback::real::inner::has_right_derivatives<Solver>,
                "On Pullback's scalars, this solver would give wrong derivatives. Use ConjugateGradient or BiCGSTAB on "
                "a real matrix");
};

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
