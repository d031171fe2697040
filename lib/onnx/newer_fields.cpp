#include "onnx/newer_fields.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "onnx/runtime/element_type.hpp"

namespace pullback::detail::importing {

namespace {

/// The numbers that onnx.proto gives them.
enum class Field {
  graph_metadata = 16,
  node_metadata = 9,
  value_metadata = 4,
  node_overload = 8,
  function_overload = 13,
  function_defaults = 11,
};

/// The bytes of each occurrence of a field that holds a string or a message.
std::vector<std::string> field_bytes(const google::protobuf::MessageLite& message, Field field) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const std::uint32_t wanted = Wire::MakeTag(static_cast<int>(field), Wire::WIRETYPE_LENGTH_DELIMITED);
  const std::string bytes = message.SerializeAsString();
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::vector<std::string> found;
  while (const std::uint32_t tag = stream.ReadTag()) {
    const bool is_whole =
        tag == wanted ? Wire::ReadBytes(&stream, &found.emplace_back()) : Wire::SkipField(&stream, tag);
    if (!is_whole) reject("it is truncated or damaged");
  }
  return found;
}

template <class Message>
std::vector<Message> field_messages(const google::protobuf::MessageLite& message, Field field) {
  std::vector<Message> found;
  for (const std::string& bytes : field_bytes(message, field)) {
    if (!found.emplace_back().ParseFromString(bytes)) reject("it is truncated or damaged");
  }
  return found;
}

Metadata field_entries(const google::protobuf::MessageLite& message, Field field) {
  Metadata entries;
  for (const auto& entry : field_messages<::onnx::StringStringEntryProto>(message, field))
    entries[entry.key()] = entry.value();
  return entries;
}

std::string field_text(const google::protobuf::MessageLite& message, Field field) {
  const std::vector<std::string> found = field_bytes(message, field);
  return found.empty() ? "" : found.back();
}

}  // namespace

Metadata metadata_of(const ::onnx::GraphProto& graph) { return field_entries(graph, Field::graph_metadata); }
Metadata metadata_of(const ::onnx::NodeProto& node) { return field_entries(node, Field::node_metadata); }
Metadata metadata_of(const ::onnx::ValueInfoProto& value) { return field_entries(value, Field::value_metadata); }

std::string overload_of(const ::onnx::FunctionProto& function) {
  return field_text(function, Field::function_overload);
}
std::string overload_of(const ::onnx::NodeProto& node) { return field_text(node, Field::node_overload); }

std::vector<::onnx::AttributeProto> default_attributes_of(const ::onnx::FunctionProto& function) {
  return field_messages<::onnx::AttributeProto>(function, Field::function_defaults);
}

}  // namespace pullback::detail::importing
