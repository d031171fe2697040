// An op that an argument reaches is appended to the program and left without elements. `Unreached` says what becomes of
// any other. Tracers nest: an op that is left out goes to the recorder outside, and its result is a leaf here.
#include "program/tracer.hpp"
#include "ops/support/results.hpp"

#include <algorithm>

namespace pullback::detail {
namespace {

/// A view, or arithmetic on a few known integers, which may be a shape that the function goes on to read.
bool is_free(const Node& result, Inputs inputs) {
  if (result.op->view != nullptr) return true;
  const auto is_known_integer = [](const Node* input) { return !is_float(input->dtype) && !is_unknown(*input); };
  const bool is_arithmetic = is_pointwise(*result.op) || result.op->kind == OpKind::joining;
  return is_arithmetic && result.size <= static_cast<std::int64_t>(max_rank) &&
         std::ranges::all_of(inputs, is_known_integer);
}

}  // namespace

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

Tensor symbolic_tensor(const Shape& shape, DType dtype) {
  Tensor made = new_node(nullptr, shape, dtype);
  Node& node = node_of(made);
  node.size = checked_size(shape, "trace");
  node.become(ValueState::symbolic);
  return made;
}

Tensor Tracer::add_argument(Tensor symbolic) {
  program_.argument_count = program_.keep(node_of(symbolic)) + 1;
  return symbolic;
}

Tracer::Id Tracer::id_of(Node& node) {
  const Id id = program_.find(node);
  return id != Program::absent ? id : program_.keep(node);
}

// A tensor of an outer tracer has no elements either, but is a mere leaf here.
bool Tracer::is_reached(const Node& node) const {
  const Id id = is_symbolic(node) ? program_.find(node) : Program::absent;
  return id != Program::absent && (id < program_.argument_count || !program_.is_leaf(id));
}

bool Tracer::has_made(const Node& node) const { return is_reached(node) || left_out_.find(&node) != NodeMap::absent; }

// The body of a loop goes into the file too.
bool Tracer::is_for_export() const {
  return unreached_ == Unreached::computed || (outer_ != nullptr && outer_->is_for_export());
}

bool Tracer::defers_checks() const {
  return unreached_ == Unreached::deferred || (outer_ != nullptr && outer_->defers_checks());
}

bool Tracer::is_traced(const Node& result, Inputs inputs) const {
  if (unreached_ == Unreached::symbolic) return true;
  if (unreached_ == Unreached::deferred && !is_free(result, inputs)) return true;
  return std::ranges::any_of(inputs, [&](const Node* input) { return is_reached(*input); });
}

void Tracer::leave_out(Node& result, Inputs inputs) {
  if (left_out_.find(&result) == NodeMap::absent) left_out_.insert(&result, 0);
  const ModeGuard outside(modes.recorder, outer_);
  if (outer_ != nullptr) {
    outer_->record(result, inputs);
  } else {
    evaluate(result, inputs);
  }
}

void Tracer::record(Node& result, Inputs inputs) {
  if (is_traced(result, inputs)) {
    result.become(ValueState::symbolic);
    if (result.op->view != nullptr) lay_out_view(result, *inputs[0]);
  } else if (unreached_ == Unreached::computed) {
    evaluate(result, inputs);
  } else {
    leave_out(result, inputs);
    return;
  }
  PoolVector<Id> read;
  for (Node* input : inputs) read.push_back(id_of(*input));
  if (result.input_count == 0) {
    unlinked_.emplace_back(&result, inputs.size());
    unlinked_inputs_.insert(unlinked_inputs_.end(), inputs.begin(), inputs.end());
  }
  bool is_expanded = false;
  if (const auto number = result_number(result); number && program_.is_expanded(read[0])) {
    read = {program_.inputs(read[0])[*number]};
    is_expanded = true;
  } else if (const std::optional<Tensors> values = expander_ ? expander_(result, inputs) : std::nullopt) {
    read.clear();
    for (const Tensor& value : *values) read.push_back(id_of(node_of(value)));
    is_expanded = true;
  }
  program_.keep(result, read, is_expanded);
}

void Tracer::differentiating(const Node* /*node*/, const Node* gradient) {
  const Id id = gradient == nullptr ? Program::absent : program_.find(*gradient);
  if (id != Program::absent) gradients_.push_back(id);
}

void Tracer::assigning(const std::shared_ptr<Cell>& cell) {
  if (refuse_assignment_) refuse_assignment_();
  if (outer_ != nullptr) outer_->assigning(cell);
}

Tensor Tracer::call_composite(const Composite& composite) {
  return call_composite_ ? call_composite_(composite) : composite.apply_ops();
}

void Tracer::flush() {
  if (outer_ != nullptr) outer_->flush();
}

Program Tracer::finish_unlinked(std::span<const Tensor> outputs) && {
  for (const Tensor& output : outputs) program_.outputs.push_back(id_of(node_of(output, "trace")));
  return std::move(program_);
}

// Not sooner, since a backward pass within the trace must see the graph as it would be without one.
Program Tracer::finish(std::span<const Tensor> outputs) && {
  Inputs inputs = unlinked_inputs_;
  for (const auto& [node, count] : unlinked_) {
    link(*node, inputs.first(count), 0);
    inputs = inputs.subspan(count);
  }
  return std::move(*this).finish_unlinked(outputs);
}

}  // namespace pullback::detail
