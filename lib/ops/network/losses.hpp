// What all losses share.
#pragma once

#include <pullback/ops/losses.hpp>

#include "core/node.hpp"

namespace pullback::detail {

/// The sum of all elements, marked as one of a loss's terms or weights. `fit` adds such sums over the parts of a batch.
Tensor loss_total(const Tensor& terms);
/// Whether the result of a sum op has that mark.
bool is_loss_total(const Node& sum);

Tensor reduced_loss(const Tensor& losses, Reduce reduction);

/// Their product, where a weight of 0 makes an infinite loss count for nothing.
Tensor weighted(const Tensor& weight, const Tensor& loss);

}  // namespace pullback::detail
