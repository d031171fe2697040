#include "kernels/sparse/factor_cache.hpp"

#include <string_view>

namespace pullback::kernels {
namespace {

// The newest factors are always kept, and older ones within both of these limits.
constexpr std::size_t most_older_bytes = std::size_t{32} << 20U;
constexpr std::size_t most_older_factors = 256;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::size_t hash_of(std::span<const std::byte> bytes) { return std::hash<std::string_view>()(as_text(bytes)); }

struct LiveCaches {
  std::mutex mutex;
  std::vector<std::weak_ptr<FactorCache>> caches;
};

/// It is never destroyed, since a static destructor may still solve a system.
LiveCaches& live_caches() {
  static auto* const all = new LiveCaches;
  return *all;
}

}  // namespace

std::shared_ptr<FactorCache> FactorCache::of(const CompressedRows& pattern) {
  LiveCaches& all = live_caches();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.caches, [](const std::weak_ptr<FactorCache>& cache) { return cache.expired(); });
  for (const std::weak_ptr<FactorCache>& each : all.caches) {
    std::shared_ptr<FactorCache> cache = each.lock();
    if (cache != nullptr && cache->has_pattern(pattern)) return cache;
  }
  auto made = std::make_shared<FactorCache>(pattern);
  all.caches.push_back(made);
  return made;
}

FactorCache::FactorCache(const CompressedRows& pattern)
    : analysed_({.starts = {pattern.starts, pattern.starts + pattern.row_count + 1},
                 .columns = {pattern.columns, pattern.columns + pattern.entry_count()}}) {}

bool FactorCache::has_pattern(const CompressedRows& other) const {
  const auto& [starts, columns] = analysed_.pattern;
  return std::ssize(starts) == other.row_count + 1 && std::equal(starts.begin(), starts.end(), other.starts) &&
         std::equal(columns.begin(), columns.end(), other.columns);
}

std::shared_ptr<const FactorCache::Entry> FactorCache::find(std::span<const std::byte> values) {
  const std::size_t hash = hash_of(values);
  const std::lock_guard lock(mutex_);
  for (const Listed& listed : listed_) {
    if (listed.hash != hash) continue;
    std::shared_ptr<const Entry> entry = listed.entry.lock();
    if (entry != nullptr && as_text(entry->values) == as_text(values)) return entry;
  }
  return nullptr;
}

std::shared_ptr<const FactorCache::Entry> FactorCache::add(std::span<const std::byte> given,
                                                           const std::vector<double>& values) {
  auto entry = std::make_shared<const Entry>(Entry{{given.begin(), given.end()}, SparseSystem(analysed_, values)});
  const std::size_t hash = hash_of(given);
  const std::lock_guard lock(mutex_);
  std::size_t older_bytes = 0;
  std::size_t kept = 0;
  for (; kept < std::min(latest_.size(), most_older_factors); ++kept) {
    older_bytes += latest_[kept]->values.size() + latest_[kept]->system.bytes();
    if (older_bytes > most_older_bytes) break;
  }
  latest_.resize(kept);
  latest_.push_front(entry);
  std::erase_if(listed_, [](const Listed& listed) { return listed.entry.expired(); });
  listed_.push_back({hash, entry});
  return entry;
}

}  // namespace pullback::kernels
