// The bytes of a file, read where they are wanted.
#pragma once

#include <string>

#include "base/files.hpp"
#include "io/decode.hpp"

namespace pullback::detail {

class ByteSource {
 public:
  /// A pipe is read whole, as by `read_file`. Any other file stays open, and a read throws if it has changed.
  explicit ByteSource(const FileContext& file);
  /// Of bytes that outlive it.
  ByteSource(const FileContext& file, std::string_view bytes)
      : path_(file.path), caller_(file.caller), bytes_(bytes), size_(bytes.size()) {}

  FileContext file() const { return {caller_, path_}; }
  std::uint64_t size() const { return size_; }

  /// Reads on from there. A long run is read on several threads.
  NextBytes from(std::uint64_t offset) const {
    return [this, offset](std::uint64_t count, void* to) mutable {
      read(std::exchange(offset, offset + count), count, to);
    };
  }
  /// As much of the range as there is.
  std::string text(std::uint64_t offset, std::uint64_t count) const;

  /// Throws if the file has been written to since it was opened. One that was renamed, replaced or deleted is intact.
  void check_unchanged() const;
  /// A file's times go by a coarse clock, so two writes within one tick look like one. This waits out that tick.
  void wait_until_changes_show() const;

 private:
  void read(std::uint64_t offset, std::uint64_t count, void* to) const;

  std::string path_;
  std::string_view caller_;
  os::Descriptor descriptor_;
  os::FileStatus opened_;
  std::string piped_;
  std::string_view bytes_;
  std::uint64_t size_ = 0;
};

}  // namespace pullback::detail
