// oneTBB starts a worker when work first calls for one, mostly from another worker. If that fails, the exception has
// no handler and the process aborts. So here oneTBB's limit on workers rises by one at a time, each time just after a
// trial has shown that a thread can be made. Those that have started are kept waiting meanwhile, so that the next is a
// new thread, and none takes the memory that the trial has found. If a trial fails, the limit stays where it is.
#include "base/worker_threads.hpp"

#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/system.hpp"

namespace pullback::kernels {
namespace {

/// Keeps workers waiting until it is destroyed.
class HeldWorkers {
 public:
  explicit HeldWorkers(tbb::task_arena& arena) : arena_(arena) {}
  HeldWorkers(const HeldWorkers&) = delete;
  HeldWorkers& operator=(const HeldWorkers&) = delete;
  ~HeldWorkers() {
    const std::lock_guard lock(gate_->mutex);
    gate_->is_open = true;
    gate_->opened.notify_all();
  }

  /// Calls for one more. If that one does not come, the program's own loops have the rest, and no more are called.
  void add_one() {
    if (!are_coming_) return;
    ++called_;
    arena_.enqueue([gate = gate_] {
      std::unique_lock lock(gate->mutex);
      ++gate->arrivals;
      gate->arrived.notify_one();
      gate->opened.wait(lock, [&] { return gate->is_open; });
    });
    std::unique_lock lock(gate_->mutex);
    are_coming_ =
        gate_->arrived.wait_for(lock, std::chrono::milliseconds(100), [&] { return gate_->arrivals == called_; });
  }

 private:
  struct Gate {
    std::mutex mutex;
    std::condition_variable arrived, opened;
    std::size_t arrivals = 0;
    bool is_open = false;
  };

  std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();  // A worker may come after this is gone.
  tbb::task_arena& arena_;
  std::size_t called_ = 0;
  bool are_coming_ = true;
};

}  // namespace

int start_worker_threads(tbb::task_arena& arena) {
  using Control = tbb::global_control;
  struct Progress {
    std::mutex mutex;
    int started = 0;
    std::unique_ptr<Control> limit;
  };
  static Progress& progress = *new Progress;  // Workers outlive static objects.

  const std::lock_guard lock(progress.mutex);
  const int wanted = arena.max_concurrency() - 1;
  if (wanted <= progress.started) return wanted;
  progress.limit.reset();
  arena.initialize();
  const std::size_t stack_size = Control::active_value(Control::thread_stack_size);
  const std::size_t allowed_by_program = Control::active_value(Control::max_allowed_parallelism) - 1;
  HeldWorkers held(arena);
  for (int count = 1; count <= wanted; ++count) {
    const auto workers = static_cast<std::size_t>(count);
    const bool can_start =
        count <= progress.started || (os::can_make_thread(stack_size) && os::has_address_space(workers * stack_size));
    if (!can_start) return progress.started;
    progress.started = std::max(progress.started, count);
    if (workers > allowed_by_program) continue;
    progress.limit = std::make_unique<Control>(Control::max_allowed_parallelism, workers + 1);
    held.add_one();
  }
  progress.limit.reset();
  return wanted;
}

}  // namespace pullback::kernels
