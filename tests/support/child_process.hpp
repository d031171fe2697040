// Work that may end its process, or that changes it for good.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "support/expectations.hpp"

namespace pullback::test {

/// Runs `work` in a child process, and returns its status.
inline int in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(error_from(work) == "no error" ? 0 : 1);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

/// Past it, a write kills the process, or fails if that signal is ignored.
inline void limit_file_size(std::size_t bytes) {
  const rlimit limit{bytes, bytes}, no_core{0, 0};
  setrlimit(RLIMIT_FSIZE, &limit);
  setrlimit(RLIMIT_CORE, &no_core);
}

/// A sanitizer maps memory of its own, and ends the process when it cannot.
#if defined(PULLBACK_SANITIZE_ADDRESS) || defined(__SANITIZE_THREAD__)
inline constexpr bool can_limit_memory = false;
#else
inline constexpr bool can_limit_memory = true;
#endif

/// Lets the process map only so much more than it has now.
inline void limit_new_memory(std::size_t bytes) {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const std::size_t most = pages * static_cast<std::size_t>(getpagesize()) + bytes;
  const rlimit limit{most, most};
  setrlimit(RLIMIT_AS, &limit);
}

}  // namespace pullback::test
