// backward() and grad(): two ways to start a walk.
#include "autodiff/backward.hpp"

#include <pullback/autodiff.hpp>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/gradient_table.hpp"
#include "autodiff/outdated.hpp"

#include "core/leaf.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor unit_seed(const Node& root, std::string_view caller, std::string_view advice) {
  if (root.size != 1) fail(caller, "the result must have one element, but is ", root, ". ", advice);
  return root.rank() == 0 ? literal(1, widened(root.dtype)) : broadcast_to(literal(1, widened(root.dtype)), root.shape);
}

/// For a user, whose zeros are all of one kind.
Tensor for_user(Tensor gradient) { return is_selective(gradient) ? with_plain_zeros(std::move(gradient)) : gradient; }

Tensor gradient_of(Walk::Entry& step) {
  return step.gradient.empty() ? zeros(step.node->shape, widened(step.node->dtype))
                               : for_user(std::move(step.gradient.whole()));
}

/// For a derivative rule, which passes it on.
Tensor marked_gradient_of(Walk::Entry& step) {
  return step.gradient.empty() ? broadcast_to(selected_zero(widened(step.node->dtype)), step.node->shape)
                               : std::move(step.gradient.whole());
}

Gradients gradients_of(const Tensor& loss, Inputs targets, bool keep_graph) {
  Node& root = tracked_root(loss, "backward");
  Walk walk(root, targets);
  PassCheck::run_all(root, walk, true);
  const NoGrad no_grad;
  const Tensor seed = unit_seed(root, "backward", "Reduce it with sum or mean, or call grad with a seed");
  walk.run(seed, keep_graph, "backward");

  Gradients gradients;
  auto& entries = GradientTable::entries(gradients);
  entries.reserve(16);
  bool ordered = true;
  for (Walk::Entry& step : walk.steps()) {
    if (!step.is_target) continue;
    ordered = ordered && (entries.empty() || entries.back().identity < step.node->identity());
    GradientTable::Entry& entry = entries.emplace_back();
    entry.identity = step.node->identity();
    entry.is_outdated = is_outdated(root, *step.node, "backward");
    if (Piece rows = step.gradient.rows(); rows.values.defined()) {
      entry.gradient = for_user(std::move(rows.values));
      entry.rows = std::move(rows.place);
      entry.extent = step.node->extent(0);
    } else {
      entry.gradient = gradient_of(step);
    }
  }
  if (keep_graph) note_kept(walk, trait::spent);
  if (!ordered) GradientTable::sort_and_merge(gradients);
  return gradients;
}

}  // namespace

Node& detail::tracked_root(const Tensor& y, std::string_view caller) {
  Node& root = node_of(y, caller);
  if (!root.tracked) {
    fail(caller, "the result ", root,
         " is not tracked: it depends on no parameter or variable, or was made under NoGrad");
  }
  return root;
}

Node& detail::tracked_target(const Tensor& x, std::string_view caller) {
  Node& target = node_of(x, caller);
  if (!target.tracked) fail(caller, target, " is not tracked. Make it with variable() or parameter() before using it");
  return target;
}

Gradients Tensor::backward() const { return gradients_of(*this, {}, false); }

Gradients Tensor::backward(const BackwardOptions& options) const {
  PoolVector<Node*> targets;
  for (const Parameter& parameter : options.wrt) targets.push_back(&node_of(Access::value(parameter)));
  return gradients_of(*this, targets, options.keep_graph);
}

std::vector<Tensor> detail::derivatives_by(Walk& walk, const Tensor& y, Inputs targets, const Tensor& seed,
                                           bool keep_graph) {
  const Node& root = node_of(y);
  // The gradient that a rule was given has its zeros told apart already. Any other seed's zeros are selected.
  const bool is_in_rule = seed.defined() && node_of(seed).has(trait::selective);
  Tensor start = seed.defined() ? seed.to(widened(root.dtype))
                                : unit_seed(root, "grad", "Reduce it with sum or mean, or give a seed");
  if (seed.defined() && !is_in_rule) start = chain_constant(1, start);
  walk.run(start, keep_graph, "grad");
  Gradients of_leaves;
  NodeMap inner_places;
  std::vector<Tensor> of_inner;
  for (Walk::Entry& step : walk.steps()) {
    if (!step.is_target) continue;
    is_outdated(root, *step.node, "grad");  // Only for the error that it may throw.
    Tensor gradient = is_in_rule ? marked_gradient_of(step) : gradient_of(step);
    if (step.node->identity() != 0) {
      GradientTable::entries(of_leaves).push_back({step.node->identity(), std::move(gradient)});
    } else {
      inner_places.insert(step.node, static_cast<std::uint32_t>(of_inner.size()));
      of_inner.push_back(std::move(gradient));
    }
  }
  GradientTable::sort_and_merge(of_leaves);

  std::vector<Tensor> derivatives;
  for (const Node* target : targets) {
    const std::uint32_t place = inner_places.find(target);
    const Tensor found = place != NodeMap::absent ? of_inner[place] : GradientTable::find(of_leaves, *target);
    if (!found.defined()) fail("grad", "the result ", root, " does not depend on ", *target);
    // Whatever y depends on, its derivative does too, if only with a slope of 0.
    derivatives.push_back(depend(found, y));
  }
  if (keep_graph) note_kept(walk, trait::differentiated);
  return derivatives;
}

std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, const Tensor& seed) {
  Node& root = tracked_root(y, "grad");
  if (seed.defined() && seed.shape() != root.shape)
    fail("grad", "shapes differ: seed ", node_of(seed), " for the result ", root);
  PoolVector<Node*> targets;
  for (const Tensor& x : xs) targets.push_back(&tracked_target(x, "grad"));
  if (xs.empty()) return {};
  Walk walk(root, targets);
  PassCheck::run_all(root, walk, false);
  return derivatives_by(walk, y, targets, seed, true);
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
