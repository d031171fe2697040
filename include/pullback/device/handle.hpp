/// @file
/// @ingroup topic_device
/// The choice of a device, as the options of `jit` and `fit` hold it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace pullback {

// GCC takes `Precision::bf16` to hide the dtype of that name.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
/// How a device multiplies `f32` matrices and convolves. Weights, sums and all other ops stay in `f32`.
enum class Precision : std::uint8_t {
  full,  ///< All 24 bits of each operand.
  tf32,  ///< Operands may be rounded to 11 bits, as a GPU's matrix units do.
  bf16,  ///< Operands and results are rounded to 8 bits.
};
#pragma GCC diagnostic pop

/// Options of a `Device`.
struct DeviceOptions {
  Precision precision = Precision::full;  ///< How exactly `f32` products and convolutions are computed.
  bool repeatable = true;  ///< The same run gives the same bits. Without it, a GPU may choose faster kernels.
  int count = 1;           ///< How many of the machine's devices share each batch of `fit`.
};

namespace detail {
class Backend;
}  // namespace detail

/// A GPU, or anything else that has a PJRT plugin, for the option `.device` of `jit` and `fit`. Copies share it.
///
/// `find`, `load` and `check` are in the optional component `pullback::device`.
class Device {
 public:
  /// No device, so that work stays in the library's own CPU kernels.
  Device() = default;
  /// @private
  explicit Device(std::shared_ptr<const detail::Backend> backend) : backend_(std::move(backend)) {}

  /// Loads the installed plugin for "cuda", "rocm" or "cpu". If there is none, or it finds no hardware, the error says
  /// what to install.
  static Device find(const std::string& kind);

  /// Loads the PJRT plugin in this file. Throws if it is none, or if its version cannot be used.
  static Device load(const std::string& path);

  /// The same hardware with other options. Throws if the machine has fewer than `options.count` devices.
  [[nodiscard]] Device with(const DeviceOptions& options) const;

  /// The name of the hardware, such as "NVIDIA H100 80GB HBM3".
  std::string name() const;

  /// Runs each family of ops and its gradients here, at ordinary and special values, and throws unless they agree with
  /// the CPU. A short form of this runs when a plugin is loaded.
  void check() const;

  /// Whether it is a device at all.
  explicit operator bool() const { return backend_ != nullptr; }

  /// @private
  const std::shared_ptr<const detail::Backend>& backend() const { return backend_; }

 private:
  std::shared_ptr<const detail::Backend> backend_;
};

}  // namespace pullback
