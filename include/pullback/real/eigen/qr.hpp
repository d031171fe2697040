/// @file
/// Eigen's QR decompositions, on the scalars. Not for users.
///
/// Eigen's own class runs on the values, and chooses the pivots and the rank. A solution is then one call, and the
/// factors are made only if they are asked for.
#pragma once

#include <Eigen/QR>
#include <pullback/matrix_functions.hpp>
#include <pullback/real/eigen/reflections.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

template <class Derived, class Input, class InDoubles>
class QrBase {
 public:
  using MatrixType = Input;
  using Scalar = typename Input::Scalar;
  using RealScalar = Scalar;

  QrBase() = default;
  QrBase(Eigen::Index /*rows*/, Eigen::Index /*columns*/) {}
  template <class Given>
  explicit QrBase(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
  }

  template <class Given>
  Derived& compute(const Eigen::EigenBase<Given>& matrix) {
    take(matrix.derived());
    return static_cast<Derived&>(*this);
  }

  Eigen::Index rows() const { return a_.rows(); }
  Eigen::Index cols() const { return a_.cols(); }
  Eigen::ComputationInfo info() const { return Eigen::Success; }

  Eigen::Index rank() const { return values_.rank(); }
  Eigen::Index nonzeroPivots() const { return values_.nonzeroPivots(); }
  Eigen::Index dimensionOfKernel() const { return values_.dimensionOfKernel(); }
  bool isInjective() const { return values_.isInjective(); }
  bool isSurjective() const { return values_.isSurjective(); }
  bool isInvertible() const { return values_.isInvertible(); }
  const auto& colsPermutation() const { return values_.colsPermutation(); }
  double threshold() const { return values_.threshold(); }
  Derived& setThreshold(const Scalar& threshold) {
    values_.setThreshold(threshold.number);
    return static_cast<Derived&>(*this);
  }

  Scalar determinant() const { return real::call(det, a_)(0, 0); }
  Scalar absDeterminant() const { return abs(determinant()); }
  Scalar logAbsDeterminant() const {
    return real::call([](const Tensor& a) { return slogdet(a).logabsdet; }, a_)(0, 0);
  }

 protected:
  Eigen::MatrixX<Scalar> a_;
  InDoubles values_;
  mutable std::shared_ptr<const Reflections<Scalar>> reflections_;

 private:
  void take(const auto& matrix) {
    a_ = matrix;
    values_.compute(values_in(a_));
    reflections_ = nullptr;
  }
};

/// One that has the factors Q and R.
template <class Derived, class Input, class InDoubles>
class Qr : public QrBase<Derived, Input, InDoubles> {
  using T = typename Input::Scalar;
  static constexpr bool has_pivots = requires(InDoubles qr) { qr.colsPermutation(); };

 public:
  using QrBase<Derived, Input, InDoubles>::QrBase;

  const Eigen::MatrixX<T>& matrixQR() const { return reflections()->packed; }
  const Eigen::MatrixX<T>& matrixR() const { return matrixQR(); }
  Orthogonal<T> householderQ() const { return Orthogonal<T>(reflections()); }
  Orthogonal<T> matrixQ() const { return householderQ(); }

  /// The best fit by the columns that come first, as many as the rank. The other unknowns are 0.
  template <class Right>
  SolutionFor<Input, Right> solve(const Eigen::MatrixBase<Right>& b) const {
    const Eigen::Index used = columns_to_fit();
    Eigen::MatrixX<T> x = Eigen::MatrixX<T>::Zero(this->cols(), b.cols());
    if (used > 0)
      x.topRows(used) =
          real::call(lstsq, Eigen::MatrixX<T>(in_order().leftCols(used)), Eigen::MatrixX<T>(b.template cast<T>()));
    if constexpr (has_pivots) x = this->colsPermutation() * x;
    return x;
  }

  typename Input::PlainObject inverse() const { return solve(Eigen::MatrixX<T>::Identity(this->rows(), this->rows())); }

 private:
  Eigen::Index columns_to_fit() const {
    if constexpr (std::same_as<InDoubles, Eigen::ColPivHouseholderQR<Eigen::MatrixXd>>) {
      InDoubles by_default = this->values_;  // Eigen's own solution ignores a threshold that has been set.
      return by_default.setThreshold(Eigen::Default).rank();
    } else if constexpr (has_pivots) {
      return this->rank();
    } else {
      return std::min(this->rows(), this->cols());
    }
  }

  Eigen::MatrixX<T> in_order() const {
    if constexpr (has_pivots) return this->a_ * this->colsPermutation();
    return this->a_;
  }

  const std::shared_ptr<const Reflections<T>>& reflections() const {
    if (this->reflections_ == nullptr)
      this->reflections_ = std::make_shared<const Reflections<T>>(in_order(), this->values_.matrixQR().diagonal());
    return this->reflections_;
  }
};

template <class Derived, class Input>
class LeastNorm : public QrBase<Derived, Input, Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd>> {
  using T = typename Input::Scalar;

 public:
  using QrBase<Derived, Input, Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd>>::QrBase;

  Eigen::Matrix<T, Input::ColsAtCompileTime, Input::RowsAtCompileTime> pseudoInverse() const {
    return real::call([&](const Tensor& a) { return pinv(a, this->threshold()); }, this->a_);
  }

  template <class Right>
  SolutionFor<Input, Right> solve(const Eigen::MatrixBase<Right>& b) const {
    return pseudoInverse() * b;
  }
};

}  // namespace pullback::real::inner

namespace Eigen {

// Eigen 5 gives those that pivot a second parameter.
#if EIGEN_MAJOR_VERSION == 4
#define PULLBACK_PIVOTING(Name)                        \
  template <pullback::real::inner::HoldsScalars Input> \
  class Name<Input>
#define PULLBACK_SELF(Name) Name<Input>
#else
#define PULLBACK_PIVOTING(Name)                                     \
  template <pullback::real::inner::HoldsScalars Input, class Place> \
  class Name<Input, Place>
#define PULLBACK_SELF(Name) Name<Input, Place>
#endif

template <pullback::real::inner::HoldsScalars Input>
class HouseholderQR<Input> : public pullback::real::inner::Qr<HouseholderQR<Input>, Input, HouseholderQR<MatrixXd>> {
 public:
  using HouseholderQR::Qr::Qr;
};

PULLBACK_PIVOTING(ColPivHouseholderQR)
    : public pullback::real::inner::Qr<PULLBACK_SELF(ColPivHouseholderQR), Input, ColPivHouseholderQR<MatrixXd>> {
 public:
  using ColPivHouseholderQR::Qr::Qr;
};

PULLBACK_PIVOTING(FullPivHouseholderQR)
    : public pullback::real::inner::Qr<PULLBACK_SELF(FullPivHouseholderQR), Input, FullPivHouseholderQR<MatrixXd>> {
 public:
  using FullPivHouseholderQR::Qr::Qr;
};

PULLBACK_PIVOTING(CompleteOrthogonalDecomposition)
    : public pullback::real::inner::LeastNorm<PULLBACK_SELF(CompleteOrthogonalDecomposition), Input> {
 public:
  using CompleteOrthogonalDecomposition::LeastNorm::LeastNorm;
};

#undef PULLBACK_PIVOTING
#undef PULLBACK_SELF

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
