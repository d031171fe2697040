#include "base/control_groups.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <locale>

namespace pullback::os {

namespace {

std::ifstream open_plain(const std::string& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

/// Version 2 has "quota period" in one file, and version 1 a file for each. No limit is "max" or -1.
std::optional<int> processors_in(const std::string& folder) {
  std::int64_t quota = 0, period = 0;
  if (!(open_plain(folder + "/cpu.max") >> quota >> period)) {
    open_plain(folder + "/cpu.cfs_quota_us") >> quota;
    open_plain(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, INT32_MAX));
}

/// No limit is "max" in version 2, and a number near 2⁶³ in version 1.
std::optional<std::uint64_t> bytes_in(const std::string& folder) {
  std::uint64_t limit = 0;
  if (!(open_plain(folder + "/memory.max") >> limit)) open_plain(folder + "/memory.limit_in_bytes") >> limit;
  return limit > 0 ? std::optional(limit) : std::nullopt;
}

/// The least limit that `limit_in` finds in the folders of this process's groups for one controller.
template <class Limit>
std::optional<Limit> least_limit(const std::string& root, const std::string& controller,
                                 std::optional<Limit> (*limit_in)(const std::string& folder)) {
  std::optional<Limit> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path", and version 2 names no controllers.
  std::string number, controllers, path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    std::string mount = root + "/sys/fs/cgroup";
    if (!controllers.empty()) {
      const bool is_named = (',' + controllers).append(",").find(',' + controller + ',') != std::string::npos;
      if (!is_named) continue;
      mount += '/' + controller;
    }
    // A group's ancestors limit it too, and a container sees its own group at the top.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      if (const std::optional<Limit> limit = limit_in(mount + path)) least = std::min(*limit, least.value_or(*limit));
    }
  }
  return least;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) { return least_limit(root, "cpu", processors_in); }

std::optional<std::uint64_t> memory_quota(const std::string& root) { return least_limit(root, "memory", bytes_in); }

}  // namespace pullback::os
