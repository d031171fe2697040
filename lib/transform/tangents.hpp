// Forward mode.
#pragma once

#include "autodiff/walk.hpp"

namespace pullback::detail {

/// How the root of `walk` moves as its targets move along `v`. The walk must have found one. The graph is kept.
Tensor push_forward(Walk& walk, const Tensor& v, std::string_view caller);

}  // namespace pullback::detail
