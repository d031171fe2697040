// A schedule for every program with one signature. It holds numbers, never nodes, so threads can run one plan at once.
#pragma once

#include <string>

#include "core/op.hpp"
#include "core/stopwatch.hpp"
#include "kernels/array/strided.hpp"
#include "kernels/codegen/machine_code.hpp"
#include "program/program.hpp"
#include "pullback/profile.hpp"

namespace pullback::detail {

using Id = Program::Id;
inline constexpr Id no_id = Program::absent;

/// Pointwise ops that run together, one block of elements at a time. Each value has a slot: operands first.
struct Fusion {
  struct Operand {
    Id id;
    kernels::Strided layout;  ///< As broadcast to the fusion's shape.
    bool is_coded_as_uniform = false;
  };

  struct Instruction {
    Id id;
    kernels::Loop loop;  ///< Null for a sum of all of its operand.
    std::array<std::uint8_t, kernels::most_operands> slots{};

    bool is_stored = false;    ///< Into its own array. Otherwise only a block of it ever exists,
    std::uint8_t scratch = 0;  ///< in this block of scratch memory.
  };

  static constexpr std::size_t most_instructions = 32;

  std::int64_t size = 0;
  std::vector<Operand> operands;
  std::vector<Instruction> instructions;
  std::vector<Id> streams;  ///< Arrays that are walked in order, and are too large for the cache.
  std::size_t scratch_blocks = 0;
  std::size_t strided_operands = 0;

  /// Machine code that does all but the sums in one loop, if any. Its arrays are the slots.
  const kernels::MachineCode* code = nullptr;
  std::size_t loop = 0;
  std::int64_t loop_elements = 0, loop_width = 0;  ///< Of one turn, and the bytes of each.
};

/// Some of a step's small ops: all that one piece of machine code does, or some that have none.
struct CodeBlock {
  static constexpr std::size_t no_code = SIZE_MAX;

  std::uint32_t ops = 0;     ///< How many.
  std::uint32_t arrays = 0;  ///< How many of the step's `arrays` the code takes.
  std::size_t code = no_code;
};

/// One op, or one fusion, or an op with a fusion as its epilogue. Or else a run of small ops.
struct PlanStep {
  Id head = no_id;            ///< The op that is not pointwise, if any.
  std::vector<Id> members{};  ///< The pointwise ops and sums.
  Fusion fusion{};
  std::vector<Id> small_ops{};
  std::vector<CodeBlock> code_blocks{};
  std::vector<Id> arrays{};  ///< Those outside the arena that each code block touches.
  Id packed = no_id;         ///< The array that holds the head's second input, packed.
  bool packs = false;        ///< This step is the first to need it.
  bool packs_ahead = false;  ///< Likewise, but the input is invariant, so it is packed before the first run.
  double nanoseconds = 0;
  std::vector<std::size_t> after{};  ///< The steps whose results it reads.
  std::string title{};
  std::string inputs{};
  Cost cost{};
};

/// Where a value's elements are put.
struct Placement {
  Id id;
  Id within = no_id;        ///< The value whose array it lies in, or the arena.
  std::int64_t offset = 0;  ///< In bytes.
};

struct Plan {
  std::vector<PlanStep> steps;

  std::vector<Id> owned;              ///< Values that get arrays of their own.
  std::vector<Id> under_outputs;      ///< Those of them that are no outputs, but only lend their arrays to some.
  std::vector<Placement> placements;  ///< Each after the one that it lies within.
  std::vector<Placement> shared;      ///< Live outputs that share the array of another.
  std::size_t packed_arrays = 0;      ///< Their ids follow those of the values.
  std::int64_t arena_bytes = 0;
  std::size_t recorded_ops = 0, merged_ops = 0, dead_ops = 0, coded_ops = 0;

  std::unique_ptr<kernels::MachineCode> code;
  std::int64_t arrays_offset = 0, spills_offset = 0;  ///< Of its pointer table and its spills, in the arena.

  /// For each value, and then each packed array: the leaf, owned value or arena that it lies in.
  std::vector<Placement> homes(std::size_t values) const;
};

struct PlanOptions {
  bool gathers_small_ops = false;  ///< It pays only where nothing is recorded for each run.
  bool writes_machine_code = true;
  std::vector<bool> is_constant{};   ///< For each value: whether it is a leaf whose elements never change.
  std::vector<bool> is_invariant{};  ///< Likewise, for all the turns of one loop. It may be empty.
};

Plan make_plan(const Program& recorded, const PlanOptions& options = {});

/// The memory that the plan itself takes.
std::size_t bytes_of(const Plan& plan);

/// A heading, and a line for each step.
std::string text_of(const Plan& plan);

/// Where to report times, if anywhere.
struct Timing {
  Profile* profile = nullptr;
  const Stopwatch* clock = nullptr;
};

/// Runs the ops one by one, and frees each value after its last use.
void run_unplanned(const Program& program);

/// For nodes that have been given their arrays. Those that only machine code touches may wait for `before_kernels`.
void run_steps(const Plan& plan, const Program& program, std::byte* arena, void* const* packed, Timing timing,
               kernels::Body<> before_kernels);

void run_plan(const Plan& plan, const Program& program, Timing timing);

}  // namespace pullback::detail
