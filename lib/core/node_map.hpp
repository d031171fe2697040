// A hash table from nodes to small numbers, on pooled memory.
#pragma once

#include <cstdint>
#include <pullback/detail/pool_allocator.hpp>

#include "core/node.hpp"

namespace pullback::detail {

class NodeMap {
 public:
  static constexpr std::uint32_t absent = UINT32_MAX;

  std::uint32_t find(const Node* node) const { return slots_.empty() ? absent : slots_[slot_of(node)].value; }

  /// The node must be absent.
  void insert(const Node* node, std::uint32_t value) {
    if (2 * ++count_ > slots_.size()) grow();
    slots_[slot_of(node)] = {node, value};
  }

  void renumber(std::span<const std::uint32_t> new_values) {
    for (Slot& slot : slots_) slot.value = slot.node == nullptr ? absent : new_values[slot.value];
  }

 private:
  struct Slot {
    const Node* node = nullptr;
    std::uint32_t value = absent;
  };

  /// Nodes that are neighbours in memory get neighbouring slots, so a walk over a large graph stays in cache. The step
  /// is longer than such a run, and odd, so that it visits every slot.
  std::size_t slot_of(const Node* node) const {
    constexpr std::size_t run = 64;
    const std::size_t mask = slots_.size() - 1, place = reinterpret_cast<std::uintptr_t>(node) / sizeof(Node);
    std::size_t slot = ((place / run * 0x9E3779B97F4A7C15U >> 32) + place) & mask;
    while (slots_[slot].node != nullptr && slots_[slot].node != node) slot = (slot + run + 1) & mask;
    return slot;
  }

  void grow() {
    const PoolVector<Slot> old = std::exchange(slots_, PoolVector<Slot>(slots_.empty() ? 16 : 4 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.node != nullptr) slots_[slot_of(slot.node)] = slot;
    }
  }

  PoolVector<Slot> slots_;
  std::size_t count_ = 0;
};

}  // namespace pullback::detail
