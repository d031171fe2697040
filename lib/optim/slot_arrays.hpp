// The arrays that an update writes.
#pragma once

#include "core/recorder.hpp"
#include "optim/fused_update.hpp"
#include "optim/optimizer_state.hpp"

namespace pullback::detail {

/// Where the tensors of a built-in rule are. The parameter comes first, and the buffers follow.
class SlotTensors {
 public:
  static SlotTensors in_cells(const SlotState& slot) {
    SlotTensors tensors(*slot.cells[0]);
    for (const std::shared_ptr<Cell>& cell : std::span(slot.cells).subspan(1)) tensors.add(cell->value);
    return tensors;
  }

  /// For a slot as `update` is shown it.
  static SlotTensors as_shown(optim::Slot& slot) {
    SlotTensors tensors(cell_of(slot.parameter));
    for (Tensor& buffer : slot.buffers) tensors.add(buffer);
    return tensors;
  }

  std::size_t size() const { return size_; }
  Tensor& operator[](std::size_t i) const { return *places_[i]; }
  Cell& parameter() const { return *parameter_; }

 private:
  explicit SlotTensors(Cell& parameter) : parameter_(&parameter) { add(parameter.value); }
  void add(Tensor& place) { places_[size_++] = &place; }

  Cell* parameter_;
  std::size_t size_ = 0;
  std::array<Tensor*, most_next_values> places_{};
};

/// Where the next values of those tensors go: over the present ones, unless something else can see those.
class SlotArrays {
 public:
  explicit SlotArrays(const SlotTensors& tensors);

  std::size_t size() const { return tensors_.size(); }
  const Node& before(std::size_t i) const { return node_of(tensors_[i]); }
  void* after(std::size_t i) const { return node_of(replacements_[i].defined() ? replacements_[i] : tensors_[i]).data; }
  void commit();

 private:
  SlotTensors tensors_;
  std::array<Tensor, most_next_values> replacements_;
};

/// An update that has all the memory it needs, and has changed nothing yet. `gradient` must outlive it.
class PreparedUpdate {
 public:
  PreparedUpdate(const FusedUpdate& update, const SlotTensors& tensors, const Tensor& gradient);

  /// Threads share the elements of all the updates, so that they meet only once.
  static void apply_all(std::span<PreparedUpdate> updates);

 private:
  UpdateArrays arrays() const;

  FusedUpdate update_;
  const Node* gradient_;
  Tensor row_major_;  // A copy of a gradient that is not.
  SlotArrays next_;
};

[[gnu::always_inline]] inline SlotArrays::SlotArrays(const SlotTensors& tensors) : tensors_(tensors) {
  for (std::size_t i = 0; i < size(); ++i) {
    const Node& node = value_of(tensors[i], "step");
    if (is_overwritable(node, Consumers::used_up)) continue;
    replacements_[i] = uninitialised(node.shape, node.dtype, "step");
    node_of(replacements_[i]).label = retain(node.label);
    node_of(replacements_[i]).tracked = node.tracked;
  }
}

[[gnu::always_inline]] inline void SlotArrays::commit() {
  if (replacements_[0].defined()) {
    put(tensors_.parameter(), std::move(replacements_[0]));
  } else {
    ++before(0).label->version;
  }
  for (std::size_t i = 1; i < size(); ++i) {
    if (replacements_[i].defined()) tensors_[i] = std::move(replacements_[i]);
  }
}

}  // namespace pullback::detail
