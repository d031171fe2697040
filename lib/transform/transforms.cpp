// The transforms that take a function. Each applies ordinary ops, so they nest in any order.
#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/transforms.hpp>

#include "autodiff/backward.hpp"
#include "core/layout.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/results.hpp"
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

/// A function, called on tracked copies of the floats among its arguments. While this lives, ops are tracked only if
/// something tracked went into the results, so that neither they nor their derivatives hold a graph otherwise.
class TrackedCall {
 public:
  template <class Function>
  TrackedCall(const Function& function, std::span<const Tensor> xs, std::string_view caller) : points_(xs.size()) {
    const bool is_tracking = modes.tracking;
    bool follows_another = false;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (!is_float(xs[i].dtype())) {
        arguments.push_back(xs[i]);
        continue;
      }
      arguments.push_back(*points_[i].emplace(xs[i]));
      targets.push_back(&node_of(arguments.back()));
      follows_another = follows_another || points_[i]->follows_another();
    }
    tracking_.emplace(modes.tracking, true);
    {
      const PassCheck check([&](Node& root, Walk& /*walk*/, bool gives_constants) {
        if (gives_constants && modes.tracking && depends_on(root, targets))
          fail(caller,
               "the function calls backward() or sum_gradients on a result of its argument, and what those give cannot "
               "be differentiated. Use grad(y, x), or call backward() under NoGrad to treat it as a constant");
      });
      for (Tensor& result : function(arguments)) results.push_back(std::move(result));
    }
    for (const Tensor& result : results) node_of(result, caller);
    modes.tracking = is_tracking && (follows_another || has_other_source(nodes_of(results), targets));
  }

  Tensor value(std::size_t i = 0) const { return modes.tracking ? results[i] : results[i].detach(); }

  PoolVector<Tensor> arguments;
  PoolVector<Node*> targets;  ///< The floats among those.
  PoolVector<Tensor> results;

 private:
  PoolVector<std::optional<Point>> points_;
  std::optional<ModeGuard<bool>> tracking_;
};

/// Calls `take(i, gradient)` for each argument. One that the result does not depend on has zeros.
template <class Take>
void take_gradients(const TrackedCall& call, const Take& take) {
  const Tensor& y = checked_float(call.results[0], "result", "grad");
  if (y.size() != 1)
    fail("grad", "the result must have one element, but is ", node_of(y),
         ". Reduce it with sum or mean, or use jacobian");
  PoolVector<Node*> reached;  // In the order of the arguments, so that a trace does not depend on addresses.
  Tensors found;
  if (!call.targets.empty()) {
    Walk walk(node_of(y), call.targets);
    PoolVector<Node*> by_address;
    for (const Walk::Entry& step : walk.steps()) {
      if (step.is_target) by_address.push_back(step.node);
    }
    std::ranges::sort(by_address);
    for (Node* target : call.targets) {
      if (std::ranges::binary_search(by_address, target)) reached.push_back(target);
    }
    found = derivatives_by(walk, y, reached, {}, modes.tracking);
  }
  std::size_t next = 0;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const Node& argument = node_of(call.arguments[i]);
    const bool is_reached = next < reached.size() && reached[next] == &argument;
    take(i, is_reached ? std::move(found[next++]) : zeros(argument.shape, widened(argument.dtype)));
  }
}

TrackedCall call_at(const UnaryFunction& function, const Tensor& x, std::string_view caller) {
  const auto of_one = [&](std::span<const Tensor> points) { return std::array{function(points[0])}; };
  return {of_one, std::span(&checked_float(x, "argument", caller), 1), caller};
}

}  // namespace

std::pair<Tensor, Tensor> value_and_grad_at(const UnaryFunction& function, const Tensor& x) {
  const TrackedCall call = call_at(function, x, "grad");
  Tensor gradient;
  take_gradients(call, [&](std::size_t /*only*/, Tensor found) { gradient = std::move(found); });
  return {call.value(), std::move(gradient)};
}

std::pair<Tensor, Tensors> value_and_grads_at(const ScalarFunction& function, const Tensors& xs) {
  const auto of_all = [&](std::span<const Tensor> points) {
    return std::array{function({points.begin(), points.end()})};
  };
  const TrackedCall call(of_all, xs, "grad");
  Tensors gradients(xs.size());
  take_gradients(call, [&](std::size_t i, Tensor found) { gradients[i] = std::move(found); });
  return {call.value(), std::move(gradients)};
}

Tensor jacobian_at(const UnaryFunction& function, const Tensor& x) {
  const TrackedCall call = call_at(function, x, "jacobian");
  const Tensor& y = checked_float(call.results[0], "result", "jacobian");
  const Tensor& point = call.arguments[0];
  return depends_on(node_of(y), call.targets) ? jacobian(y, point)
                                              : zeros(jacobian_shape(y, point), widened(point.dtype()));
}

std::pair<Tensor, Tensor> jvp_at(const UnaryFunction& function, const Tensor& x, const Tensor& v) {
  check_direction(x, v, "jvp");
  const bool follows_v = modes.tracking && v.tracked();
  const TrackedCall call = call_at(function, x, "jvp");
  const Tensor& y = checked_float(call.results[0], "result", "jvp");
  Tensor value = call.value();
  const ModeGuard tracking(modes.tracking, modes.tracking || follows_v);
  Walk walk(node_of(y), call.targets);
  return {std::move(value), walk.steps().empty() ? zeros(y.shape(), widened(y.dtype())) : push_forward(walk, v, "jvp")};
}

TensorLists jvp_of_lists(const TensorFunction& function, const Tensors& xs, const Tensors& vs) {
  const auto is_a_float = [](const Tensor& tensor) { return is_float(tensor.dtype()); };
  if (xs.empty()) refuse_undefined("jvp");
  if (std::ranges::none_of(xs, is_a_float)) checked_float(xs[0], "argument", "jvp");
  for (std::size_t i = 0; i < xs.size(); ++i) check_direction(xs[i], vs[i], "jvp");
  const bool follows_v = modes.tracking && std::ranges::any_of(vs, &Tensor::tracked);
  const TrackedCall call(
      [&](std::span<const Tensor> points) {
        return function({points.begin(), points.end()});
      },
      xs, "jvp");
  if (call.results.empty()) refuse_undefined("jvp");
  if (std::ranges::none_of(call.results, is_a_float)) checked_float(call.results[0], "result", "jvp");

  TensorLists both;
  for (std::size_t i = 0; i < call.results.size(); ++i) both.first.push_back(call.value(i));
  const ModeGuard tracking(modes.tracking, modes.tracking || follows_v);
  PoolVector<Tensor> points;
  PoolVector<Tensor> directions;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (!is_a_float(xs[i])) continue;
    points.push_back(call.arguments[i]);
    directions.push_back(tangent_from_user(node_of(xs[i]), vs[i]));
  }
  both.second = pushed_forward(call.results, points, directions, "jvp");
  for (std::size_t i = 0; i < call.results.size(); ++i)
    both.second[i] = tangent_for_user(call.results[i], std::move(both.second[i]));
  return both;
}

const Tensor& chosen_argument(const std::vector<Tensor>& arguments, std::size_t position, std::string_view caller) {
  if (position >= arguments.size())
    fail(caller, "there is no argument ", position, " among ", arguments.size(), ", counting from 0");
  if (!arguments[position].defined()) {
    fail(caller, "argument ", position, " is not a tensor",
         caller == "grad" ? sentence(". For a structure of tensors or a module, write grad<", position, ">(f)") : "");
  }
  return arguments[position];
}

std::vector<Tensor> vmap_at(const TensorFunction& function, const BatchAxes& axes,
                            const std::vector<Tensor>& arguments) {
  if (!axes.each.empty() && axes.each.size() != arguments.size())
    fail("vmap", axes.each.size(), " axes were given for ", arguments.size(), " arguments");
  std::vector<Tensor> batches;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const bool is_batched = axes.each.empty() ? arguments[i].defined() : axes.each[i].has_value();
    if (!is_batched) continue;
    const Node& node = node_of(chosen_argument(arguments, i, "vmap"));
    const auto axis = checked_axis(node, axes.each.empty() ? axes.all : axes.each[i]->value, "vmap");
    batches.push_back(moved_axis(arguments[i], axis, 0));
    positions.push_back(i);
    if (batches.back().shape()[0] != batches[0].shape()[0])
      fail("vmap", "the batch sizes differ: ", node_of(arguments[positions[0]]), " and ", node,
           ". Give pullback::unbatched as the axis of an argument that all samples share");
  }
  if (batches.empty()) fail("vmap", "no argument is batched");
  const auto of_samples = [&](const std::vector<Tensor>& samples) {
    std::vector<Tensor> all = arguments;
    for (std::size_t i = 0; i < samples.size(); ++i) all[positions[i]] = samples[i];
    Tensors outputs = function(all);
    if (outputs.empty()) refuse_undefined("vmap");
    return outputs;
  };
  return BatchedFunction(of_samples, batches)(batches);
}

}  // namespace pullback::detail
