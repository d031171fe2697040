// A request tries three places in turn: the thread's free list for its size class, the thread's few recent blocks of
// middling size, and the depot, which all threads share under one lock. The depot cuts the smallest classes from slabs,
// maps the largest directly, and gets the rest from `operator new`. Before it asks the system for more, it gives back
// idle blocks until what it holds is not far above the most that was ever in use.
#include "base/memory_pool.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <optional>
#include <pullback/error.hpp>
#include <pullback/runtime.hpp>
#include <ranges>
#include <string>
#include <utility>

#include "base/slabs.hpp"
#include "base/static_mutex.hpp"
#include "base/system.hpp"

namespace pullback::kernels {
namespace {

// AddressSanitizer can only see a stale pointer if its block really is freed.
#ifdef PULLBACK_SANITIZE_ADDRESS
constexpr bool recycle = false;
#else
constexpr bool recycle = true;
#endif

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t thread_bytes_per_class = 2 * mebibyte;
constexpr std::size_t most_idle_bytes = 1024 * mebibyte;
constexpr std::size_t huge_page = 2 * mebibyte;
constexpr std::size_t class_count = size_class(std::size_t{1} << 46) + 1;

// No size has class 0, so the depot keeps whole slabs under it.
constexpr std::size_t slab_class = 0, largest_small_class = 8;

static_assert(Slabs::slab_bytes % os::page_multiple == 0);

constexpr bool is_cut_from_slabs(std::size_t size_class) { return recycle && size_class <= largest_small_class; }

constexpr std::size_t class_bytes(std::size_t size_class) {
  if (size_class == slab_class) return Slabs::slab_bytes;
  if (size_class <= largest_small_class) return size_class * block_alignment;
  const std::size_t shift = (size_class - 5) / 4;
  return ((size_class - 4 * shift) << shift) * block_alignment;
}

// Large blocks are mapped directly, on a huge-page boundary: products and long streams then miss the TLB far less.
void* map_large(std::size_t bytes, bool in_huge_pages = true) {
  void* const block = os::map_aligned_pages(bytes, huge_page);
  if (block != nullptr && in_huge_pages) os::prefer_huge_pages(block, bytes);
  return block;
}

constexpr bool is_mapped(std::size_t bytes) { return recycle && bytes >= huge_page; }

class Depot {
 public:
  void* take(std::size_t size_class) {
    if (size_class >= class_count) throw Error("out of memory: a tensor of more than 64 TiB was asked for");
    const std::lock_guard lock(mutex_);
    ++usage_.depot_takes;
    if (!is_cut_from_slabs(size_class)) return take_whole(size_class);
    Slabs& slabs = slabs_[size_class];
    if (!slabs.has_free()) slabs.add(take_whole(slab_class), class_bytes(size_class));
    // The thread's cache gets all but the last, and will give them back in reverse.
    void* last = nullptr;
    slabs.take([&](void* block) {
      if (last != nullptr) free_block(last, size_class);
      last = block;
      return own_lists()[size_class].room > 0;
    });
    return last;
  }

  void give(void* block, std::size_t size_class) {
    const std::lock_guard lock(mutex_);
    if (!is_cut_from_slabs(size_class)) return keep(block, size_class);
    // More go under the same lock, since a large graph frees millions.
    for (int moved = 0;; block = allocate_block(size_class)) {
      if (void* slab = slabs_[size_class].give(block)) keep(slab, slab_class);
      if (++moved > 256 || own_lists()[size_class].head == nullptr) return;
    }
  }

  bool has_idle(std::size_t size_class) {
    const std::lock_guard lock(mutex_);
    return size_class < class_count && idle_[size_class] != nullptr;
  }

  /// For a block that is no longer mapped.
  void forget(std::size_t size_class) {
    const std::lock_guard lock(mutex_);
    usage_.reserved_bytes -= class_bytes(size_class);
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
    most_in_use_ = usage_.peak_bytes = usage_.reserved_bytes;
  }

  /// Around a fork, so that the child does not inherit a lock that another thread holds.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

  PoolUsage usage() {
    const std::lock_guard lock(mutex_);
    return usage_;
  }

 private:
  void* take_whole(std::size_t size_class) {
    const std::size_t bytes = class_bytes(size_class);
    most_in_use_ = std::max(most_in_use_, usage_.reserved_bytes - idle_bytes_ + bytes);
    last_taken_[size_class] = ++takes_;
    if (idle_[size_class] != nullptr) return pop(size_class);

    // Shapes that keep changing leave blocks that nothing asks for again. They make way here.
    shrink_to(most_in_use_ + most_in_use_ / 4 + std::min(most_in_use_, 48 * mebibyte) + 8 * mebibyte - bytes);
    const auto ask = [&] {
      if (size_class == slab_class) return new_slab();
      if (is_mapped(bytes)) return map_large(bytes);
      return operator new (bytes, std::align_val_t{block_alignment}, std::nothrow);
    };
    void* block = ask();
    if (block == nullptr) {
      shrink_to(0);
      block = ask();
    }
    if (block == nullptr) {
      most_in_use_ = usage_.reserved_bytes;
      throw Error("out of memory: the system refused " + std::to_string(bytes) + " bytes");
    }
    usage_.reserved_bytes += bytes;
    usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.reserved_bytes);
    ++usage_.system_allocations;
    return block;
  }

  /// They are cut from huge pages, once there are enough of them to fill one.
  void* new_slab() {
    if (reinterpret_cast<std::uintptr_t>(next_slab_) % huge_page == 0)
      next_slab_ = static_cast<std::byte*>(map_large(huge_page, next_slab_ != nullptr));
    return next_slab_ == nullptr ? nullptr : std::exchange(next_slab_, next_slab_ + Slabs::slab_bytes);
  }

  void keep(void* block, std::size_t size_class) {
    const std::size_t bytes = class_bytes(size_class);
    if (!recycle || idle_bytes_ + bytes > most_idle_bytes) return release(block, size_class);
    idle_[size_class] = new (block) FreeBlock{idle_[size_class]};
    idle_bytes_ += bytes;
  }

  void* pop(std::size_t size_class) {
    FreeBlock* block = idle_[size_class];
    idle_[size_class] = block->next;
    idle_bytes_ -= class_bytes(size_class);
    return block;
  }

  void release(void* block, std::size_t size_class) {
    const std::size_t bytes = class_bytes(size_class);
    usage_.reserved_bytes -= bytes;
    if (is_mapped(bytes) || size_class == slab_class) {
      os::unmap_pages(block, bytes);
    } else {
      operator delete (block, std::align_val_t{block_alignment});
    }
  }

  /// The sizes that have gone longest without being asked for go first.
  void shrink_to(std::size_t reserved_bytes) {
    while (usage_.reserved_bytes > reserved_bytes && idle_bytes_ > 0) {
      const std::size_t oldest = std::ranges::min(
          std::views::iota(std::size_t{0}, class_count), {},
          [&](std::size_t size_class) { return idle_[size_class] == nullptr ? UINT64_MAX : last_taken_[size_class]; });
      while (idle_[oldest] != nullptr && usage_.reserved_bytes > reserved_bytes) release(pop(oldest), oldest);
    }
  }

  os::StaticMutex mutex_;
  std::array<FreeBlock*, class_count> idle_{};
  std::array<std::uint64_t, class_count> last_taken_{};
  std::uint64_t takes_ = 0;
  std::array<Slabs, largest_small_class + 1> slabs_{};
  std::byte* next_slab_ = nullptr;
  std::size_t idle_bytes_ = 0;
  std::size_t most_in_use_ = 0;
  PoolUsage usage_;
};

// Needs no construction and no destruction, so tensors may live in static objects.
constinit Depot depot;
[[maybe_unused]] const bool guards_forks = [] {
  os::on_fork([] { depot.lock(); }, [] { depot.unlock(); }, [] { depot.unlock(); });
  return true;
}();

/// The last few blocks of middling size that a thread has freed. A kernel's tasks ask for the same ones over and over,
/// and would otherwise all meet at the depot's lock.
class RecentBlocks {
 public:
  /// Null if it has none.
  void* take(std::size_t size_class) {
    for (std::size_t i = count_; i-- > 0;) {
      if (blocks_[i].size_class == size_class) return remove(i).memory;
    }
    return nullptr;
  }

  /// False if it takes no block of this size. The oldest make way.
  bool keep(void* memory, std::size_t size_class) {
    if (!is_open || size_class < thread_cached_classes || class_bytes(size_class) > most_bytes / 2) return false;
    while (count_ == blocks_.size() || bytes_ + class_bytes(size_class) > most_bytes) give_back_oldest();
    blocks_[count_++] = {memory, size_class};
    bytes_ += class_bytes(size_class);
    return true;
  }

  void clear() {
    while (count_ > 0) give_back_oldest();
  }

  bool is_open = false;

 private:
  static constexpr std::size_t most_bytes = 6 * mebibyte;

  struct Block {
    void* memory;
    std::size_t size_class;
  };

  Block remove(std::size_t i) {
    const Block block = blocks_[i];
    std::copy(blocks_.data() + i + 1, blocks_.data() + count_, blocks_.data() + i);
    --count_;
    bytes_ -= class_bytes(block.size_class);
    return block;
  }

  void give_back_oldest() {
    const Block block = remove(0);
    depot.give(block.memory, block.size_class);
  }

  std::array<Block, 8> blocks_{};
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

#ifdef _WIN32
constinit RecentBlocks closed_recent_blocks;
constinit thread_local RecentBlocks* recent_blocks = &closed_recent_blocks;
RecentBlocks& own_recent_blocks() { return *recent_blocks; }
#else
constinit thread_local RecentBlocks recent_blocks;
RecentBlocks& own_recent_blocks() { return recent_blocks; }
#endif

void empty_thread_cache() {
  own_recent_blocks().clear();
  for (std::size_t size_class = 1; size_class < thread_cached_classes; ++size_class) {
    while (own_lists()[size_class].head != nullptr) depot.give(allocate_block(size_class), size_class);
  }
}

constinit thread_local bool has_opened_cache = false;

/// Opens the thread's cache, and closes it when the thread ends.
struct ThreadCacheLease {
  ThreadCacheLease() {
    own_recent_blocks().is_open = recycle;
    for (std::size_t size_class = 1; recycle && size_class < thread_cached_classes; ++size_class) {
      own_lists()[size_class].room = thread_bytes_per_class / class_bytes(size_class);
    }
  }
  ThreadCacheLease(const ThreadCacheLease&) = delete;
  ThreadCacheLease& operator=(const ThreadCacheLease&) = delete;
  ~ThreadCacheLease() {
    empty_thread_cache();
    own_lists() = {};
    own_recent_blocks().is_open = false;
  }
};

#ifdef _WIN32
/// A thread's cache with its lease, on the heap.
struct OwnedCache {
  OwnedCache() {
    enter();
    lease.emplace();
  }
  OwnedCache(const OwnedCache&) = delete;
  OwnedCache& operator=(const OwnedCache&) = delete;
  ~OwnedCache() {
    enter();  // The thread's variables may be new by now.
    has_opened_cache = true;
    lease.reset();
    thread_cache = &lists_with_no_room;
    recent_blocks = &closed_recent_blocks;
  }

  void enter() {
    thread_cache = &lists;
    recent_blocks = &recent;
  }

  FreeLists lists{};
  RecentBlocks recent;
  std::optional<ThreadCacheLease> lease;
};
#endif

void open_thread_cache() {
  if (std::exchange(has_opened_cache, true)) return;
#ifdef _WIN32
  os::at_thread_exit([](void* cache) { delete static_cast<OwnedCache*>(cache); }, new OwnedCache);
#else
  static thread_local const ThreadCacheLease lease;
#endif
}

}  // namespace

void* allocate_from_depot(std::size_t size_class) {
  if (void* const block = own_recent_blocks().take(size_class)) return block;
  open_thread_cache();
  return depot.take(size_class);
}

void return_to_depot(void* block, std::size_t size_class) noexcept {
  if (!own_recent_blocks().keep(block, size_class)) depot.give(block, size_class);
}

void* grow_block(void* block, std::size_t size_class, std::size_t larger_class, std::size_t used_bytes) {
  const bool is_warm = depot.has_idle(larger_class);  // To copy is then quicker than to lose its pages.
  void* const larger = allocate_block(larger_class);
  const std::size_t bytes = class_bytes(size_class);
  if (is_mapped(bytes) && !is_warm && os::move_pages(block, bytes, larger, class_bytes(larger_class))) {
    depot.forget(size_class);
    return larger;
  }
  std::memcpy(larger, block, used_bytes);
  free_block(block, size_class);
  return larger;
}

PoolUsage pool_usage() { return depot.usage(); }

void trim_pool() {
  empty_thread_cache();
  depot.trim();
}

}  // namespace pullback::kernels

namespace pullback {

void release_cached_memory() { kernels::trim_pool(); }

void* detail::pool_allocate(std::size_t bytes) { return kernels::allocate_block(kernels::size_class(bytes)); }

void detail::pool_free(void* block, std::size_t bytes) noexcept {
  kernels::free_block(block, kernels::size_class(bytes));
}

}  // namespace pullback
