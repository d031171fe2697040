// A Boost.Graph copy of part of the eager graph, for work that needs to see it whole.
#pragma once

#include <boost/graph/adjacency_list.hpp>
#include <span>
#include <vector>

#include "core/node_map.hpp"

namespace pullback::detail {

/// Edges run from an input to the op that uses it.
class CapturedGraph {
 public:
  using Graph = boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS, const Node*>;
  using Vertex = Graph::vertex_descriptor;

  /// Everything that `roots` depend on.
  explicit CapturedGraph(std::span<const Tensor> roots);

  const Graph& graph() const { return graph_; }
  const Node& node(Vertex vertex) const { return *graph_[vertex]; }
  bool contains(const Node& node) const { return vertex_of_.find(&node) != NodeMap::absent; }
  Vertex vertex(const Node& node) const { return vertex_of_.find(&node); }
  std::size_t size() const { return boost::num_vertices(graph_); }

  /// Each vertex after its inputs, and those in the order that the op takes them.
  std::vector<Vertex> order() const;

 private:
  std::vector<Tensor> roots_;  // They keep every node alive.
  Graph graph_;
  NodeMap vertex_of_;
};

}  // namespace pullback::detail
