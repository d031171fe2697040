/// @file
/// Eigen's pruned product of sparse matrices, on the scalars. Not for users.
#pragma once

#include <Eigen/SparseCore>
#include <pullback/real/eigen/traits.hpp>

/// @cond
namespace Eigen::internal {

// Eigen's own drops a variable that happens to be 0. `prune` keeps it.
template <class Lhs, class Rhs, int options>
requires pullback::real::inner::HoldsRealOrComplex<Lhs>
struct unary_evaluator<SparseView<Product<Lhs, Rhs, options>>, IteratorBased>
    : evaluator<typename Product<Lhs, Rhs, DefaultProduct>::PlainObject> {
  using XprType = SparseView<Product<Lhs, Rhs, options>>;
  using PlainObject = typename XprType::PlainObject;
  using Base = evaluator<PlainObject>;

  explicit unary_evaluator(const XprType& view) : result_(view.nestedExpression()) {
    result_.prune(view.reference(), view.epsilon());
    ::new (static_cast<Base*>(this)) Base(result_);
  }

 private:
  PlainObject result_;
};

}  // namespace Eigen::internal
/// @endcond
