#include "device/pjrt_backend.hpp"

#include <atomic>

#include "base/float_traps.hpp"
#include "core/failure.hpp"
#include "device/executable_cache.hpp"

namespace pullback::detail {
namespace {

PJRT_Buffer_Type buffer_type_of(DType dtype) {
  switch (dtype) {
    case f32:
      return PJRT_Buffer_Type_F32;
    case f64:
      return PJRT_Buffer_Type_F64;
    case i64:
      return PJRT_Buffer_Type_S64;
    case boolean:
      return PJRT_Buffer_Type_PRED;
    case bf16:
      return PJRT_Buffer_Type_BF16;
    case f16:
      return PJRT_Buffer_Type_F16;
  }
  __builtin_unreachable();
}

class PjrtArray final : public DeviceArray {
 public:
  explicit PjrtArray(const PjrtClient& owner) : client(owner) {}

  void add(PJRT_Buffer* buffer) { buffers.emplace_back(buffer, pjrt::Release{&client.api}); }

  void fetch(std::span<std::byte> bytes) const override {
    if (bytes.empty()) return;
    const pjrt::Api& api = client.api;
    PJRT_Buffer* const buffer = buffers[0].get();
    const auto shape = api.call(&PJRT_Api::PJRT_Buffer_Dimensions, [&](auto& arguments) { arguments.buffer = buffer; });
    // A vector has only one layout, and CUDA's plugin copies plain bytes in less time. The CPU's refuses to.
    if (shape.num_dims <= 1 && client.platform == "cuda") {
      const auto copying = api.call(&PJRT_Api::PJRT_Buffer_CopyRawToHost, [&](auto& arguments) {
        arguments.buffer = buffer;
        arguments.dst = bytes.data();
        arguments.transfer_size = std::ssize(bytes);
      });
      return api.await(copying.event);
    }
    std::vector<std::int64_t> fastest_first;
    for (auto axis = static_cast<std::int64_t>(shape.num_dims); axis-- > 0;) fastest_first.push_back(axis);
    PJRT_Buffer_MemoryLayout row_major{};
    row_major.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE;
    row_major.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    row_major.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
    row_major.tiled.minor_to_major = fastest_first.data();
    row_major.tiled.minor_to_major_size = fastest_first.size();
    const auto copying = api.call(&PJRT_Api::PJRT_Buffer_ToHostBuffer, [&](auto& arguments) {
      arguments.src = buffer;
      arguments.host_layout = &row_major;
      arguments.dst = bytes.data();
      arguments.dst_size = bytes.size();
    });
    api.await(copying.event);
  }

  void await() const {
    const auto ready = client.api.call(&PJRT_Api::PJRT_Buffer_ReadyEvent,
                                       [&](auto& arguments) { arguments.buffer = buffers[0].get(); });
    client.api.await(ready.event);
  }

  const PjrtClient& client;
  std::vector<pjrt::Owned<PJRT_Buffer>> buffers;  ///< One on each device.
};

class PjrtCode final : public DeviceCode {
 public:
  PjrtCode(const PjrtClient& client, PJRT_LoadedExecutable* loaded, std::size_t devices)
      : client_(client), loaded_(loaded, {&client.api}), devices_(devices) {
    const auto found = client.api.call(&PJRT_Api::PJRT_LoadedExecutable_GetExecutable,
                                       [&](auto& arguments) { arguments.loaded_executable = loaded; });
    executable_ = {found.executable, {&client.api}};
    outputs_ = client.api
                   .call(&PJRT_Api::PJRT_Executable_NumOutputs,
                         [&](auto& arguments) { arguments.executable = executable_.get(); })
                   .num_outputs;
  }

  std::string serialised() const {
    const auto made = client_.api.call(&PJRT_Api::PJRT_Executable_Serialize,
                                       [&](auto& arguments) { arguments.executable = executable_.get(); });
    const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> owner(
        made.serialized_executable, made.serialized_executable_deleter);
    return {made.serialized_bytes, made.serialized_bytes_size};
  }

  DeviceArrays run(const DeviceArrays& given) const override {
    std::vector<PJRT_Buffer*> inputs;
    for (std::size_t device = 0; device < devices_; ++device) {
      for (const auto& array : given) inputs.push_back(static_cast<const PjrtArray&>(*array).buffers[device].get());
    }
    std::vector<PJRT_Buffer*> outputs(devices_ * outputs_);
    std::vector<PJRT_Buffer* const*> input_lists;
    std::vector<PJRT_Buffer**> output_lists;
    for (std::size_t device = 0; device < devices_; ++device) {
      input_lists.push_back(inputs.data() + device * given.size());
      output_lists.push_back(outputs.data() + device * outputs_);
    }
    pjrt::Padded<PJRT_ExecuteOptions> options;
    const kernels::NoFloatTraps quiet;
    client_.api.call(&PJRT_Api::PJRT_LoadedExecutable_Execute, [&](auto& arguments) {
      arguments.executable = loaded_.get();
      arguments.options = &options.fields;
      arguments.argument_lists = input_lists.data();
      arguments.num_devices = devices_;
      arguments.num_args = given.size();
      arguments.output_lists = output_lists.data();
    });

    DeviceArrays results;
    for (std::size_t i = 0; i < outputs_; ++i) {
      const auto array = std::make_shared<PjrtArray>(client_);
      for (PJRT_Buffer** const list : output_lists) array->add(list[i]);
      results.push_back(array);
    }
    // A plugin may report a lack of memory only through the results. The first run is where that would be.
    if (!has_run_) static_cast<const PjrtArray&>(*results.back()).await();
    has_run_ = true;
    return results;
  }

 private:
  const PjrtClient& client_;
  pjrt::Owned<PJRT_LoadedExecutable> loaded_;
  pjrt::Owned<PJRT_Executable> executable_;
  std::size_t devices_;
  std::size_t outputs_ = 0;
  mutable std::atomic<bool> has_run_{false};
};

class PjrtBackend final : public Backend {
 public:
  PjrtBackend(const PjrtClient& client, const DeviceOptions& chosen)
      : Backend(chosen),
        client_(client),
        devices_(static_cast<std::size_t>(chosen.count)),
        flags_(compiler_flags(client.platform, client.path, chosen)) {}

  std::shared_ptr<const Backend> with(const DeviceOptions& other) const override {
    return pjrt_backend(client_, other);
  }

  std::string name() const override {
    return devices_ == 1 ? client_.device_name : sentence(devices_, " × ", client_.device_name);
  }

  std::int64_t memory_bytes() const override { return client_.memory_bytes; }

  // XLA cannot split that call among devices.
  bool has_cudnn_attention() const override { return client_.compute_capability >= 8 && devices_ == 1; }

  std::shared_ptr<const DeviceArray> send(const void* elements, DType dtype, const Shape& shape) const override {
    const auto array = std::make_shared<PjrtArray>(client_);
    for (PJRT_Device* const device : std::span(client_.devices).first(devices_)) {
      const auto sent = client_.api.call(&PJRT_Api::PJRT_Client_BufferFromHostBuffer, [&](auto& arguments) {
        arguments.client = client_.handle;
        arguments.data = elements;
        arguments.type = buffer_type_of(dtype);
        arguments.dims = shape.begin();
        arguments.num_dims = shape.size();
        arguments.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
        arguments.device = device;
      });
      client_.api.release(sent.done_with_host_buffer);
      array->add(sent.buffer);
    }
    return array;
  }

  bool holds(const DeviceArray& array) const override {
    const auto* const own = dynamic_cast<const PjrtArray*>(&array);
    return own != nullptr && &own->client == &client_ && own->buffers.size() >= devices_;
  }

  std::shared_ptr<const DeviceCode> compile(const std::string& stablehlo, const CompileHints& hints) const override {
    pjrt::Settings tuned = tuning_flags(client_.platform, options, hints);
    if (tuned.empty()) return compile_with(flags_, stablehlo);
    tuned.insert(tuned.end(), flags_.begin(), flags_.end());
    try {
      return compile_with(tuned, stablehlo);
    } catch (const Error&) {
      // XLA's flags come and go from version to version, and one that it does not know is an error.
      return compile_with(flags_, stablehlo);
    }
  }

 private:
  std::shared_ptr<const DeviceCode> compile_with(const pjrt::Settings& flags, const std::string& stablehlo) const {
    const std::string compile_options = pjrt::compile_options(flags, options.count);
    const kernels::NoFloatTraps quiet;
    const char* const users_flags = std::getenv("XLA_FLAGS");
    const std::string key =
        sentence(client_.identity, "\n", users_flags != nullptr ? users_flags : "", "\n", compile_options, stablehlo);
    if (auto known = from_cache(key)) return known;
    const PJRT_Program program = pjrt::program_of(stablehlo);
    const auto compiled = client_.api.call(&PJRT_Api::PJRT_Client_Compile, [&](auto& arguments) {
      arguments.client = client_.handle;
      arguments.program = &program;
      arguments.compile_options = compile_options.data();
      arguments.compile_options_size = compile_options.size();
    });
    const auto code = std::make_shared<const PjrtCode>(client_, compiled.executable, devices_);
    try {
      cache_executable(key, code->serialised());
    } catch (const Error&) {
      // Not every plugin can save what it compiles.
    }
    return code;
  }

  /// Null if there is none that the plugin takes.
  std::shared_ptr<const DeviceCode> from_cache(const std::string& key) const {
    const std::optional<std::string> bytes = cached_executable(key);
    if (!bytes) return nullptr;
    try {
      const auto loaded = client_.api.call(&PJRT_Api::PJRT_Executable_DeserializeAndLoad, [&](auto& arguments) {
        arguments.client = client_.handle;
        arguments.serialized_executable = bytes->data();
        arguments.serialized_executable_size = bytes->size();
      });
      return std::make_shared<const PjrtCode>(client_, loaded.loaded_executable, devices_);
    } catch (const Error&) {
      return nullptr;
    }
  }

  const PjrtClient& client_;
  std::size_t devices_;
  pjrt::Settings flags_;
};

}  // namespace

std::shared_ptr<const Backend> pjrt_backend(const PjrtClient& client, const DeviceOptions& options) {
  if (options.count < 1 || options.count > std::ssize(client.devices)) {
    fail("Device::with", "the count must be from 1 to ", client.devices.size(), ", the number of ", client.device_name,
         " devices here, but is ", options.count);
  }
  return std::make_shared<const PjrtBackend>(client, options);
}

}  // namespace pullback::detail
