#include "program/program_cache.hpp"

#include <mutex>
#include <unordered_map>

#include "base/recent_cache.hpp"
#include "program/program.hpp"

namespace pullback::detail {
namespace {

class ProgramCache {
 public:
  std::shared_ptr<const void> find(const CacheKey& key) {
    Dropped dropped;
    const std::lock_guard lock(mutex_);
    const auto found = slots_.find(key.words);
    return found == slots_.end() ? nullptr : use(found->second, dropped);
  }

  /// If another thread was quicker, its entry is the one that counts.
  std::shared_ptr<const void> add(const CacheKey& key, const CacheEntry& made) {
    Dropped dropped;
    const std::lock_guard lock(mutex_);
    if (slots_.size() > next_sweep_) sweep();
    Slot& slot = slots_[key.words];
    if (std::shared_ptr<const void> earlier = use(slot, dropped)) return earlier;
    slot.value = made.value;
    slot.bytes = made.bytes + key.words.size() * sizeof(std::uint64_t);
    return use(slot, dropped);
  }

 private:
  static constexpr std::size_t most_entries = 2048;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20;

  struct Slot;
  struct Kept {
    std::shared_ptr<const void> value;
    Slot* slot;
  };
  struct Slot {
    std::weak_ptr<const void> value;
    std::size_t bytes = 0;
    std::optional<RecentCache<Kept>::Place> place;
  };
  using Dropped = RecentCache<Kept>::Entries;
  struct Hash {
    std::size_t operator()(const std::vector<std::uint64_t>& words) const { return hash_of(words); }
  };

  /// What is `dropped` may hold a user's objects, so the caller destroys it after the lock has been released.
  std::shared_ptr<const void> use(Slot& slot, Dropped& dropped) {
    std::shared_ptr<const void> value = slot.value.lock();
    if (value == nullptr) return nullptr;
    if (slot.place) {
      kept_.mark_used(*slot.place);
      return value;
    }
    slot.place = kept_.add(reinterpret_cast<std::uintptr_t>(&slot), {value, &slot}, slot.bytes);
    dropped = kept_.trim(most_entries, most_bytes);
    for (const Kept& oldest : dropped) oldest.slot->place.reset();
    return value;
  }

  void sweep() {
    std::erase_if(slots_, [](const auto& entry) { return entry.second.value.expired(); });
    next_sweep_ = slots_.size() + most_entries;
  }

  std::mutex mutex_;
  std::unordered_map<std::vector<std::uint64_t>, Slot, Hash> slots_;
  RecentCache<Kept> kept_;
  std::size_t next_sweep_ = most_entries;
};

}  // namespace

void CacheKey::add(const Flags& flags) {
  add(flags.size());
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (i % 64 == 0) words.push_back(0);
    words.back() |= std::uint64_t{flags[i] ? 1U : 0U} << i % 64;
  }
}

void CacheKey::add_bytes(const void* bytes, std::size_t count) {
  add(count);
  if (count == 0) return;
  const std::size_t first = words.size();
  words.resize(first + (count + sizeof(std::uint64_t) - 1) / sizeof(std::uint64_t));
  std::memcpy(&words[first], bytes, count);
}

std::shared_ptr<const void> cached_entry(const CacheKey& key, const std::function<CacheEntry()>& make) {
  // It is never destroyed, since a static object's destructor may still run a loop.
  static ProgramCache& cache = *new ProgramCache;
  if (std::shared_ptr<const void> found = cache.find(key)) return found;
  return cache.add(key, make());
}

}  // namespace pullback::detail
