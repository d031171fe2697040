// Whole files, read and written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/failure.hpp"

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
};

/// Throws past `most_file_bytes`.
std::string read_file(const FileContext& file);

/// Throws unless a file can be made in the folder of the path.
void check_folder(const FileContext& file);

/// Writes a temporary file, syncs it and renames it, so a failure or a kill leaves any old file whole.
void write_file(const FileContext& file, std::string_view bytes);

}  // namespace pullback::detail
