/// @file
/// @ingroup topic_gradients
/// Derivatives of any order, and gradients summed over samples.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <pullback/gradients.hpp>
#include <pullback/tensor.hpp>
#include <vector>

namespace pullback {

/// The derivative of `y` by `x`, itself differentiable. The graph is kept.
///
/// `x` is a parameter, a variable or any tracked tensor on the way to `y`; anything else throws. `y` must have one
/// element unless a `seed` of its shape is given, and then the result is the derivative of Σ seed·y at a fixed seed.
Tensor grad(const Tensor& y, const Tensor& x, const Tensor& seed = {});
/// The derivatives of `y` by each of `xs`, from one backward pass. They are differentiable, and the graph is kept. `y`
/// must have one element unless a `seed` of its shape is given.
std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, const Tensor& seed = {});
/// The derivatives of `y` by each tensor of a list in braces, from one backward pass. They are differentiable, and the
/// graph is kept.
std::vector<Tensor> grad(const Tensor& y, std::initializer_list<Tensor> xs, const Tensor& seed = {});
/// The derivatives of `y` by each of the parameters `xs`, from one backward pass. They are differentiable, and the
/// graph is kept.
std::vector<Tensor> grad(const Tensor& y, const Parameters& xs, const Tensor& seed = {});

/// The sums of `loss_of(i)` and of its gradients for i in [0, count), with one graph for each i, in parallel.
///
/// `loss_of` is called once for each i, from several threads. With 8 samples or more, like ops of their graphs run as
/// batches. The bits do not depend on the number of threads. If calls throw, the error of the lowest i is passed on.
/// Parts of the graph that samples share are not released.
/// @ingroup topic_samples
Evaluation sum_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of);

/// `function(i)` for each i in [0, count), in parallel and batched as `sum_gradients` is. It serves inference, under
/// `NoGrad`. A result that is tracked is not batched, and has a graph of its own.
/// @ingroup topic_samples
std::vector<Tensor> map_samples(std::size_t count, const std::function<Tensor(std::size_t)>& function);

/// The gradients of `loss_of(i)` for each i in [0, count), kept apart. It runs in parallel as `sum_gradients` does, but
/// is not batched.
/// @ingroup topic_samples
std::vector<Gradients> per_sample_gradients(std::size_t count, const std::function<Tensor(std::size_t)>& loss_of);

/// ∂y/∂x, with the axes of `y` and then those of `x`. It takes one batched pass, forward if `x` is the smaller. The
/// result is differentiable, and the graph is kept.
Tensor jacobian(const Tensor& y, const Tensor& x);

/// ∂²y/∂x² for a one-element `y`, with the axes of `x` twice. The result is differentiable, and the graph is kept.
Tensor hessian(const Tensor& y, const Tensor& x);

/// The Jacobian times `v`, which has the shape of `x`: how `y` moves as `x` moves along `v`. The result is
/// differentiable, and the graph is kept.
Tensor jvp(const Tensor& y, const Tensor& x, const Tensor& v);

/// The Hessian of a one-element `y` times `v`, without forming it. The result is differentiable, and the graph is kept.
Tensor hvp(const Tensor& y, const Tensor& x, const Tensor& v);

}  // namespace pullback
