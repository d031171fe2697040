// An op has no rule for its tangent. Its kind says how to get one from the op itself, or from its reverse rule.
//
// Tangents tell selected zeros from computed ones just as gradients do.
#include "transform/tangents.hpp"

#include <deque>
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <unordered_map>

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

/// One for each input of an op. An undefined tensor stands for 0.
using Tangents = std::span<const Tensor>;

/// Its Jacobian is diagonal, and so its own transpose.
Tensor pointwise_tangent(Node& node, Tangents tangents) {
  Tensor total;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) continue;
    RuleInputs rule(node, tangents[i]);
    rule.wanted = i;
    total = sum_of_defined(total, node.op->derivative(rule));
  }
  if (!total.defined()) return total;
  return stretched(total.dtype() == widened(node.dtype) ? total : total.to(widened(node.dtype)), node.shape);
}

Tensor linear_tangent(const Node& node, Tangents tangents) {
  const bool joins = node.op->kind == OpKind::joining;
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

/// The gradient of each input from `first` on that has a tangent, from a gradient for each result. Any other is
/// undefined.
Tensors gradients_by_rule(Node& node, const Tensors& of_results, Tangents tangents, std::size_t first) {
  Tensors gradients(tangents.size());
  RuleInputs rule(node, of_results[0]);
  rule.of_results = of_results;
  for (rule.wanted = first; rule.wanted < tangents.size(); ++rule.wanted) {
    Tensor part = tangents[rule.wanted].defined() ? node.op->derivative(rule) : Tensor();
    if (rule.piece) part = placed(std::array{*std::exchange(rule.piece, {})}, rule.wanted_shape(), true);
    if (part.defined()) gradients[rule.wanted] = summed_to(part, rule.wanted_shape());
  }
  return gradients;
}

/// A user's rule may clip or detach its gradient. One that is linear has (Jᵀu)·t = u·(J t) for any u. That is tried
/// where u is all ones, which gave `gradients`, and far out on the other side.
void check_linear(Node& node, const Tensors& gradients, Tangents tangents, const Tensor& pushed) {
  constexpr double far_out = -0x1p40;
  const NoGrad no_grad;
  const DType dtype = widened(node.dtype);
  const Tensors of_far = gradients_by_rule(node, {broadcast_to(full({}, far_out, dtype), node.shape)}, tangents, 0);
  const Tensor right = pushed.defined() ? pushed : zeros({}, dtype);
  Tensor gap = -sum(right);
  Tensor far_gap = gap;
  Tensor rounding = 1e-3 * sum(abs(right));
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    const Tensor left = tangents[i] * gradients[i];
    gap = gap + sum(left);
    if (of_far[i].defined()) far_gap = far_gap + sum(tangents[i] * (of_far[i] / far_out));
    rounding = rounding + 1e-3 * sum(abs(left)) + (dtype == f32 ? 1e-5 : 1e-12) * sum(abs(tangents[i]));
  }
  OpName name{};
  node.op->name.copy(name.data(), name.size() - 1);
  // A steep rule may overflow out there.
  const Tensor differs_far_out = (abs(far_gap) > rounding) & (abs(far_gap) < HUGE_VAL);
  check_elements<refuse_if_unequal, are_equal>(node_of((abs(gap) > rounding) | differs_far_out), Attributes::of(name));
}

/// The reverse rule gives Jᵀu, which is linear in u. So its derivative by u, seeded with t, is J t wherever u is taken.
/// There is a u, and a tangent, for each result.
Tensors transposed_tangents(Node& node, Tangents tangents, std::size_t first) {
  const PoolVector<TensorType> types =
      is_tuple(node) ? result_types(node, node.inputs()) : PoolVector<TensorType>{{node.shape, node.dtype}};
  if (std::ranges::none_of(tangents.subspan(first), &Tensor::defined)) return Tensors(types.size());
  const bool is_tracking = modes.tracking;
  const ModeGuard tracking(modes.tracking, true);
  std::deque<Point> ones;
  Tensors u;
  for (const TensorType& type : types) {
    ones.emplace_back(broadcast_to(full({}, 1, type.dtype), type.shape));
    u.push_back(*ones.back() * 1);  // No leaf, so that its gradient keeps its selected zeros.
  }
  const Tensors gradients = gradients_by_rule(node, u, tangents, first);
  modes.tracking = is_tracking;
  Tensors seeds(gradients.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (gradients[i].defined()) seeds[i] = as_gradient_of(node_of(gradients[i]), tangents[i]);
  }
  Tensors pushed;
  for (Cotangent& tangent : pulled_back(gradients, seeds, u)) pushed.push_back(tangent.whole());
  if (is_custom(node) && std::ranges::any_of(gradients, &Tensor::defined))
    check_linear(node, gradients, tangents, pushed[0]);
  return pushed;
}

Tensor tangent_of(Node& node, Tangents tangents) {
  switch (node.op->kind) {
    case OpKind::pointwise:
      return pointwise_tangent(node, tangents);
    case OpKind::linear:
    case OpKind::joining:
      return linear_tangent(node, tangents);
    case OpKind::bilinear: {
      const Tensor first = bilinear_tangent(node, tangents[0], 0);
      const Tensor both = sum_of_defined(first, bilinear_tangent(node, tangents[1], 1));
      return sum_of_defined(both, transposed_tangents(node, tangents, 2)[0]);
    }
    case OpKind::other:
      break;
  }
  return transposed_tangents(node, tangents, 0)[0];
}

/// Takes the steps of a walk in order, from its targets to its roots.
class ForwardPass {
 public:
  ForwardPass(Walk& walk, std::size_t roots, std::string_view caller)
      : walk_(walk), steps_(walk.steps()), caller_(caller), last_reader_(steps_.size()), tangents_(steps_.size()) {
    for (std::uint32_t s = 0; s < steps_.size(); ++s) {
      for_each_input(s, [&](std::uint32_t input) {
        if (input != Walk::no_step) last_reader_[input] = s;
      });
      if (steps_[s].leads_to_target) note_if_result(s);
    }
    for (std::size_t i = 0; i < roots; ++i) {
      if (walk.root_step(i) != Walk::no_step) last_reader_[walk.root_step(i)] = Walk::no_step;
    }
  }

  void run(const std::function<Tensor(const Node& target)>& tangent_of_target) {
    for (std::uint32_t s = 0; s < steps_.size(); ++s) {
      const Node& node = *steps_[s].node;
      Tensor& tangent = tangents_[s];
      tangent = steps_[s].is_target ? tangent_of_target(node) : from_inputs(s);
      // A view that could be taken of the value must be one that can be taken of its tangent.
      if (tangent.defined() && node_of(tangent).layout == Layout::strided && node.layout != Layout::strided)
        tangent = contiguous(tangent);
    }
  }

  Tensor of_root(std::size_t i) const {
    return walk_.root_step(i) == Walk::no_step ? Tensor() : tangents_[walk_.root_step(i)];
  }

 private:
  struct Tuple {
    Flags is_read;
    Tensors tangents;
  };

  template <class Visit>
  void for_each_input(std::uint32_t s, Visit visit) const {
    const Walk::Entry& step = steps_[s];
    for (std::size_t i = 0; step.leads_to_target && i < step.node->input_count; ++i) visit(walk_.input_step(step, i));
  }

  void note_if_result(std::uint32_t s) {
    const std::optional<std::size_t> number = result_number(*steps_[s].node);
    if (!number) return;
    const Node& node = *steps_[s].node->inputs()[0];
    Tuple& tuple = tuples_[walk_.input_step(steps_[s], 0)];
    if (tuple.is_read.empty()) {
      tuple.is_read.resize(result_types(node, node.inputs()).size());
      tuple.tangents.resize(tuple.is_read.size());
    }
    tuple.is_read[*number] = true;
  }

  Tensor from_inputs(std::uint32_t s) {
    Node& node = *steps_[s].node;
    if (const std::optional<std::size_t> number = result_number(node)) {
      const std::uint32_t source = walk_.input_step(steps_[s], 0);
      Tensor tangent = tuples_[source].tangents[*number];
      if (last_reader_[source] == s) tuples_.erase(source);
      return tangent;
    }
    PoolVector<Tensor> inputs;
    for_each_input(
        s, [&](std::uint32_t input) { inputs.push_back(input == Walk::no_step ? Tensor() : tangents_[input]); });
    for_each_input(s, [&](std::uint32_t input) {
      if (input != Walk::no_step && last_reader_[input] == s) tangents_[input] = {};
    });
    if (std::ranges::none_of(inputs, &Tensor::defined)) return {};
    const Claim claim(node, true, caller_);
    if (!is_tuple(node)) return tangent_of(node, inputs);
    Tuple& tuple = tuples_[s];
    const auto rule = node.op->several->tangents;
    tuple.tangents = rule != nullptr ? rule(node, inputs, tuple.is_read) : transposed_tangents(node, inputs, 0);
    return {};
  }

  Walk& walk_;
  std::span<const Walk::Entry> steps_;
  std::string_view caller_;
  PoolVector<std::uint32_t> last_reader_;
  PoolVector<Tensor> tangents_;
  std::unordered_map<std::uint32_t, Tuple> tuples_;  // By step.
};

}  // namespace

Tensor sum_of_defined(const Tensor& a, const Tensor& b) {
  if (!a.defined()) return b;
  return b.defined() ? a + b : a;
}

Tensor tangent_from_user(const Node& x, const Tensor& v) { return chain_constant(1, v.to(widened(x.dtype))); }

Tensor tangent_for_user(const Tensor& y, Tensor tangent) {
  const Tensor plain = tangent.defined() ? with_plain_zeros(std::move(tangent)) : zeros(y.shape(), widened(y.dtype()));
  // Whatever the result depends on, its tangent does too, if only with a slope of 0.
  return depend(plain, y);
}

Tensor push_forward(Walk& walk, const Tensor& v, std::string_view caller) {
  Tensor tangent;
  {
    ForwardPass pass(walk, 1, caller);
    pass.run([&](const Node& target) { return tangent_from_user(target, v); });
    tangent = pass.of_root(0);
  }
  return tangent_for_user(*Borrowed(walk.steps().back().node), std::move(tangent));
}

Tensors pushed_forward(std::span<const Tensor> results, std::span<const Tensor> targets,
                       std::span<const Tensor> tangents, std::string_view caller) {
  if (targets.empty()) return Tensors(results.size());
  const PoolVector<Node*> nodes = nodes_of(targets);
  NodeMap places;
  for (std::uint32_t i = 0; i < nodes.size(); ++i) places.insert(nodes[i], i);
  Walk walk(nodes_of(results), nodes);
  ForwardPass pass(walk, results.size(), caller);
  pass.run([&](const Node& target) { return tangents[places.find(&target)]; });
  Tensors pushed;
  for (std::size_t i = 0; i < results.size(); ++i) pushed.push_back(pass.of_root(i));
  return pushed;
}

}  // namespace pullback::detail
