#include "io/safetensors.hpp"

#include <nlohmann/json.hpp>

#include "io/encode.hpp"
#include "io/stored_tensors.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t most_header_bytes = 100'000'000;
constexpr std::size_t most_listed_axes = 64;  // As in NumPy and PyTorch.
constexpr std::string_view metadata_key = "__metadata__";

/// "F32", "I64", "BOOL" and so on.
std::string name_of(StoredType type) {
  if (type.kind == 'b') return "BOOL";
  if (type.kind == 'B') return sentence("BF", 8 * type.width);
  if (type.kind == 'f') return sentence("F", 8 * type.width);
  return sentence(type.kind == 'i' ? "I" : "U", 8 * type.width);
}

std::optional<StoredType> type_named(std::string_view name) {
  for (const char kind : {'f', 'B', 'i', 'u', 'b'}) {
    for (const std::size_t width : {4U, 8U, 2U, 1U}) {
      if (const StoredType type{kind, width}; type.is_known() && name_of(type) == name) return type;
    }
  }
  return std::nullopt;
}

/// A first pass that builds nothing. It refuses what would make the second pass large, and counts the entries.
class HeaderSurvey : public Json::json_sax_t {
 public:
  explicit HeaderSurvey(const FileContext& file) : file_(file) {}

  bool null() override { return value(); }
  bool boolean(bool /*flag*/) override { return value(); }
  bool number_integer(number_integer_t /*number*/) override { return value(); }
  bool number_unsigned(number_unsigned_t /*number*/) override { return value(); }
  bool number_float(number_float_t /*number*/, const string_t& /*text*/) override { return value(); }
  bool string(string_t& /*text*/) override { return value(); }
  bool binary(binary_t& /*bytes*/) override { return value(); }
  bool start_object(std::size_t /*size*/) override { return enter(depth_ < 2); }
  bool start_array(std::size_t /*size*/) override { return enter(depth_ == 2); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& /*name*/) override {
    entries += depth_ == 1 ? 1 : 0;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    file_.refuse("the header is not valid JSON, at its byte ", position);
  }

  std::size_t entries = 0;

 private:
  bool enter(bool allowed) {
    if (!allowed) file_.refuse("the header is not a table of tensors");
    ++depth_;
    length_ = 0;
    return true;
  }

  bool leave() { return depth_-- > 0; }

  bool value() {
    if (depth_ == 0) file_.refuse("the header is not a table of tensors");
    if (depth_ == 3 && ++length_ > most_listed_axes) file_.refuse("a tensor has more than ", most_listed_axes, " axes");
    return true;
  }

  const FileContext& file_;
  int depth_ = 0;
  std::size_t length_ = 0;
};

struct StoredTensor {
  std::uint64_t begin, end;
  std::string name, dtype;
  std::vector<std::uint64_t> extents;
};

StoredTensor stored_tensor(const FileContext& file, const std::string& name, const Json& entry) {
  const auto numbers = [&](const char* key) {
    const auto is_count = [](const Json& number) {
      return number.is_number_unsigned() && number.get<std::uint64_t>() <= INT64_MAX;
    };
    if (!entry.contains(key) || !entry[key].is_array() ||
        !std::all_of(entry[key].begin(), entry[key].end(), is_count)) {
      file.refuse(shortened(name, 100), " has no \"", key, "\" of whole numbers");
    }
    return entry[key].get<std::vector<std::uint64_t>>();
  };
  const std::vector<std::uint64_t> offsets = numbers("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    file.refuse(shortened(name, 100), " has offsets that are not a range");
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) file.refuse(shortened(name, 100), " has no \"dtype\"");
  return {offsets[0], offsets[1], name, entry["dtype"].get<std::string>(), numbers("shape")};
}

StoredArray array_of(const FileContext& file, const StoredTensor& stored) {
  const std::string what = shortened(stored.name, 100);
  const std::optional<StoredType> type = type_named(stored.dtype);
  if (!type)
    throw file.unsupported(what, " has a dtype that cannot be read: ", shortened(stored.dtype, 20),
                           ". Save it as BF16, F16 or F32");
  if (stored.extents.size() > max_rank) throw file.unsupported(what, " has more than the limit of ", max_rank, " axes");
  StoredArray array{what, *type, stored.extents};
  array.check_bytes(file, stored.end - stored.begin);
  return array;
}

/// Before anything is allocated, so that entries cannot claim the same bytes many times over.
void check_tiling(const FileContext& file, std::vector<StoredTensor>& stored, std::size_t data_bytes) {
  std::ranges::sort(stored, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  std::uint64_t reached = 0;
  for (const StoredTensor& tensor : stored) {
    if (tensor.begin != reached)
      file.refuse("the offsets do not tile the data: ", shortened(tensor.name, 100), " starts at ", tensor.begin,
                  ", not ", reached);
    reached = tensor.end;
  }
  if (reached != data_bytes)
    file.refuse(reached > data_bytes ? "the file is truncated" : "the offsets do not tile the data", ": they cover ",
                reached, " bytes, and there are ", data_bytes);
}

}  // namespace

StoredTensors open_safetensors(const std::shared_ptr<const ByteSource>& source) {
  const FileContext file = source->file();
  const std::string bytes = source->text(0, 9);
  if (bytes.starts_with("PK\x03\x04"))
    file.refuse("it is a zip archive, as torch.save writes. Use safetensors.torch.save_file");
  if (bytes.size() < 9) file.refuse("the file is truncated, within its header");
  const auto length = load_number<std::uint64_t>(bytes.data(), std::endian::little);
  if (length > most_header_bytes)
    file.refuse(bytes[8] == '{' ? "" : "not a safetensors file: ", "the header claims ", length,
                " bytes, and the limit is ", most_header_bytes);
  if (length > source->size() - 8) file.refuse("the file is truncated, within its header");
  const std::string text = source->text(8, length);
  HeaderSurvey survey(file);
  Json::sax_parse(text, &survey);
  const Json header = Json::parse(text);
  if (header.size() != survey.entries) file.refuse("two entries have the same name");

  StoredTensors contents;
  std::vector<StoredTensor> stored;
  for (const auto& [name, entry] : header.items()) {
    if (name != metadata_key) {
      stored.push_back(stored_tensor(file, name, entry));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) contents.metadata[key] = value;
    }
  }
  check_tiling(file, stored, source->size() - 8 - length);
  for (const StoredTensor& tensor : stored) {
    try {
      contents.entries.emplace(tensor.name,
                               StoredTensors::Entry{array_of(file, tensor), source, 8 + length + tensor.begin});
    } catch (const UnsupportedArray& error) {
      contents.unreadable.emplace(tensor.name, error.what());
    }
  }
  contents.sources = {source};
  return contents;
}

StoredTensors open_shards(const ByteSource& index) {
  const FileContext file = index.file();
  if (index.size() > most_header_bytes)
    file.refuse("the index is larger than the limit of ", most_header_bytes, " bytes");
  const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth <= 2; };
  const Json all = Json::parse(index.text(0, index.size()), is_shallow, false);
  if (all.is_discarded()) file.refuse("the index is not valid JSON");
  if (!all.contains("weight_map") || !all["weight_map"].is_object())
    file.refuse("it is not the index of a sharded model: it has no \"weight_map\"");
  std::map<std::string, StoredTensors> shards;
  StoredTensors contents;
  for (const auto& [name, place] : all["weight_map"].items()) {
    const std::string shard = place.is_string() ? place.get<std::string>() : "";
    // Backslashes and colons lead elsewhere on Windows, and an index means the same on every system.
    if (shard.empty() || shard.find_first_of(std::string_view("/\\:\0", 4)) != std::string::npos)
      file.refuse(shortened(name, 100), " is not given a file in the index's own folder");
    if (!shards.contains(shard)) {
      const std::string path = os::path_beside(file.path, shard);
      shards[shard] = open_safetensors(std::make_shared<const ByteSource>(FileContext{file.caller, path}));
      contents.metadata.merge(shards[shard].metadata);
      contents.sources.push_back(shards[shard].sources.front());
    }
    const bool is_found = contents.entries.insert(shards[shard].entries.extract(name)).inserted ||
                          contents.unreadable.insert(shards[shard].unreadable.extract(name)).inserted;
    if (!is_found) file.refuse(shortened(name, 100), " is not in ", shortened(shard, 100));
  }
  for (const auto& [shard, rest] : shards) {
    if (!rest.entries.empty())
      file.refuse(shortened(rest.entries.begin()->first, 100), " is in ", shortened(shard, 100),
                  ", but the index does not say so");
  }
  return contents;
}

FileContents stream_safetensors(const FileContext& file, const Safetensors& contents) {
  // The widest elements go first, so that each tensor is aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(contents.tensors.begin(), contents.tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [&](const auto& entry) { return width_of(node_of(entry.second, file.caller).dtype); });
  const Json metadata = contents.metadata;
  for (const auto& [key, text] : contents.metadata) {
    if (!is_utf8(key) || !is_utf8(text)) file.refuse("the metadata must be valid UTF-8");
  }
  std::string header = contents.metadata.empty() ? "" : sentence(",\"", metadata_key, "\":", metadata.dump());
  std::int64_t offset = 0;
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : ordered) {
    const Node& node = node_of(tensor, file.caller);
    const std::string quoted = Json(name).dump(-1, ' ', false, Json::error_handler_t::replace);
    if (name == metadata_key || !is_utf8(name))
      file.refuse("a name must be valid UTF-8, and not ", metadata_key, ", but one is ", quoted);
    const std::int64_t begin = std::exchange(offset, offset + node.size * width_of(node.dtype));
    tensors.push_back(tensor);
    header += sentence(",", quoted, ":{\"dtype\":\"", name_of(stored_type_of(node.dtype)), "\",\"shape\":", node.shape,
                       ",\"data_offsets\":[", begin, ",", offset, "]}");
  }
  header = '{' + header.erase(0, 1) + '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  if (header.size() > most_header_bytes)
    file.refuse("the header would be larger than the limit of ", most_header_bytes, " bytes");
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  header.insert(0, length.data(), length.size());
  return header_and_elements(std::move(header), std::move(tensors), file.caller);
}

}  // namespace pullback::detail
