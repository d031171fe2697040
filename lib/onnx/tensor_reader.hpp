// The elements of ONNX's tensors, from the model itself or from files beside it.
#pragma once

#include <onnx/onnx_pb.h>

#include "io/byte_source.hpp"
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

/// Whether a tensor can hold its type and its axes.
bool is_supported(const ::onnx::TensorProto& stored);

class TensorReader {
 public:
  explicit TensorReader(const FileContext& file) : file_(file) {}

  /// Leaves the message with only its name, description, type and shape.
  Value take(::onnx::TensorProto& stored);
  /// Leaves it with its elements, which are brought in if they were in another file.
  Value copy(::onnx::TensorProto& stored);

 private:
  struct Range {
    const ByteSource& source;
    std::uint64_t offset, length;
  };

  Value read(const ::onnx::TensorProto& stored);
  Range external_range(const ::onnx::TensorProto& stored, const StoredArray& array);
  const ByteSource& open(const std::string& location);

  const FileContext& file_;
  std::string location_;  ///< Of the one other file that is open.
  std::optional<ByteSource> source_;
};

}  // namespace pullback::detail::importing
