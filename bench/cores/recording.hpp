// Runs a step on one thread as if there were many, and times each of its tasks.
#pragma once

#include <functional>

#include "task_graph.hpp"

namespace cores {

/// What a join is taken to cost.
inline constexpr double join_seconds = 3e-6;

struct Recording {
  TaskGraph graph;
  std::size_t locks = 0;  ///< How often a task took memory under the pool's lock.
};

/// Each strand has its least time of `repeats` runs, or one interruption would count as the length of its region.
/// Naming the ops keeps `sum_gradients` on one thread, as a profile does.
Recording record(const std::function<void()>& step, int threads, int repeats, bool names_ops);

}  // namespace cores
