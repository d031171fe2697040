// What the rest of the library tells `jit` while it traces a call.
#pragma once

#include <atomic>
#include <memory>
#include <pullback/detail/member.hpp>

#include "core/modes.hpp"

namespace pullback::optim {
class Optimizer;
}  // namespace pullback::optim

namespace pullback::detail {

class Tracing {
 public:
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

  /// Whether a node that has elements will have others in a replay, as a parameter will.
  virtual bool varies(const Node& node) const = 0;
  /// What stands for the value of a parameter or buffer.
  virtual const Tensor& value_in(const std::shared_ptr<Part>& cell) = 0;
  /// A row-major copy with no history, which an op has made.
  virtual Tensor copy_of(const Tensor& value) = 0;

  virtual void step(optim::Optimizer& optimizer, const Gradients& gradients) = 0;

  /// The function or layer that an `Activation` holds is about to be called.
  virtual void calls(const std::shared_ptr<Part>& stage) = 0;

  /// Ends the trace, before something that a replay could not repeat. The function will be called each time.
  [[noreturn]] virtual void give_up(std::string_view because) = 0;

 protected:
  Tracing() = default;
  ~Tracing() = default;
};

/// `because` follows "since it".
inline void give_up_any_trace(std::string_view because) {
  if (modes.tracing != nullptr) modes.tracing->give_up(because);
}

/// Rises whenever a module may have changed its parts, its mode, or what is frozen.
inline constinit std::atomic<std::uint64_t> module_changes{1};

/// Rises when `fit` starts and after each callback, where users change what a loss depends on. A trace from before
/// then is not replayed until the function has been traced again.
inline constinit std::atomic<std::uint64_t> callbacks_run{0};

}  // namespace pullback::detail
