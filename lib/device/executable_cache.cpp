#include "device/executable_cache.hpp"

#include <algorithm>
#include <boost/crc.hpp>
#include <cstdlib>

#include "device/folders.hpp"
#include "io/file.hpp"

namespace pullback::detail {
namespace {

constexpr std::uintmax_t most_cached_bytes = std::uintmax_t{4} << 30;
constexpr std::string_view cached_extension = ".executable";

/// Empty if the cache is turned off.
std::filesystem::path executables_folder() {
  if (const char* chosen = std::getenv("PULLBACK_DEVICE_CACHE")) return chosen;
  const std::filesystem::path own = cache_folder();
  return own.empty() ? own : own / "executables";
}

std::string file_for(const std::filesystem::path& folder, const std::string& key) {
  return (folder / sentence(std::hash<std::string>()(key), cached_extension)).string();
}

/// The line that comes before the key and the executable.
std::string first_line(const std::string& key, std::string_view executable) {
  boost::crc_32_type checksum;
  checksum.process_bytes(executable.data(), executable.size());
  return sentence("pullback ", key.size(), " ", executable.size(), " ", checksum.checksum(), "\n");
}

void remove_oldest(const std::filesystem::path& folder) {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::directory_entry>> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == cached_extension) files.emplace_back(entry.last_write_time(), entry);
  }
  std::ranges::sort(files, std::greater());
  std::uintmax_t bytes = 0;
  for (const auto& [time, entry] : files) {
    bytes += entry.file_size();
    if (bytes > most_cached_bytes) std::filesystem::remove(entry);
  }
}

}  // namespace

std::optional<std::string> cached_executable(const std::string& key) {
  const std::filesystem::path folder = executables_folder();
  if (folder.empty()) return std::nullopt;
  try {
    const std::string path = file_for(folder, key);
    const std::string bytes = read_file({"device", path});
    const std::size_t key_begin = bytes.find('\n') + 1;
    if (bytes.compare(key_begin, key.size(), key) != 0) return std::nullopt;
    std::string executable = bytes.substr(key_begin + key.size());
    if (!bytes.starts_with(first_line(key, executable))) return std::nullopt;
    std::error_code is_read_only;
    std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now(), is_read_only);
    return executable;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void cache_executable(const std::string& key, std::string_view executable) {
  const std::filesystem::path folder = executables_folder();
  if (folder.empty()) return;
  try {
    std::filesystem::create_directories(folder);
    const std::string line = first_line(key, executable);
    write_file({"device", file_for(folder, key)}, std::array<std::string_view, 3>{line, key, executable});
    remove_oldest(folder);
  } catch (const std::exception&) {
    // The disk is full or read-only, or another process removed a file first.
  }
}

}  // namespace pullback::detail
