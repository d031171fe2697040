// Which steps of a graph read each value, and which values follow the model's inputs.
#pragma once

#include "onnx/runtime/graph.hpp"

namespace pullback::detail::importing {

/// Its inputs, and all that its branches read.
std::vector<ValueId> values_read_by(const GraphNode& step);

inline bool is_any_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

inline bool reads_only_shape(const GraphNode& step) { return is_any_of(step.type, {"Shape", "Size"}); }

/// It points into the graph, whose steps must outlast it.
struct DataFlow {
  explicit DataFlow(const Graph& graph);

  std::vector<const GraphNode*> steps;  ///< In order, with those of a step's own graphs before it.
  /// By value, the steps that read its elements. A step is listed once for each of its inputs that is the value.
  std::vector<std::vector<const GraphNode*>> readers;
  /// By value, whether it depends on the elements of an input. To depend on a shape does not count.
  std::vector<bool> varies;
};

}  // namespace pullback::detail::importing
