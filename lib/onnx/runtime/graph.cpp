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

void run_operator(const GraphNode& step, std::span<Value> values) {
  const NodeInputs call{step.inputs, values};
  Results results = step.kernel(call);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == no_value) continue;
    Value& result = results[i];
    const DType dtype = node_of(result.tensor).dtype;
    if (result.type == ElementType::undefined) result.type = dtype == boolean ? ElementType::boolean : call.type(0);
    if (!holds_as_it_is(dtype, result.type)) result.tensor = as_result(result.tensor, result.type);
    values[step.outputs[i]] = std::move(result);
  }
}

}  // namespace

std::string describe_node(std::string_view type, std::string_view name) {
  return name.empty() ? std::string(type) : sentence(type, " \"", shortened(name, 200), "\"");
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
