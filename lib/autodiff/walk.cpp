// A walk has two phases. `order` is a depth-first search on a stack of its own, which lists the nodes that lead to a
// target as *steps*, each after its inputs. `run` then takes the steps from last to first, so that a step's gradient is
// complete when its rule is called.
//
// Rules find their inputs' steps by position, in one flat list. Only a node with several consumers can be met twice, so
// only those go into a hash table.
#include "autodiff/walk.hpp"

#include <algorithm>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>

#include "autodiff/claim.hpp"
#include "base/float_traps.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {
namespace {

constexpr std::ptrdiff_t lookahead = 24;

/// Several, since the way down a graph skips the nodes of its side branches.
void prefetch_nodes(const Node& from, std::ptrdiff_t direction) {
  for (std::ptrdiff_t i = 0; i < 4; ++i) prefetch_node(&from, direction * (lookahead + i));
}

/// A node whose inputs are being visited. The deepest goes first: then, in reverse, side branches are done at once
/// and their gradients do not pile up.
struct Visit {
  Node* node;
  Node* const* inputs;
  std::uint32_t first_input;
  std::uint32_t count;
  std::uint32_t next;
  std::uint32_t left;
};

std::uint32_t deepest_input(const Node& node) {
  const Inputs inputs = node.inputs();
  std::uint32_t deepest = 0;
  while (inputs[deepest]->depth + 1 != node.depth) ++deepest;
  return deepest;
}

/// Undoes a broadcast. If that only added axes of extent 1, a gradient that nothing else can see just loses them.
void sum_down_to(const Node& input, Tensor& gradient) {
  Node& node = node_of(gradient);
  if (node.size == input.size && node.size > 0 && !node.tracked && is_overwritable(node) && !is_watched()) {
    node.shape = input.shape;
  } else {
    gradient = sum_to(gradient, input.shape);
  }
}

}  // namespace

Walk::Walk(Inputs roots, Inputs targets) : all_leaves_(targets.empty()) {
  if (!all_leaves_) least_depth_ = UINT32_MAX;
  for (const Node* target : targets) {
    least_depth_ = std::min(least_depth_, target->depth);
    if (target->identity() != 0) {
      leaf_targets_.push_back(target->identity());
    } else {
      inner_targets_.push_back(target);
    }
  }
  std::ranges::sort(leaf_targets_);
  std::ranges::sort(inner_targets_);
  std::uint32_t depth = 0;
  for (const Node* root : roots) depth = std::max(depth, root->depth);
  const std::size_t guess = 2 * std::size_t{depth - std::min(depth, least_depth_)} + 8;
  steps_.reserve(guess);
  input_steps_.reserve(2 * guess);
  if (roots.size() == 1) {
    order(roots, depth);
    return;
  }
  // One root may lie under another. The walk counts as a consumer of each, so that it is then met only once.
  std::vector<std::unique_ptr<Node, void (*)(Node*)>> consumed;
  consumed.reserve(roots.size());
  for (Node* root : roots) {
    retain_structure(*root);
    consumed.emplace_back(root, release_structure);
  }
  order(roots, depth);
}

inline bool Walk::is_target(const Node& node) const {
  if (all_leaves_) return node.input_count == 0 && node.label != nullptr;
  if (node.input_count == 0 && node.identity() != 0) return std::ranges::binary_search(leaf_targets_, node.identity());
  return std::ranges::binary_search(inner_targets_, &node);
}

inline std::uint32_t Walk::finish(Node& node, std::uint32_t first_input) {
  bool leads_to_target = false;
  for (std::uint32_t i = 0; first_input != no_step && i < node.input_count; ++i) {
    leads_to_target |= input_steps_[first_input + i] != no_step;
  }
  const bool target = is_target(node);
  std::uint32_t step = no_step;
  if (target || leads_to_target) {
    step = static_cast<std::uint32_t>(steps_.size());
    Entry& added = steps_.emplace_back();
    added.node = &node;
    added.first_input = first_input;
    added.is_target = target;
    added.leads_to_target = leads_to_target;
  }
  // Stored one higher, so that "leads nowhere" wraps to 0 and differs from "not met yet".
  if (node.consumers() > 1) step_of_.insert(&node, step + 1);
  return step;
}

void Walk::order(Inputs roots, std::uint32_t depth) {
  const bool is_vast = depth > 2048;
  PoolVector<Visit> stack;
  stack.reserve(steps_.capacity() / 2);
  // The visit under way is kept out of the stack. It starts as that of a consumer whose inputs are the roots.
  const auto root_count = static_cast<std::uint32_t>(roots.size());
  Visit visit{nullptr, roots.data(), 0, root_count, 0, root_count};
  for (std::uint32_t i = 0; i < root_count; ++i) input_steps_.push_back(no_step);
  for (;;) {
    std::uint32_t step = no_step;
    if (visit.left == 0) {
      if (stack.empty()) return;
      step = finish(*visit.node, visit.first_input);
      if (is_vast) prefetch_nodes(*visit.node, 1);
      visit = stack.back();
      stack.pop_back();
    } else if (Node& node = *visit.inputs[visit.next]; node.tracked) {
      if (const std::uint32_t known = node.consumers() > 1 ? step_of_.find(&node) : NodeMap::absent;
          known != NodeMap::absent) {
        step = known - 1;
      } else if (node.depth <= least_depth_ || node.input_count == 0) {
        step = finish(node, no_step);
      } else {
        if (is_vast) prefetch_nodes(node, -1);
        stack.emplace_back() = visit;
        visit = {&node,
                 node.inputs().data(),
                 static_cast<std::uint32_t>(input_steps_.size()),
                 node.input_count,
                 deepest_input(node),
                 node.input_count};
        for (std::uint32_t i = 0; i < node.input_count; ++i) input_steps_.emplace_back();
        continue;
      }
    }
    input_steps_[visit.first_input + visit.next] = step;
    visit.next = visit.next + 1 == visit.count ? 0 : visit.next + 1;
    --visit.left;
  }
}

void Walk::pull_back(const Entry& step, const Tensor& gradient, std::span<const Tensor> of_results) {
  RuleInputs rule(*step.node, gradient);
  rule.of_results = of_results;
  rule.input_steps = {input_steps_.data() + step.first_input, step.node->input_count};
  for (; rule.wanted < step.node->input_count; ++rule.wanted) {
    const std::uint32_t input = input_steps_[step.first_input + rule.wanted];
    if (input == no_step) continue;
    Tensor part = step.node->op->derivative(rule);
    Entry& receiver = steps_[input];
    if (rule.piece) receiver.gradient.add(*std::exchange(rule.piece, {}), receiver.node->shape, rule.wants_selection());
    if (!part.defined()) continue;
    if (Access::node(part)->shape != receiver.node->shape) sum_down_to(*receiver.node, part);
    receiver.gradient.add(std::move(part));
  }
}

bool Walk::pass_pieces_on(Entry& step, bool keep_graph, std::string_view caller) {
  if (step.node->op->several != nullptr) {
    const PoolVector<Tensor> of_results = step.gradient.take_results(*step.node);
    const Claim claim(*step.node, keep_graph, caller);
    if (modes.recorder != nullptr)
      modes.recorder->differentiating(step.node, Access::node(*std::ranges::find_if(of_results, &Tensor::defined)));
    pull_back(step, {}, of_results);
  } else if (step.node->op->notation.form == Form::transpose && !step.is_target) {
    Entry& receiver = steps_[input_steps_[step.first_input]];
    step.gradient.pass_products_transposed(receiver.gradient, receiver.node->shape);
  }
  return step.gradient.empty();
}

void Walk::run(std::span<const Tensor> seeds, bool keep_graph, std::string_view caller) {
  if (steps_.empty()) return;
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (root_step(i) != no_step) steps_[root_step(i)].gradient.add(seeds[i]);
  }
  const kernels::NoFloatTraps quiet;
  const ModeGuard masked(modes.traps_are_masked, true);
  Recorder* const recorder = modes.recorder;
  for (Entry* step = steps_.data() + steps_.size(); step != steps_.data();) {
    --step;
    if (step - steps_.data() > lookahead) prefetch_node(step[-lookahead].node);
    if (!step->leads_to_target || step->gradient.empty()) continue;
    if ((step->gradient.has_pieces() || step->node->op->several != nullptr) &&
        pass_pieces_on(*step, keep_graph, caller))
      continue;
    Tensor& gradient = step->gradient.whole();
    const Claim claim(*step->node, keep_graph, caller);
    if (recorder != nullptr) recorder->differentiating(step->node, Access::node(gradient));
    pull_back(*step, gradient);
    if (!step->is_target) gradient = {};
  }
  if (recorder != nullptr) recorder->differentiating(nullptr, nullptr);
}

std::vector<Cotangent> pulled_back(std::span<const Tensor> results, std::span<const Tensor> seeds,
                                   std::span<const Tensor> targets) {
  PoolVector<Node*> roots;
  PoolVector<Tensor> given;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!seeds[i].defined()) continue;
    roots.push_back(&node_of(results[i]));
    given.push_back(seeds[i]);
  }
  std::vector<Cotangent> gradients(targets.size());
  if (targets.empty()) return gradients;
  const PoolVector<Node*> nodes = nodes_of(targets);
  Walk walk(roots, nodes);
  walk.run(given, true, "grad");
  NodeMap places;
  for (std::uint32_t i = 0; i < nodes.size(); ++i) places.insert(nodes[i], i);
  for (Walk::Entry& step : walk.steps()) {
    if (step.is_target) gradients[places.find(step.node)] = std::move(step.gradient);
  }
  return gradients;
}

}  // namespace pullback::detail
