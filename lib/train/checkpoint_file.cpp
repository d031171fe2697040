#include "train/checkpoint_file.hpp"

#include <zlib.h>

#include <pullback/creation.hpp>
#include <pullback/ops/shapes.hpp>

#include "io/safetensors.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

constexpr const char* format_name = "pullback-checkpoint";
constexpr const char* format_version = "3";
constexpr std::string_view checksum_lead = R"("crc32":")";
constexpr std::string_view blank_checksum = "00000000";

class Checksum {
 public:
  void add(std::string_view bytes) {
    if (!bytes.empty()) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  std::string digits() const {
    std::array<char, 17> text{};
    std::snprintf(text.data(), text.size(), "%08lx", crc_);
    return text.data();
  }

 private:
  uLong crc_ = 0;
};

/// `start` is the start of a file, with its whole header.
void put_checksum(std::string& start, std::string_view digits) {
  const std::size_t lead = start.find(checksum_lead);
  if (lead != std::string::npos) start.replace(lead + checksum_lead.size(), digits.size(), digits);
}

/// Of the whole file, with zeros in the checksum's own place.
std::string checksum_of(const ByteSource& source) {
  constexpr std::uint64_t piece = 1 << 20;
  const std::uint64_t header_end = 8 + load_number<std::uint64_t>(source.text(0, 8).data(), std::endian::little);
  std::string header = source.text(0, header_end);
  put_checksum(header, blank_checksum);
  Checksum checksum;
  checksum.add(header);
  for (std::uint64_t offset = header_end; offset < source.size(); offset += piece)
    checksum.add(source.text(offset, piece));
  return checksum.digits();
}

bool is_read_later(const std::string& name, const StoredArray& array) {
  constexpr std::int64_t most_elements_read_at_once = 1 << 12;
  const auto is_under = [&](const char* prefix) { return name.starts_with(prefix); };
  return std::ranges::any_of(std::array{"model/", "parameter/", "optimizer/", "best/"}, is_under) &&
         is_float(array.type.dtype(true)) && checked_size(array.shape, "checkpoint") > most_elements_read_at_once;
}

}  // namespace

FileContents checkpoint_contents(const FileContext& file, const NamedTensors& entries) {
  FileContents blank = stream_safetensors(
      file, {entries, {{"crc32", std::string(blank_checksum)}, {"format", format_name}, {"version", format_version}}});
  Checksum checksum;
  blank.write_to([&](std::string_view bytes) { checksum.add(bytes); });
  const std::uint64_t size = blank.size;
  return {size, [contents = std::move(blank), digits = checksum.digits()](const ByteSink& sink) {
            bool is_first = true;
            contents.write_to([&](std::string_view bytes) {
              if (!std::exchange(is_first, false)) return sink(bytes);
              std::string start(bytes);
              put_checksum(start, digits);
              sink(start);
            });
          }};
}

CheckpointFile::CheckpointFile(const std::shared_ptr<const ByteSource>& source, const TrainingState& state) {
  const FileContext file = source->file();
  StoredTensors stored = open_safetensors(source);
  if (stored.metadata["format"] != format_name)
    file.refuse("it is not a checkpoint. For plain weights, use load_state(io::read_safetensors(path))");
  const std::string& version = stored.metadata["version"];
  if (version != "1" && version != "2" && version != format_version) {
    file.refuse("it is a checkpoint of version ", shortened(version, 20), ", and this release reads versions 1 to ",
                format_version);
  }
  if (checksum_of(*source) != stored.metadata["crc32"])
    file.refuse("the checkpoint is damaged: its checksum does not match");

  for (const auto& [name, entry] : stored.entries) {
    if (!is_read_later(name, entry.array)) {
      entries_[name] = StoredTensors::read(entry, true);
      continue;
    }
    const Tensor stand_in = broadcast_to(zeros({}, entry.array.type.dtype(true)), entry.array.shape);
    entries_[name] = stand_in;
    unread_.emplace(&node_of(stand_in), std::pair(stand_in, entry));
  }
  if (version == "1") entries_ = from_version_1(std::move(entries_), state);
}

Tensor CheckpointFile::read(const Tensor& entry) const {
  return is_unread(entry) ? StoredTensors::read(unread_.at(&node_of(entry)).second, true) : entry;
}

void CheckpointFile::read_into(const Tensor& entry, const Node& node) const {
  const StoredTensors::Entry& stored = unread_.at(&node_of(entry)).second;
  stored.array.read_into(stored.source->file(), stored.source->from(stored.offset), node);
}

}  // namespace pullback::detail
