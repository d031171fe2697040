/// @file
/// Householder's QR with no short cuts. Not for users.
///
/// Eigen leaves out the reflection for a column that is already 0 below the diagonal, and so loses the derivative by
/// those zeros. This always reflects, and then turns the signs of R's rows to those that Eigen has.
#pragma once

#include <pullback/real/custom.hpp>
#include <pullback/real/eigen/products.hpp>

namespace pullback::real::inner {

template <class T>
class Reflections {
 public:
  /// `diagonal` has the signs that R's is to have.
  Reflections(Eigen::MatrixX<T> a, const Eigen::VectorXd& diagonal) : packed(std::move(a)) {
    for (Eigen::Index j = 0; j < diagonal.size(); ++j) {
      taus_.push_back(make_reflection(j));
      for (Eigen::Index column = j + 1; column < packed.cols(); ++column) reflect(j, &packed(0, column));
      flips_.push_back(packed(j, j).number * diagonal[j] < 0);
      if (flips_.back()) packed.row(j).tail(packed.cols() - j) *= -1;
    }
  }

  /// x ← Q x, or Qᵀ x.
  void apply(Eigen::MatrixX<T>& x, bool is_transposed) const {
    const auto count = static_cast<Eigen::Index>(taus_.size());
    for (Eigen::Index turn = 0; turn < count; ++turn) {
      const Eigen::Index j = is_transposed ? turn : count - 1 - turn;
      const bool flips = flips_[static_cast<std::size_t>(j)];
      if (flips && !is_transposed) x.row(j) *= -1;
      for (Eigen::Index column = 0; column < x.cols(); ++column) reflect(j, &x(0, column));
      if (flips && is_transposed) x.row(j) *= -1;
    }
  }

  Eigen::MatrixX<T> packed;  ///< R, and below it each reflection's vector, whose first element is 1.

 private:
  /// Gives τ of I − τ v vᵀ.
  T make_reflection(Eigen::Index j) {
    auto below = packed.col(j).tail(packed.rows() - j - 1);
    if (std::ranges::all_of(below, [](const T& x) { return is_constant_zero(x); })) return 0;
    const T top = packed(j, j);
    const T squares = top * top + below.squaredNorm();
    if (squares.number < std::numeric_limits<double>::min()) {
      // A column of zeros has no direction, so nothing that follows has a derivative.
      const T unknown = undefined_slope(packed.col(j).sum());
      packed(j, j) += unknown;
      below.setConstant(unknown);
      return unknown;
    }
    packed(j, j) = sqrt(squares) * (top.number >= 0 ? -1 : 1);
    below /= T(top - packed(j, j));
    return (packed(j, j) - top) / packed(j, j);
  }

  void reflect(Eigen::Index j, T* column) const {
    const T& tau = taus_[static_cast<std::size_t>(j)];
    if (is_constant_zero(tau)) return;
    const Eigen::Index count = packed.rows() - j - 1;
    const T* const vector = &packed(j, j) + 1;
    const T share = tau * (column[j] + dot(vector, 1, column + j + 1, 1, count));
    column[j] -= share;
    for (Eigen::Index i = 0; i < count; ++i) column[j + 1 + i] -= share * vector[i];
  }

  std::vector<T> taus_;
  std::vector<bool> flips_;
};

/// Q or its transpose. A product with it forms no matrix.
template <class T>
class Orthogonal : public Eigen::ReturnByValue<Orthogonal<T>> {
 public:
  explicit Orthogonal(std::shared_ptr<const Reflections<T>> reflections, bool is_transposed = false)
      : reflections_(std::move(reflections)), is_transposed_(is_transposed) {}

  Eigen::Index rows() const { return reflections_->packed.rows(); }
  Eigen::Index cols() const { return rows(); }
  Orthogonal transpose() const { return Orthogonal(reflections_, !is_transposed_); }
  Orthogonal adjoint() const { return transpose(); }
  Orthogonal inverse() const { return transpose(); }

  template <class Other>
  Eigen::Matrix<T, Eigen::Dynamic, Other::ColsAtCompileTime> operator*(const Eigen::MatrixBase<Other>& other) const {
    Eigen::MatrixX<T> x = other.template cast<T>();
    eigen_assert(x.rows() == cols());
    reflections_->apply(x, is_transposed_);
    return x;
  }

  template <class Result>
  void evalTo(Result& result) const {  // NOLINT(readability-identifier-naming)
    result = *this * Eigen::MatrixX<T>::Identity(rows(), rows());
  }

 private:
  std::shared_ptr<const Reflections<T>> reflections_;
  bool is_transposed_;
};

}  // namespace pullback::real::inner

/// @cond
template <class T>
struct Eigen::internal::traits<pullback::real::inner::Orthogonal<T>> {
  using ReturnType = MatrixX<T>;
};
/// @endcond
