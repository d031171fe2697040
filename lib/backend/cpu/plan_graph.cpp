#include "backend/cpu/plan_graph.hpp"

#include <algorithm>
#include <numeric>

#include "core/failure.hpp"

namespace pullback::detail {
namespace {

std::string title_of_small_ops(const PlanGraph& program, std::span<const Id> ops) {
  constexpr std::size_t most_named = 6;
  std::string title;
  for (const Id id : ops.first(std::min(ops.size(), most_named)))
    title += sentence(title.empty() ? "" : ", ", program.node(id).op->name);
  if (ops.size() > most_named) title += sentence(" and ", ops.size() - most_named, " more small ops");
  return title;
}

/// What a step's fusion reads and writes.
double bytes_of_fusion(const PlanGraph& program, const PlanStep& step) {
  double bytes = 0;
  const auto add = [&](Id id) {
    bytes += static_cast<double>(program.node(id).size * width_of(program.node(id).dtype));
  };
  for (const auto& operand : step.fusion.operands) {
    if (operand.id != step.head && !operand.layout.is_uniform()) add(operand.id);
  }
  for (const auto& instruction : step.fusion.instructions) {
    if (instruction.is_stored) add(instruction.id);
  }
  return bytes;
}

/// Fills in what a step costs, what it is called, and which steps it follows.
void describe_step(const PlanGraph& program, std::vector<std::size_t>& step_of, std::size_t index, PlanStep& step) {
  std::vector<Id> ops = step.small_ops.empty() ? step.members : step.small_ops;
  if (step.head != no_id) ops.insert(ops.begin(), step.head);
  for (const Id id : ops) step_of[id] = index;
  if (!step.small_ops.empty()) {
    step.title = title_of_small_ops(program, ops);
    step.code_blocks = {{static_cast<std::uint32_t>(ops.size())}};
    return;
  }
  std::vector<Node*> operands;
  for (const Id id : ops) {
    const Node& node = program.node(id);
    const Cost cost = cost_of(node, program.recorded.operands(id));
    step.title += sentence(step.title.empty() ? "" : " + ", node.op->name);
    step.cost.arithmetic += cost.arithmetic;
    step.nanoseconds += is_pointwise(*node.op) ? node.op->element_cost * static_cast<double>(node.size)
                                               : (cost.arithmetic + cost.bytes) / 100;
    if (id == step.head) step.cost.bytes += cost.bytes;
    for (const auto input : program.inputs(id)) {
      const std::size_t source = step_of[program.base(input)];
      if (source == index) continue;
      if (source != SIZE_MAX) step.after.push_back(source);
      if (operands.size() < 8) operands.push_back(&program.recorded.node(input));
    }
  }
  step.cost.bytes += bytes_of_fusion(program, step);
  std::ranges::sort(step.after);
  step.after.erase(std::unique(step.after.begin(), step.after.end()), step.after.end());
  // Not names or numbers, which may differ on the next call.
  for (const Node* operand : operands) step.inputs += sentence(step.inputs.empty() ? "" : ", ", operand->shape);
}

}  // namespace

PlanGraph::PlanGraph(const Program& given) : recorded(given), graph(given), same_as(size()), is_live_output(size()) {
  std::iota(same_as.begin(), same_as.end(), 0);
  for (const Id output : recorded.outputs) is_live_output[output] = true;
}

void PlanGraph::index() {
  bases_.resize(size());
  arrays_.resize(size());
  first_consumer_.assign(size() + 2, 0);
  for (Id id = 0; id < size(); ++id) {
    bases_[id] = is_view(id) ? bases_[inputs(id)[0]] : id;
    arrays_[id] = is_view(id) && !recorded.is_next_value(id) ? arrays_[inputs(id)[0]] : id;
    for (const Id input : inputs(id)) ++first_consumer_[input + 2];
  }
  // A counting sort. Each list's start moves one place down as the list is filled.
  std::partial_sum(first_consumer_.begin(), first_consumer_.end(), first_consumer_.begin());
  consumers_.resize(first_consumer_.back());
  for (Id id = 0; id < size(); ++id) {
    for (const Id input : inputs(id)) consumers_[first_consumer_[input + 1]++] = id;
  }
}

std::vector<Placement> Plan::homes(std::size_t values) const {
  std::vector<Placement> all(values + packed_arrays);
  for (Id id = 0; id < all.size(); ++id) all[id] = {id, id};
  for (const auto& [id, within, offset] : placements)
    all[id] =
        within == no_id ? Placement{id, no_id, offset} : Placement{id, all[within].within, all[within].offset + offset};
  return all;
}

std::size_t bytes_of(const Plan& plan) {
  std::size_t bytes = sizeof(Plan) + 2 * sizeof(Placement) * plan.placements.size();
  for (const PlanStep& step : plan.steps) {
    bytes +=
        sizeof(PlanStep) + step.title.size() + step.inputs.size() +
        2 * (step.fusion.operands.size() * sizeof(Fusion::Operand) + step.members.size() * sizeof(Fusion::Instruction) +
             step.small_ops.size() * sizeof(Id) + step.code_blocks.size() * sizeof(CodeBlock));
  }
  return bytes + (plan.code != nullptr ? plan.code->bytes() : 0);
}

Plan make_plan(const Program& recorded, const PlanOptions& options) {
  PlanGraph program(recorded);
  Plan plan;
  for (Id id = 0; id < program.size(); ++id) plan.recorded_ops += program.is_op(id) ? 1 : 0;
  plan.merged_ops = merge_equal_ops(program);
  plan.dead_ops = drop_dead_ops(program);
  program.index();
  plan.steps = group_ops(program, options.gathers_small_ops);
  std::vector<std::size_t> step_of(program.size(), SIZE_MAX);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    build_fusion(program, plan.steps[i]);
    describe_step(program, step_of, i, plan.steps[i]);
  }
  const std::vector<std::int64_t> packed_bytes = share_packing(program, options, plan.steps);
  plan.packed_arrays = packed_bytes.size();
  lay_out_memory(program, packed_bytes, plan);
  if (options.writes_machine_code && kernels::matched_vector_bytes() != 0) write_machine_code(program, options, plan);
  return plan;
}

}  // namespace pullback::detail
