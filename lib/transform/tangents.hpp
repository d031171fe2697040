// Forward mode.
#pragma once

#include "autodiff/walk.hpp"

namespace pullback::detail {

/// How the root of `walk` moves as its targets move along `v`. The walk must have found one. The graph is kept.
Tensor push_forward(Walk& walk, const Tensor& v, std::string_view caller);

/// For rules, which pass tangents on with their selected zeros: that of each result, when each target has its own. The
/// graph is kept. An undefined tensor stands for 0. No target may have an identity.
Tensors pushed_forward(std::span<const Tensor> results, std::span<const Tensor> targets,
                       std::span<const Tensor> tangents, std::string_view caller);

/// The sum of two derivatives. An undefined tensor stands for 0.
Tensor sum_of_defined(const Tensor& a, const Tensor& b);

/// A tangent that a user gave for `x`, as rules take it.
Tensor tangent_from_user(const Node& x, const Tensor& v);

/// The tangent that rules gave for `y`, as a user gets it.
Tensor tangent_for_user(const Tensor& y, Tensor tangent);

}  // namespace pullback::detail
