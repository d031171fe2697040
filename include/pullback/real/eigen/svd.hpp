/// @file
/// Eigen's singular value decompositions, on the scalars. Not for users.
///
/// Its iteration stops when the values are right, which is before their derivatives are. So it runs on the values
/// alone, and its factors get the rule of `svd`.
#pragma once

#include <Eigen/SVD>
#include <pullback/matrix_functions.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/real/eigen/qr.hpp>
#include <pullback/real/known_factors.hpp>

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace pullback::real::inner {

template <class Derived, class Input, int fixed_options>
class SingularValues {
 public:
  using MatrixType = Input;
  using Scalar = typename Input::Scalar;
  using RealScalar = Scalar;

 private:
  static constexpr int fixed_rows = Input::RowsAtCompileTime, fixed_columns = Input::ColsAtCompileTime;
  static constexpr bool is_fixed = fixed_rows != Eigen::Dynamic && fixed_columns != Eigen::Dynamic;
  static constexpr int fixed_count = is_fixed ? std::min(fixed_rows, fixed_columns) : Eigen::Dynamic;
  static constexpr unsigned any_u = Eigen::ComputeFullU | Eigen::ComputeThinU;
  static constexpr unsigned any_v = Eigen::ComputeFullV | Eigen::ComputeThinV;

  template <int size, int thin>
  using Vectors = Eigen::Matrix<Scalar, size, is_fixed && (fixed_options & thin) == 0 ? size : Eigen::Dynamic>;

 public:
  using MatrixUType = Vectors<fixed_rows, Eigen::ComputeThinU>;
  using MatrixVType = Vectors<fixed_columns, Eigen::ComputeThinV>;
  using SingularValuesType = Eigen::Matrix<Scalar, fixed_count, 1>;

  SingularValues() = default;
  SingularValues(Eigen::Index /*rows*/, Eigen::Index /*columns*/, unsigned options = fixed_options)
      : options_(options) {}
  template <class Given>
  explicit SingularValues(const Eigen::MatrixBase<Given>& matrix, unsigned options = fixed_options)
      : a_(matrix), options_(options) {
    decompose();
  }

  template <class Given>
  Derived& compute(const Eigen::MatrixBase<Given>& matrix, std::optional<unsigned> options = {}) {
    a_ = matrix;
    options_ = options.value_or(options_);
    decompose();
    return static_cast<Derived&>(*this);
  }

  const SingularValuesType& singularValues() const { return s_; }
  const MatrixUType& matrixU() const { return computeU() ? u_ : throw Error("Eigen: the SVD was not asked for U"); }
  const MatrixVType& matrixV() const { return computeV() ? v_ : throw Error("Eigen: the SVD was not asked for V"); }

  template <class Right>
  SolutionFor<Input, Right> solve(const Eigen::MatrixBase<Right>& b) const {
    const auto fitted = [&](const Tensor& a, const Tensor& sides) { return matmul(pinv(a, threshold()), sides); };
    return real::call(fitted, a_, Eigen::MatrixX<Scalar>(b.template cast<Scalar>()));
  }

  bool computeU() const { return (options_ & any_u) != 0; }
  bool computeV() const { return (options_ & any_v) != 0; }
  Eigen::Index rows() const { return a_.rows(); }
  Eigen::Index cols() const { return a_.cols(); }
  Eigen::ComputationInfo info() const { return values_.info(); }
  Eigen::Index rank() const { return values_.rank(); }
  Eigen::Index nonzeroSingularValues() const { return values_.nonzeroSingularValues(); }
  double threshold() const { return values_.threshold(); }
  Derived& setThreshold(const Scalar& threshold) {
    values_.setThreshold(threshold.number);
    return static_cast<Derived&>(*this);
  }

 private:
  /// A matrix whose longer side needs all its vectors is made square with zeros.
  void decompose() {
    const bool has_full_u = (options_ & Eigen::ComputeFullU) != 0;
    const bool has_full_v = (options_ & Eigen::ComputeFullV) != 0;
    const Eigen::MatrixXd numbers = values_in(a_);
    // Eigen 5 would rather have the options in the type, but it still lets users give them at run time.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    values_.compute(numbers, (has_full_u ? Eigen::ComputeFullU : Eigen::ComputeThinU) |
                                 (has_full_v ? Eigen::ComputeFullV : Eigen::ComputeThinV));
#pragma GCC diagnostic pop
    const Eigen::MatrixXd& u = values_.matrixU();
    const Eigen::MatrixXd& v = values_.matrixV();
    const Eigen::Index count = std::max(u.cols(), v.cols());
    const Eigen::Index m = std::max(rows(), count);
    const Eigen::Index n = std::max(cols(), count);
    if (values_.info() != Eigen::Success || a_.size() == 0) {
      u_.setConstant(u.rows(), u.cols(), NAN);
      v_.setConstant(v.rows(), v.cols(), NAN);
      s_.setConstant(std::min(rows(), cols()), NAN);
      return;
    }
    const auto padded = [&](const Eigen::MatrixXd& vectors, Eigen::Index length) {
      Eigen::MatrixXd all = Eigen::MatrixXd::Identity(length, count);
      all.topLeftCorner(vectors.rows(), vectors.cols()) = vectors;
      return matrix_tensor(all);
    };
    Eigen::VectorXd s = Eigen::VectorXd::Zero(count);
    s.head(values_.singularValues().size()) = values_.singularValues();
    const Svd known{padded(u, m), vector_tensor(s), pullback::transpose(padded(v, n))};
    Eigen::MatrixX<Scalar> a = Eigen::MatrixX<Scalar>::Zero(m, n);
    a.topLeftCorner(rows(), cols()) = a_;

    const auto parts = real::call([&](const Tensor& x) { return with_rule_of_svd(x, known); }, a);
    if (computeU()) u_ = parts[0].topLeftCorner(u.rows(), u.cols());
    s_ = parts[1].topRows(values_.singularValues().size());
    if (computeV()) v_ = parts[2].transpose().topLeftCorner(v.rows(), v.cols());
  }

  Eigen::MatrixX<Scalar> a_;
  unsigned options_ = fixed_options;
  Eigen::JacobiSVD<Eigen::MatrixXd> values_;  // In Eigen 3.4.0, BDCSVD has wrong factors for some matrices.
  MatrixUType u_;
  MatrixVType v_;
  SingularValuesType s_;
};

}  // namespace pullback::real::inner

namespace Eigen {

#if EIGEN_MAJOR_VERSION == 4
template <pullback::real::inner::HoldsScalars Input, int preconditioner>
class JacobiSVD<Input, preconditioner>
    : public pullback::real::inner::SingularValues<JacobiSVD<Input, preconditioner>, Input, 0> {
 public:
  using JacobiSVD::SingularValues::SingularValues;
};

template <pullback::real::inner::HoldsScalars Input>
class BDCSVD<Input> : public pullback::real::inner::SingularValues<BDCSVD<Input>, Input, 0> {
 public:
  using BDCSVD::SingularValues::SingularValues;
};
#else
template <pullback::real::inner::HoldsScalars Input, int options>
class JacobiSVD<Input, options>
    : public pullback::real::inner::SingularValues<JacobiSVD<Input, options>, Input, options> {
 public:
  using JacobiSVD::SingularValues::SingularValues;
};

template <pullback::real::inner::HoldsScalars Input, int options>
class BDCSVD<Input, options> : public pullback::real::inner::SingularValues<BDCSVD<Input, options>, Input, options> {
 public:
  using BDCSVD::SingularValues::SingularValues;
};
#endif

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
