#include "onnx/graph.hpp"

#include <set>

#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

/// Its inputs, and all that its branches read.
std::vector<ValueId> values_read_by(const Step& step) {
  std::vector<ValueId> read = step.inputs;
  for (const Body& branch : step.branches) {
    read.insert(read.end(), branch.outputs.begin(), branch.outputs.end());
    for (const Step& inner : branch.steps) std::ranges::copy(values_read_by(inner), std::back_inserter(read));
  }
  return read;
}

bool reads_only_shape(const Step& step) { return step.type == "Shape" || step.type == "Size"; }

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
  for (auto& [tensor, type] : results) {
    if (type == ElementType::undefined) type = tensor.dtype() == boolean ? ElementType::boolean : call.type(0);
    tensor = as_result(tensor, type);
  }
  return results;
}

}  // namespace

std::string describe_node(std::string_view type, std::string_view name) {
  return name.empty() ? std::string(type) : sentence(type, " \"", shortened(name, 200), "\"");
}

void assign_roles(Graph& graph, const std::vector<std::string>& also_parameters) {
  std::vector<bool> varies(graph.values.size()), is_setting(varies), is_statistic(varies);
  for (const ValueId id : graph.input_ids) varies[id] = true;
  const auto does_vary = [&](const Step& step) {
    return !reads_only_shape(step) && std::ranges::any_of(values_read_by(step), [&](ValueId id) { return varies[id]; });
  };
  for (const Step& step : graph.body.steps) {
    if (!does_vary(step)) continue;
    for (const ValueId id : step.outputs) varies[id] = id != no_value;
  }
  // What a setting is worked out from is a setting too, unless the model's inputs have a part in it.
  const auto mark = [&](const auto& self, const Body& body) -> void {
    for (auto step = body.steps.rbegin(); step != body.steps.rend(); ++step) {
      for (const Body& branch : step->branches) self(self, branch);
      if (step->row == nullptr || reads_only_shape(*step)) continue;
      const auto gives = [&](const std::vector<bool>& marks) {
        return std::ranges::any_of(step->outputs, [&](ValueId id) { return id != no_value && marks[id]; }) &&
               !does_vary(*step);
      };
      const bool gives_setting = gives(is_setting), gives_statistic = gives(is_statistic);
      for (std::size_t i = 0; i < step->inputs.size(); ++i) {
        const unsigned bit = i < 32 ? 1U << i : 0;
        if (gives_setting || (step->row->constant_inputs & bit) != 0) is_setting[step->inputs[i]] = true;
        if (gives_statistic || (step->row->statistic_inputs & bit) != 0) is_statistic[step->inputs[i]] = true;
      }
    }
  };
  mark(mark, graph.body);

  std::set<std::string> wanted(also_parameters.begin(), also_parameters.end());
  for (auto& [name, id, role] : graph.initializers) {
    const Tensor& value = graph.values[id].tensor;
    if (!is_float(value.dtype())) continue;
    // Exporters store the numbers in formulas as scalars, and masks with infinities.
    if (value.rank() > 0 && value.size() > 0 && !is_setting[id] && all(isfinite(value)).item() != 0)
      role = is_statistic[id] ? Initializer::Role::buffer : Initializer::Role::parameter;
    if (wanted.erase(name) > 0) role = Initializer::Role::parameter;
  }
  if (!wanted.empty()) reject("no stored tensor of floats is named \"", printable(*wanted.begin()), "\"");
}

void schedule(Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  for (const ValueId id : graph.body.outputs) is_needed[id] = true;
  std::vector<Step> kept;
  for (auto step = graph.body.steps.rbegin(); step != graph.body.steps.rend(); ++step) {
    if (std::ranges::none_of(step->outputs, [&](ValueId id) { return id != no_value && is_needed[id]; })) continue;
    std::vector<ValueId> touched = values_read_by(*step);
    touched.insert(touched.end(), step->outputs.begin(), step->outputs.end());
    for (const ValueId id : touched) {
      if (!is_needed[id]) step->expiring.push_back(id);
      is_needed[id] = true;
    }
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  graph.body.steps = std::move(kept);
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
