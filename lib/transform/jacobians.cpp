// Matrices of derivatives, and their products with vectors.
#include "transform/jacobians.hpp"

#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>

#include "autodiff/backward.hpp"
#include "ops/shapes/views.hpp"
#include "transform/batched_function.hpp"
#include "transform/tangents.hpp"

namespace pullback {

using namespace detail;

void detail::check_direction(const Tensor& x, const Tensor& v, std::string_view caller) {
  if (node_of(x, caller).shape != node_of(v, caller).shape)
    fail(caller, "shapes differ: v ", node_of(v), " for ", node_of(x));
}

Shape detail::jacobian_shape(const Tensor& y, const Tensor& x) {
  Shape shape = y.shape();
  for (const std::int64_t extent : x.shape()) shape.push_back(extent);
  return shape;
}

namespace {

Walk walk_between(const Tensor& y, const Tensor& x, std::string_view caller) {
  Node& root = tracked_root(y, caller);
  Walk walk(root, std::array{&tracked_target(x, caller)});
  if (walk.steps().empty()) fail(caller, "the result ", root, " does not depend on ", node_of(x));
  PassCheck::run_all(root, walk, false);
  return walk;
}

/// The first of two passes must be tracked, even under NoGrad.
Tensor tracked_grad(const Tensor& y, const Tensor& x) {
  const ModeGuard tracking(modes.tracking, true);
  return grad(y, x);
}

/// A row for each element of `like`: what the linear function makes of a tensor that is 1 there and 0 elsewhere.
Tensor rows_of(const std::function<Tensor(const Tensor&)>& linear, const Node& like) {
  const auto flat = [&](const std::vector<Tensor>& unit) {
    const Tensor result = linear(reshaped(unit[0], like.shape));
    return std::vector{reshaped(result, {result.size()})};
  };
  const auto units = [&](std::int64_t first, std::int64_t last) {
    return std::array{one_hot(arange(first, last), like.size, widened(like.dtype))};
  };
  const BatchedFunction batched(flat, units(0, 0));
  const std::int64_t at_once = std::min(batched.best_batch_size(), 1 + (1 << 22) / like.size);
  std::vector<Tensor> parts;
  for (std::int64_t first = 0; first < like.size; first += at_once)
    parts.push_back(batched(units(first, std::min(first + at_once, like.size)))[0]);
  return parts.size() == 1 ? parts[0] : concat(parts, 0);
}

Tensor rows_one_by_one(const std::function<Tensor(const Tensor&)>& linear, const Node& like) {
  std::vector<Tensor> rows;
  for (std::int64_t i = 0; i < like.size; ++i)
    rows.push_back(
        reshaped(linear(reshape(one_hot(tensor({i}), like.size, widened(like.dtype)), like.shape)), {1, -1}));
  return concat(rows, 0);
}

}  // namespace

Tensor jacobian(const Tensor& y, const Tensor& x) {
  Walk walk = walk_between(y, x, "jacobian");
  if (y.rank() + x.rank() > static_cast<std::int64_t>(max_rank))
    fail("jacobian", "that of ", node_of(y), " by ", node_of(x), " would have more than ", max_rank,
         " axes. Reshape them");
  const Shape shape = jacobian_shape(y, x);
  if (y.size() == 0 || x.size() == 0) return zeros(shape, widened(x.dtype()));
  if (y.size() == 1) return reshape(grad(y, x), shape);
  // A custom op's rule need not be linear in its gradient, and may read its elements. Then a way that asks less is
  // taken.
  const bool is_plain = std::ranges::none_of(
      walk.steps(), [](const Walk::Entry& step) { return is_custom(*step.node) || step.node->rank() + 1 >= max_rank; });
  const auto attempt = [&](const std::function<Tensor()>& way) -> Tensor {
    try {
      return way();
    } catch (const Error&) {
      if (is_plain) throw;
      return {};
    }
  };
  const auto forward = [&](const Tensor& v) { return push_forward(walk, v, "jacobian"); };
  const auto backward = [&](const Tensor& seed) { return grad(y, x, seed); };
  Tensor rows;
  if (x.size() < y.size())
    rows = attempt([&] { return transpose(rows_of(forward, node_of(x))).to(widened(x.dtype())); });
  if (!rows.defined()) rows = attempt([&] { return rows_of(backward, node_of(y)); });
  return reshaped(rows.defined() ? rows : rows_one_by_one(backward, node_of(y)), shape);
}

Tensor hessian(const Tensor& y, const Tensor& x) { return jacobian(tracked_grad(y, x), x); }

Tensor jvp(const Tensor& y, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "jvp");
  Walk walk = walk_between(y, x, "jvp");
  return push_forward(walk, v, "jvp");
}

Tensor hvp(const Tensor& y, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "hvp");
  return grad(tracked_grad(y, x), x, v);
}

}  // namespace pullback
