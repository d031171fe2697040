// An exporter keeps a model's function, but not always its parameters.
#pragma once

#include "onnx/data_flow.hpp"
#include "onnx/pytorch_record.hpp"

namespace pullback::detail::importing {

/// The weights and buffers for which a step is not that of the original model, each with a clause that says why.
std::map<ValueId, std::string> find_alterations(const Graph& graph, const DataFlow& flow, const Provenance& provenance,
                                                const PyTorchRecord& record);

}  // namespace pullback::detail::importing
