#include "device/folders.hpp"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/failure.hpp"

namespace pullback::detail {
namespace {

/// The parts of a variable such as PATH.
std::vector<std::string> listed_in(const char* variable) {
  const char* const value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<std::string> parts;
  for (std::string part; std::getline(list, part, ':');) {
    // A relative folder would load code from wherever the program happens to run.
    if (part.starts_with('/')) parts.push_back(part);
  }
  return parts;
}

/// As a pattern that matches only itself.
std::string escaped(const std::string& folder) {
  std::string pattern;
  for (const char letter : folder) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

std::vector<std::string> package_folder_patterns() {
  std::vector<std::string> patterns;
  for (const std::string& folder : listed_in("PULLBACK_PLUGIN_PATH")) patterns.push_back(escaped(folder));
  if (const std::filesystem::path own = cache_folder(); !own.empty()) patterns.push_back(escaped(own) + "/plugins");
  // Each Python on the path, which includes a virtual environment that is active, and then the user's own packages.
  const std::string packages = "/lib/python3*/*-packages";
  for (const std::string& folder : listed_in("PATH")) patterns.push_back(escaped(folder) + "/.." + packages);
  for (const std::string& folder : listed_in("HOME")) patterns.push_back(escaped(folder) + "/.local" + packages);
  return patterns;
}

/// The first that matches. Empty if there is none.
std::filesystem::path installed_file(const std::string& pattern) {
  for (const std::string& folder : package_folder_patterns()) {
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
    if (glob(std::filesystem::path(folder).append(pattern).c_str(), 0, nullptr, &found) == 0)
      return found.gl_pathv[found.gl_pathc - 1];
  }
  return {};
}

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

}  // namespace

std::filesystem::path cache_folder() {
  if (const auto cache = listed_in("XDG_CACHE_HOME"); !cache.empty()) return cache[0] + "/pullback";
  if (const auto home = listed_in("HOME"); !home.empty()) return home[0] + "/.cache/pullback";
  return {};
}

std::filesystem::path installed_plugin(const std::string& kind) {
  const auto* const known = std::ranges::find(plugin_kinds, kind, &PluginKind::name);
  if (known == plugin_kinds.end()) {
    fail("Device::find", "the kind must be \"cuda\", \"rocm\" or \"cpu\", but is \"", kind,
         "\". For any other plugin, use Device::load");
  }
  std::filesystem::path plugin = installed_file(std::string(known->pattern));
  if (plugin.empty()) {
    fail("Device::find", "no plugin for \"", kind, "\" is installed. Run: ", known->remedy,
         ". If that Python is not on the PATH, set PULLBACK_PLUGIN_PATH to its site-packages folder");
  }
  return plugin;
}

}  // namespace pullback::detail
