// Turns a group of pointwise ops into instructions on blocks.
#include <algorithm>

#include "compile/plan_graph.hpp"
#include "core/layout.hpp"
#include "ops/pointwise.hpp"

namespace pullback::detail {

void build_fusion(const PlanGraph& program, PlanStep& step) {
  const std::vector<Id>& members = step.members;
  if (members.empty()) return;
  constexpr std::int64_t least_streamed = 1 << 18;
  Fusion& fusion = step.fusion;
  const Shape& shape = program.node(members[0]).shape;
  fusion.size = program.node(members[0]).size;
  const auto is_member = [&](auto id) { return std::ranges::binary_search(members, id); };

  std::vector<Id> slots;
  for (const Id member : members) {
    for (const auto input : program.inputs(member)) {
      if (is_member(input) || std::ranges::count(slots, input) > 0) continue;
      slots.push_back(input);
      const kernels::Strided layout = collapse(shape, broadcast_strides(program.node(slots.back()), shape));
      fusion.operands.push_back({slots.back(), layout});
      fusion.strided_operands += layout.is_uniform() || layout.is_contiguous() ? 0 : 1;
    }
  }
  slots.insert(slots.end(), members.begin(), members.end());

  std::vector<Id> busy_until;  // For each block of scratch, the last op that reads what it holds.
  for (const Id member : members) {
    const Node& node = program.node(member);
    Fusion::Instruction instruction{
        member, is_pointwise(*node.op) ? loop_of(*node.op, program.recorded.operands(member).back()->dtype) : nullptr};
    std::size_t operand = 0;
    for (const auto input : program.inputs(member)) {
      const auto slot = static_cast<std::size_t>(std::ranges::find(slots, input) - slots.begin());

      instruction.slots[operand++] = static_cast<std::uint8_t>(slot);
    }
    const auto consumers = program.consumers(member);
    instruction.is_stored = instruction.loop == nullptr || program.held[member] ||
                            !std::all_of(consumers.begin(), consumers.end(), is_member);
    if (!instruction.is_stored) {
      // Not the block of an operand, whose elements may be narrower than the result's.
      const auto free = std::ranges::find_if(busy_until, [&](Id last) { return last < member; });
      instruction.scratch = static_cast<std::uint8_t>(free - busy_until.begin());
      (free == busy_until.end() ? busy_until.emplace_back() : *free) =
          static_cast<Id>(*std::max_element(consumers.begin(), consumers.end()));
    }
    fusion.instructions.push_back(instruction);
  }
  fusion.scratch_blocks = busy_until.size();

  if (fusion.size < least_streamed || step.head != no_id) return;
  for (const Fusion::Operand& operand : fusion.operands) {
    if (operand.layout.is_contiguous()) fusion.streams.push_back(operand.id);
  }
  for (const Fusion::Instruction& instruction : fusion.instructions) {
    if (instruction.is_stored && instruction.loop != nullptr) fusion.streams.push_back(instruction.id);
  }
}

}  // namespace pullback::detail
