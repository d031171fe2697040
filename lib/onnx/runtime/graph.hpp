// An imported model: its nodes in order, each bound to a row of the table, over numbered values.
#pragma once

#include <pullback/custom_op.hpp>
#include <pullback/onnx.hpp>

#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

struct GraphNode;

struct Body {
  std::vector<GraphNode> steps;
  std::vector<ValueId> outputs;
  std::vector<ValueId> inputs{};  ///< Of the body of a Loop or a Scan.
};

/// The attributes of a Scan. Each list has an entry for each sequence or stack, or none.
struct ScanSettings {
  std::size_t sequences = 0;
  Integers input_axes{}, input_directions{}, output_axes{}, output_directions{};
};

/// One node.
struct GraphNode {
  std::string type, name;
  std::vector<ValueId> inputs, outputs;
  const Operator* row = nullptr;  ///< Null for an If, a Loop or a Scan.
  Kernel kernel{};
  std::vector<Body> branches{};     ///< An If's "then" and "else", or the one body of a Loop or a Scan.
  std::vector<ValueId> expiring{};  ///< Values that no later step reads.
  ScanSettings scan{};
  std::vector<Value> empty_stacks{};  ///< What a Loop that takes no turn gives for each output that it stacks.
};

/// How a stored copy of a weight is made from that weight.
struct Tie {
  Tensor copy_of(const Tensor& weight, const Shape& shape) const {
    return reshape(is_transposed ? transpose(weight) : weight, shape);
  }

  std::size_t owner;  ///< Among the initializers.
  bool is_transposed;
  Shape probe{};  ///< The index of the element of the copy that is largest in the file.
};

/// A tensor that the file stores for its main graph.
///
/// Saved weights and checkpoints list a module's parameters and buffers, and load only where the same are found. So
/// every array that could be a weight is a parameter, and its role says whether gradients reach it.
struct Initializer {
  enum class Role {
    constant,  ///< No part of the module's state.
    buffer,
    weight,
    fixed,  ///< A parameter that was not learned, such as a mask.
    copy,   ///< A parameter that holds zeros, since its `tie` gives its value.
  };

  bool is_parameter() const { return role != Role::constant && role != Role::buffer; }

  std::string name;
  ValueId id;
  Role role = Role::constant;
  std::string original_name{};  ///< That of the one parameter which PyTorch made it from, if it is another.
  std::string remark{};         ///< For the listing.
  std::optional<Tie> tie{};
  /// Passes a weight on, and throws if it is asked for the gradient. A weight that could not be trained as in the
  /// original model has one. A copy has one for its owner, in case it is given values of its own.
  std::optional<CustomOp> refusal{};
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
  std::vector<std::string> inner_names;  ///< Of the results of the main graph's nodes.
  std::string outline;                   ///< The file's message, without the elements of its initializers.
};

bool draws_in(const Body& body);

/// Fills in the values that the steps give.
void run_steps(const Body& body, std::span<Value> values);

inline bool is_control_flow(std::string_view type) { return type == "If" || type == "Loop" || type == "Scan"; }

/// The outputs of such a step.
std::vector<Value> run_control_flow(const GraphNode& step, std::span<Value> values);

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
