// The library's way into an optimizer.
#pragma once

#include "autodiff/gradient_table.hpp"
#include "optim/fused_update.hpp"
#include "optim/optimizer_state.hpp"
#include "optim/slot_rows.hpp"

namespace pullback::detail {

/// One slot's part in a step.
struct SlotUpdate {
  const std::shared_ptr<SlotState>& slot;
  const GradientTable::Entry& entry;
};

using SlotUpdates = PoolVector<SlotUpdate>;

/// The slots that a step updates. Throws if the step must be refused.
SlotUpdates slot_updates(const OptimizerState& state, const Gradients& gradients);

/// Makes them all or, if it throws, none.
void take_step(OptimizerState& state, const SlotUpdates& updates);

/// Adds the step to the program that is being recorded.
void record_step(OptimizerState& state, const Gradients& gradients);

struct OptimizerAccess {
  static OptimizerState& state(const optim::Optimizer& optimizer) {
    if (optimizer.state_ == nullptr) refuse_moved_from();
    return *optimizer.state_;
  }
  [[noreturn]] static void refuse_moved_from();

  static void update(optim::Optimizer& optimizer, optim::Slot& slot, const Tensor& gradient) {
    optimizer.update(slot, gradient);
  }

  static FusedUpdate fused(const optim::Optimizer& optimizer, const optim::Slot& slot) { return optimizer.fused(slot); }

  /// Whether a step changes only some rows.
  static bool takes_rows(const optim::Optimizer& optimizer, const optim::Slot& slot, bool is_held_as_rows) {
    return optimizer.takes_rows(slot, is_held_as_rows);
  }

  /// Forgets all parameters but the first `count`.
  static void truncate(optim::Optimizer& optimizer, std::size_t count);
};

/// Whether each of its dense updates is a `FusedUpdate`. A class that is derived from a built-in one may do more.
bool is_fused(const optim::Optimizer& optimizer);

/// Whether its step runs no code of the user's. On a device each of these is fused, over whole arrays.
inline bool is_built_in(const optim::Optimizer& optimizer) {
  return is_fused(optimizer) || typeid(optimizer) == typeid(optim::SparseAdam);
}

/// Zeros like it, which take no memory until the parameter is first updated.
Tensor first_buffer_for(const Parameter& parameter);

/// Each one's own name, or "unnamed". Those that were made after another of that name get "#2", "#3" and so on, so the
/// result does not depend on the order of the list.
std::vector<std::string> distinct_names(const Parameters& parameters);

}  // namespace pullback::detail
