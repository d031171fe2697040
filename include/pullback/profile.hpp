/// @file
/// @ingroup topic_checking
/// Timing your own step.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "pullback/runtime.hpp"
#include "pullback/shape.hpp"

namespace pullback {

/// Where the time went.
struct Profile {
  /// One application of an op.
  struct Event {
    std::string op;         ///< The op's name.
    std::string inputs;     ///< The names and shapes of its inputs.
    std::string pass;       ///< "forward", "backward", or "planned" for a step of a compiled function.
    double start = 0;       ///< When it began, in seconds since the first call did.
    double seconds = 0;     ///< How long it took.
    double arithmetic = 0;  ///< Floating-point operations.
    double bytes = 0;       ///< The bytes that it read and wrote.
  };

  std::vector<Event> events;  ///< Every op of every call that was timed.
  std::int64_t calls = 0;     ///< How many calls were timed.
  double seconds = 0;         ///< The time of all calls, with that outside ops but without the profiler's own.

  /// A table for one call: time, GFLOP/s and bytes by op and shape, slowest first, in at most `max_rows` rows.
  std::string text(std::size_t max_rows = 30) const;
  /// The events as JSON for Perfetto or `chrome://tracing`.
  std::string chrome_trace() const;
  /// Writes the JSON of `chrome_trace()` to a file. Throws if it cannot.
  void write_chrome_trace(const std::string& path) const;
};

/// Calls `step` once to warm up, then `calls` times with each op timed. Per-sample tasks stay on this thread, and
/// compiled functions run op by op.
Profile profile(const std::function<void()>& step, Index calls = 10);
/// Prints a table of the ops, with the slowest first.
std::ostream& operator<<(std::ostream& stream, const Profile& profile);

/// How a step's time changes with the number of threads, as `time_by_threads` found it.
struct ThreadTimes {
  std::vector<double> seconds;  ///< The median time of one call on one thread, on two, and so on.
  /// A table of the time and the speed-up for each number of threads.
  std::string text() const;
};

/// Calls `step` for about `seconds` on each number of threads up to `most`, then puts the number back.
ThreadTimes time_by_threads(const std::function<void()>& step, int most = threads(), double seconds = 0.3);
/// Prints the time and the speed-up for each number of threads.
std::ostream& operator<<(std::ostream& stream, const ThreadTimes& times);

}  // namespace pullback
