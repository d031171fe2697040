// Finds plugins, and loads each once.
#include <algorithm>
#include <map>
#include <mutex>

#include "core/failure.hpp"
#include "device/folders.hpp"
#include "device/pjrt_backend.hpp"
#include "device/self_check.hpp"

namespace pullback {

using namespace detail;

namespace {

struct PluginKind {
  std::string_view name;
  std::string_view pattern;
  std::string_view remedy;
};

constexpr std::array plugin_kinds{
    PluginKind{"cuda", "jax_plugins/xla_cuda*/xla_cuda_plugin.so", "pip install \"jax[cuda13]\""},
    PluginKind{"rocm", "jax_plugins/xla_rocm*/xla_rocm_plugin.so", "pip install jax-rocm7-pjrt"},
    PluginKind{"cpu", "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", "pip install xla-cpu-pjrt==0.0.1"},
};

/// A plugin cannot be unloaded, so each step that succeeded is kept when a later one fails.
struct LoadedPlugin {
  std::optional<pjrt::Api> api;
  std::optional<PjrtClient> client;
  Device checked;
};

}  // namespace

Device Device::find(const std::string& kind) {
  const auto* const known = std::ranges::find(plugin_kinds, kind, &PluginKind::name);
  if (known == plugin_kinds.end()) {
    fail("Device::find", "the kind must be \"cuda\", \"rocm\" or \"cpu\", but is \"", kind,
         "\". For any other plugin, use Device::load");
  }
  const std::filesystem::path plugin = installed_file(std::string(known->pattern));
  if (plugin.empty()) {
    fail("Device::find", "no plugin for \"", kind, "\" is installed. Run: ", known->remedy,
         ". If that Python is not on the PATH, set PULLBACK_PLUGIN_PATH to its site-packages folder");
  }
  return load(plugin.string());
}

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
