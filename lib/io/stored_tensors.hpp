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

  static const StoredTensors& of(const io::TensorFile& file) { return *file.stored_; }

  static Tensor read(const Entry& entry, bool keep_half) {
    return entry.unpack ? entry.unpack(keep_half)
                        : entry.array.read(entry.source->file(), entry.source->from(entry.offset), keep_half);
  }
  NamedTensors read_all(bool keep_half) const {
    NamedTensors all;
    for (const auto& [name, entry] : entries) all.emplace_hint(all.end(), name, read(entry, keep_half));
    return all;
  }

  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata{};
};

/// These check all that headers can show.
StoredTensors open_safetensors(const std::shared_ptr<const ByteSource>& source);
StoredTensors open_npz(const std::shared_ptr<const ByteSource>& source);
/// The index of a model that is in several safetensors files.
StoredTensors open_shards(const ByteSource& index);

}  // namespace pullback::detail
