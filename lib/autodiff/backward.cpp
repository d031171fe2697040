// backward() and grad(): two ways to start a walk.
#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"
#include "autodiff/walk.hpp"
#include "core/leaf.hpp"
#include "ops/selected_zeros.hpp"
#include "ops/views.hpp"

namespace pullback {

using namespace detail;

namespace {

Node& tracked_root(const Tensor& y, std::string_view caller) {
  Node& root = node_of(y, caller);
  if (!root.tracked) {
    fail(caller, "the result ", root,
         " is not tracked: it depends on no parameter or variable, or was made under NoGrad");
  }
  return root;
}

Tensor unit_seed(const Node& root, std::string_view caller, std::string_view advice) {
  if (root.size != 1) fail(caller, "the result must have one element, but is ", root, ". ", advice);
  return root.rank() == 0 ? literal(1, root.dtype) : broadcast_to(literal(1, root.dtype), root.shape);
}

/// For a user, whose zeros are all of one kind.
Tensor gradient_of(Walk::Step& step) {
  if (!step.gradient.defined()) return zeros(step.node->shape, step.node->dtype);
  return is_selective(step.gradient) ? with_plain_zeros(std::move(step.gradient)) : std::move(step.gradient);
}

/// For a derivative rule, which passes it on.
Tensor marked_gradient_of(Walk::Step& step) {
  return step.gradient.defined() ? std::move(step.gradient)
                                 : broadcast_to(selected_zero(step.node->dtype), step.node->shape);
}

Gradients gradients_of(const Tensor& loss, Inputs targets, bool keep_graph) {
  Node& root = tracked_root(loss, "backward");
  const NoGrad no_grad;
  const Tensor seed = unit_seed(root, "backward", "Reduce it with sum or mean, or call grad with a seed");
  Walk walk(root, targets);
  walk.run(seed, keep_graph, "backward");

  Gradients gradients;
  auto& entries = GradientTable::entries(gradients);
  entries.reserve(16);
  bool ordered = true;
  for (Walk::Step& step : walk.steps()) {
    if (!step.is_target) continue;
    ordered = ordered && (entries.empty() || entries.back().identity < step.node->identity());
    entries.push_back({step.node->identity(), gradient_of(step), is_outdated(root, *step.node, "backward")});
  }
  if (keep_graph) note_kept(walk, trait::spent);
  if (!ordered) GradientTable::settle(gradients);
  return gradients;
}

}  // namespace

Gradients Tensor::backward() const { return gradients_of(*this, {}, false); }

Gradients Tensor::backward(const BackwardOptions& options) const {
  PoolVector<Node*> targets;
  for (const Parameter& parameter : options.wrt) targets.push_back(&node_of(Access::value(parameter)));
  return gradients_of(*this, targets, options.keep_graph);
}

std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, const Tensor& seed) {
  Node& root = tracked_root(y, "grad");
  if (seed.defined() && seed.shape() != root.shape)
    fail("grad", "shapes differ: seed ", node_of(seed), " for the result ", root);
  // The gradient that a rule was given has its zeros told apart already. Any other seed's zeros are selected.
  const bool is_in_rule = seed.defined() && node_of(seed).has(trait::selective);
  const Tensor start = !seed.defined() ? unit_seed(root, "grad", "Reduce it with sum or mean, or give a seed")
                       : is_in_rule    ? seed.to(root.dtype)
                                       : chain_constant(1, seed.to(root.dtype));
  PoolVector<Node*> targets;
  for (const Tensor& x : xs) {
    targets.push_back(&node_of(x, "grad"));
    if (!x.tracked())
      fail("grad", *targets.back(), " is not tracked. Make it with variable() or parameter() before using it");
  }
  if (xs.empty()) return {};

  Walk walk(root, targets);
  walk.run(start, true, "grad");
  Gradients of_leaves;
  NodeMap inner_places;
  std::vector<Tensor> of_inner;
  for (Walk::Step& step : walk.steps()) {
    if (!step.is_target) continue;
    is_outdated(root, *step.node, "grad");
    Tensor gradient = is_in_rule ? marked_gradient_of(step) : gradient_of(step);
    if (step.node->identity() != 0) {
      GradientTable::entries(of_leaves).push_back({step.node->identity(), std::move(gradient)});
    } else {
      inner_places.insert(step.node, static_cast<std::uint32_t>(of_inner.size()));
      of_inner.push_back(std::move(gradient));
    }
  }
  GradientTable::settle(of_leaves);

  std::vector<Tensor> derivatives;
  for (const Node* target : targets) {
    const std::uint32_t place = inner_places.find(target);
    const Tensor* found = place != NodeMap::absent ? &of_inner[place] : GradientTable::find(of_leaves, *target);
    if (found == nullptr) fail("grad", "the result ", root, " does not depend on ", *target);
    // Whatever y depends on, its derivative does too, if only with a slope of 0.
    derivatives.push_back(depend(*found, y));
  }
  note_kept(walk, trait::differentiated);
  return derivatives;
}

Tensor grad(const Tensor& y, const Tensor& x, const Tensor& seed) {
  return grad(y, std::vector<Tensor>{x}, seed).front();
}

std::vector<Tensor> grad(const Tensor& y, std::initializer_list<Tensor> xs, const Tensor& seed) {
  return grad(y, std::vector<Tensor>(xs), seed);
}

std::vector<Tensor> grad(const Tensor& y, const Parameters& xs, const Tensor& seed) {
  return grad(y, std::vector<Tensor>(xs.begin(), xs.end()), seed);
}

}  // namespace pullback
