#include "onnx/pytorch_record.hpp"

#include <charconv>
#include <sstream>

#include "onnx/data_flow.hpp"

namespace pullback::detail::importing {

namespace {

constexpr std::string_view signature_key = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr std::string_view kind_key = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr std::string_view argument_key = "pkg.torch.onnx.original_node_name";
constexpr std::string_view sources_key = "pkg.onnxscript.optimizer.folded_from";
constexpr std::string_view call_key = "pkg.torch.onnx.fx_node";

/// The strings in Python's "['a', 'b']".
std::vector<std::string> quoted_in(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream stream(text);
  for (std::string outside, inside; std::getline(stream, outside, '\'') && std::getline(stream, inside, '\'');)
    names.push_back(inside);
  return names;
}

/// The a and b in "%y : ... = call_function[target=f](args = (%a, %b), kwargs = {})".
std::vector<std::string> arguments_in(std::string_view call) {
  std::vector<std::string> names;
  for (std::size_t sign = call.find('%', 1); sign != std::string_view::npos; sign = call.find('%', sign + 1)) {
    const std::size_t end = call.find_first_of("%,)]} ", sign + 1);
    names.emplace_back(call.substr(sign + 1, end - sign - 1));
  }
  return names;
}

/// A value is named for the op that made it, as in "slice_2". One within an op's translation is a "val".
std::string op_named_by(const std::string& value) {
  const std::size_t last = value.find_last_not_of("0123456789");
  const bool is_numbered = last != std::string::npos && value[last] == '_';
  return is_numbered ? value.substr(0, last) : value;
}

bool looks_up(std::string_view op) { return is_any_of(op, {"embedding", "index", "index_select", "gather"}); }

bool can_repeat(std::string_view op) {
  return looks_up(op) || is_any_of(op, {"expand", "expand_as", "broadcast_to", "repeat", "repeat_interleave", "tile"});
}

bool keeps_values(std::string_view op) {
  return can_repeat(op) || is_any_of(op, {"val",
                                          "view",
                                          "view_as",
                                          "_unsafe_view",
                                          "reshape",
                                          "flatten",
                                          "unflatten",
                                          "squeeze",
                                          "unsqueeze",
                                          "t",
                                          "numpy_t",
                                          "transpose",
                                          "permute",
                                          "flip",
                                          "roll",
                                          "slice",
                                          "narrow",
                                          "select",
                                          "split",
                                          "split_with_sizes",
                                          "chunk",
                                          "unbind",
                                          "getitem",
                                          "cat",
                                          "concat",
                                          "stack",
                                          "clone",
                                          "contiguous",
                                          "alias",
                                          "dropout",
                                          "to",
                                          "_to_copy",
                                          "type_as",
                                          "convert_element_type_default",
                                          "scalar_tensor_default",
                                          "zeros",
                                          "sym_size_int"});
}

/// A step on a weight plus a number, or on its negative, is the same step on the weight.
bool only_shifts(std::string_view op) { return is_any_of(op, {"add", "sub", "rsub", "neg"}); }

/// Those that work out the positions which a table is read at.
bool makes_indices(std::string_view op) {
  return only_shifts(op) ||
         is_any_of(op, {"arange", "cumsum", "ones", "new_ones", "full", "zeros_like", "ones_like", "ne", "eq", "mul"});
}

std::string_view entry_of(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  return found != metadata.end() ? std::string_view(found->second) : "";
}

}  // namespace

PyTorchRecord::PyTorchRecord(const Graph& graph, const Provenance& provenance) : provenance_(provenance) {
  read_signature(std::string(entry_of(provenance.of_graph, signature_key)));
  for (const auto& [id, metadata] : provenance.of_initializers) {
    const std::string_view kind = entry_of(metadata, kind_key);
    if (kind.empty()) continue;
    tensors_.try_emplace(provenance.names[id],
                         ModuleTensor{std::string(entry_of(metadata, argument_key)), kind == "PARAMETER"});
  }
  for (const auto& [name, tensor] : tensors_) name_of_argument_[tensor.argument] = name;

  std::set<std::string> computed;
  for (const auto& node : provenance.of_nodes) computed.insert(provenance.names[node.first]);
  for (const ValueId id : graph.input_ids) computed.insert(provenance.names[id]);
  for (const Initializer& stored : graph.initializers) {
    arguments_[stored.id].insert(stored.name);
    if (const auto own = tensors_.find(stored.name); own != tensors_.end()) {
      present_.insert(stored.name);
      arguments_[stored.id].insert(own->second.argument);
      Origin& origin = origins_[stored.id];
      if (own->second.is_parameter) origin.parameters = {stored.name};
    } else if (const auto metadata = provenance.of_initializers.find(stored.id);
               metadata != provenance.of_initializers.end()) {
      const std::string_view sources = entry_of(metadata->second, sources_key);
      if (!sources.empty()) read_folding(stored.id, std::string(sources), computed);
    }
  }
}

// Each line that counts is like "p_head_weight: PARAMETER target='head.weight'".
void PyTorchRecord::read_signature(const std::string& signature) {
  std::istringstream lines(signature);
  for (std::string line; std::getline(lines, line) && line != "# outputs";) {
    const std::vector<std::string> targets = quoted_in(line);
    if (targets.empty()) continue;
    const std::size_t colon = line.find(':');
    const bool is_parameter = line.find(": PARAMETER ") == colon;
    tensors_[targets[0]] = {line.substr(0, colon), is_parameter};
  }
}

void PyTorchRecord::read_folding(ValueId id, const std::string& list, const std::set<std::string>& computed) {
  Origin origin{.parameters = {}, .is_folded = true};
  bool has_buffer = false;
  std::vector<std::string> ops;
  for (const std::string& source : quoted_in(list)) {
    const auto tensor = tensors_.find(source);
    if (tensor == tensors_.end()) {
      // A value that the graph still computes gave only its shape.
      if (!computed.contains(source)) ops.push_back(op_named_by(source));
      continue;
    }
    present_.insert(source);
    arguments_[id].insert(tensor->second.argument);
    has_buffer = has_buffer || !tensor->second.is_parameter;
    if (tensor->second.is_parameter) origin.parameters.push_back(source);
  }
  // Without the module's list, a source that is no initializer may have been anything.
  const bool is_known = !origin.parameters.empty() || provenance_.of_graph.contains(signature_key);
  if (!is_known) return;

  if (std::ranges::any_of(ops, looks_up) || looks_up(op_named_by(provenance_.names[id])))
    std::erase_if(ops, makes_indices);
  ops.push_back(op_named_by(provenance_.names[id]));
  const bool has_one_operand = origin.parameters.size() == 1 && !has_buffer;
  for (const std::string& op : ops) {
    origin.may_repeat = origin.may_repeat || can_repeat(op);
    if (!keeps_values(op) && !(has_one_operand && only_shifts(op))) origin.arithmetic = op;
  }
  origins_[id] = std::move(origin);
}

const PyTorchRecord::Origin* PyTorchRecord::origin_of(ValueId initializer) const {
  const auto found = origins_.find(initializer);
  return found != origins_.end() ? &found->second : nullptr;
}

std::string_view PyTorchRecord::call_of(const GraphNode& step) const {
  return entry_of(provenance_.of_nodes.at(step.outputs[0]), call_key);
}

bool PyTorchRecord::names(const GraphNode& step, ValueId initializer) const {
  const std::set<std::string>& own = arguments_.at(initializer);
  return std::ranges::any_of(arguments_in(call_of(step)), [&](const std::string& name) { return own.contains(name); });
}

std::vector<std::string> PyTorchRecord::missing_from(const GraphNode& step) const {
  std::vector<std::string> missing;
  for (const std::string& argument : arguments_in(call_of(step))) {
    const auto name = name_of_argument_.find(argument);
    if (name != name_of_argument_.end() && !present_.contains(name->second)) missing.push_back(name->second);
  }
  return missing;
}

// The call is like "...aten.embedding.default](args = (%p_weight, %ids, 0), kwargs = {})".
std::optional<std::int64_t> PyTorchRecord::padding_row_of(const GraphNode& step) const {
  const std::string_view call = call_of(step);
  if (step.type != "Gather" || call.find("aten.embedding.default") == std::string_view::npos) return std::nullopt;
  const std::size_t end_of_ids = call.find_first_of(",)", call.rfind('%'));
  if (end_of_ids == std::string_view::npos || !call.substr(end_of_ids).starts_with(", ")) return std::nullopt;
  const std::string_view rest = call.substr(end_of_ids + 2);
  std::int64_t row = -1;
  std::from_chars(rest.data(), rest.data() + rest.size(), row);
  return row >= 0 ? std::optional(row) : std::nullopt;
}

bool PyTorchRecord::lacks_any() const { return present_.size() < tensors_.size(); }

}  // namespace pullback::detail::importing
