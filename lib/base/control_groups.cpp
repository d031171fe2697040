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
std::optional<int> quota_in(const std::string& folder) {
  std::int64_t quota = 0, period = 0;
  if (!(open_plain(folder + "/cpu.max") >> quota >> period)) {
    open_plain(folder + "/cpu.cfs_quota_us") >> quota;
    open_plain(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, INT32_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path", and version 2 names no controllers.
  std::string number, controllers, path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    const bool names_cpu = (',' + controllers).append(",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !names_cpu) continue;
    const std::string mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A group's ancestors limit it too, and a container sees its own group at the top.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      if (const std::optional<int> quota = quota_in(mount + path)) least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

std::optional<std::uint64_t> memory_quota() {
  std::uint64_t limit = 0;
  open_plain("/sys/fs/cgroup/memory.max") >> limit;
  return limit > 0 ? std::optional(limit) : std::nullopt;
}

}  // namespace pullback::os
