// Which of a file's tensors are trained.
#pragma once

#include "onnx/graph_reader.hpp"

namespace pullback::detail::importing {

/// Gives each initializer its role. Those in `also_parameters` are trained as they stand, whatever else is known of
/// them.
void assign_roles(Graph& graph, const Provenance& provenance, const std::vector<std::string>& also_parameters);

}  // namespace pullback::detail::importing
