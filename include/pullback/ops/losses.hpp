/// @file
/// Losses. Each gives a scalar, and none broadcasts: shapes that differ are an error.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback {

/// Σ (prediction − target)² / 2B, where B is the extent of the first axis.
Tensor squared_loss(const Tensor& prediction, const Tensor& target);

/// The mean of (prediction − target)² over all elements.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);

/// The mean of |prediction − target|.
Tensor l1_loss(const Tensor& prediction, const Tensor& target);

/// The mean of half the squared difference, which goes on as a line past ±delta.
Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta = 1);

/// The mean of −log softmax(logits)[label], for logits [B, classes] and i64 labels [B], or for [classes] and one label.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

/// The mean binary cross-entropy of sigmoid(logits) against targets, without overflow.
Tensor bce_with_logits(const Tensor& logits, const Tensor& targets);

}  // namespace pullback
