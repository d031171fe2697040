// A mutex for static storage.
#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif

namespace pullback::os {

/// It needs no construction and no destruction, so other static objects may use it at any time. A `std::mutex` needs
/// the first with MinGW, and the second on macOS.
class StaticMutex {
 public:
#ifdef _WIN32
  void lock();
  void unlock();

 private:
  void* state_ = nullptr;  ///< An SRWLOCK.
#else
  void lock() { pthread_mutex_lock(&state_); }
  void unlock() { pthread_mutex_unlock(&state_); }

 private:
  pthread_mutex_t state_ = PTHREAD_MUTEX_INITIALIZER;
#endif
};

}  // namespace pullback::os
