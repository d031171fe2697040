// Loads each plugin once.
#include <map>
#include <mutex>

#include "core/failure.hpp"
#include "device/folders.hpp"
#include "device/pjrt_backend.hpp"
#include "device/self_check.hpp"

namespace pullback {

using namespace detail;

namespace {

/// A plugin cannot be unloaded, so each step that succeeded is kept when a later one fails.
struct LoadedPlugin {
  std::optional<pjrt::Api> api;
  std::optional<PjrtClient> client;
  Device checked;
};

}  // namespace

Device Device::find(const std::string& kind) { return load(installed_plugin(kind).string()); }

Device Device::load(const std::string& path) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  if (error) fail("Device::load", path, ": ", error.message());

  static std::mutex mutex;
  static auto& plugins = *new std::map<std::filesystem::path, LoadedPlugin>;
  const std::lock_guard lock(mutex);
  LoadedPlugin& plugin = plugins[file];
  if (!plugin.api) plugin.api.emplace(file.string());
  if (!plugin.client) plugin.client.emplace(*plugin.api, file);
  if (!plugin.checked) {
    const Device device(pjrt_backend(*plugin.client, {}));
    check_known_traps(device);
    plugin.checked = device;
  }
  return plugin.checked;
}

}  // namespace pullback
