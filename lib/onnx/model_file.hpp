// The file of an ONNX model.
#pragma once

#include <onnx/onnx_pb.h>

#include "io/file.hpp"

namespace pullback::detail {

/// ONNX has no operator that stops a gradient. An Identity with this as its description does, once it is read back.
inline constexpr std::string_view detach_mark = "pullback.detach";

inline constexpr std::string_view own_producer = "pullback";

/// Nor does it say which initializers were learned. In our own files, their descriptions do.
inline constexpr std::string_view learned_mark = "pullback.learned";
inline constexpr std::string_view fixed_mark = "pullback.fixed";
/// A frozen parameter may be a weight or a mask.
inline constexpr std::string_view frozen_mark = "pullback.frozen";

/// Throws unless the file is a whole message with a graph.
::onnx::ModelProto read_model(const FileContext& file);

/// Makes no copy of the weights. `constants` holds the elements of each of the model's initializers, which have none of
/// their own, or undefined for one that has.
void write_model(const FileContext& file, ::onnx::ModelProto model, const std::vector<Tensor>& constants);

}  // namespace pullback::detail
