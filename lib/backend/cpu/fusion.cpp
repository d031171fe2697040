// Turns a group of pointwise ops into instructions on blocks.
#include <algorithm>

#include "backend/cpu/plan_graph.hpp"
#include "core/code_writer.hpp"
#include "core/layout.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace pullback::detail {

void build_fusion(const PlanGraph& program, PlanStep& step) {
  const std::vector<Id>& members = step.members;
  if (members.empty()) return;
  constexpr std::int64_t least_streamed = 1 << 18;
  Fusion& fusion = step.fusion;
  const Node& first = program.node(members[0]);
  fusion.size = first.size;
  const auto is_member = [&](auto id) { return std::ranges::binary_search(members, id); };

  std::vector<Id> slots;
  for (const Id member : members) {
    for (const auto input : program.inputs(member)) {
      if (is_member(input) || std::ranges::count(slots, input) > 0) continue;
      slots.push_back(input);
      const kernels::Strided layout = in_order_of(first, program.node(slots.back()));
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
    instruction.is_stored = instruction.loop == nullptr || program.is_live_output[member] ||
                            !std::all_of(consumers.begin(), consumers.end(), is_member);
    if (!instruction.is_stored) {
      // Not the block of an operand, whose elements may be narrower than the result's.
      const auto free = std::ranges::find_if(busy_until, [&](Id last) { return last < member; });
      instruction.scratch = static_cast<std::uint8_t>(free - busy_until.begin());
      if (free == busy_until.end()) busy_until.emplace_back();
      busy_until[instruction.scratch] = *std::max_element(consumers.begin(), consumers.end());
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

bool write_loop(const PlanGraph& program, Fusion& fusion, kernels::Code& code) {
  using Instruction = Fusion::Instruction;
  const auto is_sum = [](const Instruction& instruction) { return instruction.loop == nullptr; };
  const auto sums = static_cast<std::size_t>(std::ranges::count_if(fusion.instructions, is_sum));
  // Beside wider kernels, the code's vectors would lose more than it saves.
  if (fusion.instructions.size() < sums + 2 || sums > 1 ||
      kernels::matched_vector_bytes() != 4 * kernels::Code::register_words)
    return false;
  const DType dtype = program.node(fusion.instructions[0].id).dtype;
  double cost = 0;
  for (const Instruction& instruction : fusion.instructions) {
    const Node& node = program.node(instruction.id);
    if (node.dtype != dtype || !is_coded(dtype) || (!is_sum(instruction) && node.op->formula == nullptr)) return false;
    cost += node.op->element_cost;
  }
  const bool is_double = dtype == f64;
  const std::size_t lanes = kernels::VectorGroup::most_lanes(is_double), vectors = cost > 1.5 ? 2 : 4;
  fusion.loop_elements = static_cast<std::int64_t>(lanes * vectors);
  fusion.loop_width = width_of(dtype);
  const auto write_turn = [&](kernels::VectorGroup& group) {
    std::vector<kernels::Bundle> slots;
    for (Fusion::Operand& operand : fusion.operands) {
      const kernels::Strided& layout = operand.layout;
      operand.is_coded_as_uniform =
          layout.is_uniform() || (sums == 0 && layout.strides[layout.rank - 1] == 0 &&
                                  layout.extents[layout.rank - 1] >= kernels::least_common_row);
      const auto step = static_cast<std::size_t>(operand.is_coded_as_uniform ? 0 : fusion.loop_width);
      const auto array = static_cast<std::uint32_t>(slots.size() + 1);
      slots.push_back(group.read([&](std::size_t i) {
        return kernels::Element{kernels::Element::Source::memory, array, i * step};
      }));
    }
    const auto store = [&](std::size_t slot) {
      kernels::Elements elements;
      group.append_to(elements, slots[slot]);
      code.store(elements, is_double, static_cast<std::uint32_t>(slot + 1), 0, true);
    };
    for (const Instruction& instruction : fusion.instructions) {
      std::array<kernels::Bundle, kernels::most_operands> operands;
      std::ranges::transform(instruction.slots, operands.begin(), [&](std::uint8_t slot) { return slots[slot]; });
      if (is_sum(instruction)) {  // A kernel adds up its operand afterwards.
        slots.push_back(kernels::Bundle{});
        store(instruction.slots[0]);
        continue;
      }
      slots.push_back(program.node(instruction.id).op->formula(operands, is_double));
      if (instruction.is_stored) store(slots.size() - 1);
    }
  };
  kernels::VectorGroup::for_each(
      code, is_double, lanes * vectors, vectors, [&](std::size_t) { return lanes; }, write_turn);
  return true;
}

}  // namespace pullback::detail
