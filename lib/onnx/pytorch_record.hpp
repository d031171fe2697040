// What PyTorch's default exporter, the one built on `torch.export`, says of the tensors that it stored.
//
// It lists the module's parameters and buffers, and marks each initializer that is one of them. Its optimiser then
// folds ops on small tensors into new initializers, which name their sources. It also merges initializers that are
// equal and drops biases of zero, and the only sign of that is a node whose Python call names a parameter which the
// file lacks.
#pragma once

#include <set>

#include "onnx/graph_reader.hpp"

namespace pullback::detail::importing {

class PyTorchRecord {
 public:
  /// Where an initializer came from.
  struct Origin {
    std::vector<std::string> parameters;  ///< By their names in the module.
    bool is_folded = false;
    std::string arithmetic{};  ///< An op in the folding that changed the parameters' values, if there was one.
    bool may_repeat = false;   ///< Whether the folding had an op that can use one element many times.
  };

  PyTorchRecord(const Graph& graph, const Provenance& provenance);

  /// Whether another tool made the file, or took the record out.
  bool empty() const { return origins_.empty(); }

  /// Null if the file does not say.
  const Origin* origin_of(ValueId initializer) const;

  /// The Python call that a step came from, or an empty string.
  std::string_view call_of(const GraphNode& step) const;

  /// Whether the step's call has this initializer as an argument, by its own name or that of a source.
  bool names(const GraphNode& step, ValueId initializer) const;

  /// The tensors that the step's call has as arguments, but that no initializer stands for.
  std::vector<std::string> missing_from(const GraphNode& step) const;

  /// The `padding_idx` of a step that looks rows up in an `nn.Embedding`, if it has one.
  std::optional<std::int64_t> padding_row_of(const GraphNode& step) const;

  /// Whether the module has a tensor that no initializer stands for. It may just be unused, or a second name.
  bool lacks_any() const;

 private:
  /// A parameter, buffer or constant tensor of the module.
  struct ModuleTensor {
    std::string argument;  ///< Its name in calls.
    bool is_parameter;
  };

  void read_signature(const std::string& signature);
  void read_folding(ValueId id, const std::string& list, const std::set<std::string>& computed);

  const Provenance& provenance_;
  std::map<std::string, ModuleTensor> tensors_;
  std::map<std::string, std::string> name_of_argument_;
  std::set<std::string> present_;
  std::map<ValueId, Origin> origins_;
  std::map<ValueId, std::set<std::string>> arguments_;  ///< The names that a call may have for each initializer.
};

}  // namespace pullback::detail::importing
