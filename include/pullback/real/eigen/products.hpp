/// @file
/// Eigen's matrix products, on the scalars. Not for users.
#pragma once

#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/shapes.hpp>
#include <pullback/real/eigen/passing.hpp>

namespace pullback::real::inner {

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

/// Whether the terms far outnumber the elements. A constant 0 is worth skipping, and keeps a Jacobian sparse.
bool is_better_as_call(const auto& a, const auto& b) {
  constexpr Eigen::Index for_a_call = 2000;
  if (a.size() * b.cols() < for_a_call + 3 * (a.size() + b.size() + a.rows() * b.cols())) return false;
  const auto has_constant_zero = [](const auto& matrix) {
    return std::any_of(matrix.data(), matrix.data() + matrix.size(), [](const auto& x) { return is_constant_zero(x); });
  };
  return !has_constant_zero(a) && !has_constant_zero(b);
}

/// In row-major order.
template <class A, class B>
std::vector<Real> product_by_call(const A& a, const B& b) {
  TensorCall<Real> call;
  Passing<A>::add(call, a);
  Passing<B>::add(call, b);
  const auto multiply = [&](const std::vector<Tensor>& x) {
    return std::vector{matmul(reshape(x[0], {a.rows(), a.cols()}), reshape(x[1], {b.rows(), b.cols()}))};
  };
  return std::move(call.run(multiply)[0].elements);
}

}  // namespace pullback::real::inner

/// @cond
// NOLINTBEGIN(readability-identifier-naming): these are Eigen's names.
namespace Eigen::internal {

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
    if constexpr (std::same_as<Scalar, pullback::Real> &&
                  (Lhs::ColsAtCompileTime == Dynamic || Lhs::ColsAtCompileTime > 8)) {
      if (pullback::real::inner::is_better_as_call(a, b)) {
        const std::vector<Scalar> product = pullback::real::inner::product_by_call(a, b);
        for (Index j = 0; j < b.cols(); ++j) {
          for (Index i = 0; i < a.rows(); ++i) put(to.coeffRef(i, j), product.data()[i * b.cols() + j]);
        }
        return;
      }
    }
    for (Index j = 0; j < b.cols(); ++j) {
      for (Index i = 0; i < a.rows(); ++i)
        put(to.coeffRef(i, j), pullback::real::inner::dot(a.data() + i * a.rowStride(), a.colStride(),
                                                          b.data() + j * b.colStride(), b.rowStride(), a.cols()));
    }
  }
};

}  // namespace Eigen::internal
// NOLINTEND(readability-identifier-naming)
/// @endcond
