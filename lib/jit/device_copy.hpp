// Copies, on a device, of tensors that live on the host.
#pragma once

#include "core/backend.hpp"

namespace pullback::detail {

/// The node's own array if the device holds it, or else a new copy.
std::shared_ptr<const DeviceArray> array_on(const Backend& backend, const Node& node);

/// `array_on` for one input of a program, call after call. Elements that have not changed are not sent again, and
/// programs that read the same elements share one copy of them.
class DeviceInput {
 public:
  std::shared_ptr<const DeviceArray> array_for(const Backend& backend, const Node& node);

  struct Copy;

 private:
  std::shared_ptr<const Copy> last_;
};

}  // namespace pullback::detail
