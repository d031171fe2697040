// Where plugins and compiled programs are kept.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace pullback::detail {

/// The library's own, in the user's cache. Empty if the user has none.
std::filesystem::path cache_folder();

/// The first file that matches a pattern under any of the folders that pip installs into. Empty if there is none.
std::filesystem::path installed_file(const std::string& pattern);

}  // namespace pullback::detail
