// A replay builds no graph, so a tracked result becomes one node whose inputs are the trace's leaves. Its expansion
// applies the traced ops again. A plain backward pass traces the gradient of that expansion once, and replays it from a
// cache of the op's own. Any other derivative goes through the expansion itself.
#include "jit/call.hpp"

#include "autodiff/walk.hpp"
#include "jit/arguments.hpp"
#include "ops/shapes/views.hpp"
#include "program/interpret.hpp"

namespace pullback::detail {
namespace {

const CallOp& call_of(const Node& node) { return *static_cast<const CallOp*>(node.op); }

Tensor applied_again(const Node& call_node, std::span<const Tensor> operands) {
  const CallOp& call = call_of(call_node);
  const Program& program = call.executable->program();
  Tensors leaves(call.result + 1);
  for (Id id = 0; id < leaves.size(); ++id) leaves[id] = call.executable->constant(id);
  for (std::size_t i = 0; i < operands.size(); ++i) leaves[call.leaves[i]] = operands[i];
  return interpret(program, std::move(leaves), std::array{call.result})[0];
}

/// For each input, its gradient and, if that is only some rows, which.
void trace_backward(const Node& call_node, const Tensor* stand_ins, JitResults& results) {
  std::vector<Tensor> points;
  PoolVector<Node*> targets;
  for (const Tensor& stand_in : std::span(stand_ins, call_node.input_count)) {
    Node& point = node_of(points.emplace_back(depend(stand_in, stand_in)));
    point.tracked = stand_in.tracked();
    point.depth = node_of(stand_in).depth;
    if (point.tracked) targets.push_back(&point);
  }
  results.tensors.resize(2 * points.size());
  const Tensor value = [&] {
    const ModeGuard tracking(modes.tracking, true);
    return applied_again(call_node, points);
  }();
  Walk walk(node_of(value), targets);
  walk.run(stand_ins[call_node.input_count], false, "backward");
  NodeMap places;
  for (std::uint32_t i = 0; i < points.size(); ++i) places.insert(&node_of(points[i]), 2 * i);
  for (Walk::Entry& step : walk.steps()) {
    if (!step.is_target || step.gradient.empty()) continue;
    const std::uint32_t place = places.find(step.node);
    Piece rows = step.node->depth == 0 ? step.gradient.rows() : Piece{};
    results.tensors[place] = (rows.values.defined() ? rows.values : step.gradient.whole()).detach();
    results.tensors[place + 1] = std::move(rows.place);
  }
}

// The forward pass saved nothing but the inputs, so the replay of the backward pass starts from those.
Tensor call_rule(const RuleInputs& r) {
  if (r.shared.empty() && !modes.tracking && can_replay()) {
    JitArguments arguments;
    for (std::size_t i = 0; i < r.node.input_count; ++i) arguments(*Borrowed(r.node.inputs()[i]));
    arguments(r.g);
    const auto trace = std::bind_front(trace_backward, std::cref(r.node));
    JitResults results;
    if (call_of(r.node).backward.replay(arguments, std::cref(trace), results)) r.shared = std::move(results.tensors);
  }
  if (r.shared.size() != 2 * std::size_t{r.node.input_count}) return through_expansion(r);
  const Tensor &gradient = r.shared[2 * r.wanted], &rows = r.shared[2 * r.wanted + 1];
  return rows.defined() ? r.only({PieceKind::indices, gradient, rows}) : gradient;
}

}  // namespace

CallOp::CallOp(std::shared_ptr<const Executable> traced, Id output, const JitOptions& options)
    : Op{.name = "jit",
         .expansion = applied_again,
         .derivative = call_rule,
         .reads = {reads_inputs, reads_inputs, reads_inputs},
         .is_call = true},
      executable(std::move(traced)),
      result(output),
      backward(options, {.audits = false}) {
  const Program& program = executable->program();
  const std::vector<bool> is_needed = program.reached_from(std::array{output});
  const std::vector<bool> is_differentiated = differentiated_under(program, result);
  for (Id id = 0; id < result; ++id) {
    if (!is_needed[id] || !program.is_leaf(id)) continue;
    const bool is_tracked = program.node(id).tracked;
    if (is_tracked && !is_differentiated[id]) detached_inputs.push_back(static_cast<std::uint32_t>(leaves.size()));
    if (is_tracked || !executable->constant(id).defined()) leaves.push_back(id);
  }
}

std::vector<bool> differentiated_under(const Program& program, Id output) {
  std::vector<bool> is_reached(program.size());
  is_reached[output] = true;
  for (Id id = output + 1; id-- > 0;) {
    if (!is_reached[id] || !program.node(id).tracked || program.node(id).depth == 0) continue;
    for (const Id input : program.inputs(id)) is_reached[input] = true;
  }
  return is_reached;
}

}  // namespace pullback::detail
