// The library's way into an optimizer.
#pragma once

#include <pullback/optim.hpp>

#include "core/cell.hpp"

namespace pullback::detail {

struct OptimizerAccess {
  static std::vector<optim::Slot>& slots(optim::Optimizer& optimizer) { return optimizer.slots_; }
  static std::int64_t& epochs(optim::Optimizer& optimizer) { return optimizer.epochs_; }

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
  }
};

/// Each one's own name, or "unnamed". Those that were made after another of that name get "#2", "#3" and so on, so the
/// result does not depend on the order of the list.
std::vector<std::string> distinct_names(const Parameters& parameters);

}  // namespace pullback::detail
