// Packs a weight once for all the products that it is the second input of, and in a loop for all the turns.
#include <map>

#include "backend/cpu/plan_graph.hpp"

namespace pullback::detail {

std::vector<std::int64_t> share_packing(const PlanGraph& program, const PlanOptions& options,
                                        std::vector<PlanStep>& steps) {
  struct Users {
    std::vector<std::size_t> steps;
    std::int64_t bytes = 0;
  };
  std::map<std::pair<Id, const Op*>, Users> by_weight;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Id head = steps[i].head;
    if (head == no_id) continue;
    const Node& node = program.node(head);
    const Inputs inputs = program.recorded.operands(head);
    const PatchKernel* kernel = node.op->by_patches;
    if (kernel == nullptr || kernel->pack == nullptr || node.size == 0 || !kernel->applies(node, inputs)) continue;
    if (const std::int64_t bytes = kernel->pack(node, inputs, nullptr); bytes > 0) {
      Users& users = by_weight[{program.same_as[program.recorded.inputs(head)[1]], node.op}];
      users.steps.push_back(i);
      users.bytes = bytes;
    }
  }

  std::vector<std::int64_t> packed_bytes;
  for (const auto& [weight, users] : by_weight) {
    const bool is_invariant = !options.is_invariant.empty() && options.is_invariant[program.base(weight.first)];
    if (users.steps.size() < 2 && !is_invariant) continue;
    for (const std::size_t user : users.steps) {
      steps[user].packed = program.size() + static_cast<Id>(packed_bytes.size());
      if (user != users.steps[0]) {
        steps[user].after.push_back(users.steps[0]);
      } else if (is_invariant) {
        steps[user].packs_ahead = true;
      } else {
        steps[user].packs = true;
      }
    }
    packed_bytes.push_back(users.bytes);
  }
  return packed_bytes;
}

}  // namespace pullback::detail
