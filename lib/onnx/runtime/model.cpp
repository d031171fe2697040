// A call of the module that `read` gives.
#include "core/op.hpp"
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
  if (!given.defined()) reject_input(input, "is undefined");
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
  if (value.is_integer_in_floats()) return value.tensor.to(i64);
  return is_narrow ? cast_to(value.tensor, value.type) : value.tensor;
}

bool wants_gradient(const Tensor& weight) { return modes.tracking && weight.tracked(); }

/// What the graph reads for a parameter that is not a copy.
Tensor value_for(const Initializer& stored, const Tensor& parameter) {
  // `unfreeze` reaches every parameter, so being frozen is not enough to keep one fixed.
  if (stored.role == Initializer::Role::fixed) return parameter.detach();
  if (stored.role == Initializer::Role::weight && stored.refusal && wants_gradient(parameter))
    return (*stored.refusal)(parameter);
  return parameter;
}

void check_tie_is_unchanged(const Node& is_untied, const Attributes& when_traced) {
  if (*is_untied.elements<bool>() != when_traced.as<bool>())
    fail("onnx",
         "a tied weight was untied, or tied again, after jit had traced the model. Load the weights before the first "
         "call");
}

hlo::Value is_tie_unchanged(const LoweredOp& op) { return op.node.attributes.as<bool>() ? op.x[0] : !op.x[0]; }

/// A copy holds zeros unless it was given values, as by loading weights that were trained apart. One element tells.
bool is_untied(const Tensor& copy, const Tie& tie) {
  if (is_symbolic(node_of(copy))) return true;  // A trace has stepped it, so it had a gradient.
  bool has_values = false;
  {
    const ModeScope outside_any_trace({.tracking = false});
    has_values = copy.at(tie.probe) != 0;
  }
  if (is_for_replay()) {
    Tensor element = copy.detach();
    for (const std::int64_t index : tie.probe) element = element[index];
    const Tensor is_nonzero = element != 0;
    check_elements<check_tie_is_unchanged, is_tie_unchanged>(node_of(is_nonzero), Attributes::of(has_values));
  }
  return has_values;
}

void resolve_tie(const Graph& graph, const Initializer& stored, std::span<Value> values) {
  Tensor& copy = values[stored.id].tensor;
  Tensor& owner = values[graph.initializers[stored.tie->owner].id].tensor;
  if (!is_untied(copy, *stored.tie)) {
    copy = stored.tie->copy_of(owner, copy.shape());
  } else if (wants_gradient(owner) && !copy.tracked()) {
    owner = (*stored.refusal)(owner);  // Or the copy would silently be left behind.
  }
}

}  // namespace

PoolVector<Value> Model::stored_values() const {
  const Graph& graph = *graph_;
  PoolVector<Value> values(graph.values.begin(), graph.values.end());
  values[no_value].generator = &generator_;
  auto parameter = parameters_.begin();
  auto buffer = buffers_.begin();
  for (const Initializer& stored : graph.initializers) {
    if (stored.is_parameter()) values[stored.id].tensor = value_for(stored, Access::value(*parameter++));
    if (stored.role == Initializer::Role::buffer) values[stored.id].tensor = *buffer++;
  }
  for (const Initializer& stored : graph.initializers) {
    if (stored.tie) resolve_tie(graph, stored, values);
  }
  return values;
}

const std::vector<Input>& Model::inputs() const { return graph_->inputs; }
const std::vector<Input>& Model::optional_inputs() const { return graph_->optional_inputs; }
const std::vector<std::string>& Model::output_names() const { return graph_->output_names; }
const std::vector<std::string>& Model::inner_names() const { return graph_->inner_names; }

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
