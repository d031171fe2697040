#include "jit/trace_cache.hpp"

#include <cstring>
#include <ostream>

#include "jit/arguments.hpp"
#include "text/text_table.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t most_traces = 1024;
constexpr std::size_t most_untraced = 4096;
constexpr std::size_t most_shown_traces = 8;

/// Past so many, a signature is traced only once it has come back.
constexpr std::int64_t traces_at_first_sight = 16;

/// A signature is frequent if it has so many calls among so many direct ones. Its trace will soon be repaid, so a few
/// of those are made even when the budget is spent.
constexpr std::int64_t frequent_calls = 12;
constexpr std::int64_t frequency_window = 96;
constexpr std::int64_t most_traces_on_credit = 8;

/// The arrays that a replayer keeps for updates.
std::size_t output_buffer_bytes(const Trace& trace) {
  std::size_t bytes = 0;
  for (const Id output_buffer : trace.output_buffers) {
    const Node& node = trace.executable->program().node(output_buffer);
    bytes += static_cast<std::size_t>(node.size * width_of(node.dtype));
  }
  return bytes;
}

/// Each thread that has replayed it at the same time as another has left a replayer of its own.
std::size_t bytes_of(const Trace& trace, std::size_t replayers) {
  const std::size_t bytes = sizeof(Trace) + trace.signature.size() * sizeof(std::uint64_t);
  if (trace.executable == nullptr) return bytes;
  // Its arrays are on the device, so only the two copies of its program count.
  if (trace.on_device != nullptr) return bytes + 2 * sizeof(Node) * trace.executable->program().size();
  return bytes + trace.executable->bytes() + (trace.folded != nullptr ? trace.folded->bytes() : 0) +
         replayers * output_buffer_bytes(trace) + (replayers - 1) * trace.executable->frame_bytes();
}

/// An estimate of the time that it took to make.
double tracing_nanoseconds(const Trace& trace) {
  constexpr double for_a_trace = 100'000;
  constexpr double for_an_op = 3000;
  constexpr double for_a_byte_of_code = 40;
  const kernels::MachineCode* const code = trace.executable != nullptr ? trace.executable->plan().code.get() : nullptr;
  const double code_bytes = code != nullptr ? static_cast<double>(code->bytes()) : 0;
  return for_a_trace + for_an_op * trace.work.ops + for_a_byte_of_code * code_bytes;
}

/// Whether its ops take so long on the CPU that tracing them on every call adds only a few percent.
bool gains_little(const Work& work) { return work.kernel_nanoseconds > 8000 * work.ops; }

/// What each of so many replays in a row earns for more traces. It is only part of what they save, so that the rest
/// makes up for the calls that miss. The first finds its code outside the processor's caches.
double spendable_saving(const Trace& trace, std::int64_t calls) {
  constexpr double cold_start = 2000;
  if (trace.executable == nullptr || gains_little(trace.work) || calls == 0) return 0;
  return std::max(trace.work.node_nanoseconds() / 4 - cold_start / static_cast<double>(calls), 0.0);
}

}  // namespace

Recorded TraceCache::record(const JitArguments& arguments, const TracedFunction& function,
                            const FoldedOps* folded) const {
  return record_call(arguments, function,
                     {policy_.stands_in, static_cast<bool>(options_.device), policy_.audits, folded});
}

bool TraceCache::replay(JitArguments& arguments, const TracedFunction& function, JitResults& results,
                        Profile* profile) {
  const ModeGuard at_once(modes.recorder, nullptr);
  if (!options_.device) {
    if (arguments.incomplete_because != nullptr) return call_directly(arguments.incomplete_because);
    if (has_unseen_input_.load(std::memory_order_relaxed))
      return call_directly("depends on something that is not an argument");
  } else if (profile != nullptr) {
    fail("profile", "it times the CPU's kernels, and this function has a device");
  }
  complete_signature(arguments);
  struct Loan {
    TraceCache& cache;
    Lent replayer;
    ~Loan() {
      if (Replayer* const other = swap_in(cache.latest_, replayer.release())) cache.return_to_pool(Lent(other));
    }
  } loan{*this, Lent(swap_in(latest_, nullptr))};
  Lent& replayer = loan.replayer;
  const bool is_like_the_last = replayer != nullptr && !replayer->trace->is_dropped.load(std::memory_order_relaxed) &&
                                replayer->serves(arguments);
  if (!(is_like_the_last ? confirm(replayer, arguments, function) : find_or_trace(replayer, arguments, function)))
    return false;
  ++replayer->calls;
  if (profile == nullptr) {
    replayer->run(arguments, results, {});
    return true;
  }
  const Stopwatch clock;
  replayer->run(arguments, results, {profile, &clock});
  profile->calls = 1;
  profile->seconds = clock.seconds();
  return true;
}

bool TraceCache::find_or_trace(Lent& replayer, const JitArguments& arguments, const TracedFunction& function) {
  return_to_pool(std::move(replayer));
  const std::uint64_t hash = lookup_hash(arguments);
  std::unique_lock lock(mutex_);
  const auto fits = [&](const Entry& entry) { return matches(*entry.trace, arguments); };
  if (const auto found = entries_.find(hash, fits); found != entries_.end()) {
    replayer = lend(*found);
    lock.unlock();
    return replayer->serves(arguments) && confirm(replayer, arguments, function);
  }
  if (const char* const because = reason_not_to_trace(arguments, hash)) {
    count_direct_call(because);
    return false;
  }
  lock.unlock();
  const Stopwatch clock;
  return add(replayer, record(arguments, function), arguments, clock);
}

// A trace would leave tensors with no elements in any members that the function assigns to. So with a module of the
// user's, a direct call comes first, and shows whether it does.
const char* TraceCache::reason_not_to_trace(const JitArguments& arguments, std::uint64_t hash) {
  if (options_.device) return nullptr;
  if (untraced_.size() == most_untraced) untraced_.clear();
  const std::int64_t call = statistics_.direct_calls;
  const auto [known, is_new] = untraced_.try_emplace(hash, Sightings{call});
  Sightings& sightings = known->second;
  if (call - sightings.first_call >= frequency_window) sightings = {call};
  ++sightings.count;

  if (is_new && arguments.has_users_module) return "had a module whose members were new, or had changed";
  const bool is_affordable = !budget_.is_overdrawn() && (!is_new || recordings_ < traces_at_first_sight);
  if (!is_affordable) {
    if (sightings.count < frequent_calls || traces_on_credit_ == most_traces_on_credit)
      return "was not traced while too many signatures were new";
    ++traces_on_credit_;
  }
  untraced_.erase(known);
  return nullptr;
}

void TraceCache::forget_untraced_signatures() {
  const std::lock_guard lock(mutex_);
  untraced_.clear();
}

// Reading the clock takes 2% of the quickest replays, so those look at it only now and then.
bool TraceCache::is_audit_due(const Replayer& replayer) const {
  constexpr std::int64_t quick_calls_for_a_look = 8;
  constexpr std::int64_t longest_gap = 8192;  // Other traces may keep taking the clock's turns.
  const Trace& trace = *replayer.trace;
  if (!trace.audits.was_ever_audited() || (replayer.calls + 1) % longest_gap == 0) return true;
  const bool is_quick = !options_.device && trace.work.eager_nanoseconds() < 50'000;
  return (!is_quick || replayer.calls % quick_calls_for_a_look == 0) && audit_clock_.is_due();
}

bool TraceCache::confirm(Lent& replayer, const JitArguments& arguments, const TracedFunction& function) {
  const Trace& trace = *replayer->trace;
  if (trace.executable == nullptr) return retry(replayer, arguments, function);
  if (!policy_.audits) return true;
  const bool has_missed_callback = trace.audits.has_missed_callback();
  if (!options_.device) {
    if (trace.single_use_because != nullptr) return call_directly(trace.single_use_because);
    if (gains_little(trace.work)) return audit(replayer, arguments, function);
    // An audit costs more than a call, so it waits for a sign that not every call follows a callback.
    if (has_missed_callback && trace.audits.is_first_since_callback())
      return call_directly("may have been changed by a callback of fit");
  }
  const bool is_unsure = trace.single_use_because != nullptr || has_unseen_input_.load(std::memory_order_relaxed);
  if (is_unsure || has_missed_callback || is_audit_due(*replayer)) return audit(replayer, arguments, function);
  trace.audits.note_gap();
  return true;
}

bool TraceCache::audit(Lent& replayer, const JitArguments& arguments, const TracedFunction& function) {
  const std::shared_ptr<const Trace> trace = replayer->trace;
  const bool follows_callback = trace->audits.has_missed_callback();
  const std::uint64_t callbacks = callbacks_run.load(std::memory_order_relaxed);
  std::unique_lock lock(mutex_);
  std::shared_ptr<const FoldedOps> folded = trace->folded;
  lock.unlock();
  const Stopwatch clock;
  Recorded again = record(arguments, function, folded.get());
  if (are_alike(again, *trace) && again.trace->single_use_because == trace->single_use_because) {
    // The first call may have done things only once, such as filling a static variable.
    const bool renews_list = folded != nullptr && !trace->audits.was_ever_audited();
    if (renews_list) folded = std::make_shared<const FoldedOps>(std::move(again.folded));
    again = {};  // It holds the parameters, which would then not be updated in place.
    audit_clock_.note_audit(trace->audits.note_audit(callbacks, clock.seconds()));
    lock.lock();
    ++statistics_.audits;
    if (renews_list) {
      trace->folded = folded;
      if (const auto entry = entry_of(*trace); entry != entries_.end()) resize(*entry);
    }
    return replayer->serves(arguments);
  }

  const std::int64_t call = replayer->calls + 1;
  discard(replayer);
  if (follows_callback && !options_.device) {
    const std::lock_guard counting(mutex_);
    if (budget_.is_overdrawn()) {
      count_direct_call("may have been changed by a callback of fit");
      return false;
    }
  }
  if (!follows_callback && trace->single_use_because == nullptr) has_unseen_input_ = true;
  if (follows_callback || !trace->audits.has_gap()) return add(replayer, std::move(again), arguments, clock);
  throw StaleTrace(sentence(
      "jit: on call ", call, " the function does not do what it did when it was traced, and the calls before it may ",
      "have used an old value. It depends on something that jit cannot see, such as a global, or what a module holds ",
      "through a pointer or in a container. Pass that as an argument, or use compile"));
}

// A function that could not be traced gets another chance, since the cause may have been a static variable's first use.
bool TraceCache::retry(Lent& replayer, const JitArguments& arguments, const TracedFunction& function) {
  if (replayer->calls == 1 && replayer->trace->digest == 0 && policy_.audits) {
    const Stopwatch clock;
    Recorded again = record(arguments, function);
    if (again.trace->direct_because.empty()) {
      discard(replayer);
      return add(replayer, std::move(again), arguments, clock);
    }
  }
  ++replayer->calls;
  return false;
}

bool TraceCache::add(Lent& replayer, Recorded recorded, const JitArguments& arguments, const Stopwatch& clock) {
  if (options_.device) recorded.trace->on_device = device_program_for(recorded);
  compile_trace(recorded, options_);
  const bool is_always_audited = policy_.audits && !options_.device && gains_little(recorded.trace->work);
  if (is_always_audited && recorded.trace->executable != nullptr)
    recorded.trace->folded = std::make_shared<const FoldedOps>(std::move(recorded.folded));
  const std::shared_ptr<const Trace> trace = recorded.trace;
  recorded = {};
  replayer = std::make_unique<Replayer>(trace);
  if (trace->executable == nullptr) ++replayer->calls;

  const std::lock_guard lock(mutex_);
  entries_.add(trace->hash, {trace}, bytes_of(*trace, 1));
  ++recordings_;
  budget_.spend(tracing_nanoseconds(*trace));
  call_nanoseconds_ = std::max(trace->work.eager_nanoseconds(), 1000.0);
  statistics_.traces += trace->executable != nullptr ? 1 : 0;
  statistics_.compiling_seconds += clock.seconds();
  for (auto entry = std::next(entries_.begin()); entry != entries_.end();) {
    if (const auto each = entry++; each->trace->has_expired()) mark_dropped(entries_.remove(each));
  }
  trim();
  return trace->executable != nullptr && replayer->serves(arguments);
}

// The constants are fed at each call, so one program serves traces that differ only in those.
std::shared_ptr<DeviceProgram> TraceCache::device_program_for(const Recorded& recorded) {
  const std::lock_guard lock(mutex_);
  return device_programs_.serving(recorded, options_.device.backend(), {});
}

bool TraceCache::call_directly(const char* because) {
  const std::lock_guard lock(mutex_);
  count_direct_call(because);
  return false;
}

void TraceCache::count_direct_call(const char* because) {
  ++statistics_.direct_calls;
  budget_.count_calls(1, call_nanoseconds_, 0);
  for (auto& [reason, calls] : untraced_calls_) {
    if (reason != because && std::strcmp(reason, because) != 0) continue;
    ++calls;
    return;
  }
  untraced_calls_.emplace_back(because, 1);
}

TraceCache::Lent TraceCache::lend(Entries::Entry& entry) {
  if (entry.idle.empty()) return std::make_unique<Replayer>(entry.trace);
  Lent replayer = std::move(entry.idle.back());
  entry.idle.pop_back();
  if (!entry.idle.empty()) resize(entry);
  return replayer;
}

void TraceCache::discard(Lent& replayer) {
  const std::shared_ptr<const Trace> trace = replayer->trace;
  return_to_pool(std::move(replayer));
  const std::lock_guard lock(mutex_);
  if (const auto entry = entry_of(*trace); entry != entries_.end()) mark_dropped(entries_.remove(entry));
}

void TraceCache::return_to_pool(Lent replayer) {
  if (replayer == nullptr) return;
  const Trace& trace = *replayer->trace;
  const bool is_replayed = trace.executable != nullptr;
  const std::lock_guard lock(mutex_);
  const std::int64_t calls = replayer->calls - std::exchange(replayer->counted_calls, replayer->calls);
  (is_replayed ? replays_ : statistics_.direct_calls) += calls;
  budget_.count_calls(calls, trace.work.eager_nanoseconds(), spendable_saving(trace, calls));
  const auto entry = entry_of(trace);
  if (entry == entries_.end()) return;
  entry->calls += calls;
  entry->idle.push_back(std::move(replayer));
  entries_.mark_used(entry);
  if (entry->idle.size() == 1) return;
  resize(*entry);
  trim();
}

// An entry counts one replayer, or all that are idle.
void TraceCache::resize(Entries::Entry& entry) {
  entries_.resize(entry, bytes_of(*entry.trace, std::max<std::size_t>(entry.idle.size(), 1)));
}

// A replayer is much quicker to make again than a trace, so the spare ones go first.
void TraceCache::trim() {
  const auto is_full = [&] { return entries_.bytes() > options_.cache_bytes; };
  for (auto entry = entries_.end(); is_full() && entry != entries_.begin();) {
    --entry;
    while (is_full() && entry->idle.size() > 1) {
      entry->idle.pop_back();
      resize(*entry);
    }
  }
  mark_dropped(entries_.trim(most_traces, options_.cache_bytes));
}

TraceCache::Entries::Place TraceCache::entry_of(const Trace& trace) {
  return entries_.find(trace.hash, [&](const Entry& entry) { return entry.trace.get() == &trace; });
}

void TraceCache::mark_dropped(const Entries::Entries& removed) {
  for (const Entry& entry : removed) entry.trace->is_dropped = true;
}

JitStatistics TraceCache::statistics() {
  return_to_pool(Lent(swap_in(latest_, nullptr)));
  const std::lock_guard lock(mutex_);
  JitStatistics now = statistics_;
  now.hits = std::max<std::int64_t>(replays_ - now.traces, 0);
  now.cached = std::ssize(entries_);
  now.cache_bytes = entries_.bytes();
  return now;
}

std::string TraceCache::text() {
  const JitStatistics now = statistics();
  std::string text = sentence("traces ", now.traces, ", hits ", now.hits, ", audits ", now.audits, ", direct calls ",
                              now.direct_calls, " (", with_prefix(static_cast<double>(now.cache_bytes), "B"),
                              ", made in ", with_prefix(now.compiling_seconds, "s"), ")\n");
  const std::lock_guard lock(mutex_);
  for (const auto& [because, calls] : untraced_calls_)
    text += sentence(calls, " direct calls, since the function ", because, "\n");
  for (std::size_t shown = 0; const Entry& entry : entries_.entries()) {
    if (++shown > most_shown_traces) break;
    if (entry.trace->on_device != nullptr) {
      text += sentence(entry.calls, " calls on ", options_.device.name(), "\n");
      continue;
    }
    text += entry.trace->executable != nullptr
                ? sentence(entry.calls, " calls of ", text_of(entry.trace->executable->plan()))
                : sentence(entry.calls, " direct calls, since the function ", entry.trace->direct_because, "\n");
  }
  return text;
}

}  // namespace pullback::detail

namespace pullback {

Traces::Traces(const JitOptions& options)
    : cache_(std::make_shared<detail::TraceCache>(options, detail::TracePolicy{})) {}

JitStatistics Traces::statistics() const { return cache_->statistics(); }
std::string Traces::text() const { return cache_->text(); }

void Traces::note_changed_members() const { cache_->forget_untraced_signatures(); }

bool Traces::replay(detail::JitArguments& arguments, const detail::TracedFunction& function,
                    detail::JitResults& results, Profile* timed) const {
  return cache_->replay(arguments, function, results, timed);
}

std::ostream& operator<<(std::ostream& stream, const Traces& traces) { return stream << traces.text(); }

}  // namespace pullback
