// Removes the ops whose results nothing will read.
#include <boost/graph/breadth_first_search.hpp>

#include "compile/plan_graph.hpp"

namespace pullback::detail {

std::size_t drop_dead_ops(PlanGraph& program) {
  std::vector<PlanGraph::Graph::vertex_descriptor> wanted;
  for (Id id = 0; id < program.size(); ++id) {
    if (program.held[id]) wanted.push_back(id);
  }
  std::vector<boost::default_color_type> colours(program.size(), boost::white_color);
  boost::queue<PlanGraph::Graph::vertex_descriptor> queue;
  boost::breadth_first_visit(program.graph, wanted.begin(), wanted.end(), queue, boost::default_bfs_visitor(),
                             colours.data());

  std::size_t dead = 0;
  for (Id id = 0; id < program.size(); ++id) dead += program.is_op(id) && colours[id] == boost::white_color ? 1 : 0;
  if (dead > 0) program.rewire([&](Id id) { return program.is_op(id) && colours[id] != boost::white_color; });
  return dead;
}

}  // namespace pullback::detail
