// Recycles 64-byte-aligned blocks, so that a warm training step never calls the system allocator.
//
// Each thread caches small blocks, and a few of middling size, without a lock. Large blocks, and what a thread has no
// room for, go to a shared depot.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <pullback/detail/pool_allocator.hpp>

namespace pullback::kernels {

inline constexpr std::size_t block_alignment = 64;

/// Sizes round up to a class: each multiple of 64 up to 512 bytes, then four classes to a doubling.
constexpr std::size_t size_class(std::size_t bytes) {
  const std::size_t units = (bytes + block_alignment - 1) / block_alignment;
  if (units <= 8) return units == 0 ? 1 : units;
  const std::size_t shift = static_cast<std::size_t>(std::bit_width(units - 1)) - 3;
  return 4 * shift + ((units - 1) >> shift) + 1;
}

inline constexpr std::size_t thread_cached_classes = size_class(std::size_t{80} << 10) + 1;

/// Asks for the cache line at an address, which need not be valid.
inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // Or GCC removes a loop that does nothing else.
}

struct FreeBlock {
  FreeBlock* next;
};

struct FreeList {
  FreeBlock* head = nullptr;
  std::size_t room = 0;  ///< How many more blocks the list accepts. 0 until the thread first uses the depot.
};

using FreeLists = std::array<FreeList, thread_cached_classes>;

#ifdef _WIN32
// MinGW frees a thread's variables before it runs their destructors, so here the lists lie outside them.
inline constinit FreeLists lists_with_no_room{};
inline constinit thread_local FreeLists* thread_cache = &lists_with_no_room;
inline FreeLists& own_lists() { return *thread_cache; }
#else
inline constinit thread_local FreeLists thread_cache{};
inline FreeLists& own_lists() { return thread_cache; }
#endif

void* allocate_from_depot(std::size_t size_class);
void return_to_depot(void* block, std::size_t size_class) noexcept;

inline void* allocate_block(std::size_t size_class) {
  if (size_class < thread_cached_classes) {
    FreeList& list = own_lists()[size_class];
    if (FreeBlock* block = list.head) {
      list.head = block->next;
      ++list.room;
      return block;
    }
  }
  return allocate_from_depot(size_class);
}

/// Any thread may free any block.
inline void free_block(void* block, std::size_t size_class) noexcept {
  if (size_class < thread_cached_classes && own_lists()[size_class].room > 0) {
    FreeList& list = own_lists()[size_class];
    list.head = new (block) FreeBlock{list.head};
    --list.room;
    return;
  }
  return_to_depot(block, size_class);
}

/// Gives a block of the larger class that starts with the first `used_bytes` of this one, which it frees. A large one's
/// pages are moved, and not copied.
void* grow_block(void* block, std::size_t size_class, std::size_t larger_class, std::size_t used_bytes);

struct PoolUsage {
  std::size_t reserved_bytes = 0;  ///< Obtained from the system and not given back.
  std::size_t peak_bytes = 0;      ///< The most that was ever reserved.
  std::size_t system_allocations = 0;
  std::size_t depot_takes = 0;  ///< Each is under the lock that all threads share.
};

PoolUsage pool_usage();

/// Gives the depot and this thread's cache back to the system, and restarts the peak from what is left.
void trim_pool();

/// An uninitialised array that lives for one scope.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : size_class_(size_class(static_cast<std::size_t>(count) * sizeof(T))),
        data_(count == 0 ? nullptr : static_cast<T*>(allocate_block(size_class_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) free_block(data_, size_class_);
  }

  T* data() const { return data_; }
  T& operator[](std::int64_t index) const { return data_[index]; }

 private:
  std::size_t size_class_;
  T* data_;
};

}  // namespace pullback::kernels
