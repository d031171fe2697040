#include "core/cell.hpp"

#include "core/failure.hpp"
#include "core/recorder.hpp"

namespace pullback::detail {

std::uint64_t new_serial() {
  static constinit std::atomic<std::uint64_t> next{1};
  return next.fetch_add(1, std::memory_order_relaxed);
}

void put(Cell& cell, Tensor value) noexcept {
  Node& old = *Access::node(cell.value);
  if (is_parameter(old.identity())) {
    ++old.label->version;
    if (old.tracked != Access::node(value)->tracked || old.dtype != Access::node(value)->dtype) ++module_changes;
    // Only what outlives the cell's own hold on it can be misused.
    if (old.counts.load(std::memory_order_relaxed) != Node::one_holder) {
      old.misused_in = 0;
      old.traits.store(old.traits.load(std::memory_order_relaxed) | trait::spent, std::memory_order_relaxed);
    }
    Access::node(value)->remove(trait::spent);
  }
  cell.value = std::move(value);
}

void write(const std::shared_ptr<Part>& cell, Tensor value) {
  if (Substitutes::find(static_cast<const Cell&>(*cell)) != nullptr)
    fail("functional_call", "the module assigns to a parameter, or freezes one, while another tensor stands in for it");
  if (modes.transaction != nullptr) modes.transaction->note(std::static_pointer_cast<Cell>(cell));
  if (modes.recorder != nullptr) modes.recorder->assigning(std::static_pointer_cast<Cell>(cell));
  put(static_cast<Cell&>(*cell), std::move(value));
}

void UndoLog::undo() noexcept {
  const ModeGuard unchecked(modes.saved_state, nullptr);
  const ModeGuard unfollowed(modes.streams, nullptr);
  for (; !cells_.empty(); cells_.pop_back()) put(*cells_.back().first, std::move(cells_.back().second));
  for (; !generators_.empty(); generators_.pop_back()) *generators_.back().first = generators_.back().second;
  for (; !counts_.empty(); counts_.pop_back()) *counts_.back().first = counts_.back().second;
}

void UndoLog::forget() noexcept {
  cells_.clear();
  generators_.clear();
  counts_.clear();
}

void Transaction::note(const std::shared_ptr<Cell>& cell) {
  const std::lock_guard lock(mutex_);
  if (serial_ == 0) serial_ = new_serial();
  if (cell->noted_by == serial_) return;
  if (outer_ != nullptr) outer_->note(cell);
  log_.note(cell);
  cell->noted_by = serial_;
}

void Transaction::note(const std::shared_ptr<Rng>& rng) {
  const std::lock_guard lock(mutex_);
  if (outer_ != nullptr) outer_->note(rng);
  log_.note(rng);
}

void Transaction::note(const std::shared_ptr<std::int64_t>& count) {
  const std::lock_guard lock(mutex_);
  if (outer_ != nullptr) outer_->note(count);
  log_.note(count);
}

void Transaction::note(const std::vector<Rng*>& generators) {
  for (Rng* generator : generators) log_.note(std::shared_ptr<Rng>(std::shared_ptr<Rng>(), generator));
}

}  // namespace pullback::detail
