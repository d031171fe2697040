#include "onnx/tensor_reader.hpp"

#include <charconv>
#include <filesystem>

#include "text/escape.hpp"

namespace pullback::detail::importing {

namespace {

namespace fs = std::filesystem;
using ::onnx::TensorProto;

StoredArray array_of(const TensorProto& stored) {
  const std::string what = sentence("the tensor \"", shortened(stored.name(), 200), "\"");
  if (stored.dims_size() > static_cast<int>(max_rank)) reject(what, " has more than ", max_rank, " axes");
  if (stored.has_segment()) reject(what, " is in segments, which are not supported");
  return {what, stored_type_of(element_type_numbered(stored.data_type())),
          Integers(stored.dims().begin(), stored.dims().end())};
}

/// The bytes of a list of numbers. A narrow type is in the low bytes of each.
template <class Number>
std::string packed(const google::protobuf::RepeatedField<Number>& numbers, std::size_t width) {
  std::string bytes;
  for (const Number& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

std::string listed_bytes(const TensorProto& stored, StoredType type) {
  if (type.kind == 'f' && type.width > 2)
    return type.width == 4 ? packed(stored.float_data(), 4) : packed(stored.double_data(), 8);
  if (type.kind == 'u' && type.width > 2) return packed(stored.uint64_data(), type.width);
  return type.width == 8 ? packed(stored.int64_data(), 8) : packed(stored.int32_data(), type.width);
}

std::uint64_t byte_count(const std::string& key, const std::string& text) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    reject("the ", key, " \"", shortened(text, 80), "\" of external data is not a count of bytes");
  return count;
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

bool is_supported(const TensorProto& stored) {
  try {
    array_of(stored);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// If the model is a link, as in a download cache, the folder that it leads to counts as its own too.
const ByteSource& TensorReader::open(const std::string& location) {
  if (source_ && location == location_) return *source_;
  const std::string what = sentence("the external data \"", shortened(location, 200), "\"");
  const fs::path relative(location);
  if (relative.empty() || relative.is_absolute() || location.find('\0') != std::string::npos ||
      std::ranges::count(relative, fs::path("..")) > 0)
    reject(what, " must lie within the model's own folder");
  std::error_code error;
  const fs::path folder = fs::absolute(file_.path, error).parent_path();
  const std::string target = fs::canonical(folder / relative, error);
  if (error) reject("cannot open ", what, ": ", error.message());
  if (!lies_within(target, fs::canonical(folder, error)) &&
      !lies_within(target, fs::canonical(file_.path, error).parent_path()))
    reject(what, " must lie within the model's own folder, but is a link out of it");
  if (!fs::is_regular_file(target, error)) reject(what, " is not a regular file");
  location_ = location;
  return source_.emplace(FileContext{file_.caller, target});
}

TensorReader::Range TensorReader::external_range(const TensorProto& stored, const StoredArray& array) {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = static_cast<std::uint64_t>(checked_size(array.shape, array.what)) * array.type.width;
  for (const auto& entry : stored.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = byte_count(entry.key(), entry.value());
    if (entry.key() == "length") length = byte_count(entry.key(), entry.value());
  }
  const ByteSource& source = open(location);
  if (offset > source.size() || length > source.size() - offset) {
    reject(array.what, " needs ", length, " bytes from ", offset, " on, but \"", shortened(location, 200), "\" has ",
           source.size(), ": it is truncated");
  }
  return {source, offset, length};
}

Value TensorReader::read(const TensorProto& stored) {
  const StoredArray array = array_of(stored);
  const std::string listed = listed_bytes(stored, array.type);
  const ByteSource inside(file_, stored.has_raw_data() ? stored.raw_data() : listed);
  const Range range =
      stored.data_location() == TensorProto::EXTERNAL ? external_range(stored, array) : Range{inside, 0, inside.size()};
  array.check_bytes(file_, range.length);
  return {array.read(file_, range.source.from(range.offset), true), element_type_numbered(stored.data_type())};
}

Value TensorReader::take(TensorProto& stored) {
  Value value = read(stored);
  TensorProto bare;
  bare.set_name(stored.name());
  if (stored.has_doc_string()) bare.set_doc_string(stored.doc_string());
  bare.set_data_type(stored.data_type());
  *bare.mutable_dims() = stored.dims();
  stored.Swap(&bare);
  return value;
}

Value TensorReader::copy(TensorProto& stored) {
  if (stored.data_location() == TensorProto::EXTERNAL) {
    const Range range = external_range(stored, array_of(stored));
    stored.set_raw_data(range.source.text(range.offset, range.length));
    stored.clear_external_data();
    stored.clear_data_location();
  }
  return read(stored);
}

}  // namespace pullback::detail::importing
