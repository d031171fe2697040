#include "onnx/data_flow.hpp"

namespace pullback::detail::importing {

namespace {

void list_steps(const Body& body, std::vector<const GraphNode*>& steps) {
  for (const GraphNode& step : body.steps) {
    for (const Body& branch : step.branches) list_steps(branch, steps);
    steps.push_back(&step);
  }
}

}  // namespace

std::vector<ValueId> values_read_by(const GraphNode& step) {
  std::vector<ValueId> read = step.inputs;
  for (const Body& branch : step.branches) {
    read.insert(read.end(), branch.outputs.begin(), branch.outputs.end());
    read.insert(read.end(), branch.inputs.begin(), branch.inputs.end());
    for (const GraphNode& inner : branch.steps) std::ranges::copy(values_read_by(inner), std::back_inserter(read));
  }
  return read;
}

DataFlow::DataFlow(const Graph& graph) : readers(graph.values.size()), varies(graph.values.size()) {
  list_steps(graph.body, steps);
  for (const ValueId id : graph.input_ids) varies[id] = true;
  for (const GraphNode* step : steps) {
    for (const Body& body : step->branches) {
      for (const ValueId id : body.inputs) varies[id] = true;
    }
  }
  for (const GraphNode* step : steps) {
    if (reads_only_shape(*step)) continue;
    for (const ValueId id : step->inputs) {
      if (id != no_value) readers[id].push_back(step);
    }
    if (std::ranges::none_of(values_read_by(*step), [&](ValueId id) { return varies[id]; })) continue;
    for (const ValueId id : step->outputs) varies[id] = id != no_value;
  }
}

}  // namespace pullback::detail::importing
