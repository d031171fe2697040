// The arrays that an update writes.
#pragma once

#include "core/cell.hpp"
#include "core/recorder.hpp"
#include "optim/fused_update.hpp"

namespace pullback::detail {

/// Array 0 is the parameter, and the buffers follow.
inline const Tensor& array_of(const optim::Slot& slot, std::size_t i) {
  return i == 0 ? Access::value(slot.parameter) : slot.buffers[i - 1];
}

inline bool is_overwritable(const Node& node) {
  // A graph that was kept must be able to tell that the parameter has left it behind.
  const bool is_under_graph = node.has(trait::under_kept_graph) && node.consumers() > 0;
  return is_sole_holder(node) && !node.literal && !is_under_graph && node.layout == Layout::contiguous;
}

/// Where the next values of a slot's arrays go: over the present ones, unless something else can see those.
class SlotArrays {
 public:
  explicit SlotArrays(optim::Slot& slot);

  void* after(std::size_t i) const {
    return node_of(replacements_[i].defined() ? replacements_[i] : array_of(slot_, i)).data;
  }
  void commit();

 private:
  optim::Slot& slot_;
  std::array<Tensor, most_updated> replacements_;
};

/// An update that has all the memory it needs, and has changed nothing yet. `gradient` must outlive it.
class PreparedUpdate {
 public:
  PreparedUpdate(const FusedUpdate& update, optim::Slot& slot, const Tensor& gradient);
  void apply();

 private:
  FusedUpdate update_;
  optim::Slot& slot_;
  const Node* gradient_;
  Tensor row_major_;  // A copy of a gradient that is not.
  SlotArrays next_;
};

[[gnu::always_inline]] inline SlotArrays::SlotArrays(optim::Slot& slot) : slot_(slot) {
  for (std::size_t i = 0; i <= slot.buffers.size(); ++i) {
    const Node& node = value_of(array_of(slot, i), "step");
    if (is_overwritable(node)) continue;
    replacements_[i] = uninitialised(node.shape, node.dtype, "step");
    node_of(replacements_[i]).label = retain(node.label);
    node_of(replacements_[i]).tracked = node.tracked;
  }
}

[[gnu::always_inline]] inline void SlotArrays::commit() {
  replacements_[0].defined() ? put(cell_of(slot_.parameter), std::move(replacements_[0]))
                             : static_cast<void>(++node_of(array_of(slot_, 0)).label->version);
  for (std::size_t i = 0; i < slot_.buffers.size(); ++i) {
    if (replacements_[i + 1].defined()) slot_.buffers[i] = std::move(replacements_[i + 1]);
  }
}

}  // namespace pullback::detail
