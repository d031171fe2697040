/// @file
/// What Eigen must know of the scalars. Not for users.
#pragma once

#include <Eigen/Core>
#include <Eigen/LU>
#include <pullback/real/complex.hpp>

// These headers replace parts of Eigen that would give wrong derivatives, and another version may have other such
// parts.
#if !(EIGEN_WORLD_VERSION == 3 && (EIGEN_MAJOR_VERSION == 4 || EIGEN_MAJOR_VERSION == 5) && EIGEN_MINOR_VERSION == 0)
#error "Pullback's scalars have been tested in Eigen 3.4 and 5.0 only"
#endif

namespace pullback::real::inner {

/// Two types that Eigen must be told how to mix. It converts an integer by itself.
template <class A, class B>
concept Mixed = (Scalar<A> || std::same_as<A, double>)&&(Scalar<B> || std::same_as<B, double>)&&!std::same_as<A, B>;

template <class Matrix>
concept HoldsScalars = Scalar<typename Matrix::Scalar>;

/// A scalar, or a complex number of them.
template <class T>
concept RealOrComplex = Scalar<T> ||
    (Scalar<typename T::value_type>&& std::same_as<T, std::complex<typename T::value_type>>);

template <class Matrix>
concept HoldsRealOrComplex = RealOrComplex<typename Matrix::Scalar>;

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

// Eigen skips work for an entry that these call equal to 0. That must be only a constant.
#if EIGEN_MAJOR_VERSION == 4
#define PULLBACK_STRICT(T)                                                                   \
  template <>                                                                                \
  inline bool numext::not_equal_strict(const T& a, const T& b) {                             \
    return (a.stamp | b.stamp) != 0 || a != b;                                               \
  }                                                                                          \
  template <>                                                                                \
  inline bool numext::not_equal_strict(const std::complex<T>& a, const std::complex<T>& b) { \
    return not_equal_strict(a.real(), b.real()) || not_equal_strict(a.imag(), b.imag());     \
  }
PULLBACK_STRICT(pullback::real::Real)
PULLBACK_STRICT(pullback::real::Dual)
PULLBACK_STRICT(pullback::real::Traced)
#undef PULLBACK_STRICT
#else
template <pullback::real::inner::RealOrComplex T>
struct internal::is_identically_zero_impl<T> {
  static bool run(const T& x) { return pullback::real::inner::is_constant_zero(x); }
};
#endif

namespace internal {

// `sparseView` and `prune` compare with 0. They must keep a variable that happens to be 0.
template <pullback::real::Scalar T>
struct scalar_fuzzy_impl<T> : scalar_fuzzy_default_impl<T, false, false> {
  template <class Other>
  static bool isMuchSmallerThan(const T& x, const Other& reference, const T& precision) {
    if (x.stamp != 0 && pullback::real::inner::is_constant_zero(reference)) return false;
    return abs(x) <= numext::abs(reference) * precision;
  }
};

template <pullback::real::Scalar T>
struct scalar_fuzzy_impl<std::complex<T>> : scalar_fuzzy_default_impl<std::complex<T>, true, false> {
  template <class Other>
  static bool isMuchSmallerThan(const std::complex<T>& z, const Other& reference, const T& precision) {
    const bool varies = z.real().stamp != 0 || z.imag().stamp != 0;
    if (varies && pullback::real::inner::is_constant_zero(reference)) return false;
    return scalar_fuzzy_default_impl<std::complex<T>, true, false>::isMuchSmallerThan(z, reference, precision);
  }
};

// The slope of Eigen's own formula is ∞ / ∞ in a tail.
template <pullback::real::Scalar T>
struct scalar_logistic_op<T> {
  T operator()(const T& x) const { return sigmoid(x); }
};

// `hypotNorm` reduces the absolute values, which have no curvature at 0. These two send it to `stableNorm`.
template <pullback::real::Scalar T, class Evaluator>
struct redux_traits<scalar_hypot_op<T, T>, Evaluator> {
  enum { Traversal = InvalidTraversal, Unrolling = NoUnrolling };
};

template <pullback::real::Scalar T, class Evaluator>
struct redux_impl<scalar_hypot_op<T, T>, Evaluator, InvalidTraversal, NoUnrolling> {
  template <class Element, class Entries>
  static T run(const Evaluator& /*evaluator*/, const scalar_hypot_op<T, T>& /*op*/,
               const CwiseUnaryOp<scalar_abs_op<Element>, Entries>& sizes) {
    return sizes.nestedExpression().stableNorm();
  }
};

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

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
/// @endcond
