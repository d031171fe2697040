// An imported model: its nodes in order, each bound to a row of the table, over numbered values.
#pragma once

#include <pullback/onnx.hpp>

#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

struct Step;

struct Body {
  std::vector<Step> steps;
  std::vector<ValueId> outputs;
};

/// One node.
struct Step {
  std::string type, name;
  std::vector<ValueId> inputs, outputs;
  const Operator* row = nullptr;  ///< Null for an If.
  Kernel kernel{};
  std::vector<Body> branches{};     ///< An If's "then" and "else".
  std::vector<ValueId> expiring{};  ///< Values that no later step reads.
};

/// A tensor that the file stores for its main graph.
struct Initializer {
  enum class Role { constant, parameter, buffer };

  std::string name;
  ValueId id;
  Role role = Role::constant;
};

struct Graph {
  std::string path;
  Body body;
  std::vector<Value> values;  ///< By number. Inputs have only their types here, and the results of steps nothing.
  std::vector<Initializer> initializers;
  std::vector<std::shared_ptr<PackedWeight>> packed_weights;  ///< Those that the values point to.
  std::vector<onnx::Input> inputs;
  std::vector<ValueId> input_ids;
  std::vector<onnx::Input> optional_inputs;  ///< Those that are initializers too, which are their defaults.
  std::vector<ValueId> optional_input_ids;
  std::vector<std::string> output_names;
  std::string outline;  ///< The file's message, without the elements of its initializers.
};

/// Checks the whole file, and reads its tensors.
Graph read_graph(const FileContext& file);

/// Writes the outline with the initializers' elements, which are among `values`.
void write_graph(const FileContext& file, const Graph& graph, std::span<const Value> values);

/// Decides which initializers are weights.
void assign_roles(Graph& graph, const std::vector<std::string>& also_parameters);

/// For a graph with no parameters: lets its products keep their matrices packed.
void pack_constant_weights(Graph& graph);

/// Before opset 20, a GELU is written as five nodes. Our one op is quicker, and saves less for its gradient.
void fuse_gelus(Graph& graph);

/// Drops the steps that no output needs, and notes where each value is read for the last time.
void schedule(Graph& graph);

/// Fills in the values that the steps give.
void run_steps(const Body& body, std::span<Value> values);

/// Runs `work`, and adds the caller and the file to any error that does not begin with them.
template <class Work>
auto naming_file(const FileContext& file, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(sentence(file.caller, ": ", file.path))) throw;
    file.refuse(error.what());
  }
}

/// As errors call a node.
std::string describe_node(std::string_view type, std::string_view name);

}  // namespace pullback::detail::importing
