// Shows how training is going: a bar that redraws on a terminal, and about ten plain lines anywhere else.
#pragma once

#include <cstdio>
#include <pullback/fit.hpp>
#include <string>
#include "core/stopwatch.hpp"

namespace pullback::detail {

class Progress {
 public:
  /// Silent if `stream` is null.
  Progress(std::FILE* stream, std::int64_t epochs, std::int64_t steps_per_epoch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Shows the last epoch and ends the line, even when training throws.
  ~Progress();

  void show(const Step& step);
  void show(const Epoch& epoch);
  double seconds() const { return clock_.seconds(); }

 private:
  void draw(const Epoch& epoch, double fraction);

  std::FILE* stream_;
  bool terminal_;
  std::int64_t epochs_;
  std::int64_t steps_per_epoch_;
  Stopwatch clock_;
  double drawn_at_ = 0;
  bool line_open_ = false;
  Epoch latest_;
  std::int64_t printed_epoch_ = 0;
};

}  // namespace pullback::detail
