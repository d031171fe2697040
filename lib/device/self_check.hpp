// Holds a device's results against the CPU's.
#pragma once

#include <pullback/device/handle.hpp>

namespace pullback::detail {

/// The short form of `Device::check`: one program with the faults that compilers and drivers are known to have had.
void check_known_traps(const Device& device);

}  // namespace pullback::detail
