// The functions that a model defines for itself.
#pragma once

#include <onnx/onnx_pb.h>

namespace pullback::detail::importing {

/// Replaces each call of one with its nodes, and then drops the definitions. Throws if a function calls itself.
void inline_functions(::onnx::ModelProto& model);

}  // namespace pullback::detail::importing
