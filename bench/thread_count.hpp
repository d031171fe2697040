// The number of threads for one benchmark.
#pragma once

#include <cstdint>
#include <pullback/pullback.hpp>

namespace bench {

/// Sets the number of threads while it lives, so that the next benchmark in the process starts with the usual one.
class ThreadCount {
 public:
  explicit ThreadCount(std::int64_t count) { pullback::set_threads(static_cast<int>(count)); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { pullback::set_threads(before_); }

 private:
  int before_ = pullback::threads();
};

}  // namespace bench
