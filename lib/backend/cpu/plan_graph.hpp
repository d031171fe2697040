// A recorded program while it is planned, and the passes that do so.
#pragma once

#include "backend/cpu/plan.hpp"

namespace pullback::detail {

/// In `graph`, an op that was merged or is dead has become a leaf, and nothing reads it.
class PlanGraph {
 public:
  explicit PlanGraph(const Program& given);

  Id size() const { return graph.size(); }
  const Node& node(Id id) const { return graph.node(id); }
  std::span<const Id> inputs(Id id) const { return graph.inputs(id); }
  bool is_op(Id id) const { return !graph.is_leaf(id); }
  bool is_view(Id id) const { return is_op(id) && node(id).op->view != nullptr; }

  /// Fills in the next three, once `graph` will change no more.
  void index();
  std::span<const Id> consumers(Id id) const {
    return std::span(consumers_).subspan(first_consumer_[id], first_consumer_[id + 1] - first_consumer_[id]);
  }
  /// The value that gives `id` its elements: itself, unless it is a view.
  Id base(Id id) const { return bases_[id]; }
  /// The value whose array `id` reads. That is its base, except that each result of an update has its own.
  Id array(Id id) const { return arrays_[id]; }

  const Program& recorded;
  Program graph;
  std::vector<Id> same_as;           ///< The earliest op that is equal to each.
  std::vector<bool> is_live_output;  ///< It is an output, or an output was merged into it.

 private:
  std::vector<Id> bases_, arrays_, first_consumer_, consumers_;
};

/// Points the consumers of an op at an earlier one with the same inputs and settings. Returns how many it merged.
std::size_t merge_equal_ops(PlanGraph& program);

/// Removes the ops that no live output depends on, unless they may throw. Returns how many.
std::size_t drop_dead_ops(PlanGraph& program);

/// Gathers pointwise ops into steps with one another, with the product before them and with the sums after them.
std::vector<PlanStep> group_ops(const PlanGraph& program, bool gathers_small_ops);

/// Fills in a step's `fusion` from its members.
void build_fusion(const PlanGraph& program, PlanStep& step);

/// Gives products that share a second input one packed copy of it. Returns the bytes of each copy.
std::vector<std::int64_t> share_packing(const PlanGraph& program, const PlanOptions& options,
                                        std::vector<PlanStep>& steps);

/// Gives every array a place, which arrays that are never live in the same step may share.
void lay_out_memory(const PlanGraph& program, const std::vector<std::int64_t>& packed_bytes, Plan& plan);

/// Writes one turn of a loop for a fusion, and says in it how that goes. False if its ops are better left apart.
bool write_loop(const PlanGraph& program, Fusion& fusion, kernels::Code& code);

/// Cuts each run of small ops into code blocks, and makes the machine code of those and of fusions.
void write_machine_code(const PlanGraph& program, const PlanOptions& options, Plan& plan);

}  // namespace pullback::detail
