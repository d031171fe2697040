// Atomic counts that cost a plain load and store until the program starts a second thread, as std::shared_ptr's do.
#pragma once

#include <atomic>
#include <type_traits>
#include <utility>

#include "base/system.hpp"

namespace pullback::detail {

/// Returns the count from before, as `count_down` does too.
template <class T>
T count_up(std::atomic<T>& count, std::type_identity_t<T> amount) {
  if (!os::is_single_threaded()) return count.fetch_add(amount, std::memory_order_acq_rel);
  const T before = count.load(std::memory_order_relaxed);
  count.store(static_cast<T>(before + amount), std::memory_order_relaxed);
  return before;
}

template <class T>
T count_down(std::atomic<T>& count, std::type_identity_t<T> amount) {
  return count_up(count, static_cast<T>(0 - amount));
}

template <class T>
T swap_in(std::atomic<T>& place, std::type_identity_t<T> value) {
  if (!os::is_single_threaded()) return place.exchange(value, std::memory_order_acq_rel);
  const T before = place.load(std::memory_order_relaxed);
  place.store(value, std::memory_order_relaxed);
  return before;
}

/// As `compare_exchange_weak`.
template <class T>
bool replace_count(std::atomic<T>& count, T& expected, std::type_identity_t<T> wanted) {
  if (!os::is_single_threaded()) return count.compare_exchange_weak(expected, wanted, std::memory_order_acq_rel);
  const T found = count.load(std::memory_order_relaxed);
  if (found == expected) count.store(wanted, std::memory_order_relaxed);
  return std::exchange(expected, found) == found;
}

}  // namespace pullback::detail
