/// @file
/// The determinants of Eigen's LUs, on the scalars. Not for users.
///
/// At a pivot of 0, Eigen leaves the entries below it as they are. They are 0 too, so the product of the pivots has the
/// right value, but it lacks their derivatives. The classes here are Eigen's own, but for what they do in that case.
#pragma once

#include <pullback/real/eigen/traits.hpp>

namespace pullback::real::inner {

/// The determinant of a matrix whose values are all 0, by expansion along its first column.
template <class T>
T determinant_of_zeros(const Eigen::MatrixX<T>& a) {
  const Eigen::Index n = a.rows();
  if (n == 0) return T(1);
  // The work grows as n!, and every derivative of an order below n is 0.
  constexpr Eigen::Index largest_expanded = 4;
  if (n > largest_expanded) return T(0);
  T total(0);
  Eigen::MatrixX<T> rest(n - 1, n - 1);
  for (Eigen::Index left_out = 0; left_out < n; ++left_out) {
    for (Eigen::Index j = 1; j < n; ++j) {
      for (Eigen::Index i = 0; i < n - 1; ++i) rest(i, j - 1) = a(i < left_out ? i : i + 1, j);
    }
    const T term = a(left_out, 0) * determinant_of_zeros(rest);
    total += left_out % 2 == 0 ? term : T(-term);
  }
  return total;
}

/// Eliminates with full pivoting until only zeros are left, so that it never divides by one.
template <class T>
T determinant_of_singular(Eigen::MatrixX<T> a) {
  const Eigen::Index n = a.rows();
  T product(1);
  for (Eigen::Index k = 0; k < n; ++k) {
    Eigen::Index row = 0;
    Eigen::Index column = 0;
    const auto corner = a.bottomRightCorner(n - k, n - k);
    if (corner.cwiseAbs().maxCoeff(&row, &column) == 0) return product * determinant_of_zeros<T>(corner);
    for (Eigen::Index j = k; j < n; ++j) std::swap(a(k, j), a(k + row, j));
    for (Eigen::Index i = k; i < n; ++i) std::swap(a(i, k), a(i, k + column));
    const bool changes_sign = (row != 0) != (column != 0);
    product *= changes_sign ? T(-a(k, k)) : a(k, k);
    for (Eigen::Index i = k + 1; i < n; ++i) {
      const T multiplier = a(i, k) / a(k, k);
      for (Eigen::Index j = k + 1; j < n; ++j) a(i, j) -= multiplier * a(k, j);
    }
  }
  return product;
}

/// P A, from the factors that partial pivoting packed into one matrix.
template <class Packed>
Eigen::MatrixX<typename Packed::Scalar> product_of_factors(const Packed& lu) {
  using T = typename Packed::Scalar;
  Eigen::MatrixX<T> product(lu.rows(), lu.cols());
  for (Eigen::Index j = 0; j < lu.cols(); ++j) {
    const bool was_divided = lu(j, j) != T(0);
    for (Eigen::Index i = 0; i < lu.rows(); ++i) {
      product(i, j) = i > j && was_divided ? T(lu(i, j) * lu(j, j)) : lu(i, j);
      for (Eigen::Index k = 0; k < std::min(i, j); ++k) product(i, j) += lu(i, k) * lu(k, j);
    }
  }
  return product;
}

/// A specialisation cannot derive from the template that it replaces. So it derives from the one for this matrix,
/// which differs only in an option that means nothing for these scalars.
template <class Matrix>
struct Unaligned {};

template <RealOrComplex T, int rows, int columns, int options, int most_rows, int most_columns>
requires((options & Eigen::DontAlign) ==
         0) struct Unaligned<Eigen::Matrix<T, rows, columns, options, most_rows, most_columns>> {
  using Type = Eigen::Matrix<T, rows, columns, options | Eigen::DontAlign, most_rows, most_columns>;
};

template <class Matrix>
concept HasUnalignedForm = requires {
  typename Unaligned<Matrix>::Type;
};

}  // namespace pullback::real::inner

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace Eigen {

// Eigen 5 also takes the type of a permutation's indices.
#if EIGEN_MAJOR_VERSION == 4
#define PULLBACK_LU_TEMPLATE template <pullback::real::inner::HasUnalignedForm Square>
#define PULLBACK_LU(Name, Of) Name<Of>
#else
#define PULLBACK_LU_TEMPLATE template <pullback::real::inner::HasUnalignedForm Square, class Indices>
#define PULLBACK_LU(Name, Of) Name<Of, Indices>
#endif

PULLBACK_LU_TEMPLATE
class PULLBACK_LU(PartialPivLU, Square)
    : public PULLBACK_LU(PartialPivLU, typename pullback::real::inner::Unaligned<Square>::Type) {
  using Original = PULLBACK_LU(PartialPivLU, typename pullback::real::inner::Unaligned<Square>::Type);
  using T = typename Square::Scalar;

 public:
  using MatrixType = Square;
  using Original::Original;

  template <class Input>
  PartialPivLU& compute(const EigenBase<Input>& matrix) {
    Original::compute(matrix);
    return *this;
  }

  T determinant() const {
    const auto& lu = this->matrixLU();
    for (Index k = 0; k + 1 < lu.rows(); ++k) {  // The last pivot has nothing below it.
      if (lu(k, k) != T(0)) continue;
      const T sign(static_cast<double>(this->permutationP().determinant()));
      return sign * pullback::real::inner::determinant_of_singular(pullback::real::inner::product_of_factors(lu));
    }
    return Original::determinant();
  }

  Square reconstructedMatrix() const {
    return this->permutationP().inverse() * pullback::real::inner::product_of_factors(this->matrixLU());
  }
};

PULLBACK_LU_TEMPLATE
class PULLBACK_LU(FullPivLU, Square)
    : public PULLBACK_LU(FullPivLU, typename pullback::real::inner::Unaligned<Square>::Type) {
  using Original = PULLBACK_LU(FullPivLU, typename pullback::real::inner::Unaligned<Square>::Type);
  using T = typename Square::Scalar;

 public:
  using MatrixType = Square;
  using Original::Original;

  template <class Input>
  FullPivLU& compute(const EigenBase<Input>& matrix) {
    Original::compute(matrix);
    return *this;
  }

  T determinant() const {
    const auto& lu = this->matrixLU();
    const Index pivots = this->nonzeroPivots();
    const Index left = lu.rows() - pivots;
    if (left <= 1 || lu.rows() != lu.cols()) return Original::determinant();
    T product(static_cast<double>(this->permutationP().determinant() * this->permutationQ().determinant()));
    for (Index k = 0; k < pivots; ++k) product *= lu(k, k);
    return product * pullback::real::inner::determinant_of_zeros<T>(lu.bottomRightCorner(left, left));
  }

  // Eigen's own would keep a reference to a converted copy of the argument.
  Matrix<T, Square::RowsAtCompileTime, Dynamic> image(const Square& original) const {
    return Original::image(original);
  }
};

#undef PULLBACK_LU_TEMPLATE
#undef PULLBACK_LU

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
