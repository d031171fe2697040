// What all losses share.
#pragma once

#include <pullback/ops/losses.hpp>

namespace pullback::detail {

Tensor reduced_loss(const Tensor& losses, Reduce reduction);

/// Their product, where a weight of 0 makes an infinite loss count for nothing.
Tensor weighted(const Tensor& weight, const Tensor& loss);

}  // namespace pullback::detail
