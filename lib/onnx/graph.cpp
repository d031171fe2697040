#include "onnx/graph.hpp"

#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

std::vector<Value> results_of(const Step& step, std::vector<Value>& values) {
  Call call;
  for (const ValueId id : step.inputs) call.inputs.push_back(values[id]);
  if (step.row == nullptr) {
    const Body& branch = step.branches[call[0].item() != 0 ? 0 : 1];
    run_steps(branch, values);
    std::vector<Value> results;
    for (const ValueId id : branch.outputs) results.push_back(values[id]);
    return results;
  }
  std::vector<Value> results = step.kernel(call).values;
  for (auto& [tensor, type, packed] : results) {
    if (type == ElementType::undefined) type = tensor.dtype() == boolean ? ElementType::boolean : call.type(0);
    tensor = as_result(tensor, type);
  }
  return results;
}

}  // namespace

std::string describe_node(std::string_view type, std::string_view name) {
  return name.empty() ? std::string(type) : sentence(type, " \"", shortened(name, 200), "\"");
}

void run_steps(const Body& body, std::vector<Value>& values) {
  for (const Step& step : body.steps) {
    try {
      std::vector<Value> results = results_of(step, values);
      for (std::size_t i = 0; i < step.outputs.size(); ++i) {
        if (step.outputs[i] != no_value) values[step.outputs[i]] = std::move(results[i]);
      }
    } catch (const Error& error) {
      reject(describe_node(step.type, step.name), ": ", error.what());
    }
    for (const ValueId id : step.expiring) values[id] = {};
  }
}

}  // namespace pullback::detail::importing
