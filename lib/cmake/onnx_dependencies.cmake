pullback_find_package(Protobuf)  # ONNX's own package does not look for it.
if(Protobuf_FOUND)
  pullback_find_package(ONNX)
endif()
if(TARGET onnx AND NOT TARGET ONNX::onnx)  # ONNX 1.12 gives its targets no prefix.
  add_library(ONNX::onnx ALIAS onnx)
  add_library(ONNX::onnx_proto ALIAS onnx_proto)
endif()
