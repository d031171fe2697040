// Every stored array that could be a weight becomes a parameter. It is trained if the exporter says that it was
// learned or, where the exporter does not say, if it is used as a weight is. Copies of one weight are then tied. A
// weight that the export has changed, so that a step on it is not the original model's step, refuses to give its
// gradient.
#include "onnx/roles.hpp"

#include <ranges>

#include "onnx/altered_weights.hpp"
#include "onnx/model_file.hpp"
#include "onnx/ties.hpp"
#include "onnx/weight_uses.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

using Role = Initializer::Role;

/// By value, whether an operator takes it at one of the inputs in its `kind`, or something that is worked out from it
/// with no part for the model's inputs.
std::vector<bool> taken_as(unsigned Operator::*kind, const DataFlow& flow) {
  std::vector<bool> is_taken(flow.varies.size());
  for (const GraphNode* step : std::views::reverse(flow.steps)) {
    if (step->row == nullptr || reads_only_shape(*step)) continue;
    const bool gives_one = std::ranges::any_of(
        step->outputs, [&](ValueId id) { return id != no_value && is_taken[id] && !flow.varies[id]; });
    for (std::size_t i = 0; i < step->inputs.size(); ++i) {
      const bool is_listed = i < 32 && (step->row->*kind >> i & 1U) != 0;
      if (gives_one || is_listed) is_taken[step->inputs[i]] = true;
    }
  }
  return is_taken;
}

/// Sets what the module's state holds. A change to these rules would keep saved weights and checkpoints from loading.
void choose_state(Graph& graph, const DataFlow& flow) {
  const std::vector<bool> is_setting = taken_as(&Operator::constant_inputs, flow);
  const std::vector<bool> is_statistic = taken_as(&Operator::statistic_inputs, flow);
  for (Initializer& stored : graph.initializers) {
    const Tensor& value = graph.values[stored.id].tensor;
    // Exporters store the numbers in formulas as scalars, and masks with infinities.
    const bool is_array = is_float(value.dtype()) && value.rank() > 0 && value.size() > 0;
    if (!is_array || is_setting[stored.id] || all(isfinite(value)).item() == 0) continue;
    stored.role = is_statistic[stored.id] ? Role::buffer : Role::fixed;
  }
}

/// Empty if the file does not say.
std::optional<bool> was_learned(const Initializer& stored, const Provenance& provenance, const PyTorchRecord& record) {
  const std::string& description = provenance.descriptions.at(stored.id);
  if (description == learned_mark || description == fixed_mark) return description == learned_mark;
  if (description == frozen_mark) return std::nullopt;
  if (const PyTorchRecord::Origin* origin = record.origin_of(stored.id)) return !origin->parameters.empty();
  // Before there were marks, our own files gave a name only to a tensor that had one, as parameters do.
  if (provenance.producer == own_producer && !stored.name.starts_with("constant")) return true;
  return std::nullopt;
}

void choose_weights(Graph& graph, const DataFlow& flow, const Provenance& provenance, const PyTorchRecord& record) {
  const std::vector<bool> is_used_as_weight = used_as_weights(graph, flow);
  for (Initializer& stored : graph.initializers) {
    const PyTorchRecord::Origin* origin = record.origin_of(stored.id);
    if (origin != nullptr && origin->is_folded && origin->parameters.size() == 1)
      stored.original_name = origin->parameters[0];
    const std::optional<bool> is_learned = was_learned(stored, provenance, record);
    if (stored.role == Role::constant && is_learned.value_or(false))
      stored.remark = "it was learned, so you may want it in also_parameters";
    if (stored.role != Role::fixed) continue;
    if (is_learned.value_or(is_used_as_weight[stored.id])) {
      stored.role = Role::weight;
    } else {
      stored.remark = is_learned ? "it was not learned" : "it is not used as a weight";
    }
  }
}

/// PyTorch gives an embedding's row for padding no gradient through its lookups.
void fix_padding_rows(Graph& graph, const PyTorchRecord& record) {
  for (GraphNode& step : graph.body.steps) {
    const std::optional<std::int64_t> row = record.padding_row_of(step);
    if (!row) continue;
    step.kernel = [look_up = step.kernel, padding = *row](const NodeInputs& x) {
      Tensor rows = look_up(x).first.tensor;
      if (!rows.tracked()) return rows;
      return where(unsqueeze(x[1] == padding, -1), rows.detach(), rows);
    };
  }
}

/// The initializers that the names stand for. A name in the file comes before a name in the original model.
std::set<ValueId> initializers_named(const Graph& graph, const std::vector<std::string>& names) {
  std::set<ValueId> named;
  for (const std::string& name : names) {
    const bool is_in_file = std::ranges::count(graph.initializers, name, &Initializer::name) > 0;
    bool is_found = false;
    for (const Initializer& stored : graph.initializers) {
      const std::string& own = is_in_file ? stored.name : stored.original_name;
      if (own.empty() || own != name || !is_float(graph.values[stored.id].tensor.dtype())) continue;
      named.insert(stored.id);
      is_found = true;
    }
    if (!is_found) reject("no stored tensor of floats is named \"", printable(name), "\"");
  }
  return named;
}

CustomOp refusal_of(const Graph& graph, const std::string& why) {
  const std::string message = sentence("onnx: ", graph.path, ": ", why);
  return custom_op({.name = "untrainable",
                    .kernel = [](auto y, const auto& x) { std::ranges::copy(x[0], y.begin()); },
                    .derivative = [message](const Tensor&, const std::vector<Tensor>&,
                                            const Tensor&) -> std::vector<Tensor> { throw Error(message); }});
}

void refuse_training(Graph& graph, Initializer& altered, const std::string& alteration) {
  const std::string cause =
      sentence("\"", printable(altered.name), "\" cannot be trained as in the original model, since ", alteration,
               ". Export it again with torch.onnx.export(..., dynamo=True, optimize=False)");
  altered.remark = "training is refused, since " + alteration;
  if (altered.role == Role::weight) {
    altered.refusal =
        refusal_of(graph, cause + ". Or freeze it, or name it in also_parameters to train it as it stands");
    return;
  }
  // A buffer is never asked for its gradient, so the weights refuse on its behalf.
  const CustomOp refusal = refusal_of(graph, cause + ". To train the rest, name it in also_parameters and freeze it");
  for (Initializer& stored : graph.initializers) {
    if (stored.role == Role::weight && !stored.refusal) stored.refusal = refusal;
  }
}

void explain_tie(const Graph& graph, Initializer& copy) {
  const std::string owner = printable(graph.initializers[copy.tie->owner].name);
  copy.remark = sentence(copy.tie->is_transposed ? "the transpose of " : "the same as ", owner);
  copy.refusal = refusal_of(
      graph, sentence("\"", printable(copy.name), "\" was given values of its own, so it is no longer tied to \"",
                      owner, "\". Unfreeze it to train the two apart, or assign zeros to it to tie them again"));
}

}  // namespace

void assign_roles(Graph& graph, const Provenance& provenance, const std::vector<std::string>& also_parameters) {
  const DataFlow flow(graph);
  const PyTorchRecord record(graph, provenance);
  choose_state(graph, flow);
  choose_weights(graph, flow, provenance, record);
  fix_padding_rows(graph, record);
  const std::set<ValueId> named = initializers_named(graph, also_parameters);
  for (Initializer& stored : graph.initializers) {
    if (!named.contains(stored.id)) continue;
    stored.role = Role::weight;
    stored.remark = "it is named in also_parameters";
  }
  // Our own export stores each parameter once, as it is.
  if (provenance.producer == own_producer) return;

  tie_copies(graph, flow, record, named);
  const std::map<ValueId, std::string> alterations = find_alterations(graph, flow, provenance, record);
  for (Initializer& stored : graph.initializers) {
    if (stored.role == Role::copy) explain_tie(graph, stored);
    const auto alteration = alterations.find(stored.id);
    if (alteration != alterations.end() && !named.contains(stored.id))
      refuse_training(graph, stored, alteration->second);
  }
}

}  // namespace pullback::detail::importing
