find_package(Protobuf REQUIRED)  # ONNX's own package does not look for it.
find_package(ONNX REQUIRED)
