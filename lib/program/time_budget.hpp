// Keeps a cache from spending much more time on plans or traces than they save.
//
// Every time here is an estimate from shapes, and none is measured. So a program makes the same choices in each run.
#pragma once

#include "program/program.hpp"

namespace pullback::detail {

/// What it takes to run a program.
struct Work {
  /// For making, ordering and freeing the nodes, which a replay saves.
  double node_nanoseconds() const { return 120 * ops; }
  double eager_nanoseconds() const { return kernel_nanoseconds + node_nanoseconds(); }

  double ops = 0;
  double small_ops = 0;
  double kernel_nanoseconds = 0;
  double planned_saving = 0;  ///< The part of that which a plan saves.
};

/// An op is small if its result and each input have fewer elements than `least_elements`.
Work work_of(const Program& program, std::int64_t least_elements = 0);

/// The time that a cache may still spend. It earns what its entries save, and a small share of each call's time.
class TimeBudget {
 public:
  explicit TimeBudget(double nanoseconds) : balance_(nanoseconds) {}

  bool is_overdrawn() const { return balance_ < 0; }
  void spend(double nanoseconds) { balance_ -= nanoseconds; }

  /// Each call would take `nanoseconds` eagerly. `saved` is negative if it took longer.
  void count_calls(std::int64_t calls, double nanoseconds, double saved);

  /// Counts in as many eager calls of this length as clear the debt, and returns their number.
  std::int64_t skip_calls(double nanoseconds);

 private:
  double balance_;
};

}  // namespace pullback::detail
