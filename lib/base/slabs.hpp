// Small blocks, cut from slabs and handed out in the order of their addresses.
//
// A list of free blocks is in the order that they were freed, which a branching graph shuffles further on every step.
// Once the graph outgrows the caches, each node is then a miss. In address order, the processor fetches ahead.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>

namespace pullback::kernels {

/// The slabs of one size of block that have any free. It asks for no memory and takes no lock itself.
class Slabs {
 public:
  static constexpr std::size_t slab_bytes = std::size_t{64} << 10;  ///< And their alignment.

  bool has_free() const { return first_ != nullptr; }

  void add(void* memory, std::size_t block_bytes) {
    Slab& slab = *new (memory) Slab;
    for (std::size_t at = sizeof(Slab); at + block_bytes <= slab_bytes; at += block_bytes) slab.set_free(at);
    slab.capacity = slab.free_count;
    enter(slab);
  }

  /// Passes `receive` the free blocks of one slab, the highest first, until it returns false.
  void take(auto receive) {
    Slab& slab = *first_;
    bool wants_more = true;
    for (std::size_t word = slab.is_free.size(); word-- > 0;) {
      while (wants_more && slab.is_free[word] != 0) {
        const auto bit = static_cast<std::size_t>(63 - std::countl_zero(slab.is_free[word]));
        slab.is_free[word] ^= std::uint64_t{1} << bit;
        --slab.free_count;
        wants_more = receive(reinterpret_cast<std::byte*>(&slab) + (64 * word + bit) * unit);
      }
    }
    if (slab.free_count == 0) leave(slab);
  }

  /// Returns the block's slab if all of that is now free, and then forgets it.
  void* give(void* block) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(block) % slab_bytes;
    Slab& slab = *reinterpret_cast<Slab*>(static_cast<std::byte*>(block) - offset);
    if (slab.free_count == 0) enter(slab);
    slab.set_free(offset);
    if (slab.free_count < slab.capacity) return nullptr;
    leave(slab);
    return &slab;
  }

 private:
  static constexpr std::size_t unit = 64;

  /// The head of a slab.
  struct alignas(256) Slab {
    void set_free(std::size_t offset) {
      is_free[offset / unit / 64] |= std::uint64_t{1} << (offset / unit % 64);
      ++free_count;
    }

    Slab* previous = nullptr;
    Slab* next = nullptr;
    std::size_t free_count = 0, capacity = 0;
    std::array<std::uint64_t, slab_bytes / unit / 64> is_free{};  ///< A bit for each place where a block may start.
  };

  void enter(Slab& slab) {
    slab.previous = nullptr;
    slab.next = first_;
    if (first_ != nullptr) first_->previous = &slab;
    first_ = &slab;
  }

  void leave(const Slab& slab) {
    (slab.previous != nullptr ? slab.previous->next : first_) = slab.next;
    if (slab.next != nullptr) slab.next->previous = slab.previous;
  }

  Slab* first_ = nullptr;
};

}  // namespace pullback::kernels
