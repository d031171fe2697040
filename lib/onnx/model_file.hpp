// Writes an ONNX model without copying its weights.
#pragma once

#include <onnx/onnx_pb.h>

#include "io/file.hpp"

namespace pullback::detail {

/// `constants` holds the elements of each of the model's initializers, which have none of their own.
void write_model(const FileContext& file, ::onnx::ModelProto model, const std::vector<Tensor>& constants);

}  // namespace pullback::detail
