// Calls into a PJRT plugin, with its errors as exceptions and its handles owned.
#pragma once

#include <pjrt_c_api.h>

#include <array>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace pullback::detail::pjrt {

/// An option of a client, or one of XLA's flags.
struct Setting {
  std::string name;
  std::variant<bool, std::int64_t, std::string> value;
};
using Settings = std::vector<Setting>;

/// They point into `settings`.
std::vector<PJRT_NamedValue> named_values(const Settings& settings);

/// The arguments of a call. A plugin that is newer than our header may know a longer struct. It then finds zeros, which
/// stand for the defaults.
template <class Fields>
struct Padded {
  Padded() { fields.struct_size = sizeof(Padded); }

  Fields fields{};
  std::array<char, 192> zeros{};
};

class Api {
 public:
  /// Loads a plugin, which then stays loaded. Throws if the file is none, or its version cannot be used.
  explicit Api(const std::string& path);

  /// Calls one of its functions. `fill` sets the inputs among the arguments, which are returned with the outputs.
  template <class Arguments, class Fill>
  Arguments call(PJRT_Error* (*PJRT_Api::*function)(Arguments*), const Fill& fill) const {
    Padded<Arguments> arguments;
    fill(arguments.fields);
    throw_if((table_->*function)(&arguments.fields));
    return arguments.fields;
  }

  /// Waits for an event and releases it. Throws if the work behind it failed.
  void await(PJRT_Event* event) const;

  void release(PJRT_Buffer* buffer) const noexcept;
  void release(PJRT_Event* event) const noexcept;
  void release(PJRT_Executable* executable) const noexcept;
  void release(PJRT_LoadedExecutable* executable) const noexcept;

 private:
  void throw_if(PJRT_Error* error) const;
  void discard(PJRT_Error* error) const noexcept;
  template <class Arguments, class Handle>
  void destroy(PJRT_Error* (*function)(Arguments*), Handle* Arguments::*field, Handle* handle) const noexcept;

  const PJRT_Api* table_ = nullptr;
};

struct Release {
  template <class Handle>
  void operator()(Handle* handle) const noexcept {
    api->release(handle);
  }

  const Api* api = nullptr;
};

template <class Handle>
using Owned = std::unique_ptr<Handle, Release>;

/// XLA's CompileOptionsProto, for a program that is split among so many devices.
std::string compile_options(const Settings& flags, int devices);

/// It points into `stablehlo`.
PJRT_Program program_of(const std::string& stablehlo);

}  // namespace pullback::detail::pjrt
