#include "graph/captured_graph.hpp"

#include <boost/graph/reverse_graph.hpp>
#include <boost/graph/topological_sort.hpp>
#include <iterator>

namespace pullback::detail {

CapturedGraph::CapturedGraph(std::span<const Tensor> roots) : roots_(roots.begin(), roots.end()) {
  const auto vertex_for = [&](const Node* node) -> Vertex {
    if (!contains(*node)) {
      vertex_of_.insert(node, static_cast<std::uint32_t>(boost::add_vertex(graph_)));
      graph_[vertex(*node)] = node;
    }
    return vertex(*node);
  };
  for (const Tensor& root : roots_) vertex_for(&node_of(root));
  // Vertices are added as they are found, so the list of them is its own queue.
  for (Vertex consumer = 0; consumer < size(); ++consumer) {
    for (const Node* input : node(consumer).inputs()) boost::add_edge(vertex_for(input), consumer, graph_);
  }
}

std::vector<CapturedGraph::Vertex> CapturedGraph::order() const {
  std::vector<Vertex> vertices;
  std::vector<boost::default_color_type> colours(size());
  auto reversed = boost::make_reverse_graph(graph_);
  boost::topological_sort(reversed, std::back_inserter(vertices), boost::color_map(colours.data()));
  return vertices;
}

}  // namespace pullback::detail
