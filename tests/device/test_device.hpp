// The device that the tests run on.
#pragma once

#include <cstdlib>

#include "support/expectations.hpp"

namespace pullback::test {

/// XLA's CPU plugin, unless PULLBACK_TEST_DEVICE names another kind.
inline std::string test_device_kind() {
  const char* const chosen = std::getenv("PULLBACK_TEST_DEVICE");
  return chosen != nullptr ? chosen : "cpu";
}

inline Device test_device() { return Device::find(test_device_kind()); }

using Function = std::function<Tensors(const Tensors&)>;

/// Any function of tensors, jitted for the device.
class OnDevice {
 public:
  explicit OnDevice(Function function, const Device& device = test_device())
      : function_(std::move(function)), jitted_(call, {.device = device}) {}

  Tensors operator()(const Tensors& inputs) const {
    return jitted_(reinterpret_cast<std::uintptr_t>(&function_), inputs);
  }

 private:
  static Tensors call(std::uintptr_t function, const Tensors& inputs) {
    return (*std::bit_cast<const Function*>(function))(inputs);
  }

  Function function_;
  Jitted<decltype(&call)> jitted_;
};

/// The same dtypes and shapes, and each tensor `near` the expected one.
inline testing::AssertionResult agree(const Tensors& found, const Tensors& expected, double tolerance) {
  if (found.size() != expected.size()) return testing::AssertionFailure() << found.size() << " tensors";
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].dtype() != expected[i].dtype()) return testing::AssertionFailure() << "the dtype of tensor " << i;
    if (auto result = near(found[i], expected[i], tolerance); !result) return result << " in tensor " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace pullback::test
