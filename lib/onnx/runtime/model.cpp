// The module that `read` gives.
#include "core/modes.hpp"
#include "onnx/runtime/graph.hpp"
#include "text/escape.hpp"

namespace pullback::onnx {

using namespace detail;
using namespace detail::importing;

namespace {

std::string names_of(const std::vector<Input>& inputs) {
  std::string names;
  for (const Input& input : inputs) names += sentence(names.empty() ? "" : ", ", printable(input.name));
  return names;
}

template <class... Parts>
[[noreturn]] void reject_input(const Input& input, const Parts&... parts) {
  reject("the input \"", printable(input.name), "\" ", parts...);
}

/// Checks `given`, and puts it in `value`, which has the declared type.
void bind_input(const Input& input, const Tensor& given, Value& value) {
  if (!given.defined()) reject_input(input, "is a placeholder");
  const Node& node = node_of(given);
  const bool has_dtype = is_float(input.dtype) ? is_float(node.dtype) : node.dtype == input.dtype;
  if (!has_dtype) reject_input(input, "must be ", input.dtype, ", but is ", node.dtype);
  const auto fits = [](std::int64_t wanted, std::int64_t extent) { return wanted == -1 || wanted == extent; };
  if (input.shape && !std::ranges::equal(*input.shape, node.shape, fits))
    reject_input(input, "must be ", Shape(*input.shape), ", where -1 is any extent, but is ", node.shape);
  check_fits(given, value.type);
  value = {node.has(trait::weak) ? given.to(input.dtype) : given, value.type};
}

/// Arithmetic on 16-bit floats is done in f32, so it is rounded here.
Tensor as_output(const Value& value) {
  const bool is_narrow = value.type == ElementType::float16 || value.type == ElementType::bfloat16;
  return is_narrow ? cast_to(value.tensor, value.type) : value.tensor;
}

}  // namespace

Model::Model(Graph graph) {
  for (const auto& [name, id, role] : graph.initializers) {
    if (role == Initializer::Role::constant) continue;
    const Tensor value = std::exchange(graph.values[id].tensor, {});
    role == Initializer::Role::parameter ? parameters_.push_back(add_parameter(name, value))
                                         : buffers_.push_back(add_buffer(name, value));
  }
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

PoolVector<Value> Model::stored_values() const {
  PoolVector<Value> values(graph_->values.begin(), graph_->values.end());
  auto parameter = parameters_.begin();
  auto buffer = buffers_.begin();
  for (const auto& [name, id, role] : graph_->initializers) {
    if (role == Initializer::Role::parameter) values[id].tensor = *parameter++;
    if (role == Initializer::Role::buffer) values[id].tensor = *buffer++;
  }
  return values;
}

const std::vector<Input>& Model::inputs() const { return graph_->inputs; }
const std::vector<Input>& Model::optional_inputs() const { return graph_->optional_inputs; }
const std::vector<std::string>& Model::output_names() const { return graph_->output_names; }

std::map<std::string, Tensor> Model::operator()(const std::map<std::string, Tensor>& inputs) const {
  const Graph& graph = *graph_;
  return naming_file({"onnx", graph.path}, [&] {
    PoolVector<Value> values = stored_values();
    for (const auto& [name, given] : inputs) {
      if (std::ranges::count(graph.inputs, name, &Input::name) > 0) continue;
      const auto optional = std::ranges::find(graph.optional_inputs, name, &Input::name);
      if (optional == graph.optional_inputs.end())
        reject("there is no input \"", printable(name), "\". The inputs are ", names_of(graph.inputs));
      bind_input(*optional, given, values[graph.optional_input_ids[optional - graph.optional_inputs.begin()]]);
    }
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const auto given = inputs.find(graph.inputs[i].name);
      if (given == inputs.end()) reject_input(graph.inputs[i], "is missing");
      bind_input(graph.inputs[i], given->second, values[graph.input_ids[i]]);
    }
    run_steps(graph.body, values);
    std::map<std::string, Tensor> outputs;
    for (std::size_t i = 0; i < graph.output_names.size(); ++i)
      outputs[graph.output_names[i]] = as_output(values[graph.body.outputs[i]]);
    return outputs;
  });
}

Tensor Model::forward(const Tensor& x) const {
  if (inputs().size() != 1 || output_names().size() != 1) {
    fail("onnx", graph_->path, ": it has ", inputs().size(), " inputs and ", output_names().size(),
         " outputs, so pass the inputs by name: ", names_of(inputs()));
  }
  const Graph& graph = *graph_;
  return naming_file({"onnx", graph.path}, [&] {
    PoolVector<Value> values = stored_values();
    bind_input(graph.inputs[0], x, values[graph.input_ids[0]]);
    run_steps(graph.body, values);
    return as_output(values[graph.body.outputs[0]]);
  });
}

}  // namespace pullback::onnx
