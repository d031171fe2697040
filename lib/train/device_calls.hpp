// Runs a function on a device that may do something else each time, and so is traced at each call.
#pragma once

#include "jit/program_reuse.hpp"

namespace pullback::detail {

/// One trace, with its constants and the code that serves it.
struct DeviceTrace {
  std::shared_ptr<const Trace> trace;
  LeafValues constants;
  std::shared_ptr<DeviceProgram> program;

  LeafValues leaves(const JitArguments& arguments) const;
  bool is_like(const DeviceTrace& other) const;
};

class DeviceCalls {
 public:
  explicit DeviceCalls(const Device& device) : backend_(device.backend()) {}

  /// Traces the function, and changes nothing. The `role` numbers leaves as the arguments' tensors.
  DeviceTrace trace(const JitArguments& arguments, const TracedFunction& function, const DeviceRole& role);

  /// The tensors that the function gives for a batch. None if a check failed, and then nothing has changed.
  using OfBatch = std::function<void(std::span<const Tensor> batch, JitResults& results)>;
  std::optional<PoolVector<Tensor>> call(std::span<const Tensor> batch, const OfBatch& function);

 private:
  std::shared_ptr<const Backend> backend_;
  DevicePrograms programs_;
};

}  // namespace pullback::detail
