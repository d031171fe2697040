// Sends arrays, compiles and runs through a PJRT client.
#pragma once

#include "core/backend.hpp"
#include "device/client.hpp"

namespace pullback::detail {

/// Throws if the client has too few devices for the options.
std::shared_ptr<const Backend> pjrt_backend(const PjrtClient& client, const DeviceOptions& options);

}  // namespace pullback::detail
