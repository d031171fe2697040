// Ops in order, over numbered values. Equations, pictures, summaries, exports, `vmap` and `compile` all read it.
#pragma once

#include <boost/graph/graph_traits.hpp>
#include <boost/iterator/counting_iterator.hpp>
#include <boost/iterator/transform_iterator.hpp>
#include <span>
#include <vector>

#include "core/node_map.hpp"

namespace pullback::detail {

/// Each value comes after its inputs. A node stands for its op, settings, shape and dtype, and need have no elements.
///
/// It is a Boost graph, whose edges run from an op to its inputs in the order that it takes them.
class Program {
 public:
  using Id = std::uint32_t;
  static constexpr Id absent = NodeMap::absent;

  /// Everything that `root` depends on, as the eager graph has it.
  static Program capture(const Tensor& root);

  /// Adds a value, which is a leaf if it has no inputs. The caller keeps the node alive, and `find` will not know it.
  Id append(Node& node, std::span<const Id> inputs = {}, bool is_expanded = false);
  /// Adds a value whose node the program holds, and `find` knows. Every tracer builds with this.
  Id keep(Node& node, std::span<const Id> inputs = {}, bool is_expanded = false);
  /// Keeps its memory for the next values.
  void clear();

  /// The same ops on other nodes, which lie in the order of their values.
  Program on_nodes(Node* nodes) const;

  /// Makes every op read `same_as` of each of its inputs.
  void redirect(std::span<const Id> same_as);
  /// Cuts a value off from its inputs.
  void make_leaf(Id id) { values_[id].input_count = 0; }

  /// Writes all that there is to know of it but the elements of its leaves, so that two can be compared.
  void write_signature(std::vector<std::uint64_t>& words) const;

  Id size() const { return static_cast<Id>(values_.size()); }
  Node& node(std::size_t id) const { return *values_[id].node; }
  Id find(const Node& node) const { return ids_.find(&node); }

  /// For a fused op that was expanded, only the value that stands for each result.
  std::span<const Id> inputs(std::size_t id) const {
    return std::span(inputs_).subspan(values_[id].first_input, values_[id].input_count);
  }
  /// The nodes of the same inputs.
  Inputs operands(std::size_t id) const {
    return std::span(operands_).subspan(values_[id].first_input, values_[id].input_count);
  }
  bool is_leaf(std::size_t id) const { return values_[id].input_count == 0; }
  /// Whether it is a result of an update. Those follow their tuple at once.
  bool is_next_value(std::size_t id) const;
  bool is_expanded(std::size_t id) const { return values_[id].is_expanded; }

  /// For each value, whether it is among `roots` or one of them reads it, at any remove. The search goes no further
  /// than a value that `stops_at` accepts.
  std::vector<bool> reached_from(std::span<const Id> roots, bool (*stops_at)(const Program&, Id) = nullptr) const;

  Id argument_count = 0;  ///< The first values, of a program that was traced.
  std::vector<Id> outputs;

  // What Boost.Graph asks of a graph type.
  using vertex_descriptor = Id;
  using edge_descriptor = std::pair<Id, Id>;
  struct EdgeFrom {
    Id op;
    edge_descriptor operator()(Id input) const { return {op, input}; }
  };
  struct Traversals : boost::incidence_graph_tag, boost::vertex_list_graph_tag {};
  using traversal_category = Traversals;
  using directed_category = boost::directed_tag;
  using edge_parallel_category = boost::allow_parallel_edge_tag;
  using vertex_iterator = boost::counting_iterator<Id>;
  using out_edge_iterator = boost::transform_iterator<EdgeFrom, const Id*>;
  using vertices_size_type = Id;
  using degree_size_type = std::size_t;

  static Id null_vertex() { return absent; }
  friend Id num_vertices(const Program& program) { return program.size(); }
  friend std::pair<vertex_iterator, vertex_iterator> vertices(const Program& program) { return {0U, program.size()}; }
  friend Id source(edge_descriptor edge, const Program& /*program*/) { return edge.first; }
  friend Id target(edge_descriptor edge, const Program& /*program*/) { return edge.second; }
  friend std::size_t out_degree(Id id, const Program& program) { return program.inputs(id).size(); }
  friend std::pair<out_edge_iterator, out_edge_iterator> out_edges(Id id, const Program& program) {
    const std::span<const Id> read = program.inputs(id);
    return {{read.data(), {id}}, {read.data() + read.size(), {id}}};
  }

 private:
  friend class Subprogram;

  struct Value {
    Node* node;
    Id first_input;
    Id input_count;
    bool is_expanded;
  };

  Id add(Node& node, std::span<const Id> inputs = {}, bool is_expanded = false);

  std::vector<Value> values_;
  std::vector<Id> inputs_;
  std::vector<Node*> operands_;
  NodeMap ids_;
  PoolVector<Tensor> kept_;  // They keep every node alive.
};

/// Of a signature.
inline std::uint64_t hash_of(std::span<const std::uint64_t> words) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size_bytes()});
}

}  // namespace pullback::detail
