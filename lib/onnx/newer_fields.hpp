// Fields that ONNX added after 1.12, the oldest release that the library builds with.
//
// They are read from a message's bytes, so it makes no difference whether the installed headers know them.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

namespace pullback::detail::importing {

using Metadata = std::map<std::string, std::string, std::less<>>;

/// Each gives the `metadata_props`.
Metadata metadata_of(const ::onnx::GraphProto& graph);
Metadata metadata_of(const ::onnx::NodeProto& node);
Metadata metadata_of(const ::onnx::ValueInfoProto& value);

/// Each gives what tells functions of one name apart, which is usually empty.
std::string overload_of(const ::onnx::FunctionProto& function);
std::string overload_of(const ::onnx::NodeProto& node);

/// The attributes that a call of the function may leave out.
std::vector<::onnx::AttributeProto> default_attributes_of(const ::onnx::FunctionProto& function);

}  // namespace pullback::detail::importing
