// The forks and joins of one step, and when they would end on some number of cores.
#pragma once

#include <boost/graph/adjacency_list.hpp>
#include <string>
#include <vector>

namespace cores {

/// Work that one thread does without a fork or a join.
struct Strand {
  double seconds = 0;
  bool is_join = false;    ///< A delay that takes no core.
  bool is_serial = false;  ///< It is outside every parallel region.
  std::string op;          ///< The one that it is part of, if ops are being named.
};

/// An edge leads to what must wait. Vertex 0 is the start.
using TaskGraph = boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS, Strand>;
using Vertex = TaskGraph::vertex_descriptor;

/// The time at which each strand ends, if a core that is free takes whichever has been ready longest.
std::vector<double> end_times(const TaskGraph& graph, int core_count);

}  // namespace cores
