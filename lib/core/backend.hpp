// What the library asks of a device. The optional component implements it.
#pragma once

#include <memory>
#include <pullback/device/handle.hpp>
#include <span>
#include <vector>

#include "core/node.hpp"

namespace pullback::detail {

/// Elements on a device. They never change, and may not have been computed yet.
class DeviceArray {
 public:
  virtual ~DeviceArray() = default;

  /// Waits for them, and copies them in row-major order.
  virtual void fetch(std::span<std::byte> bytes) const = 0;
};
using DeviceArrays = std::vector<std::shared_ptr<const DeviceArray>>;

class DeviceCode {
 public:
  virtual ~DeviceCode() = default;

  /// Returns before the device has finished. The arguments stay as they are.
  virtual DeviceArrays run(const DeviceArrays& arguments) const = 0;
};

/// What is known of a program, from which a backend may choose how to compile it.
struct CompileHints {
  double arithmetic = 0;    ///< Floating-point operations in one call or step.
  bool is_short = false;    ///< A GPU would spend much of that call starting its kernels.
  bool is_awaited = false;  ///< The host waits for each call before it makes the next.
};

/// A device with its options. With several devices, each holds the whole of every array.
class Backend {
 public:
  explicit Backend(const DeviceOptions& chosen) : options(chosen) {}
  virtual ~Backend() = default;

  virtual std::shared_ptr<const Backend> with(const DeviceOptions& other) const = 0;
  virtual std::string name() const = 0;
  /// Of each device.
  virtual std::int64_t memory_bytes() const = 0;

  virtual bool has_cudnn_attention() const { return false; }

  /// `elements` are in row-major order, and may change once it returns.
  virtual std::shared_ptr<const DeviceArray> send(const void* elements, DType dtype, const Shape& shape) const = 0;
  /// Whether its code can read the array.
  virtual bool holds(const DeviceArray& array) const = 0;
  virtual std::shared_ptr<const DeviceCode> compile(const std::string& stablehlo, const CompileHints& hints) const = 0;

  const DeviceOptions options;
};

}  // namespace pullback::detail
