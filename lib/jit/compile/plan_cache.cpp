// Recording and planning both cost time, which a function whose ops keep changing would never win back. So a program is
// planned only when its signature is seen for the second time, and only if the plan could pay. A `TimeBudget` keeps the
// estimated time saved against the time lost, and while recording gains nothing the cache backs off: it has runs of
// calls go unrecorded.
#include "jit/compile/plan_cache.hpp"

#include <algorithm>

namespace pullback::detail {
namespace {

constexpr std::int64_t patience = 32;
constexpr std::int64_t longest_back_off = 64;

// Estimates in nanoseconds.
constexpr double recording_a_program = 1000;
constexpr double recording_an_op = 150;
constexpr double planning_a_program = 20'000;
constexpr double planning_an_op = 3000;

/// Whether a plan would save more than it costs to record the small ops.
bool could_pay(const Work& work) { return recording_an_op * work.small_ops <= work.planned_saving; }

/// A long run of small ops is slower still for being deferred, since no weight stays packed and no node stays warm.
double time_lost(const Work& work, bool has_plan) {
  if (has_plan) return recording_an_op * work.small_ops;
  const double recording = recording_a_program + recording_an_op * work.ops;
  return could_pay(work) ? recording : recording + work.kernel_nanoseconds / 2;
}

}  // namespace

void PlanCache::run(const Program& program, const Signature& signature, Timing timing) {
  const std::shared_ptr<const Plan> plan = plan_for(program, signature, timing.profile != nullptr);
  if (plan != nullptr) {
    run_plan(*plan, program, timing);
  } else {
    run_unplanned(program);
  }
}

bool PlanCache::is_backing_off() {
  return calls_to_skip_.load(std::memory_order_relaxed) > 0 &&
         calls_to_skip_.fetch_sub(1, std::memory_order_relaxed) > 0;
}

void PlanCache::note_call(bool put_ops_off) {
  const std::int64_t calls = put_ops_off ? 0 : small_calls_.load(std::memory_order_relaxed) + 1;
  small_calls_.store(calls, std::memory_order_relaxed);
  if (calls > 0 && calls % patience == 0)
    calls_to_skip_.store(std::min(2 * calls, 8 * patience), std::memory_order_relaxed);
  if (!put_ops_off) return;

  const std::lock_guard lock(mutex_);
  const double nanoseconds = std::exchange(call_nanoseconds_, 0);
  if (std::exchange(has_lost_time_, false) && budget_.is_overdrawn())
    calls_to_skip_.fetch_add(budget_.skip_calls(nanoseconds), std::memory_order_relaxed);
}

// A user who asks for every op to be deferred is not second-guessed.
void PlanCache::account_for(const Work& work, bool has_plan) {
  if (options.least_elements == 0) return;
  const double saved = has_plan ? work.planned_saving : 0;
  const double lost = time_lost(work, has_plan);
  budget_.count_calls(1, work.eager_nanoseconds(), saved - lost);
  call_nanoseconds_ += work.eager_nanoseconds();
  has_lost_time_ |= lost > saved;
}

std::shared_ptr<const Plan> PlanCache::plan_for(const Program& program, const Signature& signature,
                                                bool at_first_sight) {
  const std::lock_guard lock(mutex_);
  // Most functions have one plan, which is quicker to compare with than to look up.
  const auto fits = [&](const Entry& entry) { return entry.signature == signature; };
  const bool is_latest = entries_.size() > 0 && fits(*entries_.begin());
  const std::uint64_t hash = is_latest ? 0 : hash_of(signature);
  if (const auto found = is_latest ? entries_.begin() : entries_.find(hash, fits); found != entries_.end()) {
    entries_.mark_used(found);
    ++statistics_.hits;
    misses_in_a_row_ = 0;
    account_for(found->work, true);
    return found->plan;
  }
  ++statistics_.misses;
  const Work work = work_of(program, options.least_elements);
  const bool can_afford = !budget_.is_overdrawn() || statistics_.misses <= 2;
  account_for(work, false);
  // A structure is forgotten once planned, so one whose plan is dropped has to earn the next.
  std::uint64_t& seen = seen_once_[hash % seen_once_.size()];
  const bool is_new = seen != hash;
  seen = is_new ? hash : 0;
  if (is_new && !at_first_sight) {
    if (++misses_in_a_row_ % patience == 0)
      calls_to_skip_.store(std::min(misses_in_a_row_, longest_back_off * patience), std::memory_order_relaxed);
    return nullptr;
  }
  if (!(could_pay(work) && can_afford) && !at_first_sight) return nullptr;

  if (options.least_elements != 0) budget_.spend(planning_a_program + planning_an_op * work.ops);
  const Stopwatch clock;
  auto plan = std::make_shared<const Plan>(make_plan(program));
  entries_.add(hash, {signature, plan, work}, bytes_of(*plan) + signature.size() * sizeof(signature[0]));
  statistics_.arena_bytes = std::max(statistics_.arena_bytes, static_cast<std::size_t>(plan->arena_bytes));
  statistics_.planning_seconds += clock.seconds();
  entries_.trim(SIZE_MAX, options.cache_bytes);
  return plan;
}

CompileStatistics PlanCache::statistics() const {
  const std::lock_guard lock(mutex_);
  CompileStatistics now = statistics_;
  now.plans = std::ssize(entries_);
  now.cache_bytes = entries_.bytes();
  return now;
}

std::vector<std::shared_ptr<const Plan>> PlanCache::plans() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const Plan>> all;
  for (const Entry& entry : entries_.entries()) all.push_back(entry.plan);
  return all;
}

}  // namespace pullback::detail
