// A step that updates every parameter or none.
//
// The built-in rules write in place, which cannot be undone. So all their updates get their memory first, and then
// nothing is left that can throw. Any other rule runs in a transaction.
#include <pullback/creation.hpp>
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/reductions.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/leaf.hpp"
#include "optim/access.hpp"
#include "optim/slot_arrays.hpp"

namespace pullback::detail {
namespace {

GradientTable::Entry with_nonzero_rows(const GradientTable::Entry& entry) {
  const std::int64_t extent = entry.gradient.shape()[0];
  const Tensor flags =
      reshape(entry.gradient != 0, {extent, entry.gradient.size() / std::max<std::int64_t>(extent, 1)});
  const auto counts = sum(flags, 1).to_vector<std::int64_t>();
  std::vector<std::int64_t> rows;
  for (std::size_t row = 0; row < counts.size(); ++row) {
    if (counts[row] > 0) rows.push_back(static_cast<std::int64_t>(row));
  }
  const Tensor indices = tensor(rows);
  return {entry.identity, take(entry.gradient, indices, 0), false, indices, extent, true};
}

/// The next values of some rows of a slot, which itself stays as it is.
SlotRows updated_rows(OptimizerState& state, const SlotState& slot, const GradientTable::Entry& entry) {
  const auto by_rows = entry.rows.defined() ? GradientTable::with_distinct_rows(entry) : with_nonzero_rows(entry);
  SlotRows part(slot, by_rows.rows);
  optim::Slot& scratch = state.rows;
  const Parameter own = scratch.parameter.defined() ? scratch.parameter : parameter(part.values[0]);
  scratch = slot;
  scratch.parameter = own;
  put(cell_of(own), leaf(std::exchange(part.values[0], {}), retain(node_of(Access::value(own)).label), true));
  std::ranges::move(std::span(part.values).subspan(1), std::back_inserter(scratch.buffers));
  OptimizerAccess::update(*state.owner, scratch, by_rows.gradient);
  part.values[0] = own;
  std::ranges::move(scratch.buffers, part.values.begin() + 1);
  return part;
}

struct PreparedRows {
  SlotRows rows;
  SlotArrays arrays;
};

/// Shows a rule the slot with its buffers, and keeps what it makes of them.
void update_by_own_rule(optim::Optimizer& optimizer, SlotState& slot, const Tensor& gradient) {
  struct Shown {
    std::vector<Tensor>& buffers;
    ~Shown() { buffers.clear(); }
  } shown{slot.buffers};
  const std::span cells = std::span(slot.cells).subspan(1);
  for (const std::shared_ptr<Cell>& cell : cells) slot.buffers.push_back(cell->value);
  OptimizerAccess::update(optimizer, slot, gradient);
  if (slot.buffers.size() != cells.size() || !std::ranges::all_of(slot.buffers, &Tensor::defined))
    fail("step", "update must leave one tensor in slot.buffers for each of the ", cells.size(),
         " names that it declared");
  for (std::size_t i = 0; i < cells.size(); ++i) put(*cells[i], std::move(slot.buffers[i]));
}

}  // namespace

void take_step(OptimizerState& state, const SlotUpdates& updates) {
  optim::Optimizer& optimizer = *state.owner;
  const bool writes_in_place = is_fused(optimizer);
  PoolVector<PreparedUpdate> prepared;
  PoolVector<PreparedRows> prepared_rows;
  PoolVector<Tensor> dense_gradients;
  std::optional<Transaction> transaction;
  if (writes_in_place) {
    prepared.reserve(updates.size());
  } else {
    transaction.emplace();
  }

  for (const auto& [slot, entry] : updates) {
    slot->lr = state.rate_of(*slot);
    const bool by_rows = OptimizerAccess::takes_rows(optimizer, *slot, entry.rows.defined());
    if (!by_rows && !writes_in_place) note_slot(*transaction, slot);
    const ModeGuard under_way(slot->steps, slot->steps + 1);
    if (by_rows) {
      prepared_rows.push_back({updated_rows(state, *slot, entry), SlotArrays(SlotTensors::in_cells(*slot))});
      continue;
    }
    const Tensor& gradient =
        entry.rows.defined() ? dense_gradients.emplace_back(GradientTable::dense(entry)) : entry.gradient;
    if (writes_in_place) {
      prepared.emplace_back(OptimizerAccess::fused(optimizer, *slot), SlotTensors::in_cells(*slot), gradient);
    } else {
      update_by_own_rule(optimizer, *slot, gradient);
    }
  }

  if (transaction) transaction->commit();
  PreparedUpdate::apply_all(prepared);
  for (PreparedRows& update : prepared_rows) update.rows.write_to(update.arrays);
  for (const SlotUpdate& update : updates) ++update.slot->steps;
}

}  // namespace pullback::detail
