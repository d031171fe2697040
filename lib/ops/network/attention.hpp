// Attention as its layers need it.
#pragma once

#include "pullback/ops/network.hpp"

namespace pullback::detail {

/// `attention` with dropout on its weights, which draws from `rng` if `p` is not 0.
Tensor attention_with_dropout(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                              double p, Rng* rng);

/// All the masks of `options` as one that is added to `scores`, with −∞ where a key is hidden. Undefined if there
/// are none.
Tensor additive_mask(const AttentionOptions& options, const Shape& scores, DType dtype);

}  // namespace pullback::detail
