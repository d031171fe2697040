// A file as a `Graph`, and back.
#pragma once

#include "io/file.hpp"
#include "onnx/newer_fields.hpp"
#include "onnx/runtime/graph.hpp"

namespace pullback::detail::importing {

/// What a file says of how it was made. A model needs none of this to run.
struct Provenance {
  std::string producer;
  Metadata of_graph;
  std::vector<std::string> names;               ///< Of each value.
  std::map<ValueId, std::string> descriptions;  ///< Of each initializer.
  std::map<ValueId, Metadata> of_initializers;
  std::map<ValueId, Metadata> of_nodes;  ///< By the first output.
};

struct ReadGraph {
  Graph graph;
  Provenance provenance;
};

/// Checks the whole file, and reads its tensors.
ReadGraph read_graph(const FileContext& file, const std::vector<std::string>& outputs);

/// Writes the outline with the initializers' elements, which are among `values`.
void write_graph(const FileContext& file, const Graph& graph, std::span<const Value> values);

}  // namespace pullback::detail::importing
