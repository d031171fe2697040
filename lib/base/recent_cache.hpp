// What every cache of plans, traces and tables is made of: entries that are found by the hash of a signature, and
// kept in the order of their last use. Its owner holds the lock, compares the signatures in full, and says what is too
// much.
#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <utility>

namespace pullback::detail {

template <class Value>
class RecentCache {
 public:
  struct Entry : Value {
    std::uint64_t hash;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;
  /// It stays valid until its own entry is removed.
  using Place = typename Entries::iterator;

  /// The one that was used last comes first.
  Place begin() { return entries_.begin(); }
  Place end() { return entries_.end(); }
  const Entries& entries() const { return entries_; }
  std::size_t size() const { return entries_.size(); }
  std::size_t bytes() const { return bytes_; }

  /// One with this hash that `fits` accepts, or the end.
  template <class Fits>
  Place find(std::uint64_t hash, const Fits& fits) {
    for (auto [found, last] = by_hash_.equal_range(hash); found != last; ++found) {
      if (fits(*found->second)) return found->second;
    }
    return end();
  }

  void mark_used(Place place) { entries_.splice(begin(), entries_, place); }

  Place add(std::uint64_t hash, Value value, std::size_t bytes) {
    Entries added;
    added.push_back({std::move(value), hash, bytes});
    by_hash_.emplace(hash, added.begin());
    entries_.splice(begin(), added);
    bytes_ += bytes;
    return begin();
  }

  void resize(Entry& entry, std::size_t bytes) { bytes_ += bytes - std::exchange(entry.bytes, bytes); }

  /// The result holds the entry, so that the caller can choose when it is destroyed.
  Entries remove(Place place) {
    auto found = by_hash_.equal_range(place->hash).first;
    while (found->second != place) ++found;
    by_hash_.erase(found);
    bytes_ -= place->bytes;
    Entries removed;
    removed.splice(removed.end(), entries_, place);
    return removed;
  }

  /// Removes those that have gone longest without use until the limits hold, or one is left.
  Entries trim(std::size_t most_entries, std::size_t most_bytes) {
    Entries removed;
    while (size() > 1 && (size() > most_entries || bytes_ > most_bytes))
      removed.splice(removed.end(), remove(std::prev(end())));
    return removed;
  }

 private:
  Entries entries_;
  std::unordered_multimap<std::uint64_t, Place> by_hash_;
  std::size_t bytes_ = 0;
};

}  // namespace pullback::detail
