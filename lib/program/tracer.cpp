#include "program/tracer.hpp"
#include "ops/support/results.hpp"

#include <algorithm>

namespace pullback::detail {

std::vector<Tensor> expansion_of(const Node& result, Inputs inputs) {
  const NoGrad no_grad;
  std::vector<Tensor> operands;
  for (Node* input : inputs) operands.push_back(*Borrowed(input));
  const Op& op = *result.op;
  return op.several != nullptr ? op.several->expansion(result.attributes, operands)
                               : std::vector{op.expansion(result, operands)};
}

bool has_expansion(const Op& op) {
  return op.several != nullptr ? op.several->expansion != nullptr : op.expansion != nullptr;
}

Tensor Tracer::argument(const Shape& shape, DType dtype) {
  Tensor made = new_node(nullptr, shape, dtype);
  Node& node = node_of(made);
  node.size = checked_size(shape, "trace");
  node.become(ValueState::symbolic);
  program_.argument_count = keep(node) + 1;
  return made;
}

Tracer::Id Tracer::keep(Node& node, std::span<const Id> inputs, bool is_expanded) {
  program_.kept_.push_back(*Borrowed(&node));
  return program_.add(node, inputs, is_expanded);
}

Tracer::Id Tracer::id_of(Node& node) {
  const Id id = program_.find(node);
  return id != Program::absent ? id : keep(node);
}

// A tensor of an outer tracer has no elements either, but is a mere leaf here.
bool Tracer::is_reached(const Node& node) const {
  const Id id = is_symbolic(node) ? program_.find(node) : Program::absent;
  return id != Program::absent && (id < program_.argument_count || !program_.is_leaf(id));
}

void Tracer::record(Node& result, Inputs inputs) {
  if (unreached_ == Unreached::symbolic || std::ranges::any_of(inputs, [&](Node* x) { return is_reached(*x); })) {
    result.become(ValueState::symbolic);
    if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
  } else if (unreached_ == Unreached::left_out && outer_ != nullptr) {
    const ModeGuard outside(modes.recorder, outer_);
    return outer_->record(result, inputs);
  } else {
    evaluate(result, inputs);
    if (unreached_ == Unreached::left_out) return;
  }
  PoolVector<Id> read;
  for (Node* input : inputs) read.push_back(id_of(*input));
  if (result.input_count == 0) {
    unlinked_.emplace_back(&result, inputs.size());
    unlinked_inputs_.insert(unlinked_inputs_.end(), inputs.begin(), inputs.end());
  }
  const bool expands = expands_ != nullptr && has_expansion(*result.op) && expands_(*result.op);
  if (const auto number = result_number(result, inputs); expands && number && program_.is_expanded(read[0])) {
    read = {program_.inputs(read[0])[*number]};
  } else if (expands) {
    read.clear();
    for (const Tensor& value : expansion_of(result, inputs)) read.push_back(id_of(node_of(value)));
  }
  keep(result, read, expands);
}

void Tracer::differentiating(const Node* /*node*/, const Node* gradient) {
  const Id id = gradient == nullptr ? Program::absent : program_.find(*gradient);
  if (id != Program::absent) gradients_.push_back(id);
}

void Tracer::assigning(const std::shared_ptr<Cell>& cell) {
  if (outer_ != nullptr) outer_->assigning(cell);
}

void Tracer::flush() {
  if (outer_ != nullptr) outer_->flush();
}

// Not sooner, since a backward pass within the trace must see the graph as it would be without one.
Program Tracer::finish(std::span<const Tensor> outputs) && {
  for (const Tensor& output : outputs) program_.outputs.push_back(id_of(node_of(output, "trace")));
  Inputs inputs = unlinked_inputs_;
  for (const auto& [node, count] : unlinked_) {
    link(*node, inputs.first(count), 0);
    inputs = inputs.subspan(count);
  }
  return std::move(program_);
}

Tensor with_calls_expanded(const Tensor& root) {
  const Program graph = Program::capture(root);
  const auto is_call = [&](Program::Id id) { return !graph.is_leaf(id) && graph.node(id).op->is_call; };
  if (std::none_of(vertices(graph).first, vertices(graph).second, is_call)) return root;
  const ModeScope plain({});
  const Tracer valueless(Tracer::Unreached::symbolic);
  std::vector<Node*> copies;
  std::vector<Tensor> made;
  for (Program::Id id = 0; id < graph.size(); ++id) {
    if (graph.is_leaf(id)) {
      copies.push_back(&graph.node(id));
      continue;
    }
    std::vector<Node*> inputs;
    std::vector<Tensor> operands;
    for (const Program::Id input : graph.inputs(id)) operands.push_back(*Borrowed(inputs.emplace_back(copies[input])));
    const Node& node = graph.node(id);
    made.push_back(is_call(id) ? node.op->expansion(node, operands) : run_again(node, inputs));
    copies.push_back(&node_of(made.back()));
  }
  return made.back();
}

}  // namespace pullback::detail
