// Small models for the tests, written in ONNX's text form.
#pragma once

#include <onnx/defs/parser.h>

#include <pullback/onnx.hpp>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {

using Named = std::map<std::string, Tensor>;

inline ::onnx::ModelProto parsed(const std::string& graph, int opset = 17) {
  const std::string text = "<ir_version: 8, opset_import: [\"\" : " + std::to_string(opset) + "]> model " + graph;
  ::onnx::ModelProto message;
  const auto status = ::onnx::OnnxParser::Parse(message, text.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return message;
}

/// Adds a string or a message by its field's number, which the installed ONNX need not know.
inline void add_field(google::protobuf::Message& message, int number, const std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(number, bytes);
  std::string encoded;
  fields.SerializeToString(&encoded);
  message.MergeFromString(encoded);
}

class ReadsTextModels : public testing::Test {
 protected:
  onnx::Model read(const ::onnx::ModelProto& message, const onnx::ReadOptions& options = {}) const {
    return onnx::read(folder.write("a.onnx", message.SerializeAsString()), options);
  }
  onnx::Model read(const std::string& graph, int opset = 17) const { return read(parsed(graph, opset)); }

  onnx::Model written_and_read(const onnx::Model& model) const {
    onnx::write(folder.path("written.onnx"), model);
    return onnx::read(folder.path("written.onnx"));
  }

  const ScratchFolder folder;
};

}  // namespace pullback::test
