// Runs a plan on the nodes of a program.
#include <algorithm>

#include "backend/cpu/plan.hpp"
#include "kernels/array/reduce.hpp"

namespace pullback::detail {
namespace {

using kernels::block_elements;

/// One thread's state for running a fusion.
class FusionRunner {
 public:
  /// `in_order` is as for `BlockReader`. `sums` has a row of `blocks` for each sum.
  FusionRunner(const Fusion& fusion, const Program& program, bool in_order, double* sums = nullptr,
               std::int64_t blocks = 0)
      : fusion_(fusion),
        program_(program),
        sums_(sums),
        blocks_(blocks),
        scratch_(static_cast<std::int64_t>(fusion.scratch_blocks) * block_elements),
        spills_(fusion.code == nullptr ? 0 : static_cast<std::int64_t>(fusion.code->spill_bytes())),
        sources_(static_cast<std::int64_t>(fusion.strided_operands)),
        readers_(static_cast<std::int64_t>(fusion.strided_operands)) {
    std::int64_t next = 0;
    for (const Fusion::Operand& operand : fusion.operands) {
      if (operand.layout.is_uniform() || operand.layout.is_contiguous()) continue;
      const Node& node = program.node(operand.id);
      new (&sources_[next]) kernels::Source{node.elements<std::byte>(), width_of(node.dtype), operand.layout};
      (new (&readers_[next]) kernels::BlockReader)->open(sources_[next], in_order);
      ++next;
    }
    // A sum's blocks are fixed.
    if (sums == nullptr && next > 0) row_ = kernels::common_row({sources_.data(), fusion.strided_operands});
  }
  FusionRunner(const FusionRunner&) = delete;
  FusionRunner& operator=(const FusionRunner&) = delete;
  ~FusionRunner() { std::destroy_n(readers_.data(), fusion_.strided_operands); }

  void run(std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const std::int64_t count = std::min({block_elements, end - begin, row_ == 0 ? end : row_ - begin % row_});
      run_block(begin, count, !fusion_.streams.empty() && fusion_.code == nullptr && begin + 2 * block_elements <= end);
      begin += count;
    }
  }

 private:
  /// A block's arithmetic touches no new memory, so each instruction asks for its share of the next block meanwhile.
  void prefetch(std::int64_t begin, std::size_t instruction) const {
    for (const Id id : fusion_.streams) {
      const Node& node = program_.node(id);
      const auto lines = static_cast<std::size_t>(block_elements * width_of(node.dtype)) / kernels::block_alignment;
      const std::byte* next = node.elements<std::byte>() + (begin + block_elements) * width_of(node.dtype);
      const std::size_t share = (lines - 1) / fusion_.instructions.size() + 1;
      for (std::size_t line = instruction * share; line < std::min(lines, (instruction + 1) * share); ++line)
        kernels::prefetch(next + line * kernels::block_alignment);
    }
  }

  using Block = kernels::BlockReader::Block;
  static constexpr std::size_t most_slots = Fusion::most_instructions * (kernels::most_operands + 1);

  /// Returns how many elements it did: whole turns of the loop, up to any that fails a guard.
  std::int64_t run_code(std::span<const Block> slots, std::int64_t count) const {
    const std::int64_t bytes = (count & -fusion_.loop_elements) * fusion_.loop_width;
    std::array<void*, most_slots> ends;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (i < fusion_.operands.size() && slots[i].is_uniform != fusion_.operands[i].is_coded_as_uniform) return 0;
      ends[i] = const_cast<std::byte*>(static_cast<const std::byte*>(slots[i].data)) +
                (slots[i].is_uniform || slots[i].data == nullptr ? 0 : bytes);
    }
    return bytes == 0 ? 0
                      : (bytes - fusion_.code->run_loop(fusion_.loop, bytes, ends.data(), spills_.data())) /
                            fusion_.loop_width;
  }

  void run_block(std::int64_t begin, std::int64_t count, bool prefetches) {
    std::array<Block, most_slots> slots;
    Block* slot = slots.data();
    kernels::BlockReader* reader = readers_.data();
    for (const Fusion::Operand& operand : fusion_.operands) {
      const Node& node = program_.node(operand.id);
      if (operand.layout.is_uniform()) {
        *slot++ = {node.data, true};
      } else {
        *slot++ = operand.layout.is_contiguous()
                      ? Block{node.elements<std::byte>() + begin * width_of(node.dtype), false}
                      : (reader++)->read(begin, count);
      }
    }
    for (const Fusion::Instruction& instruction : fusion_.instructions) {
      const Node& node = program_.node(instruction.id);
      void* block = nullptr;
      if (!instruction.is_stored) {
        block = scratch_.data() + instruction.scratch * block_elements;
      } else if (instruction.loop != nullptr) {
        block = node.elements<std::byte>() + begin * width_of(node.dtype);
      }
      *slot++ = {block, false};
    }
    // Only a fusion of one dtype has code, so what that has done is as many bytes of each slot.
    const std::int64_t done = fusion_.code == nullptr ? 0 : run_code({slots.data(), slot}, count),
                       skipped = done * fusion_.loop_width;
    double* sums = sums_;
    slot = slots.data() + fusion_.operands.size();
    for (const Fusion::Instruction& instruction : fusion_.instructions) {
      void* const result = const_cast<void*>((slot++)->data);
      if (instruction.loop == nullptr) {
        with_float_type(program_.node(instruction.id).dtype, [&]<class T>(T) {
          kernels::fold(kernels::Fold::sum, static_cast<const T*>(slots[instruction.slots[0]].data), {1, count, 1},
                        reinterpret_cast<T*>(sums) + begin / block_elements);
        });
        sums += blocks_;
      }
      if (instruction.loop == nullptr || done == count) continue;
      std::array<const void*, kernels::most_operands> operands;
      unsigned uniform = 0;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const auto [data, is_uniform] = slots[instruction.slots[i]];
        operands[i] = static_cast<const std::byte*>(data) + (is_uniform ? 0 : skipped);
        uniform |= is_uniform ? 1U << i : 0;
      }
      if (prefetches) prefetch(begin, static_cast<std::size_t>(&instruction - fusion_.instructions.data()));
      instruction.loop(operands.data(), uniform, static_cast<std::byte*>(result) + skipped, count - done);
    }
  }

  const Fusion& fusion_;
  const Program& program_;
  double* sums_;
  std::int64_t blocks_;
  kernels::Scratch<double> scratch_;
  kernels::Scratch<std::byte> spills_;
  kernels::Scratch<kernels::Source> sources_;
  kernels::Scratch<kernels::BlockReader> readers_;
  std::int64_t row_ = 0;
};

void run_fusion(const PlanStep& step, const Program& program) {
  const Fusion& fusion = step.fusion;
  const std::int64_t blocks = kernels::divide_up(fusion.size, block_elements);
  const kernels::Scratch<double> sums(blocks *
                                      std::ranges::count(fusion.instructions, nullptr, &Fusion::Instruction::loop));
  kernels::parallel_for(blocks, step.nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    FusionRunner(fusion, program, true, sums.data(), blocks)
        .run(begin * block_elements, std::min(end * block_elements, fusion.size));
  });
  const double* row = sums.data();
  for (const Fusion::Instruction& instruction : fusion.instructions) {
    const Node& node = program.node(instruction.id);
    if (instruction.loop == nullptr) node.op->from_block_sums(node, std::exchange(row, row + blocks), blocks);
  }
}

void run_kernel(const Program& program, Id id) {
  const Node& result = program.node(id);
  const Inputs inputs = program.operands(id);
  const Update* const update = update_of(result);
  if (update == nullptr) {
    result.op->kernel(result, inputs);
    return;
  }
  std::array<void*, most_next_values> arrays{};
  const std::size_t count = inputs.size() - update->first_replaced;
  for (std::size_t i = 0; i < count; ++i) arrays[i] = program.node(id + 1 + i).data;
  update->kernel(result, inputs, std::span(arrays).first(count));
}

void run_step(const PlanStep& step, const Program& program, void* const* packed_arrays) {
  if (step.head == no_id) return run_fusion(step, program);
  const Node& result = program.node(step.head);
  const Inputs inputs = program.operands(step.head);
  if (result.size == 0) return;
  if (step.members.empty() && step.packed == no_id) return run_kernel(program, step.head);

  void* packed = step.packed == no_id ? nullptr : packed_arrays[step.packed - program.size()];
  if (step.packs) result.op->by_patches->pack(result, inputs, packed);
  const auto finish = [&](const kernels::Patch& patch) {
    FusionRunner runner(step.fusion, program, false);
    if (patch.length == patch.stride) return runner.run(patch.begin, patch.begin + patch.rows * patch.length);
    for (std::int64_t row = 0, begin = patch.begin; row < patch.rows; ++row, begin += patch.stride)
      runner.run(begin, begin + patch.length);
  };
  const kernels::Epilogue epilogue(finish);
  result.op->by_patches->run(result, inputs, packed, step.members.empty() ? nullptr : &epilogue);
}

/// Where a guard of the machine code fails, the kernels start again from the same inputs.
void run_small_ops(const Plan& plan, const PlanStep& step, const Program& program, std::byte* arena,
                   kernels::Body<> before_kernels) {
  const Id *op = step.small_ops.data(), *array = step.arrays.data();
  for (const CodeBlock& block : step.code_blocks) {
    const std::span ops(std::exchange(op, op + block.ops), block.ops);
    if (block.code != CodeBlock::no_code) {
      auto* const arrays = reinterpret_cast<void**>(arena + plan.arrays_offset);
      for (std::uint32_t i = 0; i < block.arrays; ++i) arrays[i] = program.node(*array++).data;
      if (plan.code->run(block.code, arena, arrays, arena + plan.spills_offset)) continue;
      before_kernels();
    }
    for (const Id id : ops) {
      if (program.node(id).size > 0) run_kernel(program, id);
    }
  }
}

}  // namespace

void run_steps(const Plan& plan, const Program& program, std::byte* arena, void* const* packed, Timing timing,
               kernels::Body<> before_kernels) {
  for (const PlanStep& step : plan.steps) {
    const double start = timing.profile == nullptr ? 0 : timing.clock->seconds();
    if (step.small_ops.empty()) {
      run_step(step, program, packed);
    } else {
      run_small_ops(plan, step, program, arena, before_kernels);
    }
    if (timing.profile == nullptr) continue;
    timing.profile->events.push_back({step.title, step.inputs, "planned", start, timing.clock->seconds() - start,
                                      step.cost.arithmetic, step.cost.bytes});
  }
}

void run_unplanned(const Program& program) {
  // Outputs and leaves count one more, so that they are never freed.
  PoolVector<Id> readers(program.size());
  for (const Id output : program.outputs) readers[output] = 1;
  for (Id id = program.size(); id-- > 0;) {
    if (program.is_leaf(id)) ++readers[id];
    if (readers[id] == 0) continue;
    for (const Id input : program.inputs(id)) ++readers[input];
  }
  for (Id id = 0; id < program.size(); ++id) {
    if (readers[id] == 0 || program.is_leaf(id)) continue;
    compute(program.node(id), program.operands(id));
    for (const Id input : program.inputs(id)) {
      if (--readers[input] == 0) free_value(program.node(input));
    }
  }
}

void run_plan(const Plan& plan, const Program& program, Timing timing) {
  const kernels::Scratch<std::byte> arena(plan.arena_bytes);
  const kernels::Scratch<void*> packed(static_cast<std::int64_t>(plan.packed_arrays));
  for (const Id id : plan.owned) allocate_value(program.node(id));
  for (const auto& [id, within, offset] : plan.placements) {
    auto* start = within == no_id ? arena.data() : program.node(within).elements<std::byte>();
    // An op that was merged into a dead one has no array, and needs none.
    if (start != nullptr)
      (id < program.size() ? program.node(id).data : packed.data()[id - program.size()]) = start + offset;
  }
  const auto nothing = [] {};
  run_steps(plan, program, arena.data(), packed.data(), timing, kernels::Body<>(nothing));
  for (const auto& [id, within, offset] : plan.shared)
    share_value(program.node(id), program.node(within), offset / width_of(program.node(id).dtype));
  for (const Id id : plan.under_outputs) free_value(program.node(id));  // Its views have their own shares by now.
}

}  // namespace pullback::detail
