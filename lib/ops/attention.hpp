// Attention in its plain form.
#pragma once

#include "pullback/ops/network.hpp"

namespace pullback::detail {

/// softmax(scale · q kᵀ + mask), [..., queries, keys], from simpler ops.
Tensor attention_weights(const Tensor& q, const Tensor& k, const AttentionOptions& options);

/// A mask as it is added to scores: a boolean one becomes 0 where it is true and −∞ elsewhere.
Tensor additive_mask(const Tensor& mask, DType dtype);

}  // namespace pullback::detail
