/// @file
/// @ingroup topic_device
/// Running on a GPU. `Device::find` needs the optional component `pullback::device`.
#pragma once

#include <pullback/device/handle.hpp>
#include <pullback/jit.hpp>

namespace pullback {

/// What `function(arguments...)` does, as the text of a module of StableHLO. The function is traced once, as by `jit`,
/// and nothing changes. It may capture.
///
/// The module's `main` takes the tensors among the arguments. Parameters and buffers that the call only reads are
/// constants. Those that it changes, and the state of optimizers and generators, are further arguments, each named by
/// the attribute `pullback.name`. `main` returns the next value of each that changes, and then the results. If the
/// function has an op that checks its input, such as an index, a last flag says whether any check failed.
template <class Function, class... Arguments>
std::string stablehlo(const Function& function, Arguments&&... arguments) {
  if constexpr (std::derived_from<Function, Traces>) {
    return function.stablehlo(std::forward<Arguments>(arguments)...);
  } else {
    return Jitted<std::decay_t<Function>>(function, {}).stablehlo(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace pullback
