// A barrier for threads. That of GCC 12 can miss a wake-up where there is no futex, as on Windows.
#pragma once

#include <condition_variable>
#include <mutex>

namespace pullback::test {

class Meeting {
 public:
  explicit Meeting(int members) : members_(members) {}

  void arrive_and_wait() {
    std::unique_lock lock(mutex_);
    const int round = round_;
    ++arrivals_;
    end_round_if_full();
    round_has_ended_.wait(lock, [&] { return round_ != round; });
  }

  /// The others no longer wait for this member.
  void leave() {
    const std::lock_guard lock(mutex_);
    --members_;
    end_round_if_full();
  }

 private:
  void end_round_if_full() {
    if (arrivals_ < members_) return;
    arrivals_ = 0;
    ++round_;
    round_has_ended_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable round_has_ended_;
  int members_;
  int arrivals_ = 0;
  int round_ = 0;
};

}  // namespace pullback::test
