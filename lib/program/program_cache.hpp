// The one place where programs that ops hold, and what is made from them, are kept between calls.
//
// An entry is found by a key that holds all that it was made from, so it is never stale. The entries that were used
// last are kept, up to a limit. Any other is still found for as long as something holds it. So two ops that are alive
// hold equal programs only if they hold the same one, and a program's address can stand for it in a signature.
#pragma once

#include <functional>
#include <memory>

#include "core/node.hpp"

namespace pullback::detail {

class CacheKey {
 public:
  /// `purpose` is a string literal, whose address keeps one kind of entry from another.
  template <class... Parts>
  explicit CacheKey(const char* purpose, const Parts&... parts) {
    words.reserve(4 * (1 + sizeof...(Parts)));
    add(reinterpret_cast<std::uintptr_t>(purpose));
    (add(parts), ...);
  }

  template <std::integral Number>
  void add(Number number) {
    words.push_back(static_cast<std::uint64_t>(number));
  }
  void add(const Flags& flags);
  void add_bytes(const void* bytes, std::size_t count);

  std::vector<std::uint64_t> words;
};

struct CacheEntry {
  std::shared_ptr<const void> value;
  std::size_t bytes;
};

/// `make` is called with no lock held, and may use the cache itself.
std::shared_ptr<const void> cached_entry(const CacheKey& key, const std::function<CacheEntry()>& make);

/// `cached_entry` with a type. `make` gives a shared pointer to something that has `bytes()`.
template <class Make>
auto cached(const CacheKey& key, const Make& make) {
  using Value = typename decltype(make())::element_type;
  return std::static_pointer_cast<const Value>(cached_entry(key, [&] {
    std::shared_ptr<const Value> made = make();
    const std::size_t bytes = made->bytes();
    return CacheEntry{std::move(made), bytes};
  }));
}

}  // namespace pullback::detail
