// What a file of named tensors holds, before any is read.
#pragma once

#include <map>
#include <memory>

#include "io/byte_source.hpp"
#include "io/named_tensors.hpp"
#include "pullback/io.hpp"

namespace pullback::detail {

struct StoredTensors {
  struct Entry {
    StoredArray array;
    std::shared_ptr<const ByteSource> source;
    std::uint64_t offset = 0;
    /// For one that is packed, and may turn out to be damaged only as it is read.
    std::function<Tensor(bool keep_half)> unpack{};
  };

  /// Throws if any of its files has changed, so that a load fails before it has overwritten anything.
  static const StoredTensors& of(const io::TensorFile& file);

  static Tensor read(const Entry& entry, bool keep_half) {
    return entry.unpack ? entry.unpack(keep_half)
                        : entry.array.read(entry.source->file(), entry.source->from(entry.offset), keep_half);
  }
  /// Leaves out those that no tensor can hold, but throws if there are no others.
  NamedTensors read_all(bool keep_half) const;

  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> unreadable{};  ///< The error for each of the entries that no tensor can hold.
  std::map<std::string, std::string> metadata{};
  std::vector<std::shared_ptr<const ByteSource>> sources{};
  /// Throws if an unreadable entry fails its checksum, since damage may be all that made it so.
  std::function<void()> verify_unreadable{};
  /// For an .npz: the text of an unreadable entry, or nothing if there is none. Throws unless it is one short string.
  std::function<std::string(const std::string& name)> read_word{};
};

/// These check all that headers can show.
StoredTensors open_safetensors(const std::shared_ptr<const ByteSource>& source);
StoredTensors open_npz(const std::shared_ptr<const ByteSource>& source);
/// The index of a model that is in several safetensors files.
StoredTensors open_shards(const ByteSource& index);

}  // namespace pullback::detail
