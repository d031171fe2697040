// The traces of one function.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "jit/replay.hpp"

namespace pullback::detail {

/// What an audit throws.
struct StaleTrace : Error {
  using Error::Error;
};

/// How the library's own uses differ from a user's.
struct TracePolicy {
  bool audits = true;
  bool stands_in = true;  ///< See `RecordingOptions`.
  /// A trace costs as much as many calls. Past the free ones, each has to be earned.
  std::int64_t free_traces = 64, calls_for_a_trace = 64;
};

class TraceCache {
 public:
  TraceCache(const JitOptions& options, const TracePolicy& policy) : options_(options), policy_(policy) {}
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache() { delete latest_.load(); }

  /// False if the function must be called instead. Then nothing has changed.
  bool replay(JitArguments& arguments, const TracedFunction& function, JitResults& results, Profile* profile = nullptr);

  JitStatistics statistics();
  std::string text();

 private:
  using Lent = std::unique_ptr<Replayer>;

  struct Entry {
    std::shared_ptr<const Trace> trace;
    std::size_t bytes;
    std::int64_t calls = 0;
    std::vector<Lent> idle{};
  };
  using Entries = std::list<Entry>;

  Recorded record(const JitArguments& arguments, const TracedFunction& function, double unknown_number = 0) const;
  Lent replayer_for(const JitArguments& arguments, const TracedFunction& function);
  Lent add(Recorded recorded, const JitArguments& arguments, const TracedFunction& function, const Stopwatch& clock);
  void audit(Lent& replayer, const JitArguments& arguments, const TracedFunction& function);
  void shelve(Lent replayer);
  // The mutex is held for these.
  Entries::iterator entry_of(const Trace& trace);
  void drop(Entries::iterator entry);

  const JitOptions options_;
  const TracePolicy policy_;
  std::atomic<Replayer*> latest_{nullptr};  // Most calls are like the last, and so take no lock.

  std::mutex mutex_;
  Entries entries_;  // The one that was used last comes first.
  std::unordered_multimap<std::uint64_t, Entries::iterator> by_hash_;
  JitStatistics statistics_;
  std::int64_t replays_ = 0, untraced_calls_ = 0, recordings_ = 0;
};

}  // namespace pullback::detail
