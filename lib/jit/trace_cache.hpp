// The traces of one function, and the choice for each call between replaying one, making one, and calling the function.
//
// A signature holds all that jit can see. For the rest, such as a global, the function is traced again and compared:
// on every call where that costs little beside the ops, after each callback of `fit`, and otherwise for 2% of the time.
// A function that is known to depend on something unseen is called each time. With a device it is traced each time
// instead, since a call would run on the CPU.
#pragma once

#include <mutex>
#include <unordered_map>

#include "base/recent_cache.hpp"
#include "jit/program_reuse.hpp"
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
  /// A trace costs as much as many calls. Once this time is spent, each has to be earned. If it is negative, even the
  /// first waits for a signature that is frequent.
  double free_nanoseconds = 5e6;
};

class TraceCache {
 public:
  TraceCache(JitOptions options, const TracePolicy& policy)
      : options_(std::move(options)), policy_(policy), budget_(policy.free_nanoseconds) {}
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache() { delete latest_.load(); }

  /// False if the function must be called instead. Then nothing has changed.
  bool replay(JitArguments& arguments, const TracedFunction& function, JitResults& results, Profile* profile = nullptr);

  /// Each signature with a module of the user's will again be called once before it is traced.
  void forget_untraced_signatures();

  JitStatistics statistics();
  std::string text();

 private:
  using Lent = std::unique_ptr<Replayer>;

  struct Entry {
    std::shared_ptr<const Trace> trace;
    std::int64_t calls = 0;
    std::vector<Lent> idle{};
  };
  /// A run of direct calls with one signature.
  struct Sightings {
    std::int64_t first_call;  ///< Among all direct calls.
    std::int64_t count = 0;
  };
  using Entries = RecentCache<Entry>;

  /// Each of these is false if the function must be called. Otherwise `replayer` serves the call.
  bool find_or_trace(Lent& replayer, const JitArguments& arguments, const TracedFunction& function);
  bool confirm(Lent& replayer, const JitArguments& arguments, const TracedFunction& function);
  bool audit(Lent& replayer, const JitArguments& arguments, const TracedFunction& function);
  bool retry(Lent& replayer, const JitArguments& arguments, const TracedFunction& function);
  bool add(Lent& replayer, Recorded recorded, const JitArguments& arguments, const Stopwatch& clock);
  bool call_directly(const char* because);
  bool is_audit_due(const Replayer& replayer) const;

  Recorded record(const JitArguments& arguments, const TracedFunction& function,
                  const FoldedOps* folded = nullptr) const;
  std::shared_ptr<DeviceProgram> device_program_for(const Recorded& recorded);
  void discard(Lent& replayer);
  void return_to_pool(Lent replayer);

  // The mutex is held for these.
  Lent lend(Entries::Entry& entry);
  const char* reason_not_to_trace(const JitArguments& arguments, std::uint64_t hash);
  void count_direct_call(const char* because);
  Entries::Place entry_of(const Trace& trace);
  void resize(Entries::Entry& entry);
  void trim();
  static void mark_dropped(const Entries::Entries& removed);

  const JitOptions options_;
  const TracePolicy policy_;
  std::atomic<Replayer*> latest_{nullptr};     // Most calls are like the last, and so take no lock.
  std::atomic<bool> has_unseen_input_{false};  // An audit has failed.

  AuditClock audit_clock_;

  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<std::uint64_t, Sightings> untraced_;  // By the hash of the signature.
  DevicePrograms device_programs_;
  TimeBudget budget_;
  double call_nanoseconds_ = 0;  // Of the latest trace, which stands for the calls that have none.
  JitStatistics statistics_;
  std::vector<std::pair<const char*, std::int64_t>> untraced_calls_;  // By the reason.
  std::int64_t replays_ = 0;
  std::int64_t recordings_ = 0;
  std::int64_t traces_on_credit_ = 0;
};

}  // namespace pullback::detail
