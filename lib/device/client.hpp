// A loaded plugin and the devices that it has found.
#pragma once

#include <filesystem>

#include "core/backend.hpp"
#include "device/pjrt.hpp"

namespace pullback::detail {

/// It is never destroyed, since tensors that outlive `main` may hold its arrays.
struct PjrtClient {
  /// `plugin` is the file that `loaded` came from.
  PjrtClient(const pjrt::Api& loaded, const std::filesystem::path& plugin);

  const pjrt::Api& api;
  PJRT_Client* handle = nullptr;
  std::vector<PJRT_Device*> devices;
  std::string platform;  ///< Such as "cuda".
  std::string device_name;
  int compute_capability = 0;     ///< Its major number, for an NVIDIA GPU.
  std::int64_t memory_bytes = 0;  ///< Of each device.
  std::filesystem::path path;
  /// Tells apart the plugins and devices whose executables may differ.
  std::string identity;
};

/// XLA's flags for programs on that platform. They keep results right, and repeatable if the options ask for it.
pjrt::Settings compiler_flags(std::string_view platform, const std::filesystem::path& plugin,
                              const DeviceOptions& options);

/// Further flags, which only make a program faster.
pjrt::Settings tuning_flags(std::string_view platform, const DeviceOptions& options, const CompileHints& hints);

}  // namespace pullback::detail
