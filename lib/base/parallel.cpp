// Each count of threads has a oneTBB arena of its own, whose workers start when work is first shared. With one thread,
// in a forked child, or if the system refuses every worker, the caller does all the work itself.
#include "base/parallel.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <pullback/error.hpp>
#include <pullback/runtime.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "base/control_groups.hpp"
#include "base/system.hpp"
#include "base/worker_threads.hpp"
#include "base/x87_precision.hpp"

namespace pullback {
namespace {

constexpr int most_threads = 1024;

struct Workers {
  explicit Workers(int size) : threads(size), arena(size) {}
  std::atomic<int> threads;  ///< It falls when they are started, if the system has too few to give.
  std::once_flag started;
  tbb::task_arena arena;
};

constinit std::atomic<Workers*> current_workers{nullptr};
constinit kernels::SerialScheduler* serial_scheduler = nullptr;

// A forked child has none of its parent's threads, but oneTBB would wait for them and for the locks that they held.
constinit std::atomic<bool> workers_are_lost{false};

/// A user's function may run on any thread, so each gets as much stack as the main one.
std::size_t stack_bytes() {
  return std::clamp<std::size_t>(os::main_stack_bytes(), std::size_t{8} << 20, std::size_t{256} << 20);
}

/// Called before any work goes to another thread. False if there is no other.
bool prepare(Workers& workers) {
  // Kept in memory, where a leak checker can find it.
  [[gnu::used]] static const tbb::global_control* const stack_size = [] {
    os::on_fork(nullptr, nullptr, [] { workers_are_lost = true; });
    return new tbb::global_control(tbb::global_control::thread_stack_size, stack_bytes());
  }();
  std::call_once(workers.started, [&] { workers.threads = 1 + kernels::start_worker_threads(workers.arena); });
  return workers.threads > 1;
}

int default_threads() {
  const char* setting = std::getenv("PULLBACK_THREADS");
  if (setting == nullptr || *setting == '\0')
    return std::min(tbb::info::default_concurrency(), os::cpu_quota().value_or(most_threads));
  const std::string_view text = setting;
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 1 || count > most_threads) {
    throw Error("PULLBACK_THREADS: expected a whole number from 1 to 1024, got \"" + std::string(text) + '"');
  }
  return count;
}

Workers& workers() {
  if (current_workers.load(std::memory_order_acquire) == nullptr) set_threads(default_threads());
  return *current_workers.load(std::memory_order_acquire);
}

}  // namespace

void set_threads(int count) {
  if (count < 1 || count > most_threads) {
    throw Error("set_threads: expected 1 to 1024 threads, got " + std::to_string(count));
  }
  if (workers_are_lost) return;
  // They are never destroyed: another thread may still be working in the last arena, even while the program exits.
  struct Roster {
    std::mutex mutex;
    std::map<int, Workers> by_count;
    std::unique_ptr<tbb::global_control> oversubscription;
  };
  static Roster& roster = *new Roster;

  const std::lock_guard lock(roster.mutex);
  // This limit is process-wide, so it is only ever raised: the program's own TBB loops keep their cores.
  roster.oversubscription.reset();
  if (count > tbb::info::default_concurrency()) {
    roster.oversubscription = std::make_unique<tbb::global_control>(tbb::global_control::max_allowed_parallelism,
                                                                    static_cast<std::size_t>(count));
  }
  current_workers.store(&roster.by_count.try_emplace(count, count).first->second, std::memory_order_release);
}

int threads() { return workers_are_lost.load(std::memory_order_relaxed) ? 1 : workers().threads.load(); }

std::int64_t kernels::parts_for(double nanoseconds) {
  if (nanoseconds < least_parallel_nanoseconds) return 1;
  // Once the threads must meet at all, one more part costs little.
  const double affordable = 4 * nanoseconds / least_parallel_nanoseconds;
  const int workers = threads();
  const auto parts = static_cast<std::int64_t>(std::clamp(affordable, 1.0, static_cast<double>(workers)));
  // Among many cores some may be slow or busy. Long work is cut finer, so that the others can take their share.
  constexpr double long_part_nanoseconds = 1e6;
  if (workers <= 2) return parts;
  return parts * static_cast<std::int64_t>(std::clamp(nanoseconds / workers / long_part_nanoseconds, 1.0, 4.0));
}

std::int64_t kernels::splits_for(std::int64_t tasks, double nanoseconds) {
  const std::int64_t parts = parts_for(nanoseconds);
  std::int64_t splits = 1;
  while (8 * divide_up(tasks * splits, parts) * parts > 9 * tasks * splits) ++splits;
  return splits;
}

void kernels::run_in_parts(std::int64_t count, std::int64_t parts, RangeBody body) {
  parts = std::min(parts, count);
  if (parts <= 1 || threads() == 1) return body(0, count);
  if (serial_scheduler != nullptr) return serial_scheduler->run_in_parts(count, parts, body);
  Workers& team = workers();
  if (!prepare(team)) return body(0, count);

  // Captured out here because entering an arena replaces the caller's rounding and flush-to-zero modes.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  context.capture_fp_settings();
  const os::X87Precision precision{};
  const auto run_part = [&](std::int64_t part) {
    const Interval own = share_of(count, part, parts);
    precision.apply_to([&] { body(own.begin, own.end); });
  };
  team.arena.execute([&] {
    // Isolated, so that a waiting thread never starts someone else's task under its own thread-local modes.
    tbb::this_task_arena::isolate(
        [&] { tbb::parallel_for(std::int64_t{0}, parts, run_part, tbb::simple_partitioner{}, context); });
  });
}

void kernels::set_serial_scheduler(SerialScheduler* scheduler) { serial_scheduler = scheduler; }

struct kernels::Background::Task {
  /// Whoever comes first does the work, and the other waits for it.
  void run() {
    const std::lock_guard lock(mutex);
    try {
      if (work) precision.apply_to(std::exchange(work, {}));
    } catch (...) {
      error = std::current_exception();
    }
  }

  std::mutex mutex;
  std::function<void()> work;
  std::exception_ptr error;
  os::X87Precision precision;
};

kernels::Background::Background(std::function<void()> work) : task_(std::make_shared<Task>()) {
  task_->work = std::move(work);
  if (threads() == 1) return;
  if (serial_scheduler != nullptr) {
    task_->work = serial_scheduler->start(task_->work);
    return;
  }
  Workers& team = workers();
  if (prepare(team)) team.arena.enqueue([task = task_] { task->run(); });
}

kernels::Background::~Background() {
  const std::lock_guard lock(task_->mutex);
  task_->work = {};
}

void kernels::Background::wait() {
  task_->run();
  if (task_->error) std::rethrow_exception(task_->error);
}

}  // namespace pullback
