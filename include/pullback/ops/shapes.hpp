/// @file
/// @ingroup topic_shapes
/// Ops that rearrange or pick elements. Negative axes count from the end.
#pragma once

#include <pullback/tensor.hpp>
#include <vector>
#include "pullback/operand.hpp"

namespace pullback {

/// A tensor or parameter to look rows up in. A parameter is not copied to a `Tensor`, which would live to the end of
/// the caller's statement, and make an optimizer's step in that statement copy the whole table.
class LookupTable {
 public:
  /// Borrows the current value of a parameter.
  LookupTable(const Parameter& parameter) : borrowed_(Operand(parameter).tensor()) {}
  /// Holds a tensor.
  LookupTable(Tensor table) : own_(std::move(table)) {}
  /// Holds anything else that converts to a tensor, such as a module's buffer.
  template <class T>
  requires(std::convertible_to<const T&, Tensor> && !std::derived_from<T, Parameter> && !std::same_as<T, Tensor>)
      LookupTable(const T& table)
      : LookupTable(static_cast<Tensor>(table)) {}

  /// The table as a tensor.
  const Tensor& tensor() const { return borrowed_ != nullptr ? *borrowed_ : own_; }

 private:
  const Tensor* borrowed_ = nullptr;
  Tensor own_;
};

/// The same elements in row-major order. One extent may be −1, and is then worked out. A view where `x` is contiguous.
Tensor reshape(const Tensor& x, const Shape& shape);

/// `x` without the given axes, which must have extent 1.
Tensor squeeze(const Tensor& x, const Axes& axes);
/// `x` without any of its axes of extent 1.
Tensor squeeze(const Tensor& x);
/// `x` with a new axis of extent 1, which is number `axis` of the result.
Tensor unsqueeze(const Tensor& x, Index axis);
/// `x` with the axes from `first` to `last` joined into one.
Tensor flatten(const Tensor& x, Index first = 0, Index last = -1);

/// A view with the last two axes swapped. Throws below rank 2.
Tensor transpose(const Tensor& x);
/// A view with the axes `first` and `second` swapped.
Tensor transpose(const Tensor& x, Index first, Index second);

/// A view whose axis i is axis `order[i]` of `x`.
Tensor permute(const Tensor& x, const Axes& order);

/// A view that repeats `x` to fill `shape`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// A view of every `step`-th index in [begin, end) along an axis. Negative bounds count from the end.
/// Throws if a bound lies outside the axis.
Tensor slice(const Tensor& x, Index axis, Index begin, Index end, Index step = 1);

/// A view of `length` indices from `begin` on along an axis, as in PyTorch. Throws if they run past its end.
Tensor narrow(const Tensor& x, Index axis, Index begin, Index length);

/// One index along an axis, without that axis.
Tensor select(const Tensor& x, Index axis, Index index);
/// The slice at each index of an axis in turn, without that axis.
std::vector<Tensor> unbind(const Tensor& x, Index axis = 0);

/// In reverse order along some axes.
Tensor flip(const Tensor& x, const Axes& axes);
/// Moved `shift` places along an axis. What leaves at one end comes back at the other.
Tensor roll(const Tensor& x, Index shift, Index axis);
/// Whole copies of `x`, so many along each of the last axes.
Tensor tile(const Tensor& x, const Shape& counts);
/// Each element `count` times along an axis, as in NumPy. This is PyTorch's `repeat_interleave`.
Tensor repeat(const Tensor& x, Index count, Index axis);
/// Each element less the one before it, `order` times over.
Tensor diff(const Tensor& x, Index order = 1, Index axis = -1);

/// Joins tensors that differ only along `axis`.
Tensor concat(const std::vector<Tensor>& parts, Index axis);

/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, Index axis = 0);

/// Views of `count` equal pieces along an axis, as in NumPy.
std::vector<Tensor> split(const Tensor& x, Index count, Index axis = 0);
/// Views of the pieces between the positions in `cuts` along an axis, as in NumPy.
std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& cuts, Index axis = 0);
/// Views of the pieces between the positions in a list in braces, along an axis.
std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> cuts, Index axis = 0);

/// Surrounds `x` with a constant. `widths` has a {before, after} for each axis.
Tensor pad(const Tensor& x, const std::vector<std::pair<Index, Index>>& widths, Number value = 0);

/// Which of its own elements `pad` puts around a tensor.
enum class PadMode {
  reflect,   ///< Mirrors the tensor without repeating its edge: `3 2 | 1 2 3 | 2 1`.
  edge,      ///< Repeats the edge: `1 1 | 1 2 3 | 3 3`.
  circular,  ///< Wraps around: `2 3 | 1 2 3 | 1 2`.
};
/// Surrounds `x` with its own elements.
Tensor pad(const Tensor& x, const std::vector<std::pair<Index, Index>>& widths, PadMode mode);

/// `x` with `value` where the boolean `mask`, which broadcasts to it, is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, Number value);

/// The elements of `x` where the boolean `mask` is true, as a vector. The shape depends on the data, so `jit` and
/// `vmap` refuse it.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// For each axis, the indices of the elements that are not 0, in row-major order. Their shape depends on the data, so
/// `jit` and `vmap` refuse it.
std::vector<Tensor> nonzero(const Tensor& x);

/// Picks along `axis` by i64 `indices`, whose shape replaces that axis. Negative indices count from the end.
/// The gradients of a repeated index add up.
Tensor take(const LookupTable& x, const Tensor& indices, Index axis);

/// For axis 1: result[i, j] = x[i, indices[i, j]]. `indices` has the rank of `x`, and gives the result its shape.
Tensor gather(const Tensor& x, Index axis, const Tensor& indices);

/// For axis 1: `x` with values[i, j] added at [i, indices[i, j]]. `values` has the shape of `indices`.
Tensor scatter_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values);

/// For axis 1: `x` with values[i, j] in place of its element at [i, indices[i, j]]. Of several for one place, the last
/// counts.
Tensor scatter(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values);

/// How `scatter_reduce` joins the values that meet at one place.
enum class Combine {
  sum,   ///< Their sum.
  mean,  ///< Their mean.
  prod,  ///< Their product.
  max,   ///< The largest of them.
  min    ///< The smallest of them.
};
/// For axis 1: `x` with all the values[i, j] for each place [i, indices[i, j]] combined there. With `include_self`, the
/// element that was there is one of them. A tie shares the gradient equally.
Tensor scatter_reduce(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values, Combine combine,
                      Flag include_self = true);

/// For axis 0: `x` with values[i] added at [indices[i]]. `indices` is a vector. One that repeats adds up, and
/// a negative one counts from the end.
Tensor index_add(const Tensor& x, Index axis, const Tensor& indices, const Tensor& values);

/// `x` with `values` in place of its slice from `begin` along `axis`. The result has the dtype of `x`.
/// `cache = slice_scatter(std::move(cache), ...)` writes only the slice, if nothing is tracked or can see the old
/// value.
Tensor slice_scatter(Tensor x, const Tensor& values, Index axis, Index begin);

/// The rows of `weight` that `indices` name. `Gradients` holds only those rows of its gradient.
Tensor embedding(const Tensor& indices, const LookupTable& weight);

/// Adds a last axis of extent `classes` that is 1 at each i64 label and 0 elsewhere.
Tensor one_hot(const Tensor& labels, Index classes, DType dtype = default_dtype());

}  // namespace pullback
