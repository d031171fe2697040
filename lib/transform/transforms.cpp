// The transforms that take a function. Each applies ordinary ops, so they nest in any order.
#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/transforms.hpp>

#include "autodiff/backward.hpp"
#include "core/layout.hpp"
#include "ops/support/batching.hpp"
#include "transform/batched_function.hpp"
#include "transform/jacobians.hpp"
#include "transform/tangents.hpp"

namespace pullback::detail {

namespace {

const Tensor& checked_float(const Tensor& x, std::string_view role, std::string_view caller) {
  const Node& node = node_of(x, caller);
  if (!is_float(node.dtype))
    fail(caller, "only floats have derivatives, but the ", role, " ", node, " is ", node.dtype);
  return x;
}

/// The function's value at `x`, and what `derive(walk, y, point)` makes of it. The walk has no steps if the function
/// does not use its argument. Neither result holds a graph unless something tracked went into it.
template <class Derive>
std::pair<Tensor, Tensor> derived(const UnaryFunction& function, const Tensor& x, std::string_view caller,
                                  Derive derive) {
  const bool is_tracking = modes.tracking;
  const Point point(checked_float(x, "argument", caller));
  const ModeGuard tracking(modes.tracking, true);
  const Tensor y = [&] {
    const PassCheck check([&](Node& root, Walk& /*walk*/, bool gives_constants) {
      if (gives_constants && modes.tracking && depends_on(root, std::array{&node_of(*point)}))
        fail(caller,
             "the function calls backward() or sum_gradients on a result of its argument, and what those give cannot "
             "be differentiated. Use grad(y, x), or call backward() under NoGrad to treat it as a constant");
    });
    return function(*point);
  }();
  checked_float(y, "result", caller);
  modes.tracking = is_tracking && point.is_not_the_only_source_of(y);
  Walk walk(node_of(y), std::array{&node_of(*point)});
  Tensor derivative = derive(walk, y, *point);
  return {modes.tracking ? y : y.detach(), std::move(derivative)};
}

}  // namespace

std::pair<Tensor, Tensor> value_and_grad_at(const UnaryFunction& function, const Tensor& x) {
  return derived(function, x, "grad", [](Walk& walk, const Tensor& y, const Tensor& point) {
    if (y.size() != 1)
      fail("grad", "the result must have one element, but is ", node_of(y),
           ". Reduce it with sum or mean, or use jacobian");
    if (walk.steps().empty()) return zeros(point.shape(), widened(point.dtype()));
    return derivatives_by(walk, y, std::array{&node_of(point)}, {}, modes.tracking)[0];
  });
}

Tensor jacobian_at(const UnaryFunction& function, const Tensor& x) {
  const auto derive = [](Walk& walk, const Tensor& y, const Tensor& point) {
    return walk.steps().empty() ? zeros(jacobian_shape(y, point), widened(point.dtype())) : jacobian(y, point);
  };
  return derived(function, x, "jacobian", derive).second;
}

std::pair<Tensor, Tensor> jvp_at(const UnaryFunction& function, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "jvp");
  const bool follows_v = modes.tracking && v.tracked();
  return derived(function, x, "jvp", [&](Walk& walk, const Tensor& y, const Tensor& /*point*/) {
    const ModeGuard tracking(modes.tracking, modes.tracking || follows_v);
    return walk.steps().empty() ? zeros(y.shape(), widened(y.dtype())) : push_forward(walk, v, "jvp");
  });
}

const Tensor& chosen_argument(const std::vector<Tensor>& arguments, std::size_t position, std::string_view caller) {
  if (position >= arguments.size())
    fail(caller, "there is no argument ", position, " among ", arguments.size(), ", counting from 0");
  if (!arguments[position].defined()) fail(caller, "argument ", position, " is not a tensor");
  return arguments[position];
}

std::vector<Tensor> vmap_at(const TensorFunction& function, const BatchAxes& axes,
                            const std::vector<Tensor>& arguments) {
  if (!axes.each.empty() && axes.each.size() != arguments.size())
    fail("vmap", axes.each.size(), " axes were given for ", arguments.size(), " arguments");
  std::vector<Tensor> batches;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (axes.each.empty() ? !arguments[i].defined() : !axes.each[i]) continue;
    const Node& node = node_of(chosen_argument(arguments, i, "vmap"));
    batches.push_back(
        moved_axis(arguments[i], checked_axis(node, axes.each.empty() ? axes.all : axes.each[i]->value, "vmap"), 0));
    positions.push_back(i);
    if (batches.back().shape()[0] != batches[0].shape()[0])
      fail("vmap", "the batch sizes differ: ", node_of(arguments[positions[0]]), " and ", node,
           ". Give pullback::unbatched as the axis of an argument that all samples share");
  }
  if (batches.empty()) fail("vmap", "no argument is batched");
  const auto of_samples = [&](const std::vector<Tensor>& samples) {
    std::vector<Tensor> all = arguments;
    for (std::size_t i = 0; i < samples.size(); ++i) all[positions[i]] = samples[i];
    return function(all);
  };
  return BatchedFunction(of_samples, batches)(batches);
}

}  // namespace pullback::detail
