#include "program/program.hpp"

#include <boost/graph/depth_first_search.hpp>
#include <boost/graph/topological_sort.hpp>

#include "core/op.hpp"

namespace pullback::detail {

Program::Id Program::append(Node& node, std::span<const Id> inputs, bool is_expanded) {
  const auto first_input = static_cast<Id>(inputs_.size());
  inputs_.insert(inputs_.end(), inputs.begin(), inputs.end());
  operands_.resize(inputs_.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) operands_[first_input + i] = values_[inputs[i]].node;
  values_.push_back({&node, first_input, static_cast<Id>(inputs.size()), is_expanded});
  return size() - 1;
}

Program::Id Program::add(Node& node, std::span<const Id> inputs, bool is_expanded) {
  ids_.insert(&node, size());
  return append(node, inputs, is_expanded);
}

Program::Id Program::keep(Node& node, std::span<const Id> inputs, bool is_expanded) {
  kept_.push_back(*Borrowed(&node));
  return add(node, inputs, is_expanded);
}

bool Program::is_next_value(std::size_t id) const { return !is_leaf(id) && update_of(*operands(id)[0]) != nullptr; }

void Program::clear() {
  values_.clear();
  inputs_.clear();
  operands_.clear();
  outputs.clear();
  argument_count = 0;
  ids_ = {};
  kept_.clear();
}

Program Program::on_nodes(Node* nodes) const {
  Program copy;
  copy.values_.reserve(size());
  for (Id id = 0; id < size(); ++id) copy.append(nodes[id], inputs(id));
  copy.outputs = outputs;
  return copy;
}

void Program::redirect(std::span<const Id> same_as) {
  operands_.resize(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    inputs_[i] = same_as[inputs_[i]];
    operands_[i] = values_[inputs_[i]].node;
  }
}

void Program::write_signature(std::vector<std::uint64_t>& words) const {
  words.assign({size(), outputs.size()});
  words.insert(words.end(), outputs.begin(), outputs.end());
  for (Id id = 0; id < size(); ++id) {
    const Node& value = node(id);
    words.push_back(inputs(id).size() << 24 | value.rank() << 16 | static_cast<std::uint64_t>(value.layout) << 8 |
                    static_cast<std::uint64_t>(value.dtype));
    for (std::size_t axis = 0; axis < value.rank(); ++axis) {
      words.push_back(static_cast<std::uint64_t>(value.extent(axis)));
      if (value.layout == Layout::strided) words.push_back(static_cast<std::uint64_t>(value.strides[axis]));
    }
    if (is_leaf(id)) continue;
    words.push_back(reinterpret_cast<std::uintptr_t>(value.op));
    for (const std::uint64_t word : value.attributes.words()) words.push_back(word);
    for (const Id input : inputs(id)) words.push_back(input);
  }
}

Program Program::capture(const Tensor& root) {
  // Values are numbered as they are found, so the list of them is its own queue.
  Program found;
  found.add(node_of(root));
  for (Id op = 0; op < found.size(); ++op) {
    const auto first_input = static_cast<Id>(found.inputs_.size());
    for (Node* input : found.node(op).inputs()) {
      const Id known = found.find(*input);
      found.inputs_.push_back(known != absent ? known : found.add(*input));
    }
    found.values_[op].first_input = first_input;
    found.values_[op].input_count = found.node(op).input_count;
  }
  std::vector<Id> order, places(found.size());
  std::vector<boost::default_color_type> colours(found.size());
  boost::depth_first_visit(found, Id{0}, boost::topo_sort_visitor(std::back_inserter(order)), colours.data());

  // The same values, numbered in that order.
  std::vector<Value> ordered;
  ordered.reserve(order.size());
  for (const Id id : order) {
    places[id] = static_cast<Id>(ordered.size());
    ordered.push_back(found.values_[id]);
  }
  found.values_ = std::move(ordered);
  found.redirect(places);
  found.ids_.renumber(places);
  found.outputs = {places[0]};
  found.kept_ = {root};
  return found;
}

std::vector<bool> Program::reached_from(std::span<const Id> roots, bool (*stops_at)(const Program&, Id)) const {
  std::vector<boost::default_color_type> colours(size());
  const auto stops = [=](Id id, const Program& program) { return stops_at != nullptr && stops_at(program, id); };
  for (const Id root : roots) {
    if (colours[root] == boost::white_color)
      boost::depth_first_visit(*this, root, boost::default_dfs_visitor(), colours.data(), stops);
  }
  std::vector<bool> reached(size());
  for (Id id = 0; id < size(); ++id) reached[id] = colours[id] != boost::white_color;
  return reached;
}

}  // namespace pullback::detail
