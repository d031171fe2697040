// Work that may end its process, or that changes it for good.
#pragma once

// Windows has no `fork`, so the tests that need one are left out there.
#ifndef _WIN32
#define PULLBACK_HAS_FORK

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

// Functions, since on macOS these macros take only a variable.
inline bool was_killed(int status) { return WIFSIGNALED(status); }
inline bool has_failed(int status) { return WIFEXITED(status) && WEXITSTATUS(status) == 1; }

/// Past it, a write kills the process, or fails if that signal is ignored.
inline void limit_file_size(std::size_t bytes) {
  const rlimit limit{bytes, bytes}, no_core{0, 0};
  setrlimit(RLIMIT_FSIZE, &limit);
  setrlimit(RLIMIT_CORE, &no_core);
}

/// A sanitizer maps memory of its own, and ends the process when it cannot. qemu and macOS ignore the limit.
#if defined(PULLBACK_SANITIZE_ADDRESS) || defined(__SANITIZE_THREAD__) || defined(PULLBACK_UNDER_QEMU) || \
    defined(__APPLE__)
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

#endif
