// For a file that does not say which of its tensors were learned.
#pragma once

#include "onnx/data_flow.hpp"

namespace pullback::detail::importing {

/// By value, whether it is a stored array of floats that the graph uses as a weight is used: in a product, a
/// convolution, a normalisation or a lookup, or as the bias of one.
std::vector<bool> used_as_weights(const Graph& graph, const DataFlow& flow);

}  // namespace pullback::detail::importing
