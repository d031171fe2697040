#include "inspect/derivation.hpp"

#include <algorithm>
#include <unordered_set>

#include "autodiff/gradient_table.hpp"
#include "graph/captured_graph.hpp"

namespace pullback::detail {
namespace {

Tensor valueless_copy(const Node& leaf) {
  Tensor copy = new_node(nullptr, leaf.shape, leaf.dtype);
  Node& node = node_of(copy);
  node.size = leaf.size;
  node.layout = leaf.layout;
  if (leaf.layout != Layout::contiguous) node.strides = leaf.strides;
  node.tracked = leaf.tracked;
  node.literal = leaf.literal;
  if (leaf.literal) {
    node.small_value = leaf.small_value;
    node.data = node.small_value.data();
  } else {
    node.pending = Node::symbolic;
  }
  return copy;
}

}  // namespace

Derivation::Derivation(const Tensor& result) {
  const ModeScope scope({.recorder = this});
  replay(result);
  if (result.tracked() && result.size() == 1) differentiate();
}

void Derivation::replay(const Tensor& result) {
  const CapturedGraph captured({&result, 1});
  std::vector<Node*> copies(captured.size());
  for (const auto vertex : captured.order()) {
    const Node& node = captured.node(vertex);
    std::vector<Node*> inputs;
    for (const Node* input : node.inputs()) inputs.push_back(copies[captured.vertex(*input)]);
    const Tensor copy = inputs.empty() ? valueless_copy(node) : run(*node.op, inputs, node.attributes, &node.shape);
    copies[vertex] = Access::node(copy);
    copies[vertex]->label = retain(node.label);
    result_ = find_or_add(*copies[vertex]);
    values_[result_].original = &node;
  }
}

void Derivation::differentiate() {
  const std::size_t forward_values = values_.size();
  backward_ = true;
  const Gradients gradients = Tensor(values_[result_].tensor).backward({.keep_graph = true});
  std::unordered_set<std::uint64_t> seen;
  for (std::size_t leaf = 0; leaf < forward_values; ++leaf) {
    const Node& node = values_[leaf].node();
    const Tensor* gradient = GradientTable::find(gradients, node);
    if (gradient != nullptr && seen.insert(node.identity()).second)
      gradients_.push_back({leaf, find_or_add(node_of(*gradient))});
  }
}

void Derivation::record(Node& result, Inputs inputs) {
  leave_symbolic(result, inputs);
  Value value{.tensor = *Borrowed(&result)};
  for (Node* input : inputs) value.inputs.push_back(find_or_add(*input));
  if (result.op->notation.expansion != nullptr) {
    value.inputs = {find_or_add(node_of(expanded(result, inputs)))};
    value.fused = true;
  }
  add(std::move(value));
}

void Derivation::differentiating(const Node* /*node*/, const Node* gradient) {
  const std::uint32_t index = gradient == nullptr ? NodeMap::absent : index_of_.find(gradient);
  if (index != NodeMap::absent) values_[index].is_gradient = true;
}

std::size_t Derivation::add(Value value) {
  value.backward = backward_;
  index_of_.insert(&value.node(), static_cast<std::uint32_t>(values_.size()));
  values_.push_back(std::move(value));
  return values_.size() - 1;
}

std::size_t Derivation::find_or_add(Node& node) {
  const std::uint32_t index = index_of_.find(&node);
  return index != NodeMap::absent ? index : add({.tensor = *Borrowed(&node)});
}

}  // namespace pullback::detail
