#include "device/pjrt.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <thread>

#include "core/failure.hpp"
#include "core/stopwatch.hpp"
#include "io/encode.hpp"
#include "text/escape.hpp"

namespace pullback::detail::pjrt {
namespace {

// The few fields of the options are written by hand, so that protobuf is not needed.

std::string number_field(std::uint64_t field, std::int64_t value) {
  return varint(field << 3) + varint(static_cast<std::uint64_t>(value));
}

std::string bytes_field(std::uint64_t field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

/// An OptionOverrideProto.
std::string flag_value(const Setting& flag) {
  if (const auto* text = std::get_if<std::string>(&flag.value)) return bytes_field(1, *text);
  if (const auto* truth = std::get_if<bool>(&flag.value)) return number_field(2, *truth ? 1 : 0);
  return number_field(3, std::get<std::int64_t>(flag.value));
}

}  // namespace

std::vector<PJRT_NamedValue> named_values(const Settings& settings) {
  std::vector<PJRT_NamedValue> values;
  for (const Setting& setting : settings) {
    PJRT_NamedValue& named = values.emplace_back();
    named.struct_size = PJRT_NamedValue_STRUCT_SIZE;
    named.name = setting.name.data();
    named.name_size = setting.name.size();
    named.value_size = 1;
    if (const auto* text = std::get_if<std::string>(&setting.value)) {
      named.type = PJRT_NamedValue_kString;
      named.string_value = text->data();
      named.value_size = text->size();
    } else if (const auto* truth = std::get_if<bool>(&setting.value)) {
      named.type = PJRT_NamedValue_kBool;
      named.bool_value = *truth;
    } else {
      named.type = PJRT_NamedValue_kInt64;
      named.int64_value = std::get<std::int64_t>(setting.value);
    }
  }
  return values;
}

// A plugin aborts the process if the numbers of replicas and partitions are left out.
std::string compile_options(const Settings& flags, int devices) {
  enum BuildField : std::uint64_t { device_ordinal = 1, replicas = 4, partitions = 5, uses_partitioning = 6 };
  enum Field : std::uint64_t { build_options = 3, flag_overrides = 7 };
  std::string bytes =
      bytes_field(build_options, number_field(device_ordinal, -1) + number_field(replicas, 1) +
                                     number_field(partitions, devices) + number_field(uses_partitioning, devices > 1));
  for (const Setting& flag : flags)
    bytes += bytes_field(flag_overrides, bytes_field(1, flag.name) + bytes_field(2, flag_value(flag)));
  return bytes;
}

PJRT_Program program_of(const std::string& stablehlo) {
  constexpr std::string_view format = "mlir";
  PJRT_Program program{};
  program.struct_size = PJRT_Program_STRUCT_SIZE;
  program.code = const_cast<char*>(stablehlo.data());
  program.code_size = stablehlo.size();
  program.format = format.data();
  program.format_size = format.size();
  return program;
}

Api::Api(const std::string& path) {
  // XLA reads this once, and would otherwise write to standard error. A user who wants its log sets it lower.
  setenv("TF_CPP_MIN_LOG_LEVEL", "3", 0);
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail("device", "cannot load the plugin: ", dlerror(),
         ". Check its path, and that the libraries it needs are installed");
  const auto get_table = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  table_ = get_table != nullptr ? get_table() : nullptr;
  if (table_ == nullptr) fail("device", path, " is not a PJRT plugin: it has no GetPjrtApi");
  const PJRT_Api_Version& version = table_->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < PJRT_API_MINOR) {
    fail("device", path, " has version ", version.major_version, ".", version.minor_version, " of PJRT, but ",
         PJRT_API_MAJOR, ".", PJRT_API_MINOR, " or a later ", PJRT_API_MAJOR, ".x is needed. Install such a plugin");
  }
  call(&PJRT_Api::PJRT_Plugin_Initialize, [](auto&) {});
}

void Api::discard(PJRT_Error* error) const noexcept {
  if (error == nullptr) return;
  Padded<PJRT_Error_Destroy_Args> arguments;
  arguments.fields.error = error;
  table_->PJRT_Error_Destroy(&arguments.fields);
}

void Api::throw_if(PJRT_Error* error) const {
  if (error == nullptr) return;
  Padded<PJRT_Error_Message_Args> message;
  message.fields.error = error;
  table_->PJRT_Error_Message(&message.fields);
  const std::string text = shortened({message.fields.message, message.fields.message_size}, 1000);
  Padded<PJRT_Error_GetCode_Args> code;
  code.fields.error = error;
  discard(table_->PJRT_Error_GetCode(&code.fields));
  discard(error);
  if (code.fields.code == PJRT_Error_Code_RESOURCE_EXHAUSTED)
    fail("device", "it has run out of memory. Use a smaller batch or model. The plugin says: ", text);
  fail("device", text);
}

void Api::await(PJRT_Event* event) const {
  const Owned<PJRT_Event> owner(event, {this});
  const auto of_event = [&](auto& arguments) { arguments.event = event; };
  // Waking a thread that has gone to sleep takes as long as a short program runs.
  constexpr double most_polling_seconds = 1e-3;
  const Stopwatch clock;
  while (!call(&PJRT_Api::PJRT_Event_IsReady, of_event).is_ready && clock.seconds() < most_polling_seconds)
    std::this_thread::yield();
  call(&PJRT_Api::PJRT_Event_Await, of_event);
}

template <class Arguments, class Handle>
void Api::destroy(PJRT_Error* (*function)(Arguments*), Handle* Arguments::*field, Handle* handle) const noexcept {
  Padded<Arguments> arguments;
  arguments.fields.*field = handle;
  discard(function(&arguments.fields));
}

void Api::release(PJRT_Buffer* buffer) const noexcept {
  destroy(table_->PJRT_Buffer_Destroy, &PJRT_Buffer_Destroy_Args::buffer, buffer);
}

void Api::release(PJRT_Event* event) const noexcept {
  destroy(table_->PJRT_Event_Destroy, &PJRT_Event_Destroy_Args::event, event);
}

void Api::release(PJRT_Executable* executable) const noexcept {
  destroy(table_->PJRT_Executable_Destroy, &PJRT_Executable_Destroy_Args::executable, executable);
}

void Api::release(PJRT_LoadedExecutable* executable) const noexcept {
  destroy(table_->PJRT_LoadedExecutable_Destroy, &PJRT_LoadedExecutable_Destroy_Args::executable, executable);
}

}  // namespace pullback::detail::pjrt
