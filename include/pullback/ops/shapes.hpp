/// @file
/// Ops that rearrange or pick elements. Negative axes count from the end.
#pragma once

#include <pullback/tensor.hpp>
#include <vector>

namespace pullback {

/// The same elements in row-major order. One extent may be −1, and is then worked out. A view where `x` is contiguous.
Tensor reshape(const Tensor& x, const Shape& shape);

/// A view with the last two axes swapped. Throws below rank 2.
Tensor transpose(const Tensor& x);

/// A view whose axis i is axis `order[i]` of `x`.
Tensor permute(const Tensor& x, const Axes& order);

/// A view that repeats `x` to fill `shape`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// A view of every `step`-th index in [begin, end) along an axis. Negative bounds count from the end.
/// Throws if a bound lies outside the axis.
Tensor slice(const Tensor& x, Index axis, Index begin, Index end, Index step = 1);

/// Joins tensors that differ only along `axis`.
Tensor concat(const std::vector<Tensor>& parts, Index axis);

/// Picks along `axis` by i64 `indices`, whose shape replaces that axis. Negative indices count from the end.
/// The gradients of a repeated index add up.
Tensor take(const Tensor& x, const Tensor& indices, Index axis);

/// Adds a last axis of extent `classes` that is 1 at each i64 label and 0 elsewhere.
Tensor one_hot(const Tensor& labels, Index classes, DType dtype = f32);

}  // namespace pullback
