// The plans of one compiled function.
#pragma once

#include <mutex>

#include "backend/cpu/plan.hpp"
#include "base/recent_cache.hpp"
#include "program/time_budget.hpp"
#include "pullback/compile.hpp"

namespace pullback::detail {

/// All that a plan depends on.
using Signature = std::vector<std::uint64_t>;

class PlanCache {
 public:
  explicit PlanCache(const CompileOptions& given) : options(given) {}

  /// By its plan if this is at least the second program with its signature, else op by op.
  void run(const Program& program, const Signature& signature, Timing timing);

  /// Whether this call should not be recorded at all. While every structure is new, or every op is small, recording
  /// gains nothing, so longer and longer runs of calls are skipped. So are enough to make up for any time that it lost.
  bool is_backing_off();
  void note_call(bool put_ops_off);

  CompileStatistics statistics() const;
  /// The one that was used last comes first.
  std::vector<std::shared_ptr<const Plan>> plans() const;

  const CompileOptions options;

 private:
  struct Entry {
    Signature signature;
    std::shared_ptr<const Plan> plan;
    Work work;
  };

  std::shared_ptr<const Plan> plan_for(const Program& program, const Signature& signature, bool at_first_sight);
  // The mutex is held for this.
  void account_for(const Work& work, bool has_plan);

  mutable std::mutex mutex_;
  RecentCache<Entry> entries_;
  std::array<std::uint64_t, 1024> seen_once_{};  ///< Hashes, each in a slot that it shares with others.
  CompileStatistics statistics_;
  TimeBudget budget_{2e6};
  double call_nanoseconds_ = 0;               ///< Of the ops that were recorded since a call last ended.
  bool has_lost_time_ = false;                ///< Since a call last ended.
  std::int64_t misses_in_a_row_ = 0;          ///< Structures in a row that had never been seen.
  std::atomic<std::int64_t> small_calls_{0};  ///< Calls in a row that put nothing off.
  std::atomic<std::int64_t> calls_to_skip_{0};
};

}  // namespace pullback::detail
