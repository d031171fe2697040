#include "onnx/trace.hpp"

#include <algorithm>

#include "core/cell.hpp"

namespace pullback::detail {

Trace::Trace(const Function& function, const std::vector<std::pair<Shape, DType>>& examples) {
  std::vector<Tensor> inputs;
  for (const auto& [shape, dtype] : examples) {
    Node& node = node_of(inputs.emplace_back(new_node(nullptr, shape, dtype)));
    node.size = checked_size(shape, "onnx");
    node.pending = Node::symbolic;
    index_of(node);
  }
  const ModeScope scope({.evaluating = true, .default_dtype = modes.default_dtype, .recorder = this});
  Transaction undone;
  for (const Tensor& output : function(inputs)) outputs.push_back(index_of(node_of(output, "onnx")));
}

void Trace::record(Node& result, Inputs inputs) {
  if (std::ranges::any_of(inputs, [](const Node* input) { return is_symbolic(*input); })) {
    leave_symbolic(result, inputs);
  } else {
    evaluate(result, inputs);
    if (result.input_count == 0) link(result, inputs, 0);
  }
  std::vector<std::size_t> read;
  for (Node* input : inputs) read.push_back(index_of(*input));
  const bool expands = !has_export(*result.op) && result.op->notation.expansion != nullptr;
  if (expands) read = {index_of(node_of(expanded(result, inputs)))};
  Value& value = values[index_of(result)];
  value.inputs = read;
  value.expanded = expands;
}

std::size_t Trace::index_of(Node& node) {
  if (indices_.find(&node) == NodeMap::absent) {
    indices_.insert(&node, static_cast<std::uint32_t>(values.size()));
    values.push_back({*Borrowed(&node)});
  }
  return indices_.find(&node);
}

}  // namespace pullback::detail
