// Starts oneTBB's threads before they are needed, so that a shortage is found where it can be survived.
#pragma once

#include <oneapi/tbb/task_arena.h>

namespace pullback::kernels {

/// Starts the workers that `arena` will call for, and returns how many may be used. That is fewer if the system refuses
/// a thread, or if their stacks would take more than half of the address space that is left.
int start_worker_threads(tbb::task_arena& arena);

}  // namespace pullback::kernels
