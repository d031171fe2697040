#include "device/client.hpp"

#include <charconv>
#include <span>

#include "core/failure.hpp"

namespace pullback::detail {
namespace {

/// XLA's CPU plugin can stand for any number of devices, which lets a program that uses several be tried anywhere.
constexpr std::int64_t cpu_devices = 4;

/// For a plugin that does not say how much it has.
constexpr std::int64_t assumed_memory_bytes = std::int64_t{8} << 30;

// A plugin refuses options that it does not know, and does not name its platform until it has a client.
pjrt::Settings client_settings(const std::filesystem::path& plugin) {
  const std::string name = plugin.filename().string();
  if (name.find("cpu") != std::string::npos) return {{"cpu_device_count", cpu_devices}};
  // A GPU's client would otherwise take three quarters of its memory at once.
  if (name.find("cuda") != std::string::npos || name.find("rocm") != std::string::npos) return {{"preallocate", false}};
  return {};
}

PJRT_Client* new_client(const pjrt::Api& api, const std::filesystem::path& plugin) {
  const pjrt::Settings settings = client_settings(plugin);
  const std::vector<PJRT_NamedValue> values = pjrt::named_values(settings);
  const auto fill = [&](auto& arguments) {
    arguments.create_options = values.data();
    arguments.num_options = values.size();
  };
  try {
    return api.call(&PJRT_Api::PJRT_Client_Create, fill).client;
  } catch (const Error& error) {
    fail("device", plugin.string(), " found no device that it can use. Check that the machine has a GPU and that its ",
         "driver is installed: for NVIDIA, nvidia-smi must list the card. The plugin says: ",
         std::string_view(error.what()).substr(std::string_view("device: ").size()));
  }
}

std::int64_t memory_of(const pjrt::Api& api, PJRT_Device* device) {
  try {
    const auto found =
        api.call(&PJRT_Api::PJRT_Device_MemoryStats, [&](auto& arguments) { arguments.device = device; });
    return found.bytes_limit_is_set ? found.bytes_limit : assumed_memory_bytes;
  } catch (const Error&) {
    return assumed_memory_bytes;
  }
}

int compute_capability_of(const pjrt::Api& api, PJRT_DeviceDescription* description) {
  const auto found = api.call(&PJRT_Api::PJRT_DeviceDescription_Attributes,
                              [&](auto& arguments) { arguments.device_description = description; });
  int major = 0;
  for (const PJRT_NamedValue& attribute : std::span(found.attributes, found.num_attributes)) {
    if (std::string_view(attribute.name, attribute.name_size) == "compute_capability" &&
        attribute.type == PJRT_NamedValue_kString)
      std::from_chars(attribute.string_value, attribute.string_value + attribute.value_size, major);
  }
  return major;
}

}  // namespace

PjrtClient::PjrtClient(const pjrt::Api& loaded, const std::filesystem::path& plugin)
    : api(loaded), handle(new_client(loaded, plugin)), path(plugin) {
  const auto of_client = [&](auto& arguments) { arguments.client = handle; };
  const auto found = api.call(&PJRT_Api::PJRT_Client_AddressableDevices, of_client);
  devices.assign(found.addressable_devices, found.addressable_devices + found.num_addressable_devices);
  if (devices.empty()) fail("device", plugin.string(), " found no device");
  const auto name = api.call(&PJRT_Api::PJRT_Client_PlatformName, of_client);
  platform.assign(name.platform_name, name.platform_name_size);
  PJRT_DeviceDescription* const description =
      api.call(&PJRT_Api::PJRT_Device_GetDescription, [&](auto& arguments) { arguments.device = devices[0]; })
          .device_description;
  const auto kind = api.call(&PJRT_Api::PJRT_DeviceDescription_Kind,
                             [&](auto& arguments) { arguments.device_description = description; });
  device_name.assign(kind.device_kind, kind.device_kind_size);
  if (platform == "cuda") compute_capability = compute_capability_of(api, description);
  memory_bytes = memory_of(api, devices[0]);

  const auto version = api.call(&PJRT_Api::PJRT_Client_PlatformVersion, of_client);
  identity = sentence(plugin.string(), " ", std::filesystem::file_size(plugin), " ",
                      std::filesystem::last_write_time(plugin).time_since_epoch().count(), " ",
                      std::string_view(version.platform_version, version.platform_version_size), " ", device_name);
}

pjrt::Settings compiler_flags(std::string_view platform, const std::filesystem::path& plugin,
                              const DeviceOptions& options) {
  // With the first, the plugin multiplies by weights from an earlier call. With the second, its maximum drops NaN.
  if (platform == "cpu") return {{"xla_cpu_use_xnnpack", false}, {"xla_cpu_enable_fast_min_max", false}};
  if (platform != "cuda" && platform != "rocm") return {};
  pjrt::Settings flags{{"xla_gpu_deterministic_ops", options.repeatable}};
  // Where pip puts ptxas and libdevice, beside jax_plugins/xla_cuda13.
  const std::filesystem::path toolkit = plugin.parent_path().parent_path().parent_path() / "nvidia" / "cu13";
  if (std::filesystem::exists(toolkit / "bin" / "ptxas")) flags.push_back({"xla_gpu_cuda_data_dir", toolkit.string()});
  return flags;
}

pjrt::Settings tuning_flags(std::string_view platform, const DeviceOptions& options, const CompileHints& hints) {
  if (platform != "cuda" || options.count > 1) return {};
  pjrt::Settings flags;
  // Kernels that do not depend on one another run side by side.
  if (hints.is_short) flags.push_back({"xla_gpu_command_buffer_scheduling_mode", std::string("CONCURRENT")});
  // Small products fuse with their neighbours, in place of a call to cuBLAS.
  if (hints.is_short && hints.arithmetic < 3e8 && options.precision != Precision::bf16)
    flags.push_back({"xla_gpu_gemm_rewrite_size_threshold", std::int64_t{20'000}});
  // A CUDA graph is given each call's addresses before any of it starts, while single kernels start as they are sent.
  if (!hints.is_short && hints.is_awaited) flags.push_back({"xla_gpu_graph_min_graph_size", std::int64_t{INT32_MAX}});
  return flags;
}

}  // namespace pullback::detail
