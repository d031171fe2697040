#include "jit/recomputation.hpp"

#include "ops/shapes/views.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {

void Recomputation::mark(Id first, Id result) {
  const Program& program = recorded_.program;
  is_marked_.resize(program.size());
  for (Id id = first; id < program.size(); ++id) {
    const Node& node = program.node(id);
    is_marked_[id] = id != result && !program.is_leaf(id) && node.tracked && node.input_count > 0;
  }
}

void Recomputation::note_rule(const Node* node) { is_in_rule_ = node != nullptr; }

Id Recomputation::append(const Tensor& value, std::span<const Id> inputs, bool is_tracked) {
  Node& node = node_of(value);
  node.become(ValueState::symbolic);
  recorded_.is_constant.push_back(false);
  const Id id = recorded_.program.keep(node, inputs);
  node.tracked = is_tracked;
  if (is_tracked) link(node, recorded_.program.operands(id), 0);
  return id;
}

// Without one, the planner would find that a copy equals its original, and merge them. Rules may look at a C++ number,
// and no tracked op reads only those.
Id Recomputation::behind_barrier(Id id) {
  const Node& original = recorded_.program.node(id);
  if (original.literal || is_tuple(original)) return id;
  const auto [known, is_new] = copies_.try_emplace(id);
  if (is_new) known->second = append(barrier_like(original), std::array{id}, original.tracked);
  return known->second;
}

Id Recomputation::copy_of(Id root) {
  const Program& program = recorded_.program;
  for (std::vector<Id> waiting{root}; !waiting.empty();) {
    const Id id = waiting.back();
    if (copies_.contains(id)) {
      waiting.pop_back();
      continue;
    }
    std::vector<Id> inputs(program.inputs(id).begin(), program.inputs(id).end());
    const auto missing =
        std::ranges::find_if(inputs, [&](Id input) { return is_marked(input) && !copies_.contains(input); });
    if (missing != inputs.end()) {
      waiting.push_back(*missing);
      continue;
    }
    for (Id& input : inputs) input = is_marked(input) ? copies_[input] : behind_barrier(input);
    const Node& original = program.node(id);
    Tensor copy = node_like(original);
    node_of(copy).op = original.op;
    node_of(copy).attributes = original.attributes;
    if (is_custom(original)) node_of(copy).label = retain(original.label);
    copies_[id] = append(copy, inputs, true);
  }
  return copies_[root];
}

}  // namespace pullback::detail
