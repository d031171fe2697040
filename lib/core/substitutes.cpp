#include "core/substitutes.hpp"

#include "core/cell.hpp"

namespace pullback::detail {

Substitutes::~Substitutes() {
  for (const auto& entry : entries_) entry.first->substitutes.count.fetch_sub(1, std::memory_order_relaxed);
}

bool Substitutes::add(const std::shared_ptr<Part>& cell, const Tensor& value) {
  const auto [entry, is_new] = entries_.try_emplace(static_cast<const Cell*>(cell.get()), Entry{cell, value});
  if (is_new) entry->first->substitutes.count.fetch_add(1, std::memory_order_relaxed);
  return Access::node(entry->second.value) == Access::node(value);
}

Substitutes* Substitutes::holder_of(const Cell& cell) {
  if (!cell.may_have_substitute()) return nullptr;
  Substitutes* holder = modes.substitutes;
  while (holder != nullptr && !holder->entries_.contains(&cell)) holder = holder->outer_;
  return holder;
}

Tensor* Substitutes::find(const Cell& cell) {
  Substitutes* const holder = holder_of(cell);
  return holder != nullptr ? &holder->entries_.at(&cell).value : nullptr;
}

// A trace that began after the call did would make the assignment only once, and so refuses it as it does any other.
bool Substitutes::assign(const Cell& cell, const Tensor& value) {
  Substitutes* const holder = holder_of(cell);
  if (holder == nullptr) return false;
  if (modes.saved_state != nullptr && modes.saved_state != holder->made_under_)
    modes.saved_state->check(static_cast<const Part*>(&cell), StateKind::buffer);
  holder->entries_.at(&cell).value = value.detach();
  return true;
}

const Tensor& Cell::substitute_or_value() const {
  const Tensor* const substitute = Substitutes::find(*this);
  return substitute != nullptr ? *substitute : value;
}

}  // namespace pullback::detail
