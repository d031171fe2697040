// The programs that a device has for one function. Compiling one takes far longer than a trace, so traces share them.
#pragma once

#include <list>

#include "jit/device_program.hpp"

namespace pullback::detail {

class DevicePrograms {
 public:
  /// One that does for the trace, which is made if there is none. Throws if the device cannot run the trace.
  std::shared_ptr<DeviceProgram> serving(const Recorded& recorded, const std::shared_ptr<const Backend>& backend,
                                         const DeviceRole& role);

 private:
  std::list<std::shared_ptr<DeviceProgram>> programs_;  // The one that was used last comes first.
};

}  // namespace pullback::detail
