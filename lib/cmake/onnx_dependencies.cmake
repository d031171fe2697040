find_package(Protobuf REQUIRED)  # ONNX's own package does not look for it.
find_package(ONNX REQUIRED)
if(NOT TARGET ONNX::onnx)  # ONNX 1.12 gives its targets no prefix.
  add_library(ONNX::onnx ALIAS onnx)
  add_library(ONNX::onnx_proto ALIAS onnx_proto)
endif()
