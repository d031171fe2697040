/// @file
/// @ingroup topic_reductions
/// Ops that work along axes. Without axes, they work on every element.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback {

/// The sum of all elements. Booleans are counted as i64.
Tensor sum(const Tensor& x);
/// The sums along `axes`. Booleans are counted as i64. With `keepdims`, each of those axes stays, with extent 1.
Tensor sum(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The mean of all elements, which is NaN if there are none. Integers and booleans give a weak f64.
Tensor mean(const Tensor& x);
/// The means along `axes`. The mean of nothing is NaN. With `keepdims`, each of those axes stays, with extent 1.
Tensor mean(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The largest element. It passes NaN on, and throws if there is none. Ties share the gradient equally.
Tensor max(const Tensor& x);
/// The largest elements along `axes`. It passes NaN on, and throws on an empty axis. Ties share the gradient equally.
Tensor max(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The i64 index of the first maximum, or of the first NaN, counted in row-major order.
Tensor argmax(const Tensor& x);
/// The i64 index along `axis` of the first maximum, or of the first NaN.
Tensor argmax(const Tensor& x, Index axis, Flag keepdims = false);

/// The smallest element. It passes NaN on, and throws if there is none. Ties share the gradient equally.
Tensor min(const Tensor& x);
/// The smallest elements along `axes`. It passes NaN on, and throws on an empty axis. Ties share the gradient equally.
Tensor min(const Tensor& x, const Axes& axes, Flag keepdims = false);
/// The i64 index of the first minimum, or of the first NaN, counted in row-major order.
Tensor argmin(const Tensor& x);
/// The i64 index along `axis` of the first minimum, or of the first NaN.
Tensor argmin(const Tensor& x, Index axis, Flag keepdims = false);

/// What `topk` returns.
struct TopK {
  Tensor values,  ///< The chosen elements, with `count` of them along the axis.
      indices;    ///< Their i64 positions along that axis of the input.
};
/// The `count` largest or smallest elements along an axis, the most extreme first. NaN counts as larger than any
/// number, and of equal elements the earlier comes first.
TopK topk(const Tensor& x, Index count, Index axis = -1, Flag largest = true);

/// The elements in order along an axis. NaN counts as larger than any number.
Tensor sort(const Tensor& x, Index axis = -1, Flag descending = false);
/// The i64 positions that would sort an axis. NaN counts as larger than any number, and of equal elements the earlier
/// comes first.
Tensor argsort(const Tensor& x, Index axis = -1, Flag descending = false);

/// Whether `searchsorted` puts a value before those that equal it, or after them.
enum class Side {
  left,  ///< Before the elements that equal it.
  right  ///< After the elements that equal it.
};
/// Where each of `values` would go in `sorted`: before or after any that equal it. `sorted` must rise along its last
/// axis. It is a vector, or has the other axes of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, Side side = Side::left);

/// Whether any element is not 0.
Tensor any(const Tensor& x);
/// Whether any element along `axes` is not 0.
Tensor any(const Tensor& x, const Axes& axes, Flag keepdims = false);
/// Whether no element is 0.
Tensor all(const Tensor& x);
/// Whether no element along `axes` is 0.
Tensor all(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// The product of all elements, which is 1 if there are none. It overflows only if the whole product does.
Tensor prod(const Tensor& x);
/// The products along `axes`. The product of nothing is 1. It overflows only if the whole product does.
Tensor prod(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// √(Σ x²), without overflow. Its gradient at 0 is 0.
Tensor norm(const Tensor& x);
/// √(Σ x²) along `axes`, without overflow. Its gradient at 0 is 0.
Tensor norm(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// (Σ |x|ᵖ)^(1/p) over all elements, without overflow. For p = ±∞ it is the largest or smallest size, and for 0 the
/// count of what is not 0.
Tensor vector_norm(const Tensor& x, double p);
/// (Σ |x|ᵖ)^(1/p) along `axes`, without overflow. For p = ±∞ it is the largest or smallest size, and for 0 the count of
/// what is not 0.
Tensor vector_norm(const Tensor& x, double p, const Axes& axes, Flag keepdims = false);

/// What is taken from the count in a variance. `Ddof(1)` gives the sample variance, which is PyTorch's default.
struct Ddof {
  /// The sum of squares of n elements is to be divided by n − `taken`.
  explicit constexpr Ddof(std::int64_t taken) : count(taken) {}
  std::int64_t count;  ///< The number that is taken from n.
};

/// The variance of all elements. By default it is the population's, as in NumPy.
Tensor var(const Tensor& x, Ddof ddof = Ddof(0));
/// The variances along `axes`. By default they are the population's, as in NumPy.
Tensor var(const Tensor& x, const Axes& axes, Flag keepdims = false, Ddof ddof = Ddof(0));
/// The variances along axes that are given in braces, as in `var(x, {1})`.
inline Tensor var(const Tensor& x, std::initializer_list<Index> axes, Flag keepdims = false, Ddof ddof = Ddof(0)) {
  return var(x, Axes(axes), keepdims, ddof);
}
/// The standard deviation of all elements. By default it is the population's, as in NumPy.
Tensor std(const Tensor& x, Ddof ddof = Ddof(0));
/// The standard deviations along `axes`. By default they are the population's, as in NumPy.
Tensor std(const Tensor& x, const Axes& axes, Flag keepdims = false, Ddof ddof = Ddof(0));
/// The standard deviations along axes that are given in braces, as in `std(x, {1})`.
inline Tensor std(const Tensor& x, std::initializer_list<Index> axes, Flag keepdims = false, Ddof ddof = Ddof(0)) {
  return std(x, Axes(axes), keepdims, ddof);
}

/// The running sums along an axis.
Tensor cumsum(const Tensor& x, Index axis);
/// The running products along an axis.
Tensor cumprod(const Tensor& x, Index axis);

/// log Σ eˣ, without overflow.
Tensor logsumexp(const Tensor& x);
/// log Σ eˣ along `axes`, without overflow.
Tensor logsumexp(const Tensor& x, const Axes& axes, Flag keepdims = false);

/// eˣ / Σ eˣ along an axis. Where the whole axis is −∞, the result and its gradient are 0.
Tensor softmax(const Tensor& x, Index axis);
/// x − log Σ eˣ along an axis, which is the logarithm of `softmax` without its underflow.
Tensor log_softmax(const Tensor& x, Index axis);

/// Sums over the axes that broadcasting from `shape` would add or stretch.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace pullback
