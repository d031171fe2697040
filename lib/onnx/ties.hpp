// Exporters fold a weight's transpose into a second stored tensor. Trained apart, the two would be another model.
#pragma once

#include "onnx/data_flow.hpp"
#include "onnx/pytorch_record.hpp"

namespace pullback::detail::importing {

/// Makes a copy of each weight that is another one transposed or reshaped, unless it is among `kept_apart`.
void tie_copies(Graph& graph, const DataFlow& flow, const PyTorchRecord& record, const std::set<ValueId>& kept_apart);

/// Whether all its elements are equal.
bool is_uniform(const Tensor& value);

}  // namespace pullback::detail::importing
