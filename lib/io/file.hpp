// Whole files, read and written.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/failure.hpp"

struct gzFile_s;

namespace pullback::detail {

inline constexpr std::uint64_t most_file_bytes = std::uint64_t{8} << 30;

/// A file and the public function that is working on it, which every error names.
struct FileContext {
  std::string_view caller;
  const std::string& path;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(caller, path, ": ", parts...);
  }

  /// With the system's reason for the call that has just failed.
  [[noreturn]] void refuse_to(std::string_view action) const;
};

/// Throws past `most_file_bytes`.
std::string read_file(const FileContext& file);

/// Reads a file whether or not it is gzipped.
class UnpackedFile {
 public:
  explicit UnpackedFile(const FileContext& file);

  /// Memory grows only as bytes arrive, so a header cannot claim more than the file holds.
  std::string read_up_to(std::size_t count);

  /// Throws past `most_file_bytes`.
  std::string read_all();

 private:
  const FileContext& file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
  std::size_t stored_bytes_ = 0;
};

/// Throws unless `write_file` could begin.
void check_writable(const FileContext& file);

/// Ends as `std::ofstream` would, but wherever a new file can take the old one's place unseen, a failure or a kill
/// leaves the old one whole.
void write_file(const FileContext& file, std::span<const std::string_view> pieces);

inline void write_file(const FileContext& file, std::string_view bytes) { write_file(file, {&bytes, 1}); }

}  // namespace pullback::detail
