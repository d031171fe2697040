// The library's way into an optimizer.
#pragma once

#include <pullback/optim.hpp>

#include "autodiff/gradient_table.hpp"
#include "core/cell.hpp"
#include "optim/fused_update.hpp"
#include "optim/slot_rows.hpp"

namespace pullback::detail {

struct OptimizerAccess {
  static std::vector<optim::Slot>& slots(optim::Optimizer& optimizer) { return optimizer.slots_; }
  static std::int64_t& epochs(optim::Optimizer& optimizer) { return optimizer.epochs_; }

  static std::uint64_t serial(const optim::Optimizer& optimizer) { return optimizer.serial_; }

  /// Follows any change to a slot's settings, so that no trace with the old ones is used again.
  static void note_new_settings(optim::Optimizer& optimizer) { optimizer.serial_ = new_serial(); }

  /// The slots that a step updates, with their gradients. Throws if the step must be refused.
  using Updates = PoolVector<std::pair<optim::Slot*, const GradientTable::Entry*>>;
  static Updates updates(optim::Optimizer& optimizer, const Gradients& gradients);

  /// Makes them all or, if it throws, none.
  static void apply(optim::Optimizer& optimizer, const Updates& updates);

  /// The next values of some rows of a slot, which itself stays as it is.
  static SlotRows updated_rows(optim::Optimizer& optimizer, const optim::Slot& slot, const GradientTable::Entry& entry);

  static double rate_of(const optim::Optimizer& optimizer, const optim::Slot& slot) {
    if (!slot.group_lr) return optimizer.lr_;
    return slot.reference_lr == 0 ? *slot.group_lr : optimizer.lr_ * (*slot.group_lr / slot.reference_lr);
  }

  /// Whether each of its dense updates is a `FusedUpdate`. A class that is derived from a built-in one may do more.
  static bool is_fused(const optim::Optimizer& optimizer);

  /// On a device `SparseAdam` is too, over whole arrays.
  static bool is_fused_on_device(const optim::Optimizer& optimizer) {
    return is_fused(optimizer) || typeid(optimizer) == typeid(optim::SparseAdam);
  }

  /// The update that the slot will have in this many steps.
  static FusedUpdate fused_in(const optim::Optimizer& optimizer, optim::Slot& slot, std::int64_t steps) {
    slot.lr = rate_of(optimizer, slot);
    const ModeGuard ahead(slot.steps, slot.steps + steps);
    return optimizer.fused(slot);
  }

  /// Whether a step changes only the rows of a gradient that is held as rows.
  static bool updates_rows(const optim::Optimizer& optimizer, const optim::Slot& slot) {
    return optimizer.takes_rows(slot, true);
  }

  static bool has(const optim::Optimizer& optimizer, std::uint64_t identity) {
    return optimizer.slot_of_.contains(identity);
  }

  /// Null if the optimizer does not have the parameter.
  static optim::Slot* slot_of(optim::Optimizer& optimizer, const Parameter& parameter) {
    const auto found = optimizer.slot_of_.find(identity_of(parameter));
    return found == optimizer.slot_of_.end() ? nullptr : &optimizer.slots_[found->second];
  }

  /// Forgets all parameters but the first `count`.
  static void truncate(optim::Optimizer& optimizer, std::size_t count) {
    std::erase_if(optimizer.slot_of_, [&](const auto& entry) { return entry.second >= count; });
    optimizer.parameters_.resize(count);
    optimizer.slots_.resize(count);
    optimizer.serial_ = new_serial();
  }
};

/// Zeros like it, which take no memory until the parameter is first updated.
Tensor first_buffer_for(const Parameter& parameter);

/// Each one's own name, or "unnamed". Those that were made after another of that name get "#2", "#3" and so on, so the
/// result does not depend on the order of the list.
std::vector<std::string> distinct_names(const Parameters& parameters);

}  // namespace pullback::detail
