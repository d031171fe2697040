/// @file
/// Eigen's eigenvalue solvers, on the scalars. Not for users.
///
/// Each runs on the values alone, and its results then get the derivatives that their equations give them.
#pragma once

#include <Eigen/Eigenvalues>
#include <pullback/matrix_functions.hpp>
#include <pullback/real/complex.hpp>
#include <pullback/real/custom.hpp>
#include <pullback/real/eigen/products.hpp>
#include <pullback/real/known_factors.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

/// A matrix of complex scalars, as its two parts.
template <class T>
struct ComplexParts {
  Eigen::MatrixX<T> re, im;
};

template <class T>
ComplexParts<T> times(const Eigen::MatrixXcd& a, const ComplexParts<T>& b) {
  const Eigen::MatrixXd re = a.real();
  const Eigen::MatrixXd im = a.imag();
  return {re * b.re - im * b.im, re * b.im + im * b.re};
}

/// With A X = X Λ and M = X⁻¹ dA X, Λ moves by M's diagonal, and X by X times Mᵢⱼ / (λⱼ − λᵢ) off the diagonal. That is
/// right only to first order, so a second derivative is NaN.
template <class T>
class MovingEigensystem {
 public:
  MovingEigensystem(const Eigen::MatrixX<T>& a, Eigen::VectorXcd values, const Eigen::MatrixXcd& vectors)
      : values_(std::move(values)), vectors_(vectors), rounding_(0x1p-22 * values_in(a).cwiseAbs().maxCoeff()) {
    const T beyond = undefined_curvature(a.sum());
    const Eigen::MatrixX<T> change = a.unaryExpr([&](const T& x) -> T { return x - x.number + beyond; });
    const Eigen::MatrixXcd inverse = vectors.inverse();
    is_defective_ = !(inverse.cwiseAbs().sum() < 0x1p26);
    unknown_ = undefined_slope(change.sum());
    if (is_defective_) return;
    const Eigen::MatrixXd re = vectors.real();
    const Eigen::MatrixXd im = vectors.imag();
    m_ = times<T>(inverse, {change * re, change * im});
  }

  std::complex<T> value(Eigen::Index j) const {
    if (has_no_slope(j)) return {values_[j].real() + unknown_, values_[j].imag() + unknown_};
    return {values_[j].real() + m_.re(j, j), values_[j].imag() == 0 ? T(0) : T(values_[j].imag() + m_.im(j, j))};
  }

  /// It has length 1, and its phase changes as little as it can.
  Eigen::VectorX<std::complex<T>> vector(Eigen::Index j) const {
    const Eigen::Index n = values_.size();
    ComplexParts<T> change{Eigen::MatrixX<T>::Constant(n, 1, unknown_), Eigen::MatrixX<T>::Constant(n, 1, unknown_)};
    if (!has_no_slope(j)) {
      Eigen::MatrixXcd directions = vectors_ - vectors_.col(j) * (vectors_.col(j).adjoint() * vectors_);
      for (Eigen::Index i = 0; i < n; ++i) directions.col(i) *= i == j ? 0.0 : 1.0 / (values_[j] - values_[i]);
      change = times<T>(directions, {m_.re.col(j), m_.im.col(j)});
    }
    Eigen::VectorX<std::complex<T>> result(n);
    for (Eigen::Index i = 0; i < n; ++i)
      result[i] = {vectors_(i, j).real() + change.re(i, 0), vectors_(i, j).imag() + change.im(i, 0)};
    return result;
  }

 private:
  bool has_no_slope(Eigen::Index j) const {
    return is_defective_ || ((values_.array() - values_[j]).abs() <= rounding_).count() > 1;
  }

  Eigen::VectorXcd values_;
  Eigen::MatrixXcd vectors_;
  double rounding_;
  bool is_defective_ = false;
  T unknown_;
  ComplexParts<T> m_;
};

template <class Matrix>
concept HoldsComplexScalars = Scalar<typename Matrix::Scalar::value_type>;

template <class Matrix>
concept HoldsAnyScalars = HoldsScalars<Matrix> || HoldsComplexScalars<Matrix>;

template <class>
inline constexpr bool has_right_derivatives = false;

}  // namespace pullback::real::inner

namespace Eigen {

// `GeneralizedSelfAdjointEigenSolver` is derived from this, and uses its protected members.
template <pullback::real::inner::HoldsScalars Input>
class SelfAdjointEigenSolver<Input> {
 public:
  using MatrixType = Input;
  using Scalar = typename Input::Scalar;
  using RealScalar = Scalar;
  using Index = Eigen::Index;
  using RealVectorType = Matrix<Scalar, Input::RowsAtCompileTime, 1>;
  using EigenvectorsType = Matrix<Scalar, Input::RowsAtCompileTime, Input::RowsAtCompileTime>;

  SelfAdjointEigenSolver() = default;
  explicit SelfAdjointEigenSolver(Index /*size*/) {}
  template <class Given>
  explicit SelfAdjointEigenSolver(const EigenBase<Given>& matrix, int options = ComputeEigenvectors) {
    compute(matrix, options);
  }

  template <class Given>
  SelfAdjointEigenSolver& compute(const EigenBase<Given>& matrix, int /*options*/ = ComputeEigenvectors) {
    using namespace pullback::real::inner;
    lower_ = MatrixX<Scalar>(matrix.derived()).template triangularView<Lower>();
    const SelfAdjointEigenSolver<MatrixXd> in_doubles(values_in(lower_));
    m_info = in_doubles.info();
    m_isInitialized = m_eigenvectorsOk = true;
    const pullback::Eigensystem known{vector_tensor(in_doubles.eigenvalues()),
                                      matrix_tensor(in_doubles.eigenvectors())};
    const auto parts = pullback::real::call(
        [&](const pullback::Tensor& a) { return with_rule_of_eigh(from_lower_triangle(a), known); }, lower_);
    m_eivalues = parts[0];
    m_eivec = parts[1];
    return *this;
  }

  SelfAdjointEigenSolver& computeDirect(const Input& matrix, int options = ComputeEigenvectors) {
    return compute(matrix, options);
  }

  const RealVectorType& eigenvalues() const { return m_eivalues; }
  const EigenvectorsType& eigenvectors() const { return m_eivec; }
  ComputationInfo info() const { return m_info; }

  // A matrix that is not clearly positive definite has a root with no derivative, or none at all.
  EigenvectorsType operatorSqrt() const {
    if (!is_definite()) return m_eivec * m_eivalues.cwiseSqrt().asDiagonal() * m_eivec.transpose();
    return pullback::real::call(root_of, lower_);
  }
  EigenvectorsType operatorInverseSqrt() const {
    if (!is_definite()) return m_eivec * m_eivalues.cwiseInverse().cwiseSqrt().asDiagonal() * m_eivec.transpose();
    return pullback::real::call([](const pullback::Tensor& a) { return pullback::inv(root_of(a)); }, lower_);
  }

 protected:
  EigenvectorsType m_eivec;
  RealVectorType m_eivalues;
  ComputationInfo m_info = InvalidInput;
  bool m_isInitialized = false;
  bool m_eigenvectorsOk = false;

 private:
  static pullback::Tensor root_of(const pullback::Tensor& lower) {
    return pullback::matrix_sqrt(pullback::real::inner::from_lower_triangle(lower));
  }
  bool is_definite() const { return m_eivalues[0].number > 0x1p-46 * m_eivalues[m_eivalues.size() - 1].number; }

  MatrixX<Scalar> lower_;
};

template <pullback::real::inner::HoldsScalars Input>
class EigenSolver<Input> {
 public:
  using MatrixType = Input;
  using Scalar = typename Input::Scalar;
  using RealScalar = Scalar;
  using ComplexScalar = std::complex<Scalar>;
  using EigenvalueType = Matrix<ComplexScalar, Input::RowsAtCompileTime, 1>;
  using EigenvectorsType = Matrix<ComplexScalar, Input::RowsAtCompileTime, Input::RowsAtCompileTime>;

  EigenSolver() = default;
  explicit EigenSolver(Index /*size*/) {}
  template <class Given>
  explicit EigenSolver(const EigenBase<Given>& matrix, bool wants_vectors = true) {
    compute(matrix, wants_vectors);
  }

  template <class Given>
  EigenSolver& compute(const EigenBase<Given>& matrix, bool /*wants_vectors*/ = true) {
    const MatrixX<Scalar>& a = matrix.derived();
    const EigenSolver<MatrixXd> in_doubles(pullback::real::inner::values_in(a));
    if (in_doubles.info() != Success)
      throw pullback::Error("Eigen: EigenSolver did not converge, or the matrix is not finite");
    system_.emplace(a, in_doubles.eigenvalues(), in_doubles.eigenvectors());
    values_.resize(a.rows());
    for (Index j = 0; j < a.rows(); ++j) values_[j] = system_->value(j);
    return *this;
  }

  const EigenvalueType& eigenvalues() const { return values_; }
  EigenvectorsType eigenvectors() const {
    EigenvectorsType vectors;
    vectors.resize(values_.size(), values_.size());
    for (Index j = 0; j < values_.size(); ++j) vectors.col(j) = system_->vector(j);
    return vectors;
  }
  ComputationInfo info() const { return Success; }

 private:
  std::optional<pullback::real::inner::MovingEigensystem<Scalar>> system_;
  EigenvalueType values_;
};

// These would have wrong derivatives at ordinary matrices, and so would all that stands on them: the Schur forms, the
// solvers of complex matrices, and the general matrix functions.
#define PULLBACK_REFUSED(Name, Holds)                                             \
  template <pullback::real::inner::Holds Input>                                   \
  class Name<Input> {                                                             \
    static_assert(pullback::real::inner::has_right_derivatives<Input>,            \
                  "On Pullback's scalars, " #Name                                 \
                  " would give wrong derivatives. Use SelfAdjointEigenSolver or " \
                  "EigenSolver on a real matrix");                                \
  }
PULLBACK_REFUSED(HessenbergDecomposition, HoldsAnyScalars);
PULLBACK_REFUSED(Tridiagonalization, HoldsAnyScalars);
PULLBACK_REFUSED(RealQZ, HoldsAnyScalars);
PULLBACK_REFUSED(HouseholderQR, HoldsComplexScalars);
#undef PULLBACK_REFUSED

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
