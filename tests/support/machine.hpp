// Runs a test under other settings of the machine, and puts them back.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <pullback/runtime.hpp>

#include "base/memory_pool.hpp"
#include "kernels/simd/simd_target.hpp"

namespace pullback::test {

inline void on_every_simd_target(const std::function<void()>& check) {
  const std::size_t usual = kernels::choose_target();
  for (const std::size_t target : kernels::available_targets()) {
    SCOPED_TRACE(kernels::target_name(target));
    kernels::chosen_target = target;
    check();
  }
  kernels::chosen_target = usual;
}

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_threads(usual_); }

 private:
  int usual_ = threads();
};

/// The most bytes that the pool held during `work`, beyond what it held before.
inline std::size_t peak_bytes_of(const std::function<void()>& work) {
  release_cached_memory();
  const std::size_t before = kernels::pool_usage().reserved_bytes;
  work();
  return kernels::pool_usage().peak_bytes - before;
}

}  // namespace pullback::test
