#include "onnx/runtime/graph.hpp"

#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

void run_graphs_of(const GraphNode& step, std::span<Value> values) {
  std::vector<Value> results = run_control_flow(step, values);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] != no_value) values[step.outputs[i]] = std::move(results[i]);
  }
}

/// Whether integers that are held as floats went in, and so may come out.
bool passes_floats_on(const GraphNode& step, const NodeInputs& call) {
  if (step.row->quantises) return true;
  const auto is_in_floats = [&](ValueId id) { return call.values[id].is_integer_in_floats(); };
  return step.row->inputs_in_floats > 0 && std::ranges::any_of(step.inputs, is_in_floats);
}

/// Other readers of the same values must still find the floats, so the operator gets a list of its own.
Results apply_to_integers(const GraphNode& step, std::span<const Value> values) {
  std::vector<Value> own{values[no_value]};
  std::vector<ValueId> ids;
  for (const ValueId id : step.inputs) {
    const bool is_converted = ids.size() >= step.row->inputs_in_floats && values[id].is_integer_in_floats();
    ids.push_back(own.size());
    own.push_back(is_converted ? Value{values[id].tensor.to(i64), values[id].type} : values[id]);
  }
  return step.kernel({ids, own});
}

void run_operator(const GraphNode& step, std::span<Value> values) {
  const NodeInputs call{step.inputs, values};
  bool needs_integers = false;
  for (std::size_t i = step.row->inputs_in_floats; i < step.inputs.size(); ++i)
    needs_integers = needs_integers || values[step.inputs[i]].is_integer_in_floats();
  Results results = needs_integers ? apply_to_integers(step, values) : step.kernel(call);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == no_value) continue;
    Value& result = results[i];
    const DType dtype = node_of(result.tensor).dtype;
    if (result.type == ElementType::undefined) result.type = dtype == boolean ? ElementType::boolean : call.type(0);
    const bool stays = holds_as_it_is(dtype, result.type) || (is_float(dtype) && passes_floats_on(step, call));
    if (!stays) result.tensor = as_result(result.tensor, result.type);
    values[step.outputs[i]] = std::move(result);
  }
}

}  // namespace

std::string describe_node(std::string_view type, std::string_view name) {
  return name.empty() ? std::string(type) : sentence(type, " \"", shortened(name, 200), "\"");
}

bool draws_in(const Body& body) {
  return std::ranges::any_of(body.steps, [](const GraphNode& step) {
    return step.row != nullptr ? step.row->draws : std::ranges::any_of(step.branches, draws_in);
  });
}

void run_steps(const Body& body, std::span<Value> values) {
  for (const GraphNode& step : body.steps) {
    try {
      if (step.row != nullptr) {
        run_operator(step, values);
      } else {
        run_graphs_of(step, values);
      }
    } catch (const Error& error) {
      reject(describe_node(step.type, step.name), ": ", error.what());
    }
    for (const ValueId id : step.expiring) values[id] = {};
  }
}

}  // namespace pullback::detail::importing
