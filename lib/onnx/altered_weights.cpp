// Exporters merge tensors that happen to be equal, as the ones and zeros of a new model are. They drop biases of zero,
// and they store the results of ops on parameters in place of the parameters. None of that can be undone, but each
// leaves a sign. A batch normalisation that was folded into its convolution is let pass, since the result is an
// ordinary layer, and that is how nearly every convolutional network is exported.
#include "onnx/altered_weights.hpp"

#include "onnx/ties.hpp"
#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

using Vectors = std::set<std::vector<double>>;

/// The distinct vectors that lie along an axis.
Vectors vectors_along(const Tensor& value, std::int64_t axis) {
  const std::int64_t length = value.shape()[axis];
  const std::vector<double> elements = transpose(value, axis, -1).to_vector<double>();
  Vectors vectors;
  for (auto first = elements.begin(); first != elements.end(); first += length) vectors.emplace(first, first + length);
  return vectors;
}

/// Whether a good share of the vectors along some axis are the same as others, which chance does not bring about.
bool repeats_itself(const Tensor& value) {
  if (value.size() > 1 && is_uniform(value)) return true;
  for (std::int64_t axis = 0; axis < value.rank(); ++axis) {
    const std::int64_t length = value.shape()[axis];
    if (length > 1 && 4 * std::ssize(vectors_along(value, axis)) <= 3 * (value.size() / length)) return true;
  }
  return false;
}

/// Whether two parts of one parameter have a row or a column in common.
bool overlap(const Tensor& a, const Tensor& b) {
  const auto vectors_of = [](const Tensor& part) {
    Vectors vectors;
    for (std::int64_t axis = 0; axis < part.rank(); ++axis) {
      if (part.shape()[axis] > 1) vectors.merge(vectors_along(part, axis));
    }
    return vectors;
  };
  const Vectors own = vectors_of(a);
  return std::ranges::any_of(vectors_of(b), [&](const std::vector<double>& vector) { return own.contains(vector); });
}

class AlterationFinder {
 public:
  AlterationFinder(const Graph& graph, const DataFlow& flow, const Provenance& provenance, const PyTorchRecord& record)
      : graph_(graph), flow_(flow), provenance_(provenance), record_(record) {
    for (const Initializer& stored : graph.initializers) {
      const PyTorchRecord::Origin* origin = record.origin_of(stored.id);
      if (origin == nullptr || stored.role != Initializer::Role::weight) continue;
      for (const std::string& parameter : origin->parameters) parts_[parameter].push_back(&stored);
    }
  }

  /// Empty if there is none.
  std::string alteration_of(const Initializer& stored) const {
    const bool is_weight = stored.role == Initializer::Role::weight;
    if ((!is_weight && stored.role != Initializer::Role::buffer) || value_of(stored.id).size() == 0) return "";
    if (record_.empty()) return merging_by_graph(stored);
    const PyTorchRecord::Origin* origin = record_.origin_of(stored.id);
    const bool is_learned = origin != nullptr && !origin->parameters.empty();
    if (!is_weight && !is_learned) return "";
    std::string alteration = merging_by_record(stored.id);
    if (alteration.empty() && is_weight) alteration = dropped_bias(stored.id);
    if (alteration.empty() && is_weight && is_learned) alteration = folding(stored, *origin);
    return alteration;
  }

 private:
  static constexpr std::string_view merged_with_others =
      "the export merged it with other tensors that were equal to it";

  static std::string merged_with(const std::string& name) {
    return sentence("the export merged it with \"", printable(name), "\", which was equal to it");
  }

  const Tensor& value_of(ValueId id) const { return graph_.values[id].tensor; }

  static bool is_folded_batch_norm(const GraphNode& step, std::string_view call) {
    return step.type != "BatchNormalization" && call.find("batch_norm") != std::string_view::npos;
  }

  std::string merging_by_record(ValueId id) const {
    const std::vector<const GraphNode*>& readers = flow_.readers[id];
    if (readers.size() < 2) return "";
    bool has_unnamed_use = false;
    for (const GraphNode* reader : readers) {
      const std::string_view call = record_.call_of(*reader);
      const std::vector<std::string> missing = record_.missing_from(*reader);
      const bool is_named = record_.names(*reader, id);
      const bool is_read_twice = std::ranges::count(reader->inputs, id) > 1;
      if (!missing.empty() && (!is_named || is_read_twice) && !is_folded_batch_norm(*reader, call))
        return merged_with(missing[0]);
      has_unnamed_use = has_unnamed_use || (call.empty() ? record_.lacks_any() : !is_named);
    }
    // A call may also know a weight by the name of an op that did nothing, so that alone is no sign.
    return has_unnamed_use && is_uniform(value_of(id)) ? std::string(merged_with_others) : "";
  }

  /// PyTorch's older exporter keeps the name of each tensor that it merges, as an Identity of the first.
  std::string merging_by_graph(const Initializer& stored) const {
    const std::vector<const GraphNode*>& readers = flow_.readers[stored.id];
    if (readers.size() < 2) return "";
    const bool is_weight = stored.role == Initializer::Role::weight;
    // Equal statistics may be shared, so long as no weight is among them.
    if (!is_weight && !is_scale_or_bias(stored.id)) return "";
    const Tensor& value = value_of(stored.id);
    for (const GraphNode* reader : readers) {
      if (reader->type != "Identity") continue;
      // What was folded has no name of its own, and is equal too where one layer is applied twice.
      const std::string& name = provenance_.names[reader->outputs[0]];
      if (!name.starts_with("onnx::") || is_uniform(value)) return merged_with(name);
    }
    const bool is_as_initialised =
        value.size() > 1 && is_uniform(value) && (max(value).item() == 0 || max(value).item() == 1);
    return is_as_initialised && is_scale_or_bias(stored.id) ? std::string(merged_with_others) : "";
  }

  bool is_scale_or_bias(ValueId id) const {
    return std::ranges::any_of(flow_.readers[id], [&](const GraphNode* reader) {
      if (reader->type == "Identity") return is_scale_or_bias_itself(reader->outputs[0]);
      return is_scale_or_bias_in(*reader, id);
    });
  }

  bool is_scale_or_bias_itself(ValueId id) const {
    return std::ranges::any_of(flow_.readers[id],
                               [&](const GraphNode* reader) { return is_scale_or_bias_in(*reader, id); });
  }

  static bool is_scale_or_bias_in(const GraphNode& step, ValueId id) {
    const auto is_input = [&](std::size_t i) { return i < step.inputs.size() && step.inputs[i] == id; };
    if (step.type.ends_with("Normalization")) return is_input(1) || is_input(2);
    if (is_any_of(step.type, {"Gemm", "Conv", "ConvTranspose"})) return is_input(2);
    return is_any_of(step.type, {"Add", "Mul"});
  }

  std::string dropped_bias(ValueId id) const {
    for (const GraphNode* reader : flow_.readers[id]) {
      const bool lacks_bias = is_any_of(reader->type, {"Gemm", "Conv", "ConvTranspose"}) && reader->inputs.size() == 2;
      if (!lacks_bias || reader->inputs[1] != id || is_folded_batch_norm(*reader, record_.call_of(*reader))) continue;
      for (const std::string& missing : record_.missing_from(*reader)) {
        if (missing.ends_with("bias"))
          return sentence("the export dropped its bias \"", printable(missing), "\", which was zero");
      }
    }
    return "";
  }

  std::string folding(const Initializer& stored, const PyTorchRecord::Origin& origin) const {
    if (!origin.is_folded) return "";
    const Tensor& value = value_of(stored.id);
    const std::string source = sentence("\"", printable(origin.parameters[0]), "\"");
    if (!origin.arithmetic.empty())
      return sentence("the export worked it out from ", source, " by ", shortened(origin.arithmetic, 80));
    if (origin.may_repeat && repeats_itself(value)) return sentence("the export made it by repeating ", source);
    for (const std::string& parameter : origin.parameters) {
      for (const Initializer* other : parts_.at(parameter)) {
        if (other == &stored) continue;
        const bool is_whole = !record_.origin_of(other->id)->is_folded;
        if (is_whole || overlap(value, value_of(other->id)))
          return sentence("it and \"", printable(other->name), "\" hold the same elements of \"", printable(parameter),
                          "\"");
      }
    }
    return "";
  }

  const Graph& graph_;
  const DataFlow& flow_;
  const Provenance& provenance_;
  const PyTorchRecord& record_;
  std::map<std::string, std::vector<const Initializer*>> parts_;  ///< The weights that each parameter went into.
};

}  // namespace

std::map<ValueId, std::string> find_alterations(const Graph& graph, const DataFlow& flow, const Provenance& provenance,
                                                const PyTorchRecord& record) {
  const AlterationFinder finder(graph, flow, provenance, record);
  std::map<ValueId, std::string> alterations;
  for (const Initializer& stored : graph.initializers) {
    std::string alteration = finder.alteration_of(stored);
    if (!alteration.empty()) alterations[stored.id] = std::move(alteration);
  }
  return alterations;
}

}  // namespace pullback::detail::importing
