// Whole files, read and written.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "core/failure.hpp"

struct gzFile_s;

namespace pullback::detail {

/// The limit on a pipe, which may never end, and on the formats that are held in memory whole while they are parsed.
inline constexpr std::uint64_t most_buffered_bytes = std::uint64_t{8} << 30;

/// The error for an array that is not damaged, but that no tensor can hold. The rest of its file is still good.
class UnsupportedArray : public Error {
 public:
  using Error::Error;
};

/// A file and the public function that is working on it, which every error names.
struct FileContext {
  std::string_view caller;
  const std::string& path;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(caller, path, ": ", parts...);
  }

  template <class... Parts>
  UnsupportedArray unsupported(const Parts&... parts) const {
    return UnsupportedArray(sentence(caller, ": ", path, ": ", parts...));
  }

  /// With the system's reason for the call that has just failed.
  [[noreturn]] void refuse_to(std::string_view action) const;
};

/// Throws if the file could not be opened.
os::FileStatus status_of_opened(const FileContext& file, const os::Descriptor& descriptor);

/// Throws if a pipe gives more than `most_buffered_bytes`.
std::string read_file(const FileContext& file);

/// Reads a file whether or not it is gzipped.
class UnpackedFile {
 public:
  explicit UnpackedFile(const FileContext& file);

  /// Memory grows only as bytes arrive, so a header cannot claim more than the file holds.
  std::string read_up_to(std::size_t count);

  /// Throws past `most_buffered_bytes`.
  std::string read_all();

 private:
  const FileContext& file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
  std::size_t stored_bytes_ = 0;
};

/// Throws unless `write_file` could begin.
void check_writable(const FileContext& file);

using os::ByteSink;
using os::FileContents;

/// As `os::write_whole` does.
void write_file(const FileContext& file, const FileContents& contents);

void write_file(const FileContext& file, std::span<const std::string_view> pieces);

inline void write_file(const FileContext& file, std::string_view bytes) { write_file(file, std::span(&bytes, 1)); }

}  // namespace pullback::detail
