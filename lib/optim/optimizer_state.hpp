// What an optimizer holds: cells and a count for each parameter, and settings.
#pragma once

#include <pullback/optim.hpp>
#include <unordered_map>

#include "core/cell.hpp"
#include "core/setting.hpp"

namespace pullback::detail {

/// Its tensors are in cells. The `buffers` of the slot itself are filled only while a rule's `update` is shown it.
struct SlotState : optim::Slot {
  PoolVector<std::shared_ptr<Cell>> cells;  ///< The parameter's, and then one for each buffer.
};

using Slots = std::vector<std::shared_ptr<SlotState>>;

inline std::shared_ptr<std::int64_t> step_count_of(const std::shared_ptr<SlotState>& slot) {
  return {slot, &slot->steps};
}

/// Makes a transaction undo the slot's next updates.
inline void note_slot(Transaction& transaction, const std::shared_ptr<SlotState>& slot) {
  for (const std::shared_ptr<Cell>& cell : slot->cells) transaction.note(cell);
  transaction.note(step_count_of(slot));
}

struct OptimizerState {
  double rate_of(const optim::Slot& slot) const {
    if (!slot.group_lr) return lr.declared();
    return slot.reference_lr == 0 ? *slot.group_lr : lr.declared() * (*slot.group_lr / slot.reference_lr);
  }

  bool has(std::uint64_t identity) const { return slot_of.contains(identity); }

  /// Null if the optimizer does not have the parameter.
  SlotState* find(const Parameter& parameter) const {
    const auto found = slot_of.find(identity_of(parameter));
    return found == slot_of.end() ? nullptr : slots.read()[found->second].get();
  }

  optim::Optimizer* owner;  ///< It follows a move.
  std::vector<std::string> buffer_names;
  Setting<Slots> slots{"an optimizer's state"};
  std::unordered_map<std::uint64_t, std::size_t> slot_of{};  ///< By the parameter's identity.
  Setting<double> lr{"an optimizer's rate"};
  Setting<double> peak_lr{"an optimizer's rate"};
  /// Those that `fit` has begun, so that the next call shuffles in another way.
  Setting<std::int64_t> epochs{"an optimizer's state"};
  std::uint64_t serial = 0;  ///< It must be renewed with any change to the list of slots, or to a slot's settings.
  optim::Slot rows{};        ///< Some rows of a slot, while they are updated.
};

}  // namespace pullback::detail
