// How much of the machine Linux's control groups let this process use. Other systems lack their files, and so set no
// limit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pullback::os {

/// The processors' worth of time that this process's control groups allow, rounded up, if any sets a limit.
/// `root` is where /proc and /sys are.
std::optional<int> cpu_quota(const std::string& root = "");

/// The bytes of memory that this process's control groups allow, if any sets a limit.
std::optional<std::uint64_t> memory_quota(const std::string& root = "");

}  // namespace pullback::os
