// Where plugins and compiled programs are kept.
#pragma once

#include <filesystem>
#include <string>

namespace pullback::detail {

/// The library's own, in the user's cache. Empty if the user has none.
std::filesystem::path cache_folder();

/// Looks in the folders that pip installs into. If there is none, the error says what to install.
std::filesystem::path installed_plugin(const std::string& kind);

}  // namespace pullback::detail
