// Optimizer steps that take effect only if everything stays finite.
#pragma once

#include "train/replayed_steps.hpp"

namespace pullback::detail {

class GuardedSteps {
 public:
  /// It will take about this many `steps`.
  GuardedSteps(Loss& loss, optim::Optimizer& optimizer, const FitOptions& options, std::int64_t steps);

  /// Returns the batch's loss. If the step fails for any reason, the parameters, the optimizer, buffers and generators
  /// are as they were.
  double take(const Batch& batch, const Step& step);

 private:
  class Attempt;

  Loss& loss_;
  optim::Optimizer& optimizer_;
  const FitOptions& options_;
  ReplayedSteps replayed_;
  bool has_own_state_;  ///< The optimizer keeps more than its slots.
};

}  // namespace pullback::detail
