// An op has no rule for its tangent. Its kind says how to get one from the op itself, or from its reverse rule.
//
// Tangents tell selected zeros from computed ones just as gradients do.
#include "transform/tangents.hpp"

#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>

#include "autodiff/backward.hpp"
#include "autodiff/claim.hpp"
#include "core/layout.hpp"
#include "ops/shapes/unslice.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"
#include "ops/support/selected_zeros.hpp"
#include "text/escape.hpp"

namespace pullback::detail {

namespace {

/// One for each input of an op. A placeholder stands for 0.
using Tangents = std::span<const Tensor>;

Tensor plus(const Tensor& a, const Tensor& b) { return !a.defined() ? b : !b.defined() ? a : a + b; }

/// Its Jacobian is diagonal, and so its own transpose.
Tensor pointwise_tangent(Node& node, Tangents tangents) {
  Tensor total;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) continue;
    RuleInputs rule(node, tangents[i]);
    rule.wanted = i;
    total = plus(total, node.op->derivative(rule));
  }
  if (!total.defined()) return total;
  return stretched(total.dtype() == widened(node.dtype) ? total : total.to(widened(node.dtype)), node.shape);
}

Tensor linear_tangent(const Node& node, Tangents tangents) {
  const bool joins = node.op->kind == Kind::joining;
  if (!joins && !tangents[0].defined()) return {};
  PoolVector<Tensor> zeros;
  PoolVector<Node*> inputs(node.inputs().begin(), node.inputs().end());
  for (std::size_t i = 0; i < (joins ? inputs.size() : 1); ++i) {
    if (!is_float(inputs[i]->dtype)) continue;
    inputs[i] = &node_of(tangents[i].defined()
                             ? tangents[i]
                             : zeros.emplace_back(stretched(selected_zero(widened(node.dtype)), inputs[i]->shape)));
  }
  return run(*node.op, inputs, node.attributes, &node.shape);
}

Tensor bilinear_tangent(const Node& node, const Tensor& tangent, std::size_t side) {
  if (!tangent.defined()) return {};
  std::array inputs{node.inputs()[0], node.inputs()[1]};
  inputs[side] = &node_of(tangent);
  Selection selection = selection_of(node);
  selection.stop[side] = Zeros::selected;
  if (!inputs[1 - side]->tracked) selection.stop[1 - side] = Zeros::all;
  selection.marks = 1;
  return set_selective(run(*node.op, inputs, with_selection(node.attributes, selection), &node.shape), true);
}

using OpName = std::array<char, 24>;

void refuse_if_unequal(const Node& are_unequal, const Attributes& attributes) {
  const RowMajor flags(are_unequal);
  if (std::count(flags.elements<bool>(), flags.elements<bool>() + are_unequal.size, true) == 0) return;
  fail("forward mode", "the derivative of ", printable(attributes.as<OpName>().data()),
       " must be made from its gradient by ops that are linear in it, with no detach()");
}

hlo::Value are_equal(const LoweredOp& op) { return !op.x[0]; }

/// A user's rule may clip or detach its gradient. One that is linear has (Jᵀu)·t = u·(J t), and here u is all ones.
void check_linear(const Node& node, const Tensor& pulled_back, const Tensor& t, const Tensor& pushed) {
  const NoGrad no_grad;
  const Tensor left = t * pulled_back, right = pushed.defined() ? pushed : zeros({}, node.dtype);
  const Tensor rounding = 1e-3 * (sum(abs(left)) + sum(abs(right))) + (node.dtype == f32 ? 1e-5 : 1e-12) * sum(abs(t));
  OpName name{};
  node.op->name.copy(name.data(), name.size() - 1);
  check_elements<refuse_if_unequal, are_equal>(node_of(abs(sum(left) - sum(right)) > rounding), Attributes::of(name));
}

/// The reverse rule gives Jᵀu, which is linear in u. So its derivative by u, seeded with t, is J t wherever u is taken.
Tensor transposed_tangent(Node& node, Tangents tangents, std::size_t first) {
  if (std::ranges::none_of(tangents.subspan(first), &Tensor::defined)) return {};
  const bool is_tracking = modes.tracking;
  const ModeGuard tracking(modes.tracking, true);
  const Point ones(broadcast_to(full({}, 1, node.dtype), node.shape));
  const Tensor u = *ones * 1;  // No leaf, so that its gradient keeps its selected zeros.
  std::vector<Tensor> parts, seeds;
  const PoolVector<Tensor> of_results = node.op->several != nullptr ? cut_into_results(u, node) : PoolVector<Tensor>();
  RuleInputs rule(node, u);
  rule.of_results = of_results;
  for (rule.wanted = first; rule.wanted < tangents.size(); ++rule.wanted) {
    const Tensor& tangent = tangents[rule.wanted];
    Tensor part = tangent.defined() ? node.op->derivative(rule) : Tensor();
    if (rule.piece) part = placed(std::array{*std::exchange(rule.piece, {})}, rule.wanted_shape(), true);
    if (!part.defined()) continue;
    parts.push_back(summed_to(part, rule.wanted_shape()));
    seeds.push_back(tangent);
  }
  if (parts.empty()) return {};
  const Tensor joined = end_to_end(parts);
  const std::array targets{&node_of(u)};
  Walk walk(node_of(joined), targets);
  modes.tracking = is_tracking;
  const Tensor seed = end_to_end(seeds);
  Tensor tangent = walk.steps().empty() ? Tensor() : derivatives_by(walk, joined, targets, as_selective(seed), true)[0];
  if (is_custom(node)) check_linear(node, joined, seed, tangent);
  return tangent;
}

Tensor tangent_of(Node& node, Tangents tangents) {
  switch (node.op->kind) {
    case Kind::pointwise:
      return pointwise_tangent(node, tangents);
    case Kind::linear:
    case Kind::joining:
      return linear_tangent(node, tangents);
    case Kind::bilinear: {
      const Tensor first = bilinear_tangent(node, tangents[0], 0),
                   both = plus(first, bilinear_tangent(node, tangents[1], 1));
      return plus(both, transposed_tangent(node, tangents, 2));
    }
    case Kind::other:
      break;
  }
  return transposed_tangent(node, tangents, 0);
}

}  // namespace

Tensor push_forward(Walk& walk, const Tensor& v, std::string_view caller) {
  const std::span<const Walk::Step> steps = walk.steps();
  const auto for_each_input = [&](const Walk::Step& step, auto visit) {
    for (std::size_t i = 0; step.leads_to_target && i < step.node->input_count; ++i) visit(walk.input_step(step, i));
  };
  PoolVector<std::size_t> last_reader(steps.size());
  for (std::size_t s = 0; s < steps.size(); ++s) {
    for_each_input(steps[s], [&](std::uint32_t input) {
      if (input != Walk::no_step) last_reader[input] = s;
    });
  }
  PoolVector<Tensor> tangents(steps.size()), inputs;
  for (std::size_t s = 0; s < steps.size(); ++s) {
    Node& node = *steps[s].node;
    inputs.clear();
    for_each_input(steps[s],
                   [&](std::uint32_t input) { inputs.push_back(input == Walk::no_step ? Tensor() : tangents[input]); });
    for_each_input(steps[s], [&](std::uint32_t input) {
      if (input != Walk::no_step && last_reader[input] == s) tangents[input] = {};
    });
    if (steps[s].is_target) {
      tangents[s] = chain_constant(1, v.to(widened(node.dtype)));
    } else if (std::ranges::any_of(inputs, &Tensor::defined)) {
      const Claim claim(node, true, caller);
      tangents[s] = tangent_of(node, inputs);
    }
    // A view that could be taken of the value must be one that can be taken of its tangent.
    if (tangents[s].defined() && node_of(tangents[s]).layout == Layout::strided && node.layout != Layout::strided)
      tangents[s] = contiguous(tangents[s]);
  }
  Node& root = *steps.back().node;
  inputs.clear();
  const Tensor tangent =
      tangents.back().defined() ? with_plain_zeros(std::move(tangents.back())) : zeros(root.shape, widened(root.dtype));
  // Whatever the result depends on, its tangent does too, if only with a slope of 0.
  return depend(tangent, *Borrowed(&root));
}

}  // namespace pullback::detail
