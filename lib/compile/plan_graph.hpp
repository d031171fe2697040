// A stretch as a Boost.Graph graph, and the passes that turn it into a plan.
#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/graph/adjacency_list.hpp>
#include <functional>

#include "compile/plan.hpp"

namespace pullback::detail {

/// Keeps a vertex's first edges inside it. With a block of the heap for each, a large graph is slower for each op.
struct FewEdges {};

}  // namespace pullback::detail

template <class Edge>
struct boost::container_gen<pullback::detail::FewEdges, Edge> {
  using type = boost::container::small_vector<Edge, 2>;
};

template <>
struct boost::parallel_edge_traits<pullback::detail::FewEdges> : boost::parallel_edge_traits<boost::vecS> {};

namespace boost::container {
template <class Edge>
graph_detail::vector_tag container_category(const small_vector<Edge, 2>& /*edges*/) {
  return {};
}
}  // namespace boost::container

namespace pullback::detail {

class PlanGraph {
 public:
  /// Vertices are ids. Edges run from an op to its inputs, in the order that it takes them.
  using Graph = boost::adjacency_list<FewEdges, boost::vecS, boost::bidirectionalS, boost::no_property,
                                      boost::no_property, boost::no_property, boost::vecS>;

  explicit PlanGraph(const Stretch& recorded);

  Id size() const { return static_cast<Id>(stretch.values.size()); }
  const Node& node(Id id) const { return stretch.node(id); }
  auto inputs(Id id) const { return boost::make_iterator_range(boost::adjacent_vertices(id, graph)); }
  auto consumers(Id id) const { return boost::make_iterator_range(boost::inv_adjacent_vertices(id, graph)); }
  bool is_op(Id id) const { return boost::out_degree(id, graph) > 0; }
  bool is_view(Id id) const { return is_op(id) && node(id).op->view != nullptr; }

  /// The value whose array `id` reads: itself, unless it is a view.
  Id base(Id id) const { return bases_[id]; }

  /// Rebuilds the edges. An op that `keeps` rejects loses its own, and each input becomes its `same_as`.
  void rewire(const std::function<bool(Id)>& keeps);

  const Stretch& stretch;
  Graph graph;
  std::vector<Id> same_as;  ///< The earliest op that is equal to each.
  std::vector<bool> held;

 private:
  std::vector<Id> bases_;
};

/// Points the consumers of an op at an earlier one with the same inputs and settings. Returns how many it merged.
std::size_t merge_equal_ops(PlanGraph& program);

/// Removes the ops that no held value depends on. Returns how many.
std::size_t drop_dead_ops(PlanGraph& program);

/// Gathers pointwise ops into steps with one another, with the product before them and with the sums after them.
std::vector<PlanStep> group_ops(const PlanGraph& program);

/// Fills in a step's `fusion` from its members.
void build_fusion(const PlanGraph& program, PlanStep& step);

/// Gives products that share a second input one packed copy of it. Returns the bytes of each copy.
std::vector<std::int64_t> share_packing(const PlanGraph& program, std::vector<PlanStep>& steps);

/// Finds the runs of small steps that pay for running side by side.
std::vector<Stage> find_stages(const std::vector<PlanStep>& steps);

/// Gives every array a place, which arrays that are never live in the same stage may share.
void lay_out_memory(const PlanGraph& program, const std::vector<std::int64_t>& packed_bytes, Plan& plan);

}  // namespace pullback::detail
