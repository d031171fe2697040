// The module that `read` gives.
#include "core/modes.hpp"
#include "onnx/graph.hpp"
#include "text/escape.hpp"

namespace pullback::onnx {

using namespace detail;
using namespace detail::importing;

namespace {

/// Runs `work`, and adds the caller and the file to any error that does not begin with them.
template <class Work>
auto naming(const FileContext& file, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(sentence(file.caller, ": ", file.path))) throw;
    file.refuse(error.what());
  }
}

std::string names_of(const std::vector<Input>& inputs) {
  std::string names;
  for (const Input& input : inputs) names += sentence(names.empty() ? "" : ", ", printable(input.name));
  return names;
}

void check_input(const Input& input, ElementType type, const Tensor& given) {
  const std::string what = sentence("the input \"", printable(input.name), "\"");
  if (!given.defined()) reject(what, " is a placeholder");
  if (is_float(input.dtype) ? !is_float(given.dtype()) : given.dtype() != input.dtype)
    reject(what, " must be ", input.dtype, ", but is ", given.dtype());
  const auto fits = [](std::int64_t wanted, std::int64_t extent) { return wanted == -1 || wanted == extent; };
  if (input.shape && !std::ranges::equal(*input.shape, given.shape(), fits))
    reject(what, " must be ", Shape(*input.shape), ", where -1 is any extent, but is ", given.shape());
  check_fits(given, type);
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

std::vector<Value> Model::stored_values() const {
  std::vector<Value> values = graph_->values;
  auto parameter = parameters_.begin();
  auto buffer = buffers_.begin();
  for (const auto& [name, id, role] : graph_->initializers) {
    if (role == Initializer::Role::parameter) values[id].tensor = *parameter++;
    if (role == Initializer::Role::buffer) values[id].tensor = *buffer++;
  }
  return values;
}

const std::vector<Input>& Model::inputs() const { return graph_->inputs; }
const std::vector<std::string>& Model::output_names() const { return graph_->output_names; }

std::map<std::string, Tensor> Model::operator()(const std::map<std::string, Tensor>& inputs) const {
  const Graph& graph = *graph_;
  return naming({"onnx", graph.path}, [&] {
    for (const auto& given : inputs) {
      if (std::ranges::count(graph.inputs, given.first, &Input::name) == 0)
        reject("there is no input \"", printable(given.first), "\". The inputs are ", names_of(graph.inputs));
    }
    std::vector<Value> values = stored_values();
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const auto given = inputs.find(graph.inputs[i].name);
      if (given == inputs.end()) reject("the input \"", printable(graph.inputs[i].name), "\" is missing");
      auto& [tensor, type, packed] = values[graph.input_ids[i]];
      check_input(graph.inputs[i], type, given->second);
      tensor = node_of(given->second).has(trait::weak) ? given->second.to(held_as(type)) : given->second;
    }
    run_steps(graph.body, values);
    std::map<std::string, Tensor> outputs;
    for (std::size_t i = 0; i < graph.output_names.size(); ++i) {
      const auto& [tensor, type, packed] = values[graph.body.outputs[i]];
      outputs[graph.output_names[i]] = is_half(held_as(type)) ? cast_to(tensor, type) : tensor;
    }
    return outputs;
  });
}

Tensor Model::forward(const Tensor& x) const {
  if (inputs().size() != 1 || output_names().size() != 1) {
    fail("onnx", graph_->path, ": it has ", inputs().size(), " inputs and ", output_names().size(),
         " outputs, so pass the inputs by name: ", names_of(inputs()));
  }
  return (*this)({{inputs()[0].name, x}}).begin()->second;
}

Model read(const std::string& path, const ReadOptions& options) {
  const FileContext file{"onnx::read", path};
  const ModeScope plain({});
  if (options.constant_weights && !options.also_parameters.empty())
    file.refuse("with constant_weights there are no parameters, so also_parameters must be empty");
  return naming(file, [&] {
    Graph graph = read_graph(file);
    options.constant_weights ? pack_constant_weights(graph) : assign_roles(graph, options.also_parameters);
    if (options.also_parameters.empty()) fuse_gelus(graph);  // Otherwise one of its numbers might be learned.
    schedule(graph);
    return Model(std::move(graph));
  });
}

void write(const std::string& path, const Model& model) {
  const NoGrad no_grad;
  write_graph({"onnx::write", path}, *model.graph_, model.stored_values());
}

}  // namespace pullback::onnx
