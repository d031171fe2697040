#include "transform/subprogram_rules.hpp"

#include "autodiff/walk.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/selected_zeros.hpp"
#include "program/interpret.hpp"
#include "transform/tangents.hpp"

namespace pullback::detail {

Flags tracked_among(Inputs nodes) {
  Flags flags;
  for (const Node* node : nodes) flags.push_back(node->tracked);
  return flags;
}

Flags defined_among(std::span<const Tensor> tensors) {
  Flags flags;
  for (const Tensor& tensor : tensors) flags.push_back(tensor.defined());
  return flags;
}

Flags wanted_inputs(const RuleInputs& rule) {
  Flags flags;
  for (std::size_t i = 0; i < rule.node.input_count; ++i) flags.push_back(rule.is_wanted(i));
  return flags;
}

Tensors inputs_of(const Node& node) {
  Tensors inputs;
  for (Node* input : node.inputs()) inputs.push_back(*Borrowed(input));
  return inputs;
}

Tensors stand_ins_for(const Subprogram& subprogram, const Flags& is_tracked) {
  Tensors stand_ins = stand_ins_for(subprogram);
  for (std::size_t i = 0; i < stand_ins.size(); ++i) node_of(stand_ins[i]).tracked = is_tracked[i];
  return stand_ins;
}

Tensor derivative_stand_in(const Node& value) {
  return stand_in_of(value.shape, widened(value.dtype), trait::selective);
}

Tensors seed_stand_ins(const Subprogram& subprogram, const Flags& has_seed) {
  Tensors seeds(subprogram.output_count());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (has_seed[i]) seeds[i] = derivative_stand_in(subprogram.output(i));
  }
  return seeds;
}

Tensors tangent_stand_ins(const Subprogram& subprogram, const Flags& moves) {
  Tensors tangents(subprogram.argument_count());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (moves[i]) tangents[i] = derivative_stand_in(subprogram.argument(i));
  }
  return tangents;
}

Tensor filled_derivative(const Node& value, const Tensor& derivative) {
  const DType dtype = widened(value.dtype);
  if (!derivative.defined()) return stretched(selected_zero(dtype), value.shape);
  return stretched(derivative.dtype() == dtype ? derivative : derivative.to(dtype), value.shape);
}

// The checks are left out of both, since the op whose rule this serves has passed them.
Pullback::Pullback(const Subprogram& subprogram, const Tensors& arguments, const Tensors& seeds, const Flags& wanted)
    : outputs(interpret(subprogram.program(), arguments, subprogram.program().outputs)), gradients(arguments.size()) {
  std::vector<Cotangent> found = pulled_back(outputs, seeds, marked(arguments, wanted));
  auto next = found.begin();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (wanted[i]) gradients[i] = std::move(*next++);
  }
}

Pushforward::Pushforward(const Subprogram& subprogram, const Tensors& arguments, const Tensors& of_arguments)
    : outputs(interpret(subprogram.program(), arguments, subprogram.program().outputs)) {
  const Flags is_moved = defined_among(of_arguments);
  tangents = pushed_forward(outputs, marked(arguments, is_moved), marked(of_arguments, is_moved), "jvp");
}

void Pushforward::append_tangents(const Subprogram& subprogram, const Flags& is_given, Tensors& list) const {
  for (std::size_t i = 0; i < is_given.size(); ++i) {
    if (is_given[i]) list.push_back(filled_derivative(subprogram.output(i), tangents[i]));
  }
}

Tensors all_defined(std::initializer_list<Tensors> lists) {
  Tensors all;
  for (const Tensors& list : lists) std::ranges::copy_if(list, std::back_inserter(all), &Tensor::defined);
  return all;
}

}  // namespace pullback::detail
