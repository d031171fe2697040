// Files of named tensors, whatever their format.
#include "io/safetensors.hpp"
#include "io/stored_tensors.hpp"
#include "text/escape.hpp"

namespace pullback::io {

using namespace detail;

namespace {

std::shared_ptr<const ByteSource> opened(std::string_view caller, const std::string& path) {
  return std::make_shared<const ByteSource>(FileContext{caller, path});
}

StoredTensors open_whole_or_shards(const std::shared_ptr<const ByteSource>& source) {
  return source->file().path.ends_with(".json") ? open_shards(*source) : open_safetensors(source);
}

}  // namespace

TensorFile::TensorFile(const std::string& path, const ReadOptions& options) : path_(path), options_(options) {
  const auto source = opened("TensorFile", path);
  const std::string start = source->text(0, 4);
  stored_ = std::make_shared<const StoredTensors>(
      start == "PK\x03\x04" || start == "PK\x05\x06" ? open_npz(source) : open_whole_or_shards(source));
  for (const auto& each : stored_->sources) each->wait_until_changes_show();
  for (const auto& [name, entry] : stored_->entries)
    entries_.emplace_hint(entries_.end(), name, Entry{entry.array.shape, entry.array.type.dtype(options.keep_half)});
}

const std::map<std::string, std::string>& TensorFile::metadata() const { return stored_->metadata; }

const std::map<std::string, std::string>& TensorFile::unreadable() const { return stored_->unreadable; }

Tensor TensorFile::read(const std::string& name) const {
  if (unreadable().contains(name)) throw Error(unreadable().at(name));
  const auto found = stored_->entries.find(name);
  if (found == stored_->entries.end()) fail("TensorFile", path_, ": there is no tensor named ", shortened(name, 100));
  return StoredTensors::read(found->second, options_.keep_half);
}

std::map<std::string, Tensor> read_safetensors(const std::string& path, const ReadOptions& options) {
  return open_whole_or_shards(opened("read_safetensors", path)).read_all(options.keep_half);
}

std::map<std::string, Tensor> read_npz(const std::string& path, const ReadOptions& options) {
  return open_npz(opened("read_npz", path)).read_all(options.keep_half);
}

void write_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  const FileContext file{"write_safetensors", path};
  write_file(file, stream_safetensors(file, {tensors, metadata}));
}

}  // namespace pullback::io
