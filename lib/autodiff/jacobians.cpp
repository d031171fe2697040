// Matrices of derivatives, and their products with vectors, all from repeated reverse passes.
#include "core/failure.hpp"
#include "core/op.hpp"
#include "ops/views.hpp"
#include "pullback/autodiff.hpp"
#include "pullback/creation.hpp"
#include "pullback/ops/shapes.hpp"

namespace pullback {

using namespace detail;

namespace {

void check_direction(const Tensor& x, const Tensor& v, std::string_view caller) {
  if (node_of(x, caller).shape != node_of(v, caller).shape)
    fail(caller, "shapes differ: v ", node_of(v), " for ", node_of(x));
}

/// The first of two passes must be tracked, even under NoGrad.
Tensor tracked_grad(const Tensor& y, const Tensor& x, const Tensor& seed = {}) {
  const ModeGuard tracking(modes.tracking, true);
  const Tensor gradient = grad(y, x, seed);
  return seed.defined() ? depend(gradient, seed) : gradient;
}

}  // namespace

Tensor jacobian(const Tensor& y, const Tensor& x) {
  Shape shape = node_of(y, "jacobian").shape;
  for (const std::int64_t extent : node_of(x, "jacobian").shape) shape.push_back(extent);
  std::vector<Tensor> rows;
  for (std::int64_t i = 0; i < y.size(); ++i) {
    rows.push_back(reshape(grad(y, x, reshape(one_hot(tensor({i}), y.size(), y.dtype()), y.shape())), {x.size()}));
  }
  return rows.empty() ? zeros(shape, x.dtype()) : reshape(concat(rows, 0), shape);
}

Tensor hessian(const Tensor& y, const Tensor& x) { return jacobian(tracked_grad(y, x), x); }

// uᵀJ is linear in u, so its derivative by u, seeded with v, is Jv wherever u is taken.
Tensor jvp(const Tensor& y, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "jvp");
  const Tensor u = variable(zeros_like(y), "u");
  return grad(tracked_grad(y, x, u), u, v);
}

Tensor hvp(const Tensor& y, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "hvp");
  return grad(tracked_grad(y, x), x, v);
}

}  // namespace pullback
