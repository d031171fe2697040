// A protobuf message is its fields in any order, so the large ones can follow the rest as they lie in memory.
#include "onnx/model_file.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <deque>

#include "core/layout.hpp"
#include "core/recorder.hpp"
#include "io/byte_source.hpp"
#include "onnx/runtime/element_type.hpp"

namespace pullback::detail {

namespace {

/// What comes before a field of `size` bytes.
std::string field_head(int number, std::size_t size) {
  using Stream = google::protobuf::io::CodedOutputStream;
  constexpr std::uint32_t length_delimited = 2;
  std::array<std::uint8_t, 16> bytes{};
  std::uint8_t* const tag_end =
      Stream::WriteTagToArray(static_cast<std::uint32_t>(number) << 3U | length_delimited, bytes.data());
  return {bytes.data(), Stream::WriteVarint64ToArray(size, tag_end)};
}

/// Integers of a type that is narrower than i64.
std::string low_bytes(std::string_view wide, std::size_t width) {
  std::string bytes;
  for (std::size_t i = 0; i < wide.size(); i += sizeof(std::int64_t)) bytes += wide.substr(i, width);
  return bytes;
}

void check_model_size(const FileContext& file, std::uint64_t bytes) {
  if (bytes > INT32_MAX) file.refuse("the model is larger than ONNX's limit of 2 GiB");
}

}  // namespace

::onnx::ModelProto read_model(const FileContext& file) {
  const ByteSource source(file);
  check_model_size(file, source.size());
  ::onnx::ModelProto model;
  if (!model.ParseFromString(source.text(0, source.size())) || !model.has_graph())
    file.refuse("it is truncated, damaged or not an ONNX model");
  return model;
}

void write_model(const FileContext& file, ::onnx::ModelProto model, const std::vector<Tensor>& constants) {
  std::deque<RowMajor> elements;
  std::deque<std::string> heads, narrowed;
  std::vector<std::string_view> pieces(1);
  google::protobuf::RepeatedPtrField<::onnx::TensorProto> whole;
  std::size_t graph_size = 0;
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const ::onnx::TensorProto& stored = model.graph().initializer(static_cast<int>(i));
    if (!constants[i].defined()) {
      *whole.Add() = stored;
      continue;
    }
    const Node& node = value_of(constants[i], file.caller);
    const std::size_t width = stored_type_of(element_type_numbered(stored.data_type())).width;
    const std::size_t size = static_cast<std::size_t>(node.size) * width;
    std::string_view bytes(elements.emplace_back(node).elements<char>(),
                           static_cast<std::size_t>(node.size * width_of(node.dtype)));
    if (bytes.size() != size) bytes = narrowed.emplace_back(low_bytes(bytes, width));
    const std::string lead = stored.SerializeAsString() + field_head(::onnx::TensorProto::kRawDataFieldNumber, size);
    pieces.emplace_back(
        heads.emplace_back(field_head(::onnx::GraphProto::kInitializerFieldNumber, lead.size() + size) + lead));
    pieces.push_back(bytes);
    graph_size += heads.back().size() + size;
  }
  model.mutable_graph()->mutable_initializer()->Swap(&whole);
  const std::string graph = model.graph().SerializeAsString();
  model.clear_graph();
  const std::string start =
      model.SerializeAsString() + field_head(::onnx::ModelProto::kGraphFieldNumber, graph.size() + graph_size) + graph;
  check_model_size(file, start.size() + graph_size);
  pieces[0] = start;
  write_file(file, pieces);
}

}  // namespace pullback::detail
