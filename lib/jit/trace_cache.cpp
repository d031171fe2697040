#include "jit/trace_cache.hpp"

#include <cmath>
#include <ostream>

#include "jit/arguments.hpp"
#include "text/text_table.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t most_traces = 1024, most_shown_traces = 8;

std::size_t bytes_of(const Trace& trace) {
  std::size_t bytes = sizeof(Trace) + trace.signature.size() * sizeof(std::uint64_t);
  if (trace.executable == nullptr) return bytes;
  // Its arrays are on the device, so only the two copies of its program count.
  if (trace.on_device != nullptr) return bytes + 2 * sizeof(Node) * trace.executable->program().size();
  for (const Id room : trace.rooms) {
    const Node& node = trace.executable->program().node(room);
    bytes += static_cast<std::size_t>(node.size * width_of(node.dtype));
  }
  return bytes + trace.executable->bytes();
}

}  // namespace

Recorded TraceCache::record(const JitArguments& arguments, const TracedFunction& function,
                            double unknown_number) const {
  return record_call(arguments, function, {policy_.stands_in, static_cast<bool>(options_.device), unknown_number});
}

bool TraceCache::replay(JitArguments& arguments, const TracedFunction& function, JitResults& results,
                        Profile* profile) {
  const ModeGuard at_once(modes.recorder, nullptr);
  if (profile != nullptr && options_.device)
    fail("profile", "it times the CPU's kernels, and this function has a device");
  complete_signature(arguments);
  struct Loan {
    TraceCache& cache;
    Lent replayer;
    ~Loan() {
      if (Replayer* const other = swap_in(cache.latest_, replayer.release())) cache.shelve(Lent(other));
    }
  } loan{*this, Lent(swap_in(latest_, nullptr))};
  Lent& replayer = loan.replayer;
  if (replayer == nullptr || replayer->trace->is_dropped.load(std::memory_order_relaxed) ||
      !replayer->serves(arguments)) {
    shelve(std::move(replayer));
    replayer = replayer_for(arguments, function);
    if (replayer == nullptr || !replayer->serves(arguments)) return false;
  }
  const auto call = static_cast<std::uint64_t>(++replayer->calls);
  if ((call & (call - 1)) == 0 && call > 1 && policy_.audits) {
    audit(replayer, arguments, function);
    if (!replayer->serves(arguments)) return false;
  }
  if (replayer->trace->executable == nullptr) return false;
  if (profile == nullptr) return replayer->run(arguments, results, {}), true;
  const Stopwatch clock;
  replayer->run(arguments, results, {profile, &clock});
  profile->calls = 1;
  profile->seconds = clock.seconds();
  return true;
}

TraceCache::Lent TraceCache::replayer_for(const JitArguments& arguments, const TracedFunction& function) {
  std::unique_lock lock(mutex_);
  for (auto [found, end] = by_hash_.equal_range(hash_of(arguments.words.items())); found != end; ++found) {
    Entry& entry = *found->second;
    if (!matches(*entry.trace, arguments)) continue;
    if (entry.idle.empty()) return std::make_unique<Replayer>(entry.trace);
    Lent replayer = std::move(entry.idle.back());
    entry.idle.pop_back();
    return replayer;
  }
  // A function with a device is never called instead, which would run it on the CPU.
  if (!options_.device &&
      recordings_ >= policy_.free_traces + (replays_ + statistics_.direct_calls) / policy_.calls_for_a_trace)
    return ++untraced_calls_, ++statistics_.direct_calls, nullptr;
  lock.unlock();
  const Stopwatch clock;
  return add(record(arguments, function), arguments, function, clock);
}

TraceCache::Lent TraceCache::add(Recorded recorded, const JitArguments& arguments, const TracedFunction& function,
                                 const Stopwatch& clock) {
  compile_trace(recorded, options_);
  const std::shared_ptr<const Trace> trace = recorded.trace;
  const auto matters = [&](double number) { return !are_alike(record(arguments, function, number), *trace); };
  if (recorded.gave_unknown_number && trace->executable != nullptr && policy_.audits &&
      std::ranges::any_of(std::array{HUGE_VAL, std::nan(""), 0.3, 3.0, 30.0}, matters))
    fail("jit",
         "the function uses the number that clip_grad_norm returns, which a replay could not do. Leave it unused, or "
         "use compile");
  recorded = {};
  Lent replayer = std::make_unique<Replayer>(trace);
  const std::lock_guard lock(mutex_);
  entries_.push_front({trace, bytes_of(*trace)});
  by_hash_.emplace(hash_of(trace->signature), entries_.begin());
  ++recordings_;
  statistics_.traces += trace->executable != nullptr ? 1 : 0;
  statistics_.cache_bytes += entries_.front().bytes;
  statistics_.compiling_seconds += clock.seconds();
  for (auto entry = std::next(entries_.begin()); entry != entries_.end();) {
    if (const auto each = entry++; each->trace->has_expired()) drop(each);
  }
  while (entries_.size() > 1 && (statistics_.cache_bytes > options_.cache_bytes || entries_.size() > most_traces))
    drop(std::prev(entries_.end()));
  return replayer;
}

// A function that could not be traced gets another chance, since the cause may have been a static variable's first use.
void TraceCache::audit(Lent& replayer, const JitArguments& arguments, const TracedFunction& function) {
  const Stopwatch clock;
  Recorded again = record(arguments, function);
  const std::shared_ptr<const Trace> trace = replayer->trace;
  const bool was_direct = trace->executable == nullptr;
  if (was_direct && (trace->digest != 0 || !again.trace->direct_because.empty())) return;
  const bool holds = !was_direct && are_alike(again, *trace);
  const std::int64_t call = replayer->calls;
  if (!holds) --replayer->calls, shelve(std::move(replayer));
  {
    const std::lock_guard lock(mutex_);
    statistics_.audits += holds ? 1 : 0;
    if (const auto entry = entry_of(*trace); !holds && entry != entries_.end()) drop(entry);
  }
  if (was_direct) (replayer = add(std::move(again), arguments, function, clock))->calls = 1;
  if (holds || was_direct) return;
  throw StaleTrace(sentence(
      "jit: on call ", call,
      " the function does not do what it did when it was traced. It depends on something that is not an ",
      "argument, such as a global or a module's C++ member, and ",
      call > 2 ? sentence("calls since number ", call / 2) : "it",
      call > 2 ? " may have used the old value" : " has changed", ". Pass that as an argument, or use compile"));
}

void TraceCache::shelve(Lent replayer) {
  if (replayer == nullptr) return;
  const std::lock_guard lock(mutex_);
  const std::int64_t calls = replayer->calls - std::exchange(replayer->counted_calls, replayer->calls);
  (replayer->trace->executable != nullptr ? replays_ : statistics_.direct_calls) += calls;
  const auto entry = entry_of(*replayer->trace);
  if (entry == entries_.end()) return;
  entry->calls += calls;
  entry->idle.push_back(std::move(replayer));
  entries_.splice(entries_.begin(), entries_, entry);
}

TraceCache::Entries::iterator TraceCache::entry_of(const Trace& trace) {
  for (auto [found, end] = by_hash_.equal_range(hash_of(trace.signature)); found != end; ++found) {
    if (found->second->trace.get() == &trace) return found->second;
  }
  return entries_.end();
}

void TraceCache::drop(Entries::iterator entry) {
  auto found = by_hash_.equal_range(hash_of(entry->trace->signature)).first;
  while (found->second != entry) ++found;
  by_hash_.erase(found);
  entry->trace->is_dropped = true;
  statistics_.cache_bytes -= entry->bytes;
  entries_.erase(entry);
}

JitStatistics TraceCache::statistics() {
  shelve(Lent(swap_in(latest_, nullptr)));
  const std::lock_guard lock(mutex_);
  JitStatistics now = statistics_;
  now.hits = std::max<std::int64_t>(replays_ - now.traces, 0);
  now.cached = std::ssize(entries_);
  return now;
}

std::string TraceCache::text() {
  const JitStatistics now = statistics();
  std::string text = sentence("traces ", now.traces, ", hits ", now.hits, ", audits ", now.audits, ", direct calls ",
                              now.direct_calls, " (", with_prefix(static_cast<double>(now.cache_bytes), "B"),
                              ", made in ", with_prefix(now.compiling_seconds, "s"), ")\n");
  const std::lock_guard lock(mutex_);
  if (untraced_calls_ > 0) text += sentence(untraced_calls_, " direct calls, since too many signatures were new\n");
  for (std::size_t shown = 0; const Entry& entry : entries_) {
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

bool Traces::replay(detail::JitArguments& arguments, const detail::TracedFunction& function,
                    detail::JitResults& results, Profile* timed) const {
  return cache_->replay(arguments, function, results, timed);
}

std::ostream& operator<<(std::ostream& stream, const Traces& traces) { return stream << traces.text(); }

}  // namespace pullback
