// Compiled programs on disk, since compiling one takes seconds and loading it a tenth of one.
//
// A file holds its whole key and a checksum, and takes its place in one rename. So processes may share the folder, and
// a file that is damaged or is another's is only a miss. Nothing here throws: without the cache, programs are compiled.
#pragma once

#include <optional>
#include <string>

namespace pullback::detail {

std::optional<std::string> cached_executable(const std::string& key);

/// Past a limit on the folder's size, the files that were used longest ago are removed.
void cache_executable(const std::string& key, std::string_view executable);

}  // namespace pullback::detail
