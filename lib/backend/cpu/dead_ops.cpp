// Removes the ops whose results nothing will read.
#include "backend/cpu/plan_graph.hpp"

namespace pullback::detail {

std::size_t drop_dead_ops(PlanGraph& program) {
  std::vector<Id> wanted;
  wanted.reserve(program.recorded.outputs.size());
  for (const Id output : program.recorded.outputs) wanted.push_back(program.same_as[output]);
  for (Id id = 0; id < program.size(); ++id) {
    if (program.is_op(id) && program.node(id).op->immediate) wanted.push_back(id);
  }
  const std::vector<bool> is_live = program.graph.reached_from(wanted);
  std::size_t dead = 0;
  for (Id id = 0; id < program.size(); ++id) {
    if (is_live[id] || !program.is_op(id)) continue;
    program.graph.make_leaf(id);
    ++dead;
  }
  return dead;
}

}  // namespace pullback::detail
