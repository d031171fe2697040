// Lays out arrays by liveness. A temporary goes in one arena or, better, in a live output that is not yet written.
//
// An array lives from the step that writes it to the last that reads it. Arrays are placed in the order of their steps,
// each in the smallest gap that fits, and give their bytes back once they are dead. A large output is a `Lender`: until
// its own step, its array takes large temporaries as the arena would.
#include <algorithm>

#include "backend/cpu/plan_graph.hpp"
#include "backend/cpu/region.hpp"

namespace pullback::detail {
namespace {

constexpr std::int64_t least_lent_bytes = 256 << 10;
constexpr std::size_t most_lenders = 16;

class MemoryLayout {
 public:
  MemoryLayout(const PlanGraph& program, const std::vector<std::int64_t>& packed_bytes, Plan& plan)
      : program_(program), plan_(plan), arrays_(program.size() + packed_bytes.size()), is_output_(program.size()) {
    for (const Id output : program.recorded.outputs) is_output_[output] = true;
    for (Id id = 0; id < program.size(); ++id) {
      arrays_[id].bytes = program.node(id).size * width_of(program.node(id).dtype);
      if (program.is_live_output[id]) arrays_[program.array(program.same_as[id])].is_owned = true;
    }
    for (std::size_t i = 0; i < packed_bytes.size(); ++i) arrays_[program.size() + i].bytes = packed_bytes[i];
  }

  void run() {
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) note_uses(plan_.steps[step], step);
    for (const PlanStep& step : plan_.steps) {
      if (step.packs_ahead) keep_for_all_runs(step.packed);
    }
    for (const PlanStep& step : plan_.steps) join_small_arrays(step.small_ops);
    place_arrays();
    plan_.placements.insert(plan_.placements.end(), inner_.begin(), inner_.end());
    place_views();
    std::ranges::copy_if(plan_.owned, std::back_inserter(plan_.under_outputs), [&](Id id) { return !is_output_[id]; });
  }

 private:
  struct Array {
    std::int64_t bytes = 0;
    std::size_t first = SIZE_MAX;  ///< Steps. Unset for a value that needs no array.
    std::size_t last = 0;
    bool is_owned = false;
    bool is_joined = false;  ///< It lies within another.
  };

  struct Lender {
    Id id;
    std::size_t until;
    Region region;
  };

  void note_uses(const PlanStep& step, std::size_t time) {
    const auto write = [&](Id id) {
      arrays_[id].first = arrays_[id].last = time;
      written_.push_back(id);
    };
    for (const Id id : step.small_ops) {
      for (const Id input : program_.inputs(id)) arrays_[program_.array(input)].last = time;
      write(id);
    }
    if (step.packs) write(step.packed);
    if (step.packed != no_id) arrays_[step.packed].last = time;
    if (step.head != no_id) {
      for (const auto input : program_.inputs(step.head)) arrays_[program_.array(input)].last = time;
      if (const Id successor = successor_of_head(step); successor != no_id) {
        inner_.push_back({step.head, successor});
      } else {
        write(step.head);
      }
    }
    for (const auto& operand : step.fusion.operands) arrays_[program_.array(operand.id)].last = time;
    for (const auto& instruction : step.fusion.instructions) {
      if (instruction.is_stored) write(instruction.id);
    }
  }

  void keep_for_all_runs(Id id) {
    arrays_[id].first = 0;
    arrays_[id].last = SIZE_MAX;
    written_.insert(written_.begin(), id);
  }

  /// A result of the epilogue that can take the place of a product which nothing else reads.
  Id successor_of_head(const PlanStep& step) const {
    if (step.members.empty() || program_.is_live_output[step.head]) return no_id;
    Id last_reader = 0;
    for (const auto consumer : program_.consumers(step.head)) {
      if (!std::ranges::binary_search(step.members, consumer)) return no_id;
      last_reader = std::max(last_reader, consumer);
    }
    for (const auto& instruction : step.fusion.instructions) {
      const bool same_dtype = program_.node(instruction.id).dtype == program_.node(step.head).dtype;
      if (instruction.is_stored && instruction.id >= last_reader && same_dtype) return instruction.id;
    }
    return no_id;
  }

  /// The small results of a step that end together lie side by side, in the array of the first.
  void join_small_arrays(std::vector<Id> ids) {
    std::erase_if(ids, [&](Id id) { return arrays_[id].is_owned; });
    std::ranges::stable_sort(ids, {}, [&](Id id) { return arrays_[id].last; });
    for (Id first = no_id; const Id id : ids) {
      if (first == no_id || arrays_[first].last != arrays_[id].last) {
        first = id;
        continue;
      }
      std::int64_t unit = 8;
      while (unit < std::min<std::int64_t>(arrays_[id].bytes, 32)) unit *= 2;
      const std::int64_t offset = kernels::divide_up(arrays_[first].bytes, unit) * unit;
      inner_.push_back({id, first, offset});
      arrays_[first].bytes = offset + arrays_[id].bytes;
      arrays_[id].is_joined = true;
    }
  }

  std::vector<Lender> find_lenders() const {
    std::vector<Id> large = plan_.owned;
    std::erase_if(large, [&](Id id) { return arrays_[id].bytes < least_lent_bytes; });
    large.erase(large.begin(), large.end() - static_cast<std::ptrdiff_t>(std::min(large.size(), most_lenders)));
    std::vector<Lender> lenders;
    lenders.reserve(large.size() + 1);
    for (const Id id : large) lenders.push_back({id, arrays_[id].first, Region(arrays_[id].bytes)});
    lenders.push_back({no_id, SIZE_MAX, Region(INT64_MAX)});
    return lenders;
  }

  void place_arrays() {
    std::ranges::copy_if(written_, std::back_inserter(plan_.owned), [&](Id id) { return arrays_[id].is_owned; });
    std::vector<Lender> lenders = find_lenders();
    struct Loan {
      Region* region;
      std::int64_t offset, bytes;
    };
    std::multimap<std::size_t, Loan> by_last_step;
    for (const Id id : written_) {
      const Array& array = arrays_[id];
      if (array.is_owned || array.is_joined) continue;
      for (auto loan = by_last_step.begin(); loan != by_last_step.end() && loan->first < array.first;
           loan = by_last_step.erase(loan)) {
        loan->second.region->give_back(loan->second.offset, loan->second.bytes);
      }
      constexpr auto line = static_cast<std::int64_t>(kernels::block_alignment);
      const std::int64_t bytes = kernels::divide_up(std::max<std::int64_t>(array.bytes, 1), line) * line;
      for (Lender& lender : lenders) {
        const bool suits = lender.id == no_id || (array.last < lender.until && bytes >= least_lent_bytes);
        const std::optional<std::int64_t> offset = suits ? lender.region.take(bytes) : std::nullopt;
        if (!offset) continue;
        plan_.placements.push_back({id, lender.id, *offset});
        by_last_step.emplace(array.last, Loan{&lender.region, *offset, bytes});
        if (lender.id == no_id) plan_.arena_bytes = std::max(plan_.arena_bytes, *offset + bytes);
        break;
      }
    }
  }

  /// Views, and ops that were merged into others, read the array of another value.
  void place_views() {
    std::vector<std::int64_t> offsets(program_.size());
    for (Id id = 0; id < program_.size(); ++id) {
      const Id same = program_.same_as[id];
      if (same == id && program_.array(id) == id) continue;
      if (same != id) {
        offsets[id] = offsets[same];
      } else {
        const Id input = program_.recorded.inputs(id)[0];
        Node view(program_.node(id).op, program_.node(id).shape, program_.node(id).dtype);
        view.attributes = program_.node(id).attributes;
        const std::int64_t start = view.op->view(view, program_.node(input));
        offsets[id] = offsets[input] + (program_.node(id).size == 0 ? 0 : start * width_of(view.dtype));
      }
      const Placement placement{id, program_.array(same), offsets[id]};
      plan_.placements.push_back(placement);
      if (is_output_[id]) plan_.shared.push_back(placement);
    }
  }

  const PlanGraph& program_;
  Plan& plan_;
  std::vector<Array> arrays_;
  std::vector<bool> is_output_;
  std::vector<Id> written_;       ///< In the order of their steps.
  std::vector<Placement> inner_;  ///< Arrays that lie within others.
};

}  // namespace

void lay_out_memory(const PlanGraph& program, const std::vector<std::int64_t>& packed_bytes, Plan& plan) {
  MemoryLayout(program, packed_bytes, plan).run();
}

}  // namespace pullback::detail
