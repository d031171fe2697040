// Work that may end its process, or that changes it for good.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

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

}  // namespace pullback::test
