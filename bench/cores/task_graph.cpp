#include "task_graph.hpp"

#include <boost/range/iterator_range.hpp>
#include <deque>
#include <queue>

namespace cores {

std::vector<double> end_times(const TaskGraph& graph, int core_count) {
  using Ending = std::pair<double, Vertex>;
  std::vector<double> ends(num_vertices(graph));
  std::vector<std::size_t> finished_inputs(num_vertices(graph));
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> running;
  std::deque<Vertex> ready{0};
  int free_cores = core_count;
  double now = 0;
  while (!ready.empty() || !running.empty()) {
    if (!ready.empty() && free_cores > 0) {
      running.emplace(now + graph[ready.front()].seconds, ready.front());
      ready.pop_front();
      --free_cores;
      continue;
    }
    const Vertex done = running.top().second;
    now = ends[done] = running.top().first;
    running.pop();
    if (!graph[done].is_join) ++free_cores;
    for (const Vertex next : boost::make_iterator_range(adjacent_vertices(done, graph))) {
      if (++finished_inputs[next] < in_degree(next, graph)) continue;
      if (graph[next].is_join) {
        running.emplace(now + graph[next].seconds, next);
      } else if (graph[done].is_join) {
        ready.push_front(next);  // The thread that forked has been waiting for it.
      } else {
        ready.push_back(next);
      }
    }
  }
  return ends;
}

}  // namespace cores
