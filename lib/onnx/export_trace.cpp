#include "onnx/export_trace.hpp"

#include "core/cell.hpp"
#include "nn/recurrent_pass.hpp"
#include "ops/shapes/views.hpp"
#include "program/interpret.hpp"
#include "program/subprogram.hpp"

namespace pullback::detail {

namespace {

std::optional<Tensors> expansion_for_export(const Node& result, Inputs inputs) {
  if (has_export(*result.op) || !has_expansion(*result.op)) return std::nullopt;
  return expansion_of(result, inputs);
}

/// ONNX's name for it, if it is one op that a recurrent node can apply. Otherwise empty.
std::string activation_name(const RecurrentPass& pass) {
  const auto apply_it = [&](const std::vector<Tensor>& x) { return std::vector{pass.activation(x[0])}; };
  const Program program = traced(apply_it, {{pass.hidden.shape(), f32}});
  const std::string_view type = program.size() == 2 && !program.is_leaf(1) ? program.node(1).op->onnx.type : "";
  return type == "Tanh" || type == "Relu" || type == "Sigmoid" ? std::string(type) : "";
}

/// With its gates in ONNX's order, and a first axis for the one direction.
Tensor in_onnx_order(const Tensor& weights, std::int64_t gates) {
  Tensor ordered = weights.to(f32);
  if (gates > 1) {
    const Tensor order = gates == 4 ? tensor({0, 3, 1, 2}) : tensor({1, 0, 2});
    ordered = reshape(take(reshape(ordered, {gates, -1}), order, 0), weights.shape());
  }
  return unsqueeze(ordered, 0);
}

/// The loop is traced too, since a derivative reads it. The results are new values that stand for the node's own.
Tensor note_pass(const RecurrentPass& pass, Tracer& tracer, std::map<Program::Id, RecurrentNode>& nodes) {
  const std::int64_t gates = pass.gates;
  const auto is_single = [](DType dtype) { return widened(dtype) == f32; };
  if (pass.sequence.dtype() != f32 || pass.hidden.dtype() != f32 || pass.cell.dtype() != f32 ||
      !is_single(pass.input_weight.dtype()) || !is_single(pass.hidden_weight.dtype()))
    return pass.apply_ops();
  constexpr std::array<const char*, 5> types_by_gates{"", "RNN", "", "GRU", "LSTM"};
  RecurrentNode node{types_by_gates.at(static_cast<std::size_t>(gates)),
                     gates == 1 ? activation_name(pass) : "",
                     pass.is_reversed,
                     {{"hidden_size", pass.hidden.shape()[1]}},
                     {},
                     {}};
  if (gates == 1 && node.activation.empty()) return pass.apply_ops();
  if (gates == 3) node.settings.emplace_back("linear_before_reset", 1);

  const Tensor biases = pass.input_bias.defined()
                            ? concat({in_onnx_order(pass.input_bias, gates), in_onnx_order(pass.hidden_bias, gates)}, 1)
                            : Tensor();
  std::vector<Tensor> inputs{pass.sequence, in_onnx_order(pass.input_weight, gates),
                             in_onnx_order(pass.hidden_weight, gates), biases, pass.lengths};
  std::vector<std::pair<Tensor*, Tensor>> states{{&pass.hidden, pass.hidden}};
  if (gates == 4) states.emplace_back(&pass.cell, pass.cell);
  for (const auto& [state, first] : states) inputs.push_back(unsqueeze(first, 0));
  for (const Tensor& input : inputs)
    node.inputs.push_back(input.defined() ? tracer.id_of(node_of(input)) : Program::absent);

  Tensor outputs = pass.apply_ops();
  const auto stand_in = [&](Tensor& result) {
    result = depend(result, result);
    node.results.push_back(tracer.id_of(node_of(result)));
  };
  stand_in(outputs);
  for (const auto& [state, first] : states) stand_in(*state);
  nodes.emplace(node.results.back(), node);
  // Runtimes differ on the last state of a sequence with no steps.
  for (const auto& [state, first] : states) {
    if (pass.lengths.defined()) *state = where(unsqueeze(pass.lengths, 1) == 0, first, *state);
  }
  return outputs;
}

}  // namespace

ExportTrace traced(const TensorFunction& function, const std::vector<std::pair<Shape, DType>>& examples) {
  const ModeScope scope({.evaluating = true, .default_dtype = modes.default_dtype});
  Tracer tracer(Tracer::Unreached::computed, expansion_for_export);
  std::vector<Tensor> inputs;
  for (const auto& [shape, dtype] : examples) {
    Node& argument = node_of(inputs.emplace_back(tracer.argument(shape, dtype)));
    argument.tracked = is_float(dtype);
    if (argument.tracked) argument.label = new_label("", Labelled::variable);
  }
  std::map<Program::Id, RecurrentNode> recurrent;
  tracer.on_composite([&](const Composite& composite) {
    if (composite.name != RecurrentPass::own_name) return composite.apply_ops();
    return note_pass(static_cast<const RecurrentPass&>(composite), tracer, recurrent);
  });
  Transaction undone;
  const std::vector<Tensor> outputs = function(inputs);
  for (const Tensor& output : outputs) node_of(output, "onnx");
  return {std::move(tracer).finish(outputs), std::move(recurrent)};
}

ExportTrace traced(const Subprogram& subprogram) {
  const ModeScope scope({.tracking = false});
  Tracer tracer(Tracer::Unreached::computed, expansion_for_export);
  const Tensors arguments = stand_ins_for(subprogram);
  for (const Tensor& argument : arguments) tracer.add_argument(argument);
  const Tensors outputs = interpret(subprogram.program(), arguments, subprogram.program().outputs);
  return {std::move(tracer).finish(outputs), {}};
}

}  // namespace pullback::detail
