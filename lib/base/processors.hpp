// How much of the machine this process may use.
#pragma once

#include <optional>
#include <string>

namespace pullback::kernels {

/// The processors' worth of time that this process's control groups allow, rounded up, if any sets a limit.
/// `root` is where /proc and /sys are.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace pullback::kernels
