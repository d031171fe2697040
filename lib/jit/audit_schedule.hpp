// When a function is traced again, to see whether it still does what its trace does.
//
// Threads share these. A race between them can only add an audit or put one off.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/stopwatch.hpp"

namespace pullback::detail {

/// Rises when `fit` starts and after each callback, where users change what a loss depends on. A trace from before
/// then is not replayed until the function has been traced again.
inline constinit std::atomic<std::uint64_t> callbacks_run{0};

/// What has happened since a trace was made or last audited.
class AuditRecord {
 public:
  bool was_ever_audited() const { return was_audited_.load(relaxed); }

  /// Whether a callback of `fit` has run.
  bool has_missed_callback() const { return audited_after_.load(relaxed) != callbacks_run.load(relaxed); }

  /// Whether no call has asked this since the last callback.
  bool is_first_since_callback() {
    const std::uint64_t now = callbacks_run.load(relaxed);
    return called_after_.exchange(now, relaxed) != now;
  }

  /// Whether a call has been replayed unchecked.
  bool has_gap() const { return has_gap_.load(relaxed); }
  void note_gap() {
    if (!has_gap()) has_gap_.store(true, relaxed);
  }

  /// The function still did the same in an audit that began after so many callbacks, and took so long. Returns what an
  /// audit costs, which is the least that one has taken, since the system may have interrupted the others.
  double note_audit(std::uint64_t callbacks, double seconds) {
    was_audited_.store(true, relaxed);
    audited_after_.store(callbacks, relaxed);
    has_gap_.store(false, relaxed);
    const double least = std::min(least_seconds_.load(relaxed), seconds);
    least_seconds_.store(least, relaxed);
    return least;
  }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  std::atomic<std::uint64_t> audited_after_{callbacks_run.load(relaxed)};
  std::atomic<std::uint64_t> called_after_{callbacks_run.load(relaxed)};
  std::atomic<double> least_seconds_{1e9};
  std::atomic<bool> was_audited_{false};
  std::atomic<bool> has_gap_{false};
};

/// Keeps the audits of all of a function's traces to 2% of the time.
class AuditClock {
 public:
  bool is_due() const { return clock_.seconds() >= due_.load(std::memory_order_relaxed); }

  void note_audit(double seconds) {
    constexpr double waits_for_each_audit = 50;
    due_.store(clock_.seconds() + waits_for_each_audit * seconds, std::memory_order_relaxed);
  }

 private:
  Stopwatch clock_;
  std::atomic<double> due_{0};
};

}  // namespace pullback::detail
