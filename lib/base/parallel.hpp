// The one place where work is handed to oneTBB.
//
// Callers split only along axes whose results are independent, so the bits never depend on where a split falls.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/interval.hpp"

namespace pullback::kernels {

/// A borrowed callable.
template <class... Arguments>
class Body {
 public:
  template <class Callable>
  explicit Body(const Callable& callable)
      : callable_(&callable), call_([](const void* erased, Arguments... arguments) {
          (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  void operator()(Arguments... arguments) const { call_(callable_, arguments...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Arguments...);
};

/// Takes a half-open range.
using RangeBody = Body<std::int64_t, std::int64_t>;

/// `rows` runs of `length` adjacent elements of an array, which start at element `begin` and lie `stride` apart.
struct Patch {
  std::int64_t begin;
  std::int64_t length;
  std::int64_t rows = 1;
  std::int64_t stride = 0;
};

/// More work on a patch of a result, by the thread that just finished it and has it in its cache.
using Epilogue = Body<const Patch&>;

/// Work shorter than this is over before a second thread could help.
inline constexpr double least_parallel_nanoseconds = 16'000;

/// Runs `body` on `parts` near-equal pieces of [0, count), in the caller's floating-point mode.
void run_in_parts(std::int64_t count, std::int64_t parts, RangeBody body);

/// How many pieces pay for work that takes about `nanoseconds` on one thread.
std::int64_t parts_for(double nanoseconds);

/// Into how many parts to cut each of `tasks` equal tasks, so that every thread gets as much as the others.
std::int64_t splits_for(std::int64_t tasks, double nanoseconds);

/// Covers [0, count) with calls of `body(begin, end)`. `nanoseconds` is a rough cost of the whole on one thread.
template <class Callable>
void parallel_for(std::int64_t count, double nanoseconds, const Callable& body) {
  if (nanoseconds < least_parallel_nanoseconds) {
    body(std::int64_t{0}, count);
  } else {
    run_in_parts(count, parts_for(nanoseconds), RangeBody(body));
  }
}

/// Work that another thread does while this one goes on. If none is free, it is done when it is waited for.
class Background {
 public:
  explicit Background(std::function<void()> work);
  /// Drops the work if it has not begun, and any error.
  ~Background();

  /// Throws what the work threw.
  void wait();

 private:
  struct Task;
  std::shared_ptr<Task> task_;
};

/// Takes the place of the threads, and does all their work on the calling one. That is how the benchmarks project a run
/// onto more cores than the machine has.
class SerialScheduler {
 public:
  virtual void run_in_parts(std::int64_t count, std::int64_t parts, RangeBody body) = 0;
  /// Does the work of a `Background` now, and returns what to call in place of waiting for it.
  virtual std::function<void()> start(const std::function<void()>& work) = 0;

 protected:
  ~SerialScheduler() = default;
};

/// Null gives the work back to the threads. None may be working meanwhile.
void set_serial_scheduler(SerialScheduler* scheduler);

}  // namespace pullback::kernels
