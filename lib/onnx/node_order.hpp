// Which nodes of a file's graph need which.
#pragma once

#include <onnx/onnx_pb.h>

#include <set>
#include <string>

namespace pullback::detail::importing {

/// Puts each node after those that give its inputs, in the graphs within nodes too. Nodes that are in order stay as
/// they are. Those in a cycle go last, where reading them will fail.
void sort_nodes(::onnx::GraphProto& graph);

/// What the outputs of a graph depend on.
class NeededValues {
 public:
  explicit NeededValues(const ::onnx::GraphProto& graph);

  bool includes(const std::string& name) const { return names_.contains(name); }
  /// Whether any of its outputs is needed.
  bool includes(const ::onnx::NodeProto& node) const;

 private:
  std::set<std::string> names_;
};

}  // namespace pullback::detail::importing
