// oneTBB starts a worker when work first calls for one, mostly from another worker. If that fails, the exception has
// no handler and the process aborts. So here oneTBB's limit on workers rises by one at a time, each time just after a
// trial has shown that a thread can be made. Those that have started are kept waiting meanwhile, so that the next is a
// new thread, and none takes the memory that the trial has found. If a trial fails, the limit stays where it is.
#include "base/worker_threads.hpp"

#include <oneapi/tbb/global_control.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>

namespace pullback::kernels {
namespace {

bool can_make_thread(std::size_t stack_size) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_size);
  const auto note_id = [](void* id) -> void* {
    *static_cast<pid_t*>(id) = gettid();
    return nullptr;
  };
  pthread_t thread{};
  pid_t id = 0;
  const int error = pthread_create(&thread, &attributes, note_id, &id);
  pthread_attr_destroy(&attributes);
  if (error != 0) return false;
  pthread_join(thread, nullptr);
  // It counts against a limit on threads for a moment longer. Signal 0 only asks whether it is still there.
  for (int tries = 0; tries < 100 && tgkill(getpid(), id, 0) == 0; ++tries)
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  return true;
}

/// Whether the limits on this process leave that many bytes of address space.
bool has_address_space(std::size_t bytes) {
  void* const trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial == MAP_FAILED) return false;
  munmap(trial, bytes);
  return true;
}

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
        count <= progress.started || (can_make_thread(stack_size) && has_address_space(workers * stack_size));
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
