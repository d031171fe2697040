// A step that updates every parameter or none.
//
// The built-in rules write in place, which cannot be undone. So all their updates get their memory first, and then
// nothing is left that can throw. Any other rule runs while the old values are held, and those are put back if it
// throws.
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

struct PreparedRows {
  optim::Slot& slot;
  SlotRows rows;
  SlotArrays arrays{slot};
};

}  // namespace

SlotRows OptimizerAccess::updated_rows(optim::Optimizer& optimizer, const optim::Slot& slot,
                                       const GradientTable::Entry& entry) {
  const auto by_rows = entry.rows.defined() ? GradientTable::with_distinct_rows(entry) : with_nonzero_rows(entry);
  SlotRows part(slot, by_rows.rows);
  optim::Slot& scratch = optimizer.rows_;
  const Parameter own = scratch.parameter.defined() ? scratch.parameter : parameter(part.values[0]);
  scratch = slot;
  scratch.parameter = own;
  put(cell_of(own), leaf(std::exchange(part.values[0], {}), retain(node_of(Access::value(own)).label), true));
  std::ranges::move(std::span(part.values).subspan(1), scratch.buffers.begin());
  optimizer.update(scratch, by_rows.gradient);
  part.values[0] = own;
  std::ranges::move(scratch.buffers, part.values.begin() + 1);
  return part;
}

void OptimizerAccess::apply(optim::Optimizer& optimizer, const Updates& updates) {
  const bool is_built_in = is_fused(optimizer);
  PoolVector<PreparedUpdate> prepared;
  PoolVector<PreparedRows> prepared_rows;
  PoolVector<Tensor> dense_gradients;
  PoolVector<std::pair<optim::Slot*, std::vector<Tensor>>> old_buffers;
  std::optional<Transaction> custom_updates;
  if (is_built_in) {
    prepared.reserve(updates.size());
  } else {
    custom_updates.emplace();
  }

  std::size_t counted = 0;
  try {
    for (const auto& [slot, entry] : updates) {
      slot->lr = rate_of(optimizer, *slot);
      const bool by_rows = optimizer.takes_rows(*slot, entry->rows.defined());
      ++slot->steps;
      ++counted;
      if (by_rows) {
        prepared_rows.push_back({*slot, updated_rows(optimizer, *slot, *entry)});
        continue;
      }
      const Tensor& gradient =
          entry->rows.defined() ? dense_gradients.emplace_back(GradientTable::dense(*entry)) : entry->gradient;
      if (is_built_in) {
        prepared.emplace_back(optimizer.fused(*slot), *slot, gradient);
        continue;
      }
      custom_updates->note(std::static_pointer_cast<Cell>(Access::member(slot->parameter).part()));
      old_buffers.emplace_back(slot, slot->buffers);
      optimizer.update(*slot, gradient);
    }
  } catch (...) {
    for (std::size_t i = 0; i < counted; ++i) --updates[i].first->steps;
    for (auto& [slot, buffers] : old_buffers) slot->buffers = std::move(buffers);
    throw;
  }
  if (custom_updates) custom_updates->commit();
  for (PreparedUpdate& update : prepared) update.apply();
  for (PreparedRows& update : prepared_rows) update.rows.write_to(update.slot, update.arrays);
}

}  // namespace pullback::detail
