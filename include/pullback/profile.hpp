/// @file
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
    std::string op;
    std::string inputs;  ///< Their names and shapes.
    std::string pass;    ///< "forward", "backward", or "planned" for a step of a compiled function.
    double start = 0;    ///< In seconds since the first call began.
    double seconds = 0;
    double arithmetic = 0;  ///< Floating-point operations.
    double bytes = 0;       ///< Read and written.
  };

  std::vector<Event> events;
  std::int64_t calls = 0;
  double seconds = 0;  ///< Of all calls, with the time outside ops but without the profiler's own.

  /// For one call: time, GFLOP/s and bytes by op and shape, slowest first.
  std::string text(std::size_t max_rows = 30) const;
  /// JSON for Perfetto or chrome://tracing.
  std::string chrome_trace() const;
  void write_chrome_trace(const std::string& path) const;
};

/// Calls `step` once to warm up, then `calls` times with each op timed. Per-sample tasks stay on this thread, and
/// compiled functions run op by op.
Profile profile(const std::function<void()>& step, Index calls = 10);
/// Prints a table of the ops, with the slowest first.
std::ostream& operator<<(std::ostream& stream, const Profile& profile);

/// How a step scales.
struct ThreadTimes {
  std::vector<double> seconds;  ///< The median for one call on 1, 2, ... threads.
  std::string text() const;
};

/// Calls `step` for about `seconds` on each number of threads up to `most`, then puts the number back.
ThreadTimes time_by_threads(const std::function<void()>& step, int most = threads(), double seconds = 0.3);
/// Prints how the threads spent their time.
std::ostream& operator<<(std::ostream& stream, const ThreadTimes& times);

}  // namespace pullback
