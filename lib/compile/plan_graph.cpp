#include "compile/plan_graph.hpp"

#include <algorithm>
#include <numeric>

#include "core/failure.hpp"

namespace pullback::detail {
namespace {

/// Fills in what a step costs, what it is called, and which steps it follows.
void describe_step(const PlanGraph& program, std::vector<std::size_t>& step_of, std::size_t index, PlanStep& step) {
  std::vector<Id> ops = step.members;
  if (step.head != no_id) ops.insert(ops.begin(), step.head);
  for (const Id id : ops) step_of[id] = index;
  std::vector<Node*> operands;
  for (const Id id : ops) {
    const Node& node = program.node(id);
    const Cost cost = cost_of(node, program.stretch.inputs(id));
    step.title += sentence(step.title.empty() ? "" : " + ", node.op->name);
    step.cost.arithmetic += cost.arithmetic;
    step.nanoseconds += is_pointwise(*node.op) ? node.op->element_cost * static_cast<double>(node.size)
                                               : (cost.arithmetic + cost.bytes) / 100;
    if (id == step.head) step.cost.bytes += cost.bytes;
    for (const auto input : program.inputs(id)) {
      const std::size_t source = step_of[program.base(static_cast<Id>(input))];
      if (source == index) continue;
      if (source != SIZE_MAX) step.after.push_back(source);
      if (operands.size() < 8) operands.push_back(&program.stretch.node(static_cast<Id>(input)));
    }
  }
  const auto add_bytes = [&](Id id) {
    step.cost.bytes += static_cast<double>(program.node(id).size * width_of(program.node(id).dtype));
  };
  for (const auto& operand : step.fusion.operands) {
    if (operand.id != step.head && !operand.layout.is_uniform()) add_bytes(operand.id);
  }
  for (const auto& instruction : step.fusion.instructions) {
    if (instruction.is_stored) add_bytes(instruction.id);
  }
  std::ranges::sort(step.after);
  step.after.erase(std::unique(step.after.begin(), step.after.end()), step.after.end());
  // Not names or numbers, which may differ on the next call.
  for (const Node* operand : operands) step.inputs += sentence(step.inputs.empty() ? "" : ", ", operand->shape);
}

}  // namespace

PlanGraph::PlanGraph(const Stretch& recorded) : stretch(recorded), same_as(size()), held(size()) {
  std::iota(same_as.begin(), same_as.end(), 0);
  for (Id id = 0; id < size(); ++id) held[id] = stretch.values[id].held;
  rewire([](Id) { return true; });
}

void PlanGraph::rewire(const std::function<bool(Id)>& keeps) {
  // `keeps` may read the old edges. The new ones are made in place, since they point into the graph that holds them.
  std::vector<bool> kept(size());
  for (Id id = 0; id < size(); ++id) kept[id] = stretch.values[id].input_count > 0 && keeps(id);
  graph.clear();
  graph.m_vertices.resize(size());
  bases_.resize(size());
  for (Id id = 0; id < size(); ++id) {
    bases_[id] = id;
    if (!kept[id]) continue;
    for (const Id input : stretch.input_ids(id)) boost::add_edge(id, same_as[input], graph);
    if (node(id).op->view != nullptr) bases_[id] = bases_[same_as[stretch.input_ids(id)[0]]];
  }
}

Plan make_plan(const Stretch& stretch) {
  PlanGraph program(stretch);
  Plan plan;
  for (Id id = 0; id < program.size(); ++id) plan.recorded_ops += program.is_op(id) ? 1 : 0;
  plan.merged_ops = merge_equal_ops(program);
  plan.dead_ops = drop_dead_ops(program);
  plan.steps = group_ops(program);
  std::vector<std::size_t> step_of(program.size(), SIZE_MAX);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    build_fusion(program, plan.steps[i]);
    describe_step(program, step_of, i, plan.steps[i]);
  }
  const std::vector<std::int64_t> packed_bytes = share_packing(program, plan.steps);
  plan.packed_arrays = packed_bytes.size();
  plan.stages = find_stages(plan.steps);
  lay_out_memory(program, packed_bytes, plan);
  return plan;
}

}  // namespace pullback::detail
