/// @file
/// Ops that work along axes. Without axes, they work on every element.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback {

/// Booleans are counted as i64. With `keepdims`, each reduced axis stays, with extent 1.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The mean of nothing is NaN. Integers and booleans give a weak f64.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// Passes NaN on, and throws on an empty axis. Ties share the gradient equally.
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The i64 index of the first maximum, or of the first NaN. Without an axis, it counts in row-major order.
Tensor argmax(const Tensor& x);
Tensor argmax(const Tensor& x, Index axis, Flag keepdims = false);

/// As `max` and `argmax`.
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const Axes& axes, Flag keepdims = false);
Tensor argmin(const Tensor& x);
Tensor argmin(const Tensor& x, Index axis, Flag keepdims = false);

/// What `topk` returns.
struct TopK {
  Tensor values, indices;
};
/// The `count` largest or smallest elements along an axis, the most extreme first. NaN counts as larger than any
/// number, and of equal elements the earlier comes first.
TopK topk(const Tensor& x, Index count, Index axis = -1, Flag largest = true);

/// All of them in order, or their i64 positions. NaN and equal elements are ordered as by `topk`.
Tensor sort(const Tensor& x, Index axis = -1, Flag descending = false);
Tensor argsort(const Tensor& x, Index axis = -1, Flag descending = false);

enum class Side { left, right };
/// Where each of `values` would go in `sorted`: before or after any that equal it. `sorted` must rise along its last
/// axis. It is a vector, or has the other axes of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, Side side = Side::left);

/// Whether any element is not 0, or all are.
Tensor any(const Tensor& x);
Tensor any(const Tensor& x, const Axes& axes, Flag keepdims = false);
Tensor all(const Tensor& x);
Tensor all(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The product of nothing is 1. It overflows only if the whole product does.
Tensor prod(const Tensor& x);
Tensor prod(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// √(Σ x²), without overflow. Its gradient at 0 is 0.
Tensor norm(const Tensor& x);
Tensor norm(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// (Σ |x|ᵖ)^(1/p), likewise. For p = ±∞ it is the largest or smallest size, and for 0 the count of what is not 0.
Tensor vector_norm(const Tensor& x, double p);
Tensor vector_norm(const Tensor& x, double p, const Axes& axes, Flag keepdims = false);

/// What is taken from the count in a variance. `Ddof(1)` gives the sample variance, which is PyTorch's default.
struct Ddof {
  explicit constexpr Ddof(std::int64_t taken) : count(taken) {}
  std::int64_t count;
};

/// The population variance and deviation, as in NumPy.
Tensor var(const Tensor& x, Ddof ddof = Ddof(0));
Tensor var(const Tensor& x, const Axes& axes, Flag keepdims = false, Ddof ddof = Ddof(0));
Tensor std(const Tensor& x, Ddof ddof = Ddof(0));
Tensor std(const Tensor& x, const Axes& axes, Flag keepdims = false, Ddof ddof = Ddof(0));

/// Running sums and products along an axis.
Tensor cumsum(const Tensor& x, Index axis);
Tensor cumprod(const Tensor& x, Index axis);

/// log Σ eˣ, without overflow.
Tensor logsumexp(const Tensor& x);
Tensor logsumexp(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// eˣ / Σ eˣ along an axis. Where the whole axis is −∞, the result and its gradient are 0.
Tensor softmax(const Tensor& x, Index axis);
Tensor log_softmax(const Tensor& x, Index axis);

/// Sums over the axes that broadcasting from `shape` would add or stretch.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace pullback
