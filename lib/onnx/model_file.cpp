// A protobuf message is its fields in any order, so the large ones can follow the rest as they lie in memory.
#include "onnx/model_file.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <deque>

#include "core/layout.hpp"
#include "core/recorder.hpp"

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

}  // namespace

void write_model(const FileContext& file, ::onnx::ModelProto model, const std::vector<Tensor>& constants) {
  std::deque<RowMajor> elements;
  std::deque<std::string> heads;
  std::vector<std::string_view> pieces(1);
  std::size_t graph_size = 0;
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const Node& node = value_of(constants[i], file.caller);
    const auto size = static_cast<std::size_t>(node.size * width_of(node.dtype));
    const std::string lead = model.graph().initializer(static_cast<int>(i)).SerializeAsString() +
                             field_head(::onnx::TensorProto::kRawDataFieldNumber, size);
    pieces.emplace_back(
        heads.emplace_back(field_head(::onnx::GraphProto::kInitializerFieldNumber, lead.size() + size) + lead));
    pieces.emplace_back(elements.emplace_back(node).elements<char>(), size);
    graph_size += heads.back().size() + size;
  }
  model.mutable_graph()->clear_initializer();
  const std::string graph = model.graph().SerializeAsString();
  model.clear_graph();
  const std::string start =
      model.SerializeAsString() + field_head(::onnx::ModelProto::kGraphFieldNumber, graph.size() + graph_size) + graph;
  if (start.size() + graph_size > INT32_MAX) file.refuse("the model is larger than ONNX's limit of 2 GiB");
  pieces[0] = start;
  write_file(file, pieces);
}

}  // namespace pullback::detail
