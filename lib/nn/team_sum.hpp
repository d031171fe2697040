// A differentiable sum over the processes that share a batch.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback::detail {

/// Only while `modes.share` is set. Every member must make the same sums in the same order, and differentiate them all.
Tensor team_sum(const Tensor& own);

}  // namespace pullback::detail
