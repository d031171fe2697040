/// @file
/// What Eigen must know of the scalars, and those of its routines that would get their derivatives wrong. Not for
/// users.
#pragma once

#include <Eigen/Core>
#include <Eigen/LU>
#include <Eigen/SparseCore>
#include <pullback/real/operators.hpp>

namespace pullback::real::inner {

/// Two types that Eigen must be told how to mix. It converts an integer by itself.
template <class A, class B>
concept Mixed = (Scalar<A> || std::same_as<A, double>)&&(Scalar<B> || std::same_as<B, double>)&&!std::same_as<A, B>;

template <class Matrix>
concept HoldsScalars = Scalar<typename Matrix::Scalar>;

/// Substitution in a sparse triangle that is stored by columns. Eigen's own skips a 0, and its derivative with it.
template <class Lhs, class Rhs, int mode, bool is_lower>
struct SolveByColumns {
  static void run(const Lhs& triangle, Rhs& x) {
    using Columns = Eigen::internal::evaluator<Lhs>;
    const Columns columns(triangle);
    for (Eigen::Index k = 0; k < x.cols(); ++k) {
      for (Eigen::Index step = 0; step < triangle.cols(); ++step) {
        const Eigen::Index j = is_lower ? step : triangle.cols() - 1 - step;
        if (is_constant_zero(x.coeff(j, k))) continue;
        for (typename Columns::InnerIterator entry(columns, j); entry && (mode & Eigen::UnitDiag) == 0; ++entry) {
          if (entry.index() == j) x.coeffRef(j, k) /= entry.value();
        }
        for (typename Columns::InnerIterator entry(columns, j); entry; ++entry) {
          if (is_lower ? entry.index() > j : entry.index() < j)
            x.coeffRef(entry.index(), k) -= x.coeff(j, k) * entry.value();
        }
      }
    }
  }
};

/// Σ aₖ bₖ, without the terms that have a constant factor of 0. On the tape it is one entry for every three terms.
template <class A, class B>
Common<A, B> dot(const A* a, std::ptrdiff_t a_step, const B* b, std::ptrdiff_t b_step, std::ptrdiff_t count) {
  std::array<const A*, 3> x{};
  std::array<const B*, 3> y{};
  Common<A, B> total = 0;
  std::size_t held = 0;
  bool is_first = true;
  const auto add = [&](const auto& terms) {
    total = std::exchange(is_first, false) ? Common<A, B>(terms) : Common<A, B>(total + terms);
  };
  for (std::ptrdiff_t k = 0; k < count; ++k) {
    x[held] = a + k * a_step;
    y[held] = b + k * b_step;
    if (is_constant_zero(*x[held]) || is_constant_zero(*y[held]) || ++held < 3) continue;
    add(*x[0] * *y[0] + *x[1] * *y[1] + *x[2] * *y[2]);
    held = 0;
  }
  if (held == 1) add(*x[0] * *y[0]);
  if (held == 2) add(*x[0] * *y[0] + *x[1] * *y[1]);
  return total;
}

}  // namespace pullback::real::inner

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace Eigen {

template <pullback::real::Scalar T>
struct NumTraits<T> : GenericNumTraits<T> {
  using Real = pullback::real::inner::Common<T>;
  using NonInteger = Real;
  using Nested = Real;
  using Literal = Real;
  enum { RequireInitialization = 1, ReadCost = 1, AddCost = 8, MulCost = 8 };
  static constexpr Real dummy_precision() { return 1e-12; }
};

template <class A, class B, class Operation>
requires pullback::real::inner::Mixed<A, B>
struct ScalarBinaryOpTraits<A, B, Operation> {
  using ReturnType = pullback::real::inner::Common<A, B>;
};

// Its iteration stops when the values are right, which is before their derivatives are.
template <pullback::real::inner::HoldsScalars Matrix>
class BDCSVD<Matrix> : public JacobiSVD<Matrix> {
  using JacobiSVD<Matrix>::JacobiSVD;
};

// Dense substitution skips an entry that this calls equal to 0. That must be only a constant.
#define PULLBACK_STRICT(T)                                       \
  template <>                                                    \
  inline bool numext::not_equal_strict(const T& a, const T& b) { \
    return (a.stamp | b.stamp) != 0 || a != b;                   \
  }
PULLBACK_STRICT(pullback::real::Real)
PULLBACK_STRICT(pullback::real::Dual)
PULLBACK_STRICT(pullback::real::Traced)
#undef PULLBACK_STRICT

namespace internal {

template <class Lhs, pullback::real::inner::HoldsScalars Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Lower, ColMajor>
    : pullback::real::inner::SolveByColumns<Lhs, Rhs, mode, true> {};
template <class Lhs, pullback::real::inner::HoldsScalars Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Upper, ColMajor>
    : pullback::real::inner::SolveByColumns<Lhs, Rhs, mode, false> {};

template <pullback::real::Scalar T>
struct get_factor<T, double> {
  static double run(const T& factor) {
    if (factor.stamp != 0)
      throw pullback::Error(
          "Real: Eigen would drop the derivative of the factor on this triangular view. Cast the vector of doubles to "
          "T");
    return factor.number;
  }
};

// Eigen's own hands expressions to a template that wants one type. This expands by the minors of two pairs of columns.
template <pullback::real::inner::HoldsScalars Matrix>
struct determinant_impl<Matrix, 4> {
  using T = typename Matrix::Scalar;
  static T run(const Matrix& m) {
    const auto pairs = [&](int a, int b, int c, int d) -> T {
      return T(m(a, 0) * m(b, 1) - m(b, 0) * m(a, 1)) * T(m(c, 2) * m(d, 3) - m(d, 2) * m(c, 3));
    };
    return pairs(0, 1, 2, 3) + pairs(0, 2, 3, 1) + pairs(0, 3, 1, 2) + pairs(1, 2, 0, 3) + pairs(1, 3, 2, 0) +
           pairs(2, 3, 0, 1);
  }
};

// Eigen's kernels cannot mix types, and would put two entries on the tape for each term. So all products come here.
template <class Lhs, class Rhs>
concept HasPullbackScalars = pullback::real::inner::Operands < typename traits<typename remove_all<Lhs>::type>::Scalar,
typename traits<typename remove_all<Rhs>::type>::Scalar > ;

template <class Lhs, class Rhs>
requires HasPullbackScalars<Lhs, Rhs>
struct product_type<Lhs, Rhs> {
  static constexpr bool is_inner = traits<typename remove_all<Lhs>::type>::RowsAtCompileTime == 1 &&
                                   traits<typename remove_all<Rhs>::type>::ColsAtCompileTime == 1;
  enum { value = is_inner ? InnerProduct : GemmProduct, ret = value };
};

template <class Lhs, class Rhs>
requires HasPullbackScalars<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct> {
  using Scalar = typename Product<Lhs, Rhs>::Scalar;

  static void evalTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y = sum; });
  }
  static void addTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y += sum; });
  }
  static void subTo(auto& to, const Lhs& a, const Rhs& b) {
    multiply(to, a, b, [](Scalar& y, const Scalar& sum) { y -= sum; });
  }
  static void scaleAndAddTo(auto& to, const Lhs& a, const Rhs& b, const Scalar& scale) {
    multiply(to, a, b, [&](Scalar& y, const Scalar& sum) { y += scale * sum; });
  }

  static void multiply(auto& to, const Lhs& lhs, const Rhs& rhs, const auto& put) {
    const auto& a = lhs.eval();
    const auto& b = rhs.eval();
    eigen_assert(a.cols() == b.rows() && to.rows() == a.rows() && to.cols() == b.cols());
    for (Index j = 0; j < b.cols(); ++j) {
      for (Index i = 0; i < a.rows(); ++i)
        put(to.coeffRef(i, j), pullback::real::inner::dot(a.data() + i * a.rowStride(), a.colStride(),
                                                          b.data() + j * b.colStride(), b.rowStride(), a.cols()));
    }
  }
};

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
